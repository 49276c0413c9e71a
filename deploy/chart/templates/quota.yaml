{{- if .Values.priorityClassQuota }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "nodesteward.fullname" . }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.workloadMetadata" (list . "agent") | nindent 2 }}
spec:
  # It is there to admit the pods, not to limit them.
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical, system-cluster-critical]
{{- end }}
