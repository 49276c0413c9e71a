{{- if .Values.prometheusRule.enabled }}
{{- $values := .Values.prometheusRule }}
{{- $groups := list }}
{{- $names := list }}
{{- range $group := (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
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
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "nodesteward.labels" . | fromYaml) $values.labels | toYaml | nindent 4 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
