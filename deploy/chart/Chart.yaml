apiVersion: v2
name: nodesteward
description: Drains a node before EC2 takes it, publishes its remaining life, and reports CPU throttling.
type: application
version: 0.3.0
appVersion: v0.3.0
# The admission policy needs ValidatingAdmissionPolicy and the node's name in pod tokens.
kubeVersion: ">=1.30.0-0"
keywords: [aws, spot, drain, cgroup]
