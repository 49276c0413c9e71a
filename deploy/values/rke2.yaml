# Stopping this unit also stops containerd. Servers run rke2-server.service instead: see docs/install.md.
systemd:
  kubeletUnit: rke2-agent.service
