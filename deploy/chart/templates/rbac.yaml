{{- $name := include "nodesteward.fullname" . }}
{{- $account := include "nodesteward.agentAccount" . }}
{{- if ne (toString .Values.serviceAccount.create) "false" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadataWith" (list . .Values.serviceAccount.labels .Values.serviceAccount.annotations) | nindent 2 }}
{{- end }}
{{- if include "nodesteward.createsRBAC" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
rules:
  # RBAC cannot say "its own": the admission policy does.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  {{- if .Values.drain.nodeConditions }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
  # A pod is deleted only when its budget still refuses at a hard deadline.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # To tell which pods take balancer traffic, and which have volumes to detach.
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list]
  # To tell whether a workload can spare a pod, and whether it and the node's daemons are back.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # To tell whether a drain has failed a Job.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # To read a Rollout's strategy, and the deadline of a drain that Karpenter runs.
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [get]
  # To tell which pods can only run here, and which data would be lost with the machine.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list]
  {{- if .Values.policy.enabled }}
  # A surge changes a pod's owner. The right to patch a pod is the right to change its image, so it needs the policy.
  # An agent with --surge=false keeps these rights, to give back the pods that are already surged.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  {{- end }}
  # Where cluster-autoscaler runs, a spot node's Node is kept until its machine goes.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list]
  # A workload's Event is corrected when more of its pods are stopped.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{ include "nodesteward.grant" (list . "ClusterRole" $name $account) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
rules:
  # Fleet slots, turns, the pause, halts, the history, and the records of deleted Nodes.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{ include "nodesteward.grant" (list . "Role" $name $account) }}
{{- end }}
