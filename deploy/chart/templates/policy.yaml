{{- if .Values.policy.enabled }}
{{- $name := include "nodesteward.fullname" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  # Evictions are absent because an Eviction names no node: the webhook checks those.
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE, DELETE]
        resources: [nodes, nodes/status, pods, pods/status]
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
    - name: isNodeStatus
      expression: variables.isNode && request.?subResource.orValue("") == "status"
    - name: status
      expression: dyn(object.status)
    - name: oldStatus
      expression: dyn(oldObject.status)
    - name: changedStatus
      expression: >-
        variables.status.filter(k, !(k in variables.oldStatus) || variables.oldStatus[k] != variables.status[k]) +
        variables.oldStatus.filter(k, !(k in variables.status))
    - name: conditions
      expression: variables.status.?conditions.orValue([])
    - name: oldConditions
      expression: variables.oldStatus.?conditions.orValue([])
    - name: changedConditions
      expression: >-
        variables.conditions.filter(c, !(c in variables.oldConditions)) +
        variables.oldConditions.filter(c, !(c in variables.conditions))
    {{- include "nodesteward.podVariables" . | nindent 4 }}
  validations:
    - expression: variables.ownNode != ""
      reason: Forbidden
      message: an agent's token must be bound to a pod on a node
    - expression: variables.targetNode == variables.ownNode
      reason: Forbidden
      messageExpression: '"the agent of node " + variables.ownNode + " may change only that node and its pods"'
    # Other labels and taints decide which pods, and so which secrets, come to a node. The start-up taint may only be removed.
    - expression: >-
        request.operation != "UPDATE" || variables.changedLabels.all(k, variables.isNode &&
        (k.startsWith("nodesteward.dev/") || k == "node.kubernetes.io/exclude-from-external-load-balancers"))
      reason: Forbidden
      message: an agent may change only nodesteward's own labels
    - expression: >-
        request.operation != "UPDATE" || variables.changedTaints.all(t,
        t.key.startsWith("nodesteward.dev/") || t.key.endsWith("/lifespan-remaining") ||
        t.key == "startup-taint.cluster-autoscaler.kubernetes.io/nodesteward" && !(t in variables.taints) ||
        t.key in {{ prepend .Values.policy.extraTaintKeys .Values.lifespan.taintKey | toJson }})
      reason: Forbidden
      message: an agent may change only nodesteward's own taints (see the chart's policy.extraTaintKeys)
    {{- include "nodesteward.podValidations" . | nindent 4 }}
    # The rest of a Node's status says whether it is alive, what fits on it, and at which address it is reached.
    - expression: >-
        !variables.isNodeStatus || variables.changedStatus.all(k, k == "conditions") &&
        variables.changedConditions.all(c, c.type in ["DrainInProgress", "Drained", "MaintenancePlanned"])
      reason: Forbidden
      message: of a Node's status, an agent may change only the conditions DrainInProgress, Drained and MaintenancePlanned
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
