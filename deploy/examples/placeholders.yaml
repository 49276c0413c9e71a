# Placeholder pods keep room for evicted ones. The scheduler preempts them at once for any
# ordinary pod, and the autoscaler then adds a node for the placeholders to come back to.
#
# They name no instance type: replicas times the requests is the room that is kept. Make it about
# one node's worth, in pieces as large as your largest pod.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: nodesteward-placeholder
# Below every ordinary pod. cluster-autoscaler adds no node for a priority under -10.
value: -10
preemptionPolicy: Never
description: Keeps room for pods that are evicted from a departing node.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: placeholder
  namespace: nodesteward
spec:
  replicas: 4
  selector:
    matchLabels:
      app.kubernetes.io/name: placeholder
  template:
    metadata:
      labels:
        app.kubernetes.io/name: placeholder
    spec:
      priorityClassName: nodesteward-placeholder
      terminationGracePeriodSeconds: 0
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      # Room on the node that is leaving is no use, so spread it.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: placeholder
      containers:
        - name: pause
          image: registry.k8s.io/pause:3.10
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            runAsNonRoot: true
            runAsUser: 65535
            seccompProfile:
              type: RuntimeDefault
