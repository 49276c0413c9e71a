---
# Source: nodesteward/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
    pod-security.kubernetes.io/enforce: privileged

---
# Source: nodesteward/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodesteward
  namespace: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
---
# Source: nodesteward/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
rules:
  # RBAC cannot say "its own": the admission policy does.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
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
  # To tell which pods can only run here, and which data would be lost with the machine.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list]
  # A surge changes a pod's owner. The right to patch a pod is the right to change its image, so it needs the policy.
  # An agent with --surge=false keeps these rights, to give back the pods that are already surged.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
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
# Source: nodesteward/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodesteward
subjects:
  - kind: ServiceAccount
    name: nodesteward
    namespace: nodesteward
---
# Source: nodesteward/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodesteward
  namespace: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
rules:
  # Fleet slots, turns, the pause, halts, the history, and the records of deleted Nodes.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete, deletecollection]
---
# Source: nodesteward/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodesteward
  namespace: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodesteward
subjects:
  - kind: ServiceAccount
    name: nodesteward
    namespace: nodesteward

---
# Source: nodesteward/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodesteward
  namespace: nodesteward
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
    nodesteward.dev/skip-webhook: "true"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodesteward
      app.kubernetes.io/instance: "nodesteward"
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: nodesteward
        app.kubernetes.io/name: nodesteward
        app.kubernetes.io/version: v0.3.0
        nodesteward.dev/skip-webhook: "true"
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
    spec:
      serviceAccountName: nodesteward
      # An account of your own may have turned this off.
      automountServiceAccountToken: true
      priorityClassName: "system-node-critical"
      # With a hop limit of 1, metadata replies never reach a pod network.
      hostNetwork: true
      # The host's resolver: cluster DNS may be among the pods being drained.
      dnsPolicy: Default
      hostPID: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
                - hybrid
                - auto
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "localhost/nodesteward:v0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --node-name=$(NODE_NAME)
            - --pod-name=$(POD_NAME)
            # The brackets serve IPv4 and IPv6 alike.
            - --listen=[$(HOST_IP)]:9873
            - --cgroup-root=/host/cgroup
            - --proc-root=/proc
            - --surge=true
            - --kubelet-unit=kubelet.service
            - "--lifespan=report"
            - "--lifespan-request-label=nodesteward.dev/lifespan-requested"
            - "--lifespan-taint-key=status-taint.cluster-autoscaler.kubernetes.io/lifespan-remaining"
            - "--log-format=json"
            - "--log-level=info"
            - "--max-lifespan=14d"
            - "--max-lifespan-request=7d"
            - "--namespace=nodesteward"
            - "--drain-timeout=1h"
            - "--history-ttl=168h"
            - "--imds-endpoint=ec2"
            - "--lb-linger=2m"
            - "--lb-wait=30s"
            - "--maintenance-lead=1h"
            - "--max-concurrent=10%"
            - "--ready-timeout=30m"
            - "--rebalance-min-age=10m"
            - "--rebalance-ttl=1h"
            - "--sample-interval=10s"
            - "--startup-timeout=10m"
            - "--surge-timeout=10m"
            - "--wait-for-jobs=15m"
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - name: DBUS_SYSTEM_BUS_ADDRESS
              value: unix:path=/host/dbus/system_bus_socket
          ports:
            - name: metrics
              containerPort: 9873
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            # systemd obeys uid 0 without capabilities, so the socket amounts to root on the host.
            runAsUser: 0
            runAsGroup: 0
            # The runtime's default profile has no D-Bus rule, and a bus that checks it refuses the agent.
            appArmorProfile:
              type: Unconfined
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
            - name: dbus
              mountPath: /host/dbus
              readOnly: true
      volumes:
        - name: cgroup
          hostPath:
            path: "/sys/fs/cgroup"
            type: Directory
        # The directory, so that a restarted bus is found and a host without one still gets its agent.
        - name: dbus
          hostPath:
            path: "/run/dbus"
            type: DirectoryOrCreate

---
# Source: nodesteward/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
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
      expression: request.userInfo.username == "system:serviceaccount:nodesteward:nodesteward"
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
        t.key in ["status-taint.cluster-autoscaler.kubernetes.io/lifespan-remaining"])
      reason: Forbidden
      message: an agent may change only nodesteward's own taints (see the chart's policy.extraTaintKeys)
    # A patch of the status can change labels, annotations and finalizers too.
    - expression: >-
        !variables.isPodUpdate || object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.changedAnnotations.all(k, k == "nodesteward.dev/surged")
      reason: Forbidden
      message: of a pod, nodesteward may change only the owner and the annotation nodesteward.dev/surged
    - expression: >-
        !variables.isPodUpdate ||
        variables.changedOwners.all(o, o.apiVersion == "apps/v1" && o.kind in ["ReplicaSet", "Deployment"])
      reason: Forbidden
      message: of a pod's owners, nodesteward may add or remove only a ReplicaSet or a Deployment
    # The rest of a Node's status says whether it is alive, what fits on it, and at which address it is reached.
    - expression: >-
        !variables.isNodeStatus || variables.changedStatus.all(k, k == "conditions") &&
        variables.changedConditions.all(c, c.type in ["DrainInProgress", "Drained", "MaintenancePlanned"])
      reason: Forbidden
      message: of a Node's status, an agent may change only the conditions DrainInProgress, Drained and MaintenancePlanned
---
# Source: nodesteward/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
spec:
  policyName: nodesteward
  validationActions: [Deny]
