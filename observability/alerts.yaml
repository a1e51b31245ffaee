# Every worker reports the cluster-wide gauges (backlog, runs, jobs, Redis), so those are read with max(), never sum().
groups:
  - name: fleet
    rules:
      - alert: FleetHasNoWorkers
        expr: absent(up{job="fleet"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker answers, so no job moves. Jobs go on when one is back.

      - alert: FleetCannotReachRedis
        expr: fleet_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis. Run `fleet doctor`."

      - alert: FleetRedisIsFillingUp
        expr: max(fleet_redis_memory_bytes) / max(fleet_redis_memory_limit_bytes > 0) > 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Redis is at {{ $value | humanizePercentage }} of maxmemory. From 65%, new runs wait. Raise it, or with no history database run `fleet prune`."

      - alert: FleetHistoryIsFailing
        expr: max(fleet_history_failing) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Finished runs cannot move to the history database, and work will wait once Redis is full. `fleet doctor` gives the cause."

      - alert: FleetHistoryIsBehind
        expr: min_over_time(max(fleet_history_backlog)[10m:]) > 50000
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} finished runs wait to move. The history database is slower than the workers."

      - alert: FleetRedisIsSaturated
        expr: max(rate(fleet_redis_cpu_seconds_total[5m])) > 0.7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis is close to the one core it can use. More workers will not help; split the jobs over two clusters.

      - alert: FleetBacklogIsStuck
        expr: max(fleet_backlog{waiting_for="workers"}) > 0 and max(fleet_runs{state="running"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs are queued and none is running. `fleet doctor` lists the queues that workers serve."

      - alert: FleetJobIsPaused
        expr: max(fleet_jobs{status="paused"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job waits for a person. `fleet jobs` shows why, and `fleet resume` continues it.

      - alert: FleetRunsAreFailing
        expr: |
          sum by (agent) (rate(fleet_runs_finished_total{outcome=~"failed|timeout"}[10m]))
            / sum by (agent) (rate(fleet_runs_finished_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.agent }}'s runs fail. Search Jaeger for fleet.outcome=failed."

      - alert: FleetIsThrottled
        expr: sum by (model) (rate(fleet_model_retries_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The provider keeps refusing or failing calls to {{ $labels.model }}. More workers will not help."

      - alert: FleetSpendIsHigh
        expr: sum(increase(fleet_spend_dollars_total[1h])) > 100
        labels: {severity: warning}
        annotations:
          summary: 'Jobs spent ${{ $value | printf "%.0f" }} in the last hour. `fleet jobs` shows which.'

      - alert: FleetKeepsRecoveringRuns
        expr: sum(increase(fleet_recoveries_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Runs keep losing their workers, and each loss can repeat a paid call. Look for out-of-memory kills.

      - alert: FleetEventLoopIsBlocked
        expr: fleet_event_loop_lag_seconds > 2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of CPU, or an async tool makes a blocking call."

      - alert: FleetIsDroppingSpans
        expr: sum(increase(fleet_untraced_runs_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The collector is down or too slow, so traces have holes. Jobs are not affected.
