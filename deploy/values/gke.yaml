# Google Kubernetes Engine, Standard clusters: see docs/clouds.md.
imdsEndpoint: gce
cloud: gce
# GKE admits a pod of a system priority class only in a namespace that has a quota for that class.
priorityClassQuota: true
