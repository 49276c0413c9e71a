{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "nodesteward.namespace" . }}
  {{- /* The host network and host paths are beyond the baseline standard. */}}
  {{- include "nodesteward.metadataWith" (list . (dict "pod-security.kubernetes.io/enforce" "privileged") dict) | nindent 2 }}
{{- end }}
