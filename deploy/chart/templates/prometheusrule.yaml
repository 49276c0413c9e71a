{{- if .Values.prometheusRule.enabled }}
{{- $values := .Values.prometheusRule }}
{{- $groups := list }}
{{- $names := list }}
{{- $alerts := .Files.Get "files/alerts.yaml" }}
{{- /* The alerts know a job by the word nodesteward. A PodMonitor's job is NAMESPACE/NAME, which may lack it. */}}
{{- $job := printf "%s/%s" (include "nodesteward.namespace" .) (include "nodesteward.fullname" .) }}
{{- if not (contains "nodesteward" $job) }}
  {{- $alerts = replace `".*nodesteward.*"` (printf `"%s-agent"` $job) $alerts | replace `".*nodesteward.*` (printf `"%s-` $job) }}
{{- end }}
{{- range $group := (fromYaml $alerts).groups }}
  {{- $rules := list }}
  {{- range $rule := $group.rules }}
    {{- $names = append $names $rule.alert }}
    {{- if not (has $rule.alert $values.disabled) }}
      {{- $_ := mergeOverwrite $rule.labels $values.alertLabels }}
      {{- with $values.runbookURL }}
        {{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
      {{- end }}
      {{- $rules = append $rules $rule }}
    {{- end }}
  {{- end }}
  {{- if $rules }}
    {{- $groups = append $groups (set $group "rules" $rules) }}
  {{- end }}
{{- end }}
{{- range $values.disabled }}
  {{- if not (has . $names) }}
    {{- fail (printf "prometheusRule.disabled: %q is not an alert; choose from %s" . (join ", " $names)) }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "nodesteward.fullname" . }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadataWith" (list . $values.labels dict) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
