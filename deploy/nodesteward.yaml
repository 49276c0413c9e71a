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
# Source: nodesteward/templates/webhook-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodesteward-webhook
  namespace: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
---
# Source: nodesteward/templates/webhook-certificate.yaml
# The webhook fills this at run time, so that every render is the same.
apiVersion: v1
kind: Secret
metadata:
  name: nodesteward-webhook
  namespace: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
type: Opaque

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
# Source: nodesteward/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodesteward-webhook
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
rules:
  # To find an evicted pod's node, and its mark.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # To see whether that node is being drained, and to tell its agent by a stamp on the pod.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [nodesteward-webhook]
    verbs: [get, patch]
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
# Source: nodesteward/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodesteward-webhook
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodesteward-webhook
subjects:
  - kind: ServiceAccount
    name: nodesteward-webhook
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
# Source: nodesteward/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodesteward-webhook
  namespace: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
rules:
  # To report a node that was never replaced.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [nodesteward-webhook]
    verbs: [get, update]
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
# Source: nodesteward/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodesteward-webhook
  namespace: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodesteward-webhook
subjects:
  - kind: ServiceAccount
    name: nodesteward-webhook
    namespace: nodesteward

---
# Source: nodesteward/templates/webhook.yaml
apiVersion: v1
kind: Service
metadata:
  name: nodesteward-webhook
  namespace: nodesteward
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
spec:
  selector:
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/instance: "nodesteward"
    app.kubernetes.io/component: webhook
  ports:
    - name: https
      port: 443
      targetPort: https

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
            - "--lifespan-request-label=nodesteward.dev/lifespan-requested"
            - "--lifespan-taint-key=status-taint.cluster-autoscaler.kubernetes.io/lifespan-remaining"
            - "--log-format=json"
            - "--log-level=info"
            - "--max-lifespan=14d"
            - "--max-lifespan-request=7d"
            - "--namespace=nodesteward"
            - "--surge-timeout=10m"
            - "--drain-timeout=1h"
            - "--history-ttl=168h"
            - "--imds-endpoint=ec2"
            - "--lb-linger=2m"
            - "--lb-wait=30s"
            - "--lifespan=report"
            - "--maintenance-lead=1h"
            - "--max-concurrent=10%"
            - "--ready-timeout=30m"
            - "--rebalance-min-age=10m"
            - "--rebalance-ttl=1h"
            - "--sample-interval=10s"
            - "--startup-timeout=10m"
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
# Source: nodesteward/templates/webhook.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodesteward-webhook
  namespace: nodesteward
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
    nodesteward.dev/skip-webhook: "true"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: nodesteward
      app.kubernetes.io/instance: "nodesteward"
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/instance: nodesteward
        app.kubernetes.io/name: nodesteward
        app.kubernetes.io/version: v0.3.0
        nodesteward.dev/skip-webhook: "true"
      # These pods surge where there is room, and hold up no drain where there is none.
      annotations:
        nodesteward.dev/allow-downtime: "true"
    spec:
      serviceAccountName: nodesteward-webhook
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: "status-taint.cluster-autoscaler.kubernetes.io/lifespan-remaining"
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
        - key: node-role.kubernetes.io/control-plane
          operator: Exists
          effect: NoSchedule
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: nodesteward
              app.kubernetes.io/instance: "nodesteward"
              app.kubernetes.io/component: webhook
      containers:
        - name: webhook
          image: "localhost/nodesteward:v0.3.0"
          imagePullPolicy: IfNotPresent
          args:
            - webhook
            - "--lifespan-request-label=nodesteward.dev/lifespan-requested"
            - "--lifespan-taint-key=status-taint.cluster-autoscaler.kubernetes.io/lifespan-remaining"
            - "--log-format=json"
            - "--log-level=info"
            - "--max-lifespan=14d"
            - "--max-lifespan-request=7d"
            - "--namespace=nodesteward"
            - "--surge-timeout=10m"
            - "--agent-user=system:serviceaccount:nodesteward:nodesteward"
            - "--lifespan=off"
            - "--listen=:9443"
            - "--metrics-listen=:9874"
            - --tls-secret=nodesteward-webhook
            - --tls-host=nodesteward-webhook.nodesteward.svc
            - --webhook-configuration=nodesteward-webhook
          ports:
            - name: https
              containerPort: 9443
            - name: metrics
              containerPort: 9874
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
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
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
          terminationMessagePolicy: FallbackToLogsOnError
---
# Source: nodesteward/templates/webhook-configuration.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: nodesteward-webhook
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
webhooks:
  - name: evictions.nodesteward.dev
    clientConfig:
      service:
        name: nodesteward-webhook
        namespace: nodesteward
        path: /validate/evictions
    failurePolicy: Ignore
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 2
    matchConditions:
      - name: is-agent
        expression: request.userInfo.username == "system:serviceaccount:nodesteward:nodesteward"
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/eviction]
  - name: other-drains.nodesteward.dev
    clientConfig:
      service:
        name: nodesteward-webhook
        namespace: nodesteward
        path: /validate/other-drains
    failurePolicy: Ignore
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    # A drain sends all its evictions at once, and each may need its pod stamped.
    timeoutSeconds: 10
    matchConditions:
      - name: is-not-agent
        expression: request.userInfo.username != "system:serviceaccount:nodesteward:nodesteward"
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods/eviction]

---
# Source: nodesteward/templates/webhook-flowschema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: nodesteward-webhook
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
spec:
  priorityLevelConfiguration:
    name: nodesteward-webhook
  matchingPrecedence: 1000
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: nodesteward-webhook
            namespace: nodesteward
      resourceRules:
        - apiGroups: [""]
          resources: [namespaces, nodes, pods]
          verbs: [get, patch]
          namespaces: ["*"]
          clusterScope: true

---
# Source: nodesteward/templates/webhook-flowschema.yaml
# An eviction keeps its seat in the API server while the webhook reads the pod. In any level that an evictor
# shares, that read would queue behind the evictions that wait for it, until they time out and go through.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: nodesteward-webhook
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    limitResponse:
      type: Queue
      queuing: {queues: 1, handSize: 1, queueLengthLimit: 1000}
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
    # The rest of a Node's status says whether it is alive, what fits on it, and at which address it is reached.
    - expression: >-
        !variables.isNodeStatus || variables.changedStatus.all(k, k == "conditions") &&
        variables.changedConditions.all(c, c.type in ["DrainInProgress", "Drained", "MaintenancePlanned"])
      reason: Forbidden
      message: of a Node's status, an agent may change only the conditions DrainInProgress, Drained and MaintenancePlanned
---
# Source: nodesteward/templates/webhook-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodesteward-webhook
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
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
      expression: request.userInfo.username == "system:serviceaccount:nodesteward:nodesteward-webhook"
  variables:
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
        variables.isPodUpdate ? k in ["nodesteward.dev/eviction-requested"] : k == "deprecated.daemonset.template.generation")
      reason: Forbidden
      message: of an object's metadata, the webhook may change only a pod's nodesteward.dev/eviction-requested
    - expression: >-
        variables.isConfiguration ||
        variables.pod.all(k, k in ["tolerations"] || k in variables.oldPod && variables.pod[k] == variables.oldPod[k]) && variables.oldPod.all(k, k in ["tolerations"] || k in variables.pod) &&
        variables.changedTolerations.all(t, t.?key.orValue("") in [])
      reason: Forbidden
      message: the webhook may change nothing in a pod's spec
    - expression: >-
        !variables.isTemplate || variables.spec.template.metadata == variables.oldSpec.template.metadata &&
        variables.spec.all(k, k in ["template"] || k in variables.oldSpec && variables.spec[k] == variables.oldSpec[k]) && variables.oldSpec.all(k, k in ["template"] || k in variables.spec)
      reason: Forbidden
      message: of a workload, the webhook may change only the tolerations of its pods
    # A configuration that sent Secrets elsewhere would give away the cluster.
    - expression: >-
        !variables.isConfiguration || size(dyn(object).webhooks) == size(dyn(oldObject).webhooks) &&
        dyn(object).webhooks.all(h, dyn(oldObject).webhooks.exists(o,
        h.all(k, k in ["clientConfig"] || k in o && h[k] == o[k]) && o.all(k, k in ["clientConfig"] || k in h) &&
        h.clientConfig.all(k, k in ["caBundle"] || k in o.clientConfig && h.clientConfig[k] == o.clientConfig[k]) && o.clientConfig.all(k, k in ["caBundle"] || k in h.clientConfig)))
      reason: Forbidden
      message: of its own configurations, the webhook may change only the caBundle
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

---
# Source: nodesteward/templates/webhook-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodesteward-webhook
  labels:
    app.kubernetes.io/instance: nodesteward
    app.kubernetes.io/name: nodesteward
    app.kubernetes.io/version: v0.3.0
spec:
  policyName: nodesteward-webhook
  validationActions: [Deny]
