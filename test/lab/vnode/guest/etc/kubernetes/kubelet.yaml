apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# Only the test can reach this machine. It reads cAdvisor on the read-only port.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
readOnlyPort: 10255
resolvConf: ""
runtimeRequestTimeout: 10m
# There is no registry to pull a collected image from.
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
