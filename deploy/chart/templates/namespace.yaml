{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}
  labels:
    {{- include "nodesteward.labels" . | nindent 4 }}
    # The host network and host paths are beyond the baseline standard.
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
