{{- if include "nodesteward.runsWebhook" . }}
{{- $name := printf "%s-webhook" (include "nodesteward.fullname" .) }}
{{- $mode := include "nodesteward.webhookMode" . }}
{{- $enforce := eq $mode "enforce" }}
{{- $ownCertificate := not .Values.webhook.certManager.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{- if include "nodesteward.createsRBAC" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
rules:
  # To find an evicted pod's node, and its mark.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  {{- if include "nodesteward.holdsEvictions" . }}
  # To see whether that node is being drained, and to tell its agent by a stamp on the pod.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  {{- end }}
  {{- if has $mode (list "auto" "prefer" "enforce") }}
  # To add tolerations to pods made while the webhook was down.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  {{- end }}
  {{- if and (ne $mode "off") .Values.webhook.requestNamespaces }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- end }}
  {{- if $enforce }}
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, patch]
  {{- end }}
  {{- if $ownCertificate }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{ include "nodesteward.grant" (list . "ClusterRole" $name $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
rules:
  # To report a node that was never replaced.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  {{- if $ownCertificate }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{ include "nodesteward.grant" (list . "Role" $name $name) }}
{{- if $enforce }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-system
  {{- include "nodesteward.metadata" . | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: kube-system
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{ include "nodesteward.grant" (list . "Role" $name $name) }}
{{- end }}
{{- end }}
{{- end }}
