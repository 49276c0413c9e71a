# The kubelet is part of this unit. Servers run k3s.service instead: see docs/install.md.
systemd:
  kubeletUnit: k3s-agent.service
