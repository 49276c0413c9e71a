{{- if .Values.webhook.enabled }}
{{- $name := printf "%s-webhook" (include "nodesteward.fullname" .) }}
{{- $certManager := .Values.webhook.certManager }}
{{- if $certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "nodesteward.labels" . | nindent 4 }}
spec:
  secretName: {{ $name }}-cert-manager
  dnsNames:
    - {{ $name }}.{{ .Release.Namespace }}.svc
  issuerRef:
    {{- $certManager.issuerRef | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- if not $certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "nodesteward.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
{{- else }}
# The webhook fills this at run time, so that every render is the same.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "nodesteward.labels" . | nindent 4 }}
type: Opaque
{{- end }}
{{- end }}
