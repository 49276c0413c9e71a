{{- if include "nodesteward.runsWebhook" . }}
{{- $name := printf "%s-webhook" (include "nodesteward.fullname" .) }}
# An eviction keeps its seat in the API server while the webhook reads the pod. In any level that an evictor
# shares, that read would queue behind the evictions that wait for it, until they time out and go through.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    limitResponse:
      type: Queue
      queuing: {queues: 1, handSize: 1, queueLengthLimit: 1000}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
spec:
  priorityLevelConfiguration:
    name: {{ $name }}
  matchingPrecedence: 1000
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ $name }}
            namespace: {{ include "nodesteward.namespace" . }}
      resourceRules:
        - apiGroups: [""]
          resources: [namespaces, nodes, pods]
          verbs: [get, patch]
          namespaces: ["*"]
          clusterScope: true
{{- end }}
