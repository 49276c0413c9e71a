{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nodesteward.fullname" . }}-dashboard
  namespace: {{ .Values.dashboard.namespace | default (include "nodesteward.namespace" .) }}
  {{- include "nodesteward.metadataWith" (list . .Values.dashboard.labels .Values.dashboard.annotations) | nindent 2 }}
data:
  nodesteward.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
