{{- $v := .Values }}
{{- $dbus := include "nodesteward.usesDBus" . }}
{{- $sentinel := ($v.reboot).sentinel }}
{{- $gc := and $v.throttling.enabled $v.throttling.gc }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "nodesteward.fullname" . }}
  namespace: {{ include "nodesteward.namespace" . }}
  {{- include "nodesteward.workloadMetadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodesteward.selector" (list . "agent") | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ $v.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "nodesteward.labels" (list . (merge (include "nodesteward.component" "agent" | fromYaml) $v.podLabels)) | nindent 8 }}
      annotations:
        {{- /* cluster-autoscaler evicts DaemonSet pods before it terminates the instance, and an evicted agent completes no hook. */}}
        {{- merge (dict "cluster-autoscaler.kubernetes.io/enable-ds-eviction" "false") $v.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "nodesteward.agentAccount" . }}
      # An account of your own may have turned this off.
      automountServiceAccountToken: true
      priorityClassName: {{ $v.priorityClassName | quote }}
      # With a hop limit of 1, metadata replies never reach a pod network.
      hostNetwork: true
      # The host's resolver: cluster DNS may be among the pods being drained.
      dnsPolicy: Default
      {{- if $gc }}
      hostPID: true
      {{- end }}
      enableServiceLinks: false
      {{- $fields := merge (dict "affinity" (include "nodesteward.affinity" . | fromYaml)) (pick $v "imagePullSecrets" "nodeSelector" "tolerations") }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $fields $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: agent
          {{- include "nodesteward.image" . | nindent 10 }}
          args:
            - run
            - --node-name=$(NODE_NAME)
            - --pod-name=$(POD_NAME)
            # The brackets serve IPv4 and IPv6 alike.
            - --listen=[$(HOST_IP)]:{{ $v.port }}
            - --cgroup-root={{ if $v.throttling.enabled }}/host/cgroup{{ end }}
            - --proc-root={{ if $gc }}/proc{{ end }}
            - --surge={{ include "nodesteward.surges" . }}
            - --kubelet-unit={{ if $dbus }}{{ $v.systemd.kubeletUnit }}{{ end }}
            {{- include "nodesteward.sharedFlags" . | trim | nindent 12 }}
            {{- include "nodesteward.flags" (dict
              "imds-endpoint" $v.imdsEndpoint
              "cloud" $v.cloud
              "azure-approve-events" ($v.azure).approveEvents
              "gce-preemption-notice" ($v.gce).preemptionNotice
              "dry-run" $v.dryRun
              "on-spot" $v.notices.spot
              "on-rebalance" $v.notices.rebalance
              "on-maintenance" $v.notices.maintenance
              "on-asg" $v.notices.asg
              "on-shutdown" (empty $dbus | ternary "ignore" $v.notices.shutdown)
              "on-expiry" $v.notices.expiry
              "on-unhealthy" $v.notices.unhealthy
              "unhealthy-condition" $v.notices.unhealthyConditions
              "launch-first" (eq (toString $v.drain.launchFirst) "false" | ternary "false" "")
              "maintenance-lead" $v.notices.maintenanceLead
              "rebalance-ttl" $v.notices.rebalanceTTL
              "rebalance-min-age" $v.notices.rebalanceMinAge
              "drain-timeout" $v.drain.timeout
              "max-concurrent" (toString $v.drain.maxConcurrent)
              "window" $v.drain.window
              "group-label" $v.drain.groupLabel
              "wait-for-jobs" $v.drain.waitForJobs
              "ready-timeout" $v.drain.readyTimeout
              "reboot-sentinel" (and $sentinel (printf "/host/reboot/%s" (base (toString $sentinel))))
              "allow-control-plane" $v.drain.allowControlPlane
              "node-conditions" $v.drain.nodeConditions
              "lifespan" (include "nodesteward.lifespanMode" .)
              "history-ttl" ($v.history).ttl
              "wait-for-daemonset" ($v.startup).waitForDaemonSets
              "startup-timeout" ($v.startup).timeout
              "asg-hook" $v.asg.hook
              "asg-deadline" $v.asg.deadline
              "lb-wait" $v.balancers.wait
              "lb-linger" $v.balancers.linger
              "target-group" $v.balancers.targetGroups
              "classic-lb" $v.balancers.classic
              "asg-balancers" $v.balancers.fromASG
              "before-stop-unit" $v.systemd.beforeStopUnit
              "before-stop-timeout" (and $v.systemd.beforeStopUnit $v.systemd.beforeStopTimeout)
              "sample-interval" $v.throttling.sampleInterval
              "lifespan-protect" (and $v.webhook.enabled $v.lifespan.protect (ne (include "nodesteward.lifespanMode" .) "off"))
              "asg-protect" $v.lifespan.asgProtect
              "notify-url-file" (and $v.notify.urlSecret.name "/etc/nodesteward/notify/url")
              "notify-template" $v.notify.template
              "notify-header" $v.notify.headers
              "web-config-file" (and $v.webConfigSecret "/etc/nodesteward/web/web-config.yaml")) | trim | nindent 12 }}
            {{- with $v.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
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
            {{- if $dbus }}
            - name: DBUS_SYSTEM_BUS_ADDRESS
              value: unix:path=/host/dbus/system_bus_socket
            {{- end }}
            {{- with $v.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ $v.port }}
          {{- /* The kubelet has neither the password nor the client certificate that a web config may ask for. */}}
          livenessProbe:
            {{- if $v.webConfigSecret }}
            tcpSocket:
            {{- else }}
            httpGet:
              path: /healthz
            {{- end }}
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            {{- if $v.webConfigSecret }}
            tcpSocket:
            {{- else }}
            httpGet:
              path: /readyz
            {{- end }}
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml $v.resources | nindent 12 }}
          securityContext:
            {{- include "nodesteward.confined" . | nindent 12 }}
            {{- if $dbus }}
            # systemd obeys uid 0 without capabilities, so the socket amounts to root on the host.
            runAsUser: 0
            runAsGroup: 0
            # The runtime's default profile has no D-Bus rule, and a bus that checks it refuses the agent.
            appArmorProfile:
              type: Unconfined
            {{- else }}
            {{- include "nodesteward.nonRoot" . | nindent 12 }}
            {{- end }}
            {{- with $v.seLinuxOptions }}
            seLinuxOptions:
              {{- toYaml . | nindent 14 }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- $volumes := or $dbus $v.throttling.enabled $v.notify.urlSecret.name $v.webConfigSecret $v.extraVolumes }}
          {{- if $volumes }}
          volumeMounts:
            {{- if $v.throttling.enabled }}
            - name: cgroup
              mountPath: /host/cgroup
              readOnly: true
            {{- end }}
            {{- if $dbus }}
            - name: dbus
              mountPath: /host/dbus
              readOnly: true
            {{- end }}
            {{- if $sentinel }}
            - name: reboot
              mountPath: /host/reboot
              readOnly: true
            {{- end }}
            {{- if $v.notify.urlSecret.name }}
            - name: notify
              mountPath: /etc/nodesteward/notify
              readOnly: true
            {{- end }}
            {{- if $v.webConfigSecret }}
            - name: web
              mountPath: /etc/nodesteward/web
              readOnly: true
            {{- end }}
            {{- with $v.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if $v.throttling.enabled }}
        - name: cgroup
          hostPath:
            path: {{ $v.throttling.cgroupRoot | quote }}
            type: Directory
        {{- end }}
        {{- if $dbus }}
        # The directory, so that a restarted bus is found and a host without one still gets its agent.
        - name: dbus
          hostPath:
            path: {{ $v.systemd.socketDir | quote }}
            type: DirectoryOrCreate
        {{- end }}
        {{- if $sentinel }}
        # The directory, because the file comes and goes.
        - name: reboot
          hostPath:
            path: {{ dir $sentinel | quote }}
            type: DirectoryOrCreate
        {{- end }}
        {{- with $v.notify.urlSecret }}
        {{- if .name }}
        - name: notify
          secret:
            secretName: {{ .name | quote }}
            items:
              - key: {{ .key | quote }}
                path: url
        {{- end }}
        {{- end }}
        {{- with $v.webConfigSecret }}
        - name: web
          secret:
            secretName: {{ . | quote }}
        {{- end }}
        {{- with $v.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
