{{- with and (include "nodesteward.createsRBAC" .) (.Values.startup).waitForDaemonSets }}
{{- $agent := include "nodesteward.fullname" $ }}
{{- $names := list }}
{{- range . }}
{{- $names = append $names (splitList "/" . | last) }}
{{- end }}
# Not a Role in each namespace: a namespace that does not exist yet would fail the install.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $agent }}-startup
  {{- include "nodesteward.metadata" $ | nindent 2 }}
rules:
  # To tell whether an awaited DaemonSet selects the node.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: {{ $names | uniq | toJson }}
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $agent }}-startup
  {{- include "nodesteward.metadata" $ | nindent 2 }}
{{ include "nodesteward.grant" (list $ "ClusterRole" (printf "%s-startup" $agent) (include "nodesteward.agentAccount" $)) }}
{{- end }}
