# The kubelet is part of this unit. Servers run k3s.service instead, and the agent
# never stops the unit of a control-plane node.
systemd:
  kubeletUnit: k3s-agent.service
