# Stopping this unit also stops containerd. Servers run rke2-server.service instead,
# and the agent never stops the unit of a control-plane node.
systemd:
  kubeletUnit: rke2-agent.service
