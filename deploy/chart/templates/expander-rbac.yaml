{{- if (.Values.expander).enabled }}
{{- $name := include "nodesteward.expanderName" . }}
{{- $autoscalerNamespace := (include "nodesteward.expander" . | fromYaml).autoscalerNamespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{- if include "nodesteward.createsRBAC" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
rules:
  # The agents' history.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{ include "nodesteward.grant" (list . "Role" $name $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-ca
  namespace: {{ $autoscalerNamespace }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-ca]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-ca
  namespace: {{ $autoscalerNamespace }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{ include "nodesteward.grant" (list . "Role" (printf "%s-ca" $name) $name) }}
{{- if include "nodesteward.sharesConfigMap" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
rules:
  # To count the cluster's CPUs.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{ include "nodesteward.grant" (list . "ClusterRole" $name $name) }}
{{- end }}
{{- end }}
{{- end }}
