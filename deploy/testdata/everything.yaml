# Every optional part at once, with values that differ from the defaults.
imdsEndpoint: http://127.0.0.1:1
imagePullSecrets: [{name: registry}]
log: {level: debug, format: text}
notices: {spot: drain, rebalance: replace, maintenance: cordon, asg: drain, shutdown: cordon, expiry: replace}
drain: {maxConcurrent: 3, window: "Mon-Fri 09:00-17:00 Europe/Berlin", allowControlPlane: true}
surge: {timeout: 5m}
startup: {waitForDaemonSets: [kube-system/ebs-csi-node], timeout: 5m}
asg: {hook: nodesteward}
balancers:
  targetGroups: ["arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/web/0123456789abcdef"]
  classic: [one, two]
  fromASG: true
systemd: {beforeStopUnit: flush-logs.service}
lifespan: {mode: enforce, max: 21, asgProtect: true}
notify:
  urlSecret: {name: chat}
  template: |
    {"text": "$(NODE_NAME): left"}
  headers: ["X-Team: platform"]
webConfigSecret: web
extraEnv: [{name: AWS_ENDPOINT_URL, value: "http://127.0.0.1:1"}]
podLabels: {team: platform}
serviceAccount:
  annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::123456789012:role/nodesteward"}
webhook: {enabled: true, requestNamespaces: "tier=batch", affinity: true}
expander: {enabled: true, avoidFor: 1h, groupLabel: example.com/pool, shares: {groups: {batch: 25%}}}
podMonitor:
  enabled: true
  endpoint: {scheme: https}
