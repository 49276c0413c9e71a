# An empty string leaves a setting to the agent's own default: see `nodesteward run --help`.

image:
  # No image is published. `make push` sends one to your registry; the default
  # is the name inside the archive of `make image`.
  repository: localhost/nodesteward
  # What `make -s version` prints. Empty means the chart's appVersion, which `make push`
  # gives only to the first image of a release.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The objects are named RELEASE-NAME, or RELEASE if that contains NAME. NAME is nodesteward or this.
nameOverride: ""
# Or they are named this.
fullnameOverride: ""
# In place of the release's namespace. It must exist, unless createNamespace is set.
namespaceOverride: ""
# Labels for every object and pod, and annotations for every object.
commonLabels: {}
commonAnnotations: {}

# ec2, ec2-ipv6, azure, gce, a URL, or none for a cluster with no metadata service.
imdsEndpoint: ec2
# aws, azure or gce. Needed only beside a URL, which is otherwise taken for AWS's.
cloud: ""
azure:
  # Once the node is drained, let an event that lists this VM alone start early.
  approveEvents: false
gce:
  # 120s if the Spot VMs were created with that preemption notice duration.
  preemptionNotice: ""

# Log what would be done and change nothing.
dryRun: false

log:
  level: info
  format: json

# What each notice leads to: ignore, mark, cordon, drain, reboot, replace or retire.
notices:
  spot: ""         # retire
  rebalance: ""    # mark; ignore on Karpenter's nodes
  maintenance: ""  # drain
  asg: ""          # retire
  shutdown: ""     # drain
  expiry: ""       # ignore; replace enforces the lifespan (iam/replace.json)
  unhealthy: ""    # mark
  # The Node conditions that make a node unhealthy, each as TYPE=STATUS:DURATION, such as KernelDeadlock=True:10m.
  # Empty means the lasting faults of node-problem-detector and of EKS's node monitoring agent.
  unhealthyConditions: []
  maintenanceLead: 1h
  rebalanceTTL: 1h
  rebalanceMinAge: 10m

drain:
  timeout: 1h
  # How many nodes may leave at once when they have the choice: a number or a share.
  maxConcurrent: 10%
  # The label whose value a new node must share to count as a replacement.
  # Empty takes that of EKS, Karpenter, eksctl, kOps, AKS or GKE.
  groupLabel: ""
  # How long an automatic drain lets running Jobs finish.
  waitForJobs: 15m
  # How long after an automatic reboot or replacement the node's workloads may take to be back. Then its group is halted.
  readyTimeout: 30m
  # Have a replacement launch the new instance before the drain, where the group and the role (iam/launch-first.json) allow it.
  launchFirst: true
  # When automatic drains may start, such as "Mon-Fri 09:00-17:00 Europe/Berlin".
  window: ""
  allowControlPlane: false
  # Set the Node conditions DrainInProgress, Drained and MaintenancePlanned, which takes patch on nodes/status.
  nodeConditions: false

reboot:
  # Drain and reboot a node when this file exists on it, such as /run/reboot-required.
  # Its directory is mounted read-only. It needs systemd.enabled.
  sentinel: ""

surge:
  # Start the replacement of a Deployment's or a Rollout's pod before that is evicted. It needs policy.enabled.
  enabled: true
  # Without a deadline: how long a pod waits for its replacement, or for its StatefulSet.
  timeout: 10m

# Lets the drains of Karpenter, cluster-autoscaler, kubectl and other tools surge too, and confines each agent's
# evictions to its node. It fails open, and needs policy.enabled. Its pods' settings are under webhook.
evictionWebhook:
  enabled: true

history:
  # How long the record of a departure is kept for `nodesteward history`. With 0s, none is stored.
  ttl: 168h

# For nodes that register with the start-up taint: see docs/new-nodes.md.
startup:
  # NAMESPACE/NAME of each DaemonSet that must be ready on a node before the taint is lifted.
  waitForDaemonSets: []
  # The node's age at which a taint that is still there is reported.
  timeout: 10m

asg:
  # The lifecycle hook to complete once the node is empty (iam/lifecycle-hook.json).
  hook: ""
  # How long a termination leaves when the hook is someone else's.
  deadline: ""

balancers:
  wait: 30s
  linger: 2m
  # Balancers that no controller manages, to be left directly (iam/balancers.json).
  targetGroups: []
  classic: []
  # Also leave those attached to the Auto Scaling group (iam/asg-balancers.json as well).
  fromASG: false

systemd:
  # Mounts the host's D-Bus socket and runs the agent as uid 0, which AMOUNTS TO
  # ROOT ON THE HOST. Without it the agent runs as non-root and still drains, but
  # neither stops the kubelet, deletes the Node nor hears of a power-off.
  enabled: true
  # The host directory that holds system_bus_socket.
  socketDir: /run/dbus
  # Empty leaves the kubelet running.
  kubeletUnit: kubelet.service
  beforeStopUnit: ""
  beforeStopTimeout: 30s

throttling:
  # Mounts the host's cgroup tree, read-only.
  enabled: true
  # Also measures garbage collector threads, which takes hostPID.
  gc: true
  cgroupRoot: /sys/fs/cgroup
  sampleInterval: 10s

lifespan:
  # auto, report, prefer, enforce, label or off. auto is prefer with the webhook, and
  # report (no taint) without it; on Karpenter's nodes it is label. enforce needs the webhook.
  mode: auto
  max: 14d
  maxRequest: 7d
  taintKey: status-taint.cluster-autoscaler.kubernetes.io/lifespan-remaining
  requestLabel: nodesteward.dev/lifespan-requested
  # Keep autoscalers off a node that holds a promise. In effect only with the
  # webhook, which checks who may ask.
  protect: true
  # Also set the instance's scale-in protection (iam/scale-in-protection.json).
  asgProtect: false

notify:
  # A Secret that holds the URL of the chat receiver.
  urlSecret:
    name: ""
    key: url
  template: ""
  # "Name: value". Put a secret header in extraEnv, as NODESTEWARD_NOTIFY_HEADER.
  headers: []

# The port on the node's address for /metrics, /lb-health and the status routes.
port: 9873
# A Secret with an exporter-toolkit web-config.yaml, for TLS and authentication on
# that port. Its other keys appear beside that file.
webConfigSecret: ""

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests:
    cpu: 10m
    memory: 48Mi
  # No CPU limit: a throttled agent would spend the pods' shutdown time.
  limits:
    memory: 128Mi
priorityClassName: system-node-critical
# Add the ResourceQuota without which GKE admits no pod of a system priority class.
priorityClassQuota: false
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - key: eks.amazonaws.com/compute-type
              operator: NotIn
              values: [fargate]
# Added to that NotIn list, if your affinity has it. Hybrid nodes have no
# instance metadata, and EKS Auto Mode drains its nodes by itself.
excludeComputeTypes: [hybrid, auto]
maxUnavailable: 10%
podLabels: {}
podAnnotations: {}
seLinuxOptions: {}
# The agents' account. The chart always makes those of the webhook, the expander and the cleanup Job.
serviceAccount:
  create: true
  # Empty means the name of the DaemonSet, even if the chart does not create the account.
  name: ""
  labels: {}
  # For example eks.amazonaws.com/role-arn.
  annotations: {}
rbac:
  # false leaves out every role and binding. `helm template` shows the rights that you must then grant.
  create: true

# The ValidatingAdmissionPolicies that confine each agent to its own Node and pods, and the webhook to what it writes.
# Without them the chart grants the agents no right to patch pods, and no pod surges.
policy:
  enabled: true
  # Further taints that agents may change: name the old key when you change lifespan.taintKey.
  extraTaintKeys: []

webhook:
  # Turns the lifespan taint on, and has the webhook turn pods' requests into tolerations.
  enabled: false
  replicas: 2
  # A label selector for the namespaces whose pods may ask for a lifespan. Empty means all.
  requestNamespaces: ""
  # Also add a preferred node affinity, for clusters where some nodes use the label.
  affinity: false
  # Without cert-manager the webhook makes and renews its own certificate.
  certManager:
    enabled: false
    # Empty makes a self-signed Issuer.
    issuerRef: {}
  # For the webhook configurations.
  configurationAnnotations: {}
  # For clusters whose API server cannot reach pod addresses.
  hostNetwork: false
  port: 9443
  metricsPort: 9874
  resources:
    requests:
      cpu: 10m
      memory: 48Mi
    limits:
      memory: 256Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []

# cluster-autoscaler's gRPC expander: see docs/new-nodes.md.
expander:
  enabled: false
  replicas: 2
  # How long a spot or rebalance notice counts against its instance type and zone.
  avoidFor: 30m
  # Target shares of the cluster's CPUs, such as {instanceTypes: {m7g.xlarge: 60%}} or {groups: {batch: 25%}}.
  shares: {}
  # Or a ConfigMap of your own that holds them as shares.yaml.
  sharesConfigMap: ""
  # The node label that names those groups. Empty means that of EKS, eksctl, kOps, AKS or GKE.
  groupLabel: ""
  # Where the autoscaler runs. It gets a ConfigMap with the expander's certificate authority.
  autoscalerNamespace: kube-system
  resources:
    requests:
      cpu: 10m
      memory: 48Mi
    limits:
      memory: 256Mi
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []

podMonitor:
  enabled: false
  interval: 30s
  # By default, kube-prometheus-stack selects only those labelled release: ITS_RELEASE_NAME.
  labels: {}
  # Further fields of the agent's endpoint, such as scheme, tlsConfig and basicAuth.
  endpoint: {}

# The alerts of docs/troubleshooting.md. They need the PodMonitor.
prometheusRule:
  enabled: false
  # As for podMonitor.labels.
  labels: {}
  # Added to every alert.
  alertLabels: {}
  # Names of alerts to leave out.
  disabled: []
  # Where your copy of that page is served.
  runbookURL: ""

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

# Run `nodesteward cleanup` after `helm uninstall`.
cleanup:
  enabled: true

# Render the Namespace too. For `helm template`: `helm install` needs it to exist first.
createNamespace: false
