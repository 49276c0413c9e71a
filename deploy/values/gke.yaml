# Google Kubernetes Engine, Standard clusters: see docs/clouds.md.
imdsEndpoint: gce
cloud: gce
# GKE admits a pod of a system priority class only in a namespace that has a quota for that class.
priorityClassQuota: true
webhook:
  # The default firewall of a cluster with private nodes lets the API server reach only the ports 443 and 10250.
  port: 10250
