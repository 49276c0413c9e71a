{{- /* Takes (list new old keys), and gives a CEL expression: the two objects differ in no other field. */ -}}
{{- define "nodesteward.sameApartFrom" -}}
{{- $new := index . 0 }}{{ $old := index . 1 }}{{ $keys := index . 2 | toJson -}}
{{ $new }}.all(k, k in {{ $keys }} || k in {{ $old }} && {{ $new }}[k] == {{ $old }}[k]) && {{ $old }}.all(k, k in {{ $keys }} || k in {{ $new }})
{{- end -}}

{{- if and (include "nodesteward.runsWebhook" .) .Values.policy.enabled }}
{{- $name := printf "%s-webhook" (include "nodesteward.fullname" .) }}
{{- $tolerates := ne (include "nodesteward.webhookMode" .) "off" }}
{{- $podAnnotations := list "nodesteward.dev/eviction-requested" (and $tolerates "nodesteward.dev/lifespan-refused") | compact }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  # All that its roles let it change in any mode, apart from its own Secret.
  matchConstraints:
    resourceRules:
      - apiGroups: ["", apps, admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, daemonsets, deployments, mutatingwebhookconfigurations, validatingwebhookconfigurations]
  matchConditions:
    - name: is-webhook
      expression: request.userInfo.username == "system:serviceaccount:{{ include "nodesteward.namespace" . }}:{{ $name }}"
  variables:
    {{- include "nodesteward.podVariables" . | nindent 4 }}
    - name: isTemplate
      expression: request.resource.group == "apps"
    - name: isConfiguration
      expression: request.resource.group == "admissionregistration.k8s.io"
    - name: spec
      expression: dyn(object).spec
    - name: oldSpec
      expression: dyn(oldObject).spec
    - name: pod
      expression: 'variables.isTemplate ? variables.spec.template.spec : variables.spec'
    - name: oldPod
      expression: 'variables.isTemplate ? variables.oldSpec.template.spec : variables.oldSpec'
    - name: changedTolerations
      expression: >-
        variables.pod.?tolerations.orValue([]).filter(t, !(t in variables.oldPod.?tolerations.orValue([]))) +
        variables.oldPod.?tolerations.orValue([]).filter(t, !(t in variables.pod.?tolerations.orValue([])))
  validations:
    # The API server itself counts a DaemonSet's templates in an annotation.
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels && variables.changedOwners == [] &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.changedAnnotations.all(k,
        variables.isPodUpdate ? k in {{ toJson $podAnnotations }} : k == "deprecated.daemonset.template.generation")
      reason: Forbidden
      message: of an object's metadata, the webhook may change only a pod's {{ join " and " $podAnnotations }}
    - expression: >-
        variables.isConfiguration ||
        {{ include "nodesteward.sameApartFrom" (list "variables.pod" "variables.oldPod" (list "tolerations")) }} &&
        variables.changedTolerations.all(t, t.?key.orValue("") in {{ $tolerates | ternary (list .Values.lifespan.taintKey) list | toJson }})
      reason: Forbidden
      message: the webhook may change {{ $tolerates | ternary "only the tolerations of the lifespan taint in" "nothing in" }} a pod's spec
    - expression: >-
        !variables.isTemplate || variables.spec.template.metadata == variables.oldSpec.template.metadata &&
        {{ include "nodesteward.sameApartFrom" (list "variables.spec" "variables.oldSpec" (list "template")) }}
      reason: Forbidden
      message: of a workload, the webhook may change only the tolerations of its pods
    # A configuration that sent Secrets elsewhere would give away the cluster.
    - expression: >-
        !variables.isConfiguration || size(dyn(object).webhooks) == size(dyn(oldObject).webhooks) &&
        dyn(object).webhooks.all(h, dyn(oldObject).webhooks.exists(o,
        {{ include "nodesteward.sameApartFrom" (list "h" "o" (list "clientConfig")) }} &&
        {{ include "nodesteward.sameApartFrom" (list "h.clientConfig" "o.clientConfig" (list "caBundle")) }}))
      reason: Forbidden
      message: of its own configurations, the webhook may change only the caBundle
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
