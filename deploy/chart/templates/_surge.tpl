{{/* "true" or "false". After `helm upgrade --reuse-values` from an older chart, there are no surge values. */}}
{{- define "nodesteward.surges" -}}
{{- and (ne (toString (.Values.surge).enabled) "false") (not (empty .Values.policy.enabled)) -}}
{{- end -}}

{{/* The variables of nodesteward.podValidations. */}}
{{- define "nodesteward.podVariables" -}}
- name: isPodUpdate
  expression: request.resource.resource == "pods" && request.operation == "UPDATE"
- name: annotations
  expression: object.metadata.?annotations.orValue({})
- name: oldAnnotations
  expression: oldObject.metadata.?annotations.orValue({})
- name: changedAnnotations
  expression: >-
    variables.annotations.filter(k, !(k in variables.oldAnnotations) || variables.oldAnnotations[k] != variables.annotations[k]) +
    variables.oldAnnotations.filter(k, !(k in variables.annotations))
- name: owners
  expression: dyn(object.metadata).?ownerReferences.orValue([])
- name: oldOwners
  expression: dyn(oldObject.metadata).?ownerReferences.orValue([])
- name: changedOwners
  expression: >-
    variables.owners.filter(o, !(o in variables.oldOwners)) +
    variables.oldOwners.filter(o, !(o in variables.owners))
{{- end -}}

{{/* What a surge and its undoing may change of a pod. */}}
{{- define "nodesteward.podValidations" -}}
# A patch of the status can change labels, annotations and finalizers too.
- expression: >-
    !variables.isPodUpdate || object.spec == oldObject.spec &&
    object.metadata.?labels == oldObject.metadata.?labels &&
    object.metadata.?finalizers == oldObject.metadata.?finalizers &&
    object.metadata.?generateName == oldObject.metadata.?generateName &&
    variables.changedAnnotations.all(k, k in ["nodesteward.dev/surged", "karpenter.sh/do-not-disrupt"] ||
    k == "nodesteward.dev/eviction-requested" && !(k in variables.annotations))
  reason: Forbidden
  message: of a pod, nodesteward may change only the owner and the annotations of a surge
- expression: >-
    !variables.isPodUpdate ||
    variables.changedOwners.all(o, o.apiVersion == "apps/v1" && o.kind in ["ReplicaSet", "Deployment"] ||
    o.apiVersion == "argoproj.io/v1alpha1" && o.kind == "Rollout")
  reason: Forbidden
  message: of a pod's owners, nodesteward may add or remove only a ReplicaSet, a Deployment or a Rollout
{{- end -}}
