{{- if (.Values.expander).enabled }}
{{- $name := include "nodesteward.expanderName" . }}
{{- $e := include "nodesteward.expander" . | fromYaml }}
{{- $shares := include "nodesteward.sharesConfigMap" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.workloadMetadata" (list . "expander") | nindent 2 }}
spec:
  replicas: {{ $e.replicas }}
  selector:
    matchLabels:
      {{- include "nodesteward.selector" (list . "expander") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "nodesteward.podLabels" (list . "expander") | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- toYaml $e.nodeSelector | nindent 8 }}
      tolerations:
        - key: {{ .Values.lifespan.taintKey | quote }}
          operator: Exists
        {{- with $e.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "nodesteward.selector" (list . "expander") | nindent 14 }}
      containers:
        - name: expander
          {{- include "nodesteward.image" . | nindent 10 }}
          args:
            - expander
            {{- include "nodesteward.flags" (dict
              "namespace" (include "nodesteward.namespace" .)
              "log-level" .Values.log.level
              "log-format" .Values.log.format
              "listen" ":9444"
              "metrics-listen" ":9875"
              "avoid-for" $e.avoidFor
              "group-label" $e.groupLabel
              "shares-file" (and $shares "/etc/nodesteward/shares/shares.yaml")
              "tls-secret" $name
              "tls-host" (printf "%s.%s.svc" $name (include "nodesteward.namespace" .))
              "ca-configmap" (printf "%s/%s-ca" $e.autoscalerNamespace $name)) | trim | nindent 12 }}
          ports:
            - name: grpc
              containerPort: 9444
            - name: metrics
              containerPort: 9875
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
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $e.resources | nindent 12 }}
          securityContext:
            {{- include "nodesteward.confined" . | nindent 12 }}
            {{- include "nodesteward.nonRoot" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if $shares }}
          volumeMounts:
            - name: shares
              mountPath: /etc/nodesteward/shares
              readOnly: true
      volumes:
        - name: shares
          configMap:
            name: {{ $shares | quote }}
            optional: true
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
    {{- include "nodesteward.selector" (list . "expander") | nindent 4 }}
  ports:
    - name: grpc
      port: 443
      targetPort: grpc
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
      {{- include "nodesteward.selector" (list . "expander") | nindent 6 }}
---
# The expander fills this and the next at run time, so that every render is the same.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
type: Opaque
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-ca
  namespace: {{ $e.autoscalerNamespace }}
  {{- include "nodesteward.metadata" . | nindent 2 }}
{{- with $e.shares }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $shares }}
  namespace: {{ include "nodesteward.namespace" $ }}
  {{- include "nodesteward.metadata" $ | nindent 2 }}
data:
  shares.yaml: |
    {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}
