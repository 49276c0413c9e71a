{{/* Not empty when the webhook runs. Its right to patch pods needs the admission policy, unless webhook.enabled asks for it. */}}
{{- define "nodesteward.runsWebhook" -}}
{{- if or .Values.webhook.enabled (include "nodesteward.wantsEvictionWebhook" .) }}true{{ end -}}
{{- end -}}

{{/* After `helm upgrade --reuse-values` from v0.2.0, there is no evictionWebhook. */}}
{{- define "nodesteward.wantsEvictionWebhook" -}}
{{- if and (ne (toString (.Values.evictionWebhook).enabled) "false") .Values.policy.enabled }}true{{ end -}}
{{- end -}}

{{/* Not empty when it puts off other tools' evictions. */}}
{{- define "nodesteward.holdsEvictions" -}}
{{- if and (include "nodesteward.wantsEvictionWebhook" .) (eq (include "nodesteward.surges" .) "true") (not .Values.dryRun) }}true{{ end -}}
{{- end -}}

{{/* The lifespan mode that it works in. */}}
{{- define "nodesteward.webhookMode" -}}
{{- .Values.webhook.enabled | ternary (include "nodesteward.lifespanMode" .) "off" -}}
{{- end -}}
