# The least a node can lend: its network. The agent runs as non-root and still drains and
# publishes the lifespan. It leaves the kubelet running and reports no throttling.
systemd:
  enabled: false
throttling:
  enabled: false
