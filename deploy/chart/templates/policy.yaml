{{- if .Values.policy.enabled }}
{{- $name := include "nodesteward.fullname" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "nodesteward.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  # Evictions are absent because an Eviction names no node: the webhook checks those.
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE, DELETE]
        resources: [nodes, pods, pods/status]
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == "{{ include "nodesteward.agentUser" . }}"
  variables:
    - name: ownNode
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: isNode
      expression: request.resource.resource == "nodes"
    - name: targetNode
      expression: 'variables.isNode ? oldObject.metadata.name : dyn(oldObject.spec).?nodeName.orValue("")'
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
    - name: changedLabels
      expression: >-
        variables.labels.filter(k, !(k in variables.oldLabels) || variables.oldLabels[k] != variables.labels[k]) +
        variables.oldLabels.filter(k, !(k in variables.labels))
    - name: taints
      expression: dyn(object.spec).?taints.orValue([])
    - name: oldTaints
      expression: dyn(oldObject.spec).?taints.orValue([])
    - name: changedTaints
      expression: >-
        variables.taints.filter(t, !(t in variables.oldTaints)) +
        variables.oldTaints.filter(t, !(t in variables.taints))
  validations:
    - expression: variables.ownNode != ""
      reason: Forbidden
      message: an agent's token must be bound to a pod on a node
    - expression: variables.targetNode == variables.ownNode
      reason: Forbidden
      messageExpression: '"the agent of node " + variables.ownNode + " may change only that node and its pods"'
    # Other labels and taints decide which pods, and so which secrets, come to a node.
    - expression: >-
        request.operation != "UPDATE" || variables.changedLabels.all(k, variables.isNode &&
        (k.startsWith("nodesteward.dev/") || k == "node.kubernetes.io/exclude-from-external-load-balancers"))
      reason: Forbidden
      message: an agent may change only nodesteward's own labels
    - expression: >-
        request.operation != "UPDATE" || variables.changedTaints.all(t,
        t.key.startsWith("nodesteward.dev/") || t.key.endsWith("/lifespan-remaining") ||
        t.key in {{ prepend .Values.policy.extraTaintKeys .Values.lifespan.taintKey | toJson }})
      reason: Forbidden
      message: an agent may change only nodesteward's own taints (see the chart's policy.extraTaintKeys)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "nodesteward.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
