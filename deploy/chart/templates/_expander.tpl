{{- define "nodesteward.expanderName" -}}
{{ include "nodesteward.fullname" . }}-expander
{{- end -}}

{{/* The expander's values. After `helm upgrade --reuse-values` from an older chart, values.yaml gives them no defaults. */}}
{{- define "nodesteward.expander" -}}
{{- $values := .Values.expander | deepCopy }}
{{- range $key, $default := dict
  "replicas" 2
  "autoscalerNamespace" "kube-system"
  "nodeSelector" (dict "kubernetes.io/os" "linux")
  "resources" (dict "requests" (dict "cpu" "10m" "memory" "48Mi") "limits" (dict "memory" "256Mi")) }}
{{- if not (hasKey $values $key) }}
{{- $_ := set $values $key $default }}
{{- end }}
{{- end }}
{{- toYaml $values }}
{{- end -}}

{{/* The name of the ConfigMap with the shares, or nothing if there are none. */}}
{{- define "nodesteward.sharesConfigMap" -}}
{{- with .Values.expander }}
{{- if and .shares .sharesConfigMap }}
{{- fail "give expander.shares or expander.sharesConfigMap, not both" }}
{{- else if .shares }}
{{- $sum := 0.0 }}
{{- range first (values .shares) }}
{{- $sum = addf $sum (trimSuffix "%" .) }}
{{- end }}
{{- if gt (float64 $sum) 100.5 }}
{{- fail (printf "expander.shares add up to %v%%; want at most 100%%" $sum) }}
{{- end }}
{{- include "nodesteward.expanderName" $ }}-shares
{{- else }}
{{- .sharesConfigMap | default "" }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "nodesteward.expanderNotes" -}}
{{- $name := include "nodesteward.expanderName" . }}
{{- $namespace := (include "nodesteward.expander" . | fromYaml).autoscalerNamespace -}}
To use the expander, mount the ConfigMap {{ $namespace }}/{{ $name }}-ca
in cluster-autoscaler's pod at /etc/nodesteward, and give it these flags:

  --expander=grpc,least-waste
  --grpc-expander-url={{ $name }}.{{ include "nodesteward.namespace" . }}.svc:443
  --grpc-expander-cert=/etc/nodesteward/ca.crt

Remove them before you uninstall: without that file the autoscaler does not start.
{{- end -}}
