# Run by TestAlertRules. Each expectation lists every alert that fires at that time.
rule_files: [../chart/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy agent raises nothing
    interval: 1m
    input_series:
      - &scraped
        series: nodesteward_check_ok{job="monitoring/nodesteward-agent", node="healthy", check="api"}
        values: 1x120
      - series: up{job="monitoring/nodesteward-agent", node="healthy"}
        values: 1x120
      - series: nodesteward_source_up{job="monitoring/nodesteward-agent", node="healthy", source="spot"}
        values: 1x120
      - series: up{job="another", node="healthy"}
        values: 0x120
    promql_expr_test:
      - eval_time: 1h
        expr: &firing count by (alertname, node, pod) (ALERTS{alertstate="firing"})
        exp_samples: []

  - name: an agent is down, and another only restarts
    interval: 1m
    input_series:
      - *scraped
      - series: up{job="monitoring/nodesteward-agent", node="a"}
        values: 1 0x20
      - series: up{job="monitoring/nodesteward-agent", node="b"}
        values: 1 0 0 0 1x20
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 7m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardAgentDown", node="a"}', value: 1}

  - name: a new node is overdue, and another is only starting
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_startup_waiting{job="monitoring/nodesteward-agent", node="a", missing="DaemonSet kube-system/dns"}
        values: 1x40
      - series: nodesteward_check_ok{job="monitoring/nodesteward-agent", node="a", check="startup"}
        values: _x10 0x30
      - series: nodesteward_startup_waiting{job="monitoring/nodesteward-agent", node="b", missing="lifespan"}
        values: 1x40
    promql_expr_test:
      - eval_time: 9m
        expr: *firing
        exp_samples: []
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardStartupStuck", node="a"}', value: 1}

  - name: one expander has a bad file, and another is down
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_expander_check_ok{job="monitoring/nodesteward-expander", check="shares"}
        values: 1 0x20
      - series: up{job="other/nodesteward-expander", node="a"}
        values: 1 0x20
    promql_expr_test:
      - eval_time: 9m
        expr: *firing
        exp_samples: []
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardExpanderFailing"}', value: 2}

  - name: nothing is scraped
    interval: 1m
    input_series:
      - series: nodesteward_check_ok{job="monitoring/nodesteward-agent", node="a", check="api"}
        values: 1 1 stale
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: []
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardAgentsAbsent"}', value: 1}

  - name: an agent is blind, and a blip is not
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_source_up{job="monitoring/nodesteward-agent", node="a", source="spot"}
        values: 0x20
      - series: nodesteward_check_ok{job="monitoring/nodesteward-agent", node="a", check="imds"}
        values: 0x20
      - series: nodesteward_check_ok{job="monitoring/nodesteward-agent", node="b", check="identity"}
        values: 0x20
      - series: nodesteward_source_up{job="monitoring/nodesteward-agent", node="c", source="spot"}
        values: 0 0 1x20
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardAgentBlind", node="a"}', value: 1}
          - {labels: '{alertname="NodestewardAgentBlind", node="b"}', value: 1}

  - name: another part fails
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_check_ok{job="monitoring/nodesteward-agent", node="a", check="systemd"}
        values: 0x20
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples: []
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardCheckFailing", node="a"}', value: 1}

  - name: a drain is stuck, but not one that is finished, queued or only a mark
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="evicting", action="drain", cause="expiry"}
        values: 1x40
      - series: nodesteward_departure_finished{job="monitoring/nodesteward-agent", node="evicting"}
        values: 0x40
      - series: nodesteward_departure_waiting{job="monitoring/nodesteward-agent", node="evicting", reason="slot"}
        values: 0x40
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="blocked", action="replace", cause="expiry"}
        values: 1x40
      - series: nodesteward_departure_waiting{job="monitoring/nodesteward-agent", node="blocked", reason="blocked"}
        values: 1x40
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="finished", action="drain", cause="expiry"}
        values: 1x40
      - series: nodesteward_departure_finished{job="monitoring/nodesteward-agent", node="finished"}
        values: 1x40
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="queued", action="replace", cause="expiry"}
        values: 1x40
      - series: nodesteward_departure_waiting{job="monitoring/nodesteward-agent", node="queued", reason="slot"}
        values: 1x40
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="at-night", action="replace", cause="expiry"}
        values: 1x40
      - series: nodesteward_departure_waiting{job="monitoring/nodesteward-agent", node="at-night", reason="window"}
        values: 1x40
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="marked", action="mark", cause="expiry"}
        values: 1x40
    promql_expr_test:
      - eval_time: 29m
        expr: *firing
        exp_samples: []
      - eval_time: 31m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardDrainStuck", node="evicting"}', value: 1}
          - {labels: '{alertname="NodestewardDrainStuck", node="blocked"}', value: 1}

  - name: a drain gives up
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_departures_total{job="monitoring/nodesteward-agent", node="a", cause="expiry", outcome="gave-up"}
        values: 0x4 1x60
      - series: nodesteward_departures_total{job="monitoring/nodesteward-agent", node="b", cause="spot", outcome="drained"}
        values: 0x4 1x60
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardDrainGaveUp", node="a"}', value: 1}
      - eval_time: 40m
        expr: *firing
        exp_samples: []

  - name: nodes of a roll give up, and each node raises one alert
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_departures_total{job="monitoring/nodesteward-agent", node="replaced", cause="request", outcome="gave-up"}
        values: 0x4 1x60
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="replaced", action="replace", cause="request"}
        values: 1x4 stale
      - series: nodesteward_departures_total{job="monitoring/nodesteward-agent", node="rebooted", cause="request", outcome="gave-up"}
        values: 0x4 1x60
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="rebooted", action="reboot", cause="request"}
        values: 1x4 stale
      - series: nodesteward_departures_total{job="monitoring/nodesteward-agent", node="drained", cause="request", outcome="gave-up"}
        values: 0x4 1x60
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="drained", action="drain", cause="request"}
        values: 1x4 stale
      - series: nodesteward_departures_total{job="monitoring/nodesteward-agent", node="expired", cause="expiry", outcome="gave-up"}
        values: 0x4 1x60
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="expired", action="replace", cause="expiry"}
        values: 1x4 stale
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="succeeded", action="reboot", cause="request"}
        values: 1x4 stale
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardRollFailed", node="replaced"}', value: 1}
          - {labels: '{alertname="NodestewardRollFailed", node="rebooted"}', value: 1}
          - {labels: '{alertname="NodestewardDrainGaveUp", node="drained"}', value: 1}
          - {labels: '{alertname="NodestewardDrainGaveUp", node="expired"}', value: 1}
      - eval_time: 33m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardRollFailed", node="replaced"}', value: 1}
          - {labels: '{alertname="NodestewardRollFailed", node="rebooted"}', value: 1}
          - {labels: '{alertname="NodestewardDrainGaveUp", node="drained"}', value: 1}
          - {labels: '{alertname="NodestewardDrainGaveUp", node="expired"}', value: 1}
      - eval_time: 36m
        expr: *firing
        exp_samples: []

  - name: surges fail on nodes that then die, and others do not fail
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_surges_total{job="monitoring/nodesteward-agent", node="a", outcome="timed-out"}
        values: 0x4 1 stale
      - series: nodesteward_surges_total{job="monitoring/nodesteward-agent", node="b", outcome="blocked"}
        values: 0x4 1 stale
      - series: nodesteward_surges_total{job="monitoring/nodesteward-agent", node="c", outcome="refused"}
        values: 0x4 1 stale
      - series: nodesteward_surges_total{job="monitoring/nodesteward-agent", node="d", outcome="replaced"}
        values: 0x4 1 stale
      - series: nodesteward_surges_total{job="monitoring/nodesteward-agent", node="e", outcome="undone"}
        values: 0x4 1 stale
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardSurgeFailed", node="a"}', value: 1}
          - {labels: '{alertname="NodestewardSurgeFailed", node="b"}', value: 1}
          - {labels: '{alertname="NodestewardSurgeFailed", node="c"}', value: 1}
      - eval_time: 40m
        expr: *firing
        exp_samples: []

  - name: a replacement comes in time, and the next does not
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_fleet_replacement_wait_seconds{job="monitoring/nodesteward-agent", node="a"}
        values: 0+60x9 0+60x30
    promql_expr_test:
      - eval_time: 25m
        expr: *firing
        exp_samples: []
      - eval_time: 32m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardRotationStuck"}', value: 1}

  - name: a pause is forgotten, and is no stuck drain
    interval: 1m
    input_series:
      - series: nodesteward_check_ok{job="monitoring/nodesteward-agent", node="a", check="api"}
        values: 1x250
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="a", action="reboot", cause="request"}
        values: 1x250
      - series: nodesteward_departure_waiting{job="monitoring/nodesteward-agent", node="a", reason="pause"}
        values: 1x250
    promql_expr_test:
      - eval_time: 239m
        expr: *firing
        exp_samples: []
      - eval_time: 241m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardPaused"}', value: 1}

  - name: a halted group is no stuck drain, and its reboot becomes overdue
    interval: 1m
    input_series:
      - series: nodesteward_check_ok{job="monitoring/nodesteward-agent", node="a", check="api"}
        values: 1x250
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="a", action="reboot", cause="reboot-required"}
        values: 1x250
      - series: nodesteward_departure_waiting{job="monitoring/nodesteward-agent", node="a", reason="halt"}
        values: 1x250
      # Eight days, less three hours, before the test's start.
      - series: nodesteward_reboot_required_timestamp_seconds{job="monitoring/nodesteward-agent", node="a"}
        values: -680400x250
    promql_expr_test:
      - eval_time: 14m
        expr: *firing
        exp_samples: []
      - eval_time: 190m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardHalted"}', value: 1}
      - eval_time: 200m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardHalted"}', value: 1}
          - {labels: '{alertname="NodestewardRebootOverdue", node="a"}', value: 1}

  - name: pods are overridden or left by nodes that then die
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_pods_total{job="monitoring/nodesteward-agent", node="a", outcome="overridden"}
        values: 0x4 2 stale
      - series: nodesteward_pods_total{job="monitoring/nodesteward-agent", node="b", outcome="left"}
        values: 0x4 1 stale
      - series: nodesteward_pods_total{job="monitoring/nodesteward-agent", node="c", outcome="evicted"}
        values: 0x4 50 stale
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 25m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardPodsOverridden", node="a"}', value: 1}
          - {labels: '{alertname="NodestewardPodsLeftBehind", node="b"}', value: 1}
      - eval_time: 40m
        expr: *firing
        exp_samples: []

  - name: a promise is broken, and another kept
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_promises_total{job="monitoring/nodesteward-agent", node="a", outcome="broken", cause="spot"}
        values: 0x4 1x10
      - series: nodesteward_promises_total{job="monitoring/nodesteward-agent", node="b", outcome="kept", cause="elapsed"}
        values: 0x4 1x10
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardPromiseBroken", node="a"}', value: 1}

  - name: one webhook pod is down, and then both
    interval: 1m
    input_series:
      - *scraped
      - series: up{job="monitoring/nodesteward-webhook", node="a"}
        values: 0x30
      - series: up{job="monitoring/nodesteward-webhook", node="b"}
        values: 1x9 0x20
    promql_expr_test:
      - eval_time: 9m
        expr: *firing
        exp_samples: []
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardWebhookDown"}', value: 1}

  - name: the webhook's pods are gone
    interval: 1m
    input_series:
      - *scraped
      - series: up{job="monitoring/nodesteward-webhook", node="a"}
        values: 1x9 stale
    promql_expr_test:
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardWebhookDown"}', value: 1}

  - name: the webhook denies, fails once, and then keeps failing
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_webhook_requests_total{job="monitoring/nodesteward-webhook", result="denied"}
        values: 0+5x40
      - series: nodesteward_webhook_requests_total{job="monitoring/nodesteward-webhook", result="error"}
        values: 0 1x18 2+1x20
    promql_expr_test:
      - eval_time: 19m
        expr: *firing
        exp_samples: []
      - eval_time: 32m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardWebhookErrors"}', value: 1}

  - name: the webhook cannot renew its certificate
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_webhook_sync_errors_total{job="monitoring/nodesteward-webhook", task="certificate"}
        values: 0+1x20
    promql_expr_test:
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardWebhookErrors"}', value: 1}

  - name: busy containers alert, and a nearly idle one never does
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_container_verdict{job="monitoring/nodesteward-agent", node="a", pod="jvm", verdict="gc-dominated"}
        values: 1x20
      - series: nodesteward_container_verdict{job="monitoring/nodesteward-agent", node="a", pod="full", verdict="memory-risk"}
        values: 1x20
      - series: nodesteward_container_verdict{job="monitoring/nodesteward-agent", node="a", pod="busy", verdict="throttled"}
        values: 1x20
      - series: nodesteward_container_verdict{job="monitoring/nodesteward-agent", node="a", pod="idle", verdict="bursty"}
        values: 1x20
      - series: nodesteward_container_verdict{job="monitoring/nodesteward-agent", node="a", pod="fine", verdict="throttled"}
        values: 0x20
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardGCDominated", node="a", pod="jvm"}', value: 1}
          - {labels: '{alertname="NodestewardGCDominated", node="a", pod="full"}', value: 1}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardGCDominated", node="a", pod="jvm"}', value: 1}
          - {labels: '{alertname="NodestewardGCDominated", node="a", pod="full"}', value: 1}
          - {labels: '{alertname="NodestewardThrottledWhileActive", node="a", pod="busy"}', value: 1}

  - name: a container is starved for long, and another for a while
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_container_verdict{job="monitoring/nodesteward-agent", node="a", pod="long", verdict="starved"}
        values: 1x20
      - series: nodesteward_container_verdict{job="monitoring/nodesteward-agent", node="a", pod="brief", verdict="starved"}
        values: 1x9 stale
    promql_expr_test:
      - eval_time: 14m
        expr: *firing
        exp_samples: []
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardCPUStarved", node="a", pod="long"}', value: 1}

  - name: a launched instance is removed, and another launch is only retried
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_launches_total{job="monitoring/nodesteward-agent", node="a", result="removed"}
        values: 0x5 1x20
      - series: nodesteward_launches_total{job="monitoring/nodesteward-agent", node="b", result="failed"}
        values: 0x5 1x20
      - series: nodesteward_departure_active{job="monitoring/nodesteward-agent", node="b", action="replace", cause="request"}
        values: 1x25
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardLaunchFailed", node="a"}', value: 1}

  - name: a node stays unhealthy, another recovers, and a third shares its group's fault
    interval: 1m
    input_series:
      - *scraped
      - series: nodesteward_unhealthy{job="monitoring/nodesteward-agent", node="a", fault="node"}
        values: 1x70
      - series: nodesteward_unhealthy{job="monitoring/nodesteward-agent", node="b", fault="node"}
        values: 1x30 0x40
      - series: nodesteward_unhealthy{job="monitoring/nodesteward-agent", node="c", fault="group"}
        values: 1x20 0x50
    promql_expr_test:
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardGroupUnhealthy"}', value: 1}
      - eval_time: 65m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="NodestewardNodeUnhealthy", node="a"}', value: 1}
