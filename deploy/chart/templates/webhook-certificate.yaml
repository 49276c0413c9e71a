{{- if include "nodesteward.runsWebhook" . }}
{{- $name := printf "%s-webhook" (include "nodesteward.fullname" .) }}
{{- $certManager := .Values.webhook.certManager }}
{{- if $certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
spec:
  secretName: {{ $name }}-cert-manager
  dnsNames:
    - {{ $name }}.{{ include "nodesteward.namespace" . }}.svc
  issuerRef:
    {{- $certManager.issuerRef | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- if not $certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- else }}
# The webhook fills this at run time, so that every render is the same.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
type: Opaque
{{- end }}
{{- end }}
