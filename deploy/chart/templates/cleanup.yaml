{{- /* Runs after the agents are deleted, since a live agent would put its marks back. */ -}}
{{- define "nodesteward.cleanupHook" -}}
helm.sh/hook: post-delete
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}

{{- /* Ends in annotations that can be added to. */ -}}
{{- define "nodesteward.cleanupMetadata" -}}
name: {{ include "nodesteward.fullname" . }}-cleanup
{{ include "nodesteward.metadataWith" (list . dict (include "nodesteward.cleanupHook" . | fromYaml)) }}
{{- end -}}

{{- if .Values.cleanup.enabled }}
{{- $name := printf "%s-cleanup" (include "nodesteward.fullname" .) }}
{{- $b := .Values.balancers }}
{{- $mayLaunch := or (has "replace" (values .Values.notices)) (hasKey .Values.serviceAccount.annotations "eks.amazonaws.com/role-arn") }}
{{- $aws := or .Values.lifespan.asgProtect $b.targetGroups $b.classic $b.fromASG $mayLaunch }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- $annotations := merge (include "nodesteward.cleanupHook" . | fromYaml) (and $aws .Values.serviceAccount.annotations | default dict) }}
  {{- include "nodesteward.metadataWith" (list . (and $aws .Values.serviceAccount.labels) $annotations) | nindent 2 }}
{{- if include "nodesteward.createsRBAC" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "nodesteward.cleanupMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "-2"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  {{- if .Values.drain.nodeConditions }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
  # To wait for the agents, and to find surged and stamped pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  {{- if .Values.policy.enabled }}
  # To give a surged pod back, or to delete it if its replacement is ready.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get, list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  {{- end }}
{{- end }}
{{- if .Values.policy.enabled }}
---
# The agents' policy is gone by now. Helm deletes hooks by falling weight after a success, and by rising
# weight after a failure. This one is between the role and its binding, so one of those always goes first.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "nodesteward.cleanupMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "-1"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE, DELETE]
        resources: [pods]
  matchConditions:
    - name: is-cleanup
      expression: request.userInfo.username == "system:serviceaccount:{{ include "nodesteward.namespace" . }}:{{ $name }}"
  variables:
    {{- include "nodesteward.podVariables" . | nindent 4 }}
  validations:
    - expression: >-
        variables.oldAnnotations[?"nodesteward.dev/surged"].orValue("") != "" || variables.isPodUpdate &&
        variables.changedAnnotations.all(k, k == "nodesteward.dev/eviction-requested") && variables.changedOwners == []
      reason: Forbidden
      message: the cleanup may change or delete only pods with the annotation nodesteward.dev/surged, and remove stamps
    {{- include "nodesteward.podValidations" . | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "nodesteward.cleanupMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "-1"
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- if include "nodesteward.createsRBAC" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "nodesteward.cleanupMetadata" . | nindent 2 }}
{{ include "nodesteward.grant" (list . "ClusterRole" $name $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.cleanupMetadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.cleanupMetadata" . | nindent 2 }}
{{ include "nodesteward.grant" (list . "Role" $name $name) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.cleanupMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "nodesteward.podLabels" (list . "cleanup") | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- /* The quota that would admit the class is gone by the time this runs. */}}
      {{- if not .Values.priorityClassQuota }}
      priorityClassName: system-cluster-critical
      {{- end }}
      restartPolicy: Never
      {{- if $aws }}
      hostNetwork: true
      dnsPolicy: Default
      {{- end }}
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # Every node may be tainted or cordoned until this pod has run.
        - operator: Exists
          effect: NoSchedule
        # These match no taint. They displace the default tolerations, with which
        # the scheduler would favour an empty node whose kubelet has stopped.
        - key: node.kubernetes.io/not-ready
          value: never
          effect: NoExecute
        - key: node.kubernetes.io/unreachable
          value: never
          effect: NoExecute
      containers:
        - name: cleanup
          {{- include "nodesteward.image" . | nindent 10 }}
          args:
            - cleanup
            - --namespace={{ include "nodesteward.namespace" . }}
            - --agent-selector=app.kubernetes.io/instance={{ .Release.Name }},app.kubernetes.io/component=agent
            {{- if $aws }}
            - --imds-endpoint={{ .Values.imdsEndpoint }}
            {{- end }}
          {{- with and $aws .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            {{- include "nodesteward.confined" . | nindent 12 }}
            {{- include "nodesteward.nonRoot" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
