# Azure Kubernetes Service: see docs/clouds.md.
imdsEndpoint: azure
cloud: azure
# AKS deletes the Node of a machine that has gone, so the agent only drains it.
notices:
  spot: drain
  asg: drain
# Without this, AKS rewrites the webhook's namespaceSelector so that it skips AKS's own namespaces.
webhook:
  configurationAnnotations:
    admissions.enforcer/disabled: "true"
# Virtual nodes are no machines, and run no DaemonSet.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - key: type
              operator: NotIn
              values: [virtual-kubelet]
