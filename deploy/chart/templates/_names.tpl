{{/* After `helm upgrade --reuse-values` from v0.2.0, the values in this file are missing, which must mean their defaults. */}}

{{/* 50 characters leave room for the suffixes. */}}
{{- define "nodesteward.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $full := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $full | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "nodesteward.namespace" -}}
{{- .Values.namespaceOverride | default .Release.Namespace -}}
{{- end -}}

{{/* Never the namespace's default account, which every other pod there has too. */}}
{{- define "nodesteward.agentAccount" -}}
{{- .Values.serviceAccount.name | default (include "nodesteward.fullname" .) -}}
{{- end -}}

{{- define "nodesteward.agentUser" -}}
system:serviceaccount:{{ include "nodesteward.namespace" . }}:{{ include "nodesteward.agentAccount" . }}
{{- end -}}

{{- define "nodesteward.createsRBAC" -}}
{{- if ne (toString (.Values.rbac).create) "false" }}true{{ end -}}
{{- end -}}

{{/* Takes (list $ component). nameOverride does not change these, because doctor, top and pause find the agents by them. */}}
{{- define "nodesteward.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes a component. The webhook must never stand between its pods and a node. */}}
{{- define "nodesteward.component" -}}
app.kubernetes.io/component: {{ . }}
nodesteward.dev/skip-webhook: "true"
{{- end -}}

{{/* Takes (list $ labels). The chart's own labels win over those, and those over commonLabels. */}}
{{- define "nodesteward.labels" -}}
{{- $root := first . }}
{{- $own := dict
  "app.kubernetes.io/name" $root.Chart.Name
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/version" ($root.Chart.AppVersion | replace "+" "_") }}
{{- merge $own (last . | default dict) ($root.Values.commonLabels | default dict) | toYaml }}
{{- end -}}

{{/* Takes (list $ component). */}}
{{- define "nodesteward.podLabels" -}}
{{ include "nodesteward.labels" (list (first .) (include "nodesteward.component" (last .) | fromYaml)) }}
{{- end -}}

{{/* Takes (list $ labels annotations), and adds those that every object has. */}}
{{- define "nodesteward.metadataWith" -}}
labels:
  {{- include "nodesteward.labels" (initial .) | nindent 2 }}
{{- with merge dict (last . | default dict) ((first .).Values.commonAnnotations | default dict) }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "nodesteward.metadata" -}}
{{ include "nodesteward.metadataWith" (list . dict dict) }}
{{- end -}}

{{/* Takes (list $ component). */}}
{{- define "nodesteward.workloadMetadata" -}}
{{ include "nodesteward.metadataWith" (list (first .) (include "nodesteward.component" (last .) | fromYaml) dict) }}
{{- end -}}
