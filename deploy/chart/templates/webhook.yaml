{{- if include "nodesteward.runsWebhook" . }}
{{- $name := printf "%s-webhook" (include "nodesteward.fullname" .) }}
{{- $w := .Values.webhook }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.workloadMetadata" (list . "webhook") | nindent 2 }}
spec:
  replicas: {{ $w.replicas }}
  selector:
    matchLabels:
      {{- include "nodesteward.selector" (list . "webhook") | nindent 6 }}
  {{- if $w.hostNetwork }}
  # A new pod may need the host port of an old one.
  strategy:
    rollingUpdate:
      maxUnavailable: 1
  {{- end }}
  template:
    metadata:
      labels:
        {{- include "nodesteward.podLabels" (list . "webhook") | nindent 8 }}
      {{- if not $w.enabled }}
      # These pods surge where there is room, and hold up no drain where there is none.
      annotations:
        nodesteward.dev/allow-downtime: "true"
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- if $w.enabled }}
      priorityClassName: system-cluster-critical
      {{- end }}
      {{- if $w.hostNetwork }}
      hostNetwork: true
      {{- end }}
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- toYaml $w.nodeSelector | nindent 8 }}
      tolerations:
        - key: {{ .Values.lifespan.taintKey | quote }}
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
        - key: node-role.kubernetes.io/control-plane
          operator: Exists
          effect: NoSchedule
        {{- with $w.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "nodesteward.selector" (list . "webhook") | nindent 14 }}
      containers:
        - name: webhook
          {{- include "nodesteward.image" . | nindent 10 }}
          args:
            - webhook
            {{- include "nodesteward.sharedFlags" . | trim | nindent 12 }}
            {{- include "nodesteward.flags" (dict
              "listen" (printf ":%v" $w.port)
              "metrics-listen" (printf ":%v" $w.metricsPort)
              "lifespan" (include "nodesteward.webhookMode" .)
              "agent-user" (include "nodesteward.agentUser" .)
              "request-namespaces" $w.requestNamespaces
              "lifespan-affinity" $w.affinity) | trim | nindent 12 }}
            {{- if $w.certManager.enabled }}
            - --tls-cert-file=/tls/tls.crt
            - --tls-key-file=/tls/tls.key
            {{- else }}
            - --tls-secret={{ $name }}
            - --tls-host={{ $name }}.{{ include "nodesteward.namespace" . }}.svc
            - --webhook-configuration={{ $name }}
            {{- end }}
          ports:
            - name: https
              containerPort: {{ $w.port }}
            - name: metrics
              containerPort: {{ $w.metricsPort }}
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
            {{- toYaml $w.resources | nindent 12 }}
          securityContext:
            {{- include "nodesteward.confined" . | nindent 12 }}
            {{- include "nodesteward.nonRoot" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if $w.certManager.enabled }}
          volumeMounts:
            - name: tls
              mountPath: /tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: {{ $name }}-cert-manager
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "nodesteward.selector" (list . "webhook") | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: https
{{- /* A budget would block the drain of a cluster's only worker. It is worth that only where new pods need their tolerations. */}}
{{- if $w.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "nodesteward.selector" (list . "webhook") | nindent 6 }}
{{- end }}
{{- end }}
