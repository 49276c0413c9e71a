# Prometheus rules. They expect a `node` target label, `honor_labels: true`, and job names
# that contain "nodesteward", the webhook's ending in "webhook" and the expander's in "expander".
# The chart's PodMonitors do so.
groups:
  - name: nodesteward-agent
    rules:
      - alert: NodestewardAgentDown
        expr: |
          max by (job, node) (up{job=~".*nodesteward.*", job!~".*(webhook|expander)"}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: An agent does not answer
          description: >-
            The agent on {{ $labels.node }} cannot be scraped. A notice may go unanswered.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardagentdown
      - alert: NodestewardAgentsAbsent
        expr: |
          absent(nodesteward_check_ok)
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: No agent is scraped
          description: >-
            Prometheus has no metrics from any agent, so no other alert on them can fire.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardagentsabsent
      - alert: NodestewardAgentBlind
        expr: |
          min by (job, node) (nodesteward_source_up) == 0
          or
          min by (job, node) (nodesteward_check_ok{check=~"imds|api|node|identity"}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: An agent would miss a notice
          description: >-
            The agent on {{ $labels.node }} cannot read its notices or cannot act on them.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardagentblind
      - alert: NodestewardCheckFailing
        expr: |
          min by (job, node, check) (nodesteward_check_ok{check!~"imds|api|node|identity|startup"}) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A part of an agent does not work
          description: >-
            The agent on {{ $labels.node }} fails its {{ $labels.check }} check.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardcheckfailing
      - alert: NodestewardStartupStuck
        expr: |
          max by (job, node, missing) (nodesteward_startup_waiting)
          and on (job, node)
          nodesteward_check_ok{check="startup"} == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A new node takes no pods
          description: >-
            {{ $labels.node }} still has its start-up taint after --startup-timeout. Missing: {{ $labels.missing }}.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardstartupstuck

  - name: nodesteward-departures
    rules:
      - alert: NodestewardDrainStuck
        expr: |
          max by (job, node) (nodesteward_departure_active{action=~"drain|reboot|replace|retire"}) == 1
          unless on (job, node) nodesteward_departure_finished == 1
          unless on (job, node) nodesteward_departure_waiting{reason=~"slot|window|pause|halt|new-node"} == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A drain does not finish
          description: >-
            {{ $labels.node }} has been draining for over 30 minutes.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewarddrainstuck
      - alert: NodestewardDrainGaveUp
        expr: |
          sum by (job, node, cause) (increase(nodesteward_departures_total{outcome="gave-up"}[30m])) > 0
          unless on (job, node, cause)
          max_over_time(nodesteward_departure_active{cause="request", action=~"replace|reboot"}[35m])
        labels:
          severity: warning
        annotations:
          summary: A voluntary drain was undone
          description: >-
            {{ $labels.node }} gave up its drain for {{ $labels.cause }}, and is back in service.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewarddraingaveup
      # The counter has no label for the action, so the gauge tells a roll from a plain drain.
      # The gauge ends when the drain gives up, so its range is the longer one.
      - alert: NodestewardRollFailed
        expr: |
          sum by (job, node, cause) (increase(nodesteward_departures_total{outcome="gave-up"}[30m])) > 0
          and on (job, node, cause)
          max_over_time(nodesteward_departure_active{cause="request", action=~"replace|reboot"}[35m])
        labels:
          severity: warning
        annotations:
          summary: A node could not be replaced or rebooted
          description: >-
            {{ $labels.node }} gave up its drain, and is back in service. If its turn in a roll had come, that roll has stopped.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardrollfailed
      - alert: NodestewardSurgeFailed
        expr: |
          sum by (job, node, outcome) (increase(nodesteward_surges_total{outcome=~"timed-out|blocked|refused"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A pod's replacement was not ready before its eviction was due
          description: >-
            A surge on {{ $labels.node }} ended as {{ $labels.outcome }}, so a Deployment may have run below its replica count.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardsurgefailed
      - alert: NodestewardRotationStuck
        expr: |
          max(nodesteward_fleet_replacement_wait_seconds) > 15 * 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No new node has come
          description: >-
            For {{ $value | humanizeDuration }}, a node has had no Ready replacement or has not come back from a reboot. Other drains wait for its slot.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardrotationstuck
      - alert: NodestewardPaused
        expr: |
          count by (job) (nodesteward_departure_waiting{reason="pause"} == 1) > 0
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: A pause holds drains back
          description: >-
            For over 4 hours, drains have waited for nodesteward resume. {{ $value }} wait now.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardpaused
      - alert: NodestewardHalted
        expr: |
          count by (job) (nodesteward_departure_waiting{reason="halt"} == 1) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A node or its workloads did not come back
          description: >-
            Automatic reboots or replacements wait, because an earlier node of their group failed. {{ $value }} wait now.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardhalted
      - alert: NodestewardLaunchFailed
        expr: |
          sum by (job, node) (increase(nodesteward_launches_total{result=~"failed|removed"}[30m])) > 0
          unless on (job, node)
          nodesteward_departure_active{action=~"replace|retire"} == 1
        labels:
          severity: warning
        annotations:
          summary: A new instance did not take its node's place
          description: >-
            The replacement of {{ $labels.node }} could not be launched, or was removed again. The node stays in service.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardlaunchfailed
      - alert: NodestewardNodeUnhealthy
        expr: |
          max by (job, node) (nodesteward_unhealthy{fault="node"}) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: An unhealthy node is still in the cluster
          description: >-
            {{ $labels.node }} has had a lasting fault for over an hour.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardnodeunhealthy
      - alert: NodestewardGroupUnhealthy
        expr: |
          count by (job) (nodesteward_unhealthy{fault="group"} == 1) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Many nodes of a group are unhealthy
          description: >-
            {{ $value }} nodes have a fault that is too widespread to be their own, so their agents leave them alone.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardgroupunhealthy
      # A weekly window has opened once within 8 days.
      - alert: NodestewardRebootOverdue
        expr: |
          max by (job, node) (time() - nodesteward_reboot_required_timestamp_seconds) > 8 * 24 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A node has long needed a reboot
          description: >-
            {{ $labels.node }} has needed a reboot for {{ $value | humanizeDuration }}.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardrebootoverdue
      # A range still sees the last samples of a node that is gone, and no `for` needs them to last.
      - alert: NodestewardPodsOverridden
        expr: |
          sum by (job, node) (increase(nodesteward_pods_total{outcome="overridden"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A deadline overrode a disruption budget
          description: >-
            {{ $labels.node }} deleted pods that their budget still held, to stop them before the machine went.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardpodsoverridden
      - alert: NodestewardPodsLeftBehind
        expr: |
          sum by (job, node) (increase(nodesteward_pods_total{outcome="left"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Pods were still running at a deadline
          description: >-
            {{ $labels.node }} still had pods when its time ran out.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardpodsleftbehind
      - alert: NodestewardPromiseBroken
        expr: |
          sum by (job, node, cause) (increase(nodesteward_promises_total{outcome="broken"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A pod lost the lifespan it asked for
          description: >-
            A pod on {{ $labels.node }} was stopped early, by {{ $labels.cause }}.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardpromisebroken

  - name: nodesteward-webhook
    rules:
      - alert: NodestewardWebhookDown
        # A pod that is deleted, or never scheduled, has no series at all.
        expr: |
          max by (job) (max_over_time(up{job=~".*nodesteward.*webhook"}[6h]))
          unless max by (job) (up{job=~".*nodesteward.*webhook"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No webhook pod answers
          description: >-
            Other tools' drains evict pods before their replacements start, and new pods get no lifespan tolerations.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardwebhookdown
      - alert: NodestewardWebhookErrors
        expr: |
          sum by (job) (rate(nodesteward_webhook_requests_total{result="error"}[5m])) > 0
          or
          sum by (job) (rate(nodesteward_webhook_sync_errors_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The webhook keeps failing
          description: >-
            The webhook fails requests or its own upkeep, so other tools' drains may not surge, and pods may lack their lifespan tolerations.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardwebhookerrors

  - name: nodesteward-expander
    rules:
      - alert: NodestewardExpanderFailing
        expr: |
          max by (job) (up{job=~".*nodesteward.*expander"}) == 0
          or
          min by (job, check) (nodesteward_expander_check_ok) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The expander does not steer new nodes as it should
          description: >-
            {{ with $labels.check }}The expander fails its {{ . }} check.{{ else }}No expander pod answers.{{ end }} The autoscaler still scales up.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardexpanderfailing

  - name: nodesteward-containers
    rules:
      - alert: NodestewardGCDominated
        expr: |
          max by (job, node, namespace, pod, container) (nodesteward_container_verdict{verdict=~"gc-dominated|memory-risk"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Garbage collection is using up a CPU limit
          description: >-
            {{ $labels.container }} in {{ $labels.namespace }}/{{ $labels.pod }} is throttled, and its collector takes much of the quota.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardgcdominated
      # A nearly idle container with a high throttled ratio has the verdict "bursty", and raises nothing.
      - alert: NodestewardThrottledWhileActive
        expr: |
          max by (job, node, namespace, pod, container) (nodesteward_container_verdict{verdict="throttled"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A busy container is held back by its CPU limit
          description: >-
            {{ $labels.container }} in {{ $labels.namespace }}/{{ $labels.pod }} has been busy and throttled for 15 minutes.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardthrottledwhileactive
      - alert: NodestewardCPUStarved
        expr: |
          max by (job, node, namespace, pod, container) (nodesteward_container_verdict{verdict="starved"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A container waits for a CPU on a busy node
          description: >-
            {{ $labels.container }} in {{ $labels.namespace }}/{{ $labels.pod }} has waited for a CPU in much of the last 15 minutes, and its limit is not the cause.
          runbook_url: https://github.com/nodesteward/nodesteward/blob/main/docs/troubleshooting.md#nodestewardcpustarved
