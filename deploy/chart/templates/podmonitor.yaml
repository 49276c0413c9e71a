{{- if .Values.podMonitor.enabled }}
{{- $m := .Values.podMonitor }}
{{- range $component := list "agent" (and (include "nodesteward.runsWebhook" .) "webhook") (and (.Values.expander).enabled "expander") | compact }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "nodesteward.fullname" $ }}-{{ $component }}
  namespace: {{ include "nodesteward.namespace" $ }}
  {{- include "nodesteward.metadataWith" (list $ $m.labels dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodesteward.selector" (list $ $component) | nindent 6 }}
  podMetricsEndpoints:
    {{- /* honorLabels: namespace, pod and container name the measured container, not the agent. */}}
    {{- $node := dict "action" "replace" "sourceLabels" (list "__meta_kubernetes_pod_node_name") "targetLabel" "node" }}
    {{- $endpoint := dict "port" "metrics" "interval" $m.interval "honorLabels" true "relabelings" (list $node) }}
    {{- if eq $component "agent" }}
    {{- $endpoint = mergeOverwrite $endpoint $m.endpoint }}
    {{- end }}
    {{- list $endpoint | toYaml | nindent 4 }}
{{- end }}
{{- end }}
