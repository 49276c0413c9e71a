{{- define "nodesteward.image" -}}
{{- with .Values.image -}}
image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end -}}
{{- end -}}

{{/*
YAML reads a bare off as false. Without the webhook no pod tolerates the taint,
and the scheduler would crowd them all onto any node that lacks it.
*/}}
{{- define "nodesteward.lifespanMode" -}}
{{- $mode := .Values.lifespan.mode | default "off" -}}
{{- and (eq $mode "auto") (not .Values.webhook.enabled) | ternary "report" $mode -}}
{{- end -}}

{{/* The agent's affinity, with excludeComputeTypes added to the compute types that it leaves out. */}}
{{- define "nodesteward.affinity" -}}
{{- $affinity := .Values.affinity | default dict | deepCopy }}
{{- range (($affinity.nodeAffinity).requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms }}
{{- range .matchExpressions }}
{{- if and (eq .key "eks.amazonaws.com/compute-type") (eq .operator "NotIn") }}
{{- $_ := set . "values" (concat .values ($.Values.excludeComputeTypes | default list) | uniq) }}
{{- end }}
{{- end }}
{{- end }}
{{- toYaml $affinity }}
{{- end -}}

{{/* Not empty when a feature needs the host's D-Bus. */}}
{{- define "nodesteward.usesDBus" -}}
{{- with .Values.systemd -}}
{{- if and .enabled (or .kubeletUnit .beforeStopUnit (ne $.Values.notices.shutdown "ignore") (eq (toString $.Values.notices.unhealthy) "reboot")) }}true{{ end -}}
{{- end -}}
{{- end -}}

{{/*
Renders a dict of flags as list items, leaving out the empty ones and repeating lists.
Dollar signs are doubled so that the kubelet does not expand them.
*/}}
{{- define "nodesteward.flags" -}}
{{- range $name, $value := . }}
{{- range kindIs "slice" $value | ternary $value (list $value) | compact }}
- {{ printf "--%s=%v" $name . | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The flags on which the agent and the webhook must agree. */}}
{{- define "nodesteward.sharedFlags" -}}
{{- include "nodesteward.flags" (dict
  "namespace" (include "nodesteward.namespace" .)
  "log-level" .Values.log.level
  "log-format" .Values.log.format
  "surge-timeout" (.Values.surge).timeout
  "max-lifespan" .Values.lifespan.max
  "max-lifespan-request" .Values.lifespan.maxRequest
  "lifespan-taint-key" .Values.lifespan.taintKey
  "lifespan-request-label" .Values.lifespan.requestLabel) -}}
{{- end -}}

{{- define "nodesteward.confined" -}}
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
readOnlyRootFilesystem: true
seccompProfile:
  type: RuntimeDefault
{{- end -}}

{{- define "nodesteward.nonRoot" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
{{- end -}}

{{/* Takes (list $ kind name account) and binds the role of that kind and name. */}}
{{- define "nodesteward.grant" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ index . 2 }}
subjects:
  - kind: ServiceAccount
    name: {{ index . 3 }}
    namespace: {{ include "nodesteward.namespace" (first .) }}
{{- end -}}
