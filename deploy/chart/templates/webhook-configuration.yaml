{{- define "nodesteward.webhookMetadata" -}}
{{- $name := printf "%s-webhook" (include "nodesteward.fullname" .) -}}
name: {{ $name }}
{{- $inject := dict "cert-manager.io/inject-ca-from" (printf "%s/%s" (include "nodesteward.namespace" .) $name) }}
{{- $annotations := merge (.Values.webhook.certManager.enabled | ternary $inject dict) (.Values.webhook.configurationAnnotations | default dict) }}
{{ include "nodesteward.metadataWith" (list . dict $annotations) }}
{{- end -}}

{{- /* Takes (list $ path). Every hook fails open: an absent webhook stops no pod and no drain. */ -}}
{{- define "nodesteward.webhookCall" -}}
clientConfig:
  service:
    name: {{ include "nodesteward.fullname" (first .) }}-webhook
    namespace: {{ include "nodesteward.namespace" (first .) }}
    path: {{ last . }}
failurePolicy: Ignore
admissionReviewVersions: [v1]
{{- end -}}

{{- /* Takes (list $ path), and ends in a list of label requirements that can be added to. */ -}}
{{- define "nodesteward.mutatingCall" -}}
{{ include "nodesteward.webhookCall" . }}
sideEffects: None
timeoutSeconds: 3
objectSelector:
  matchExpressions:
    - key: nodesteward.dev/skip-webhook
      operator: DoesNotExist
{{- end -}}

{{- if include "nodesteward.runsWebhook" . }}
{{- $mode := include "nodesteward.webhookMode" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "nodesteward.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: evictions.nodesteward.dev
    {{- include "nodesteward.webhookCall" (list . "/validate/evictions") | nindent 4 }}
    sideEffects: None
    timeoutSeconds: 2
    matchConditions:
      - name: is-agent
        expression: request.userInfo.username == "{{ include "nodesteward.agentUser" . }}"
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/eviction]
  {{- if include "nodesteward.holdsEvictions" . }}
  - name: other-drains.nodesteward.dev
    {{- include "nodesteward.webhookCall" (list . "/validate/other-drains") | nindent 4 }}
    sideEffects: NoneOnDryRun
    # A drain sends all its evictions at once, and each may need its pod stamped.
    timeoutSeconds: 10
    matchConditions:
      - name: is-not-agent
        expression: request.userInfo.username != "{{ include "nodesteward.agentUser" . }}"
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/eviction]
  {{- end }}
{{- if ne $mode "off" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "nodesteward.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: pods.nodesteward.dev
    {{- include "nodesteward.mutatingCall" (list . "/mutate/pods") | nindent 4 }}
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  # Checks a request that is added to a pod later.
  - name: pod-updates.nodesteward.dev
    {{- include "nodesteward.mutatingCall" (list . "/mutate/pods") | nindent 4 }}
        - key: {{ .Values.lifespan.requestLabel | quote }}
          operator: Exists
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods]
  {{- if eq $mode "enforce" }}
  # The DaemonSet controller tests the template's tolerations, and makes no pod to mutate.
  - name: daemonsets.nodesteward.dev
    {{- include "nodesteward.mutatingCall" (list . "/mutate/workloads") | nindent 4 }}
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [daemonsets]
  # Cluster DNS must schedule while the webhook is down.
  - name: system-deployments.nodesteward.dev
    {{- include "nodesteward.mutatingCall" (list . "/mutate/workloads") | nindent 4 }}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: kube-system
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments]
  {{- end }}
{{- end }}
{{- end }}
