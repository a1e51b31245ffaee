# For `promtool test rules`: a healthy cluster raises nothing, and a sick one raises every alert.
rule_files: [../../observability/alerts.yaml]
tests:
  - name: a busy, healthy cluster whose Redis has no memory limit
    interval: 1m
    input_series:
      - {series: 'up{job="fleet", instance="a"}', values: 1x70}
      - {series: 'up{job="fleet", instance="gone"}', values: 0x70}
      - {series: fleet_redis_up, values: 1x70}
      - {series: fleet_redis_memory_bytes, values: 900x70}
      - {series: fleet_redis_memory_limit_bytes, values: 0x70}
      - {series: fleet_redis_cpu_seconds_total, values: 0+12x70}
      - {series: 'fleet_backlog{waiting_for="workers"}', values: 5000x70}
      - {series: 'fleet_runs{state="running"}', values: 1000x70}
      - {series: 'fleet_jobs{status="paused"}', values: 0x70}
      - {series: 'fleet_runs_finished_total{agent="lead", outcome="done"}', values: 0+100x70}
      - {series: 'fleet_runs_finished_total{agent="lead", outcome="failed"}', values: 0+1x70}
      - {series: 'fleet_model_retries_total{model="m"}', values: 0+1x70}
      - {series: 'fleet_spend_dollars_total{model="m"}', values: 0+1x70}
      - {series: fleet_recoveries_total, values: 0x55 400x15}
      - {series: fleet_event_loop_lag_seconds, values: 0.01x70}
      - {series: fleet_untraced_runs_total, values: 0x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 65m, exp_samples: []}

  - name: a cluster with everything wrong
    interval: 1m
    input_series:
      - {series: 'up{job="fleet", instance="a"}', values: 0x70}
      - {series: fleet_redis_up, values: 0x70}
      - {series: fleet_redis_memory_bytes, values: 900x70}
      - {series: fleet_redis_memory_limit_bytes, values: 1000x70}
      - {series: fleet_redis_cpu_seconds_total, values: 0+55x70}
      - {series: fleet_history_failing, values: 1x70}
      - {series: fleet_history_backlog, values: 90000x70}
      - {series: 'fleet_backlog{waiting_for="workers"}', values: 5000x70}
      - {series: 'fleet_runs{state="running"}', values: 0x70}
      - {series: 'fleet_jobs{status="paused"}', values: 1x70}
      - {series: 'fleet_runs_finished_total{agent="lead", outcome="done"}', values: 0+100x70}
      - {series: 'fleet_runs_finished_total{agent="lead", outcome="failed"}', values: 0+50x70}
      - {series: 'fleet_model_retries_total{model="m"}', values: 0+60x70}
      - {series: 'fleet_spend_dollars_total{model="m"}', values: 0+5x70}
      - {series: fleet_recoveries_total, values: 0+3x70}
      - {series: fleet_event_loop_lag_seconds, values: 5x70}
      - {series: fleet_untraced_runs_total, values: 0+10x70}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: "{}", value: 14}]
