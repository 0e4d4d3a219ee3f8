groups:
  - name: pg_waitaccum
    rules:
      - record: instance_type:pg_waitaccum_active_sessions:rate2m
        expr: sum by (job, instance, wait_event_type) (rate(pg_waitaccum_seconds_total{phase=~"plan|execute|commit"}[2m]))
      - record: instance:pg_waitaccum_idle_in_transaction_sessions:rate2m
        expr: sum by (job, instance) (rate(pg_waitaccum_seconds_total{phase="idle_in_transaction"}[2m]))
      - record: instance_event:pg_waitaccum_wait_duration_seconds:p99_5m
        expr: histogram_quantile(0.99, rate(pg_waitaccum_wait_duration_seconds_bucket[5m]))

      - alert: WaitaccumNotRecording
        expr: pg_waitaccum_info_recording == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} records no waits"
          description: The column reason of pg_stat_waitaccum_info says why.
      - alert: WaitaccumLockPileUp
        expr: instance_type:pg_waitaccum_active_sessions:rate2m{wait_event_type="Lock"} > 5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} sessions wait for locks on {{ $labels.instance }}"
          description: SELECT * FROM pg_waitaccum_blocking() names the root.
      - alert: WaitaccumMostlyBlocked
        expr: >-
          (instance_type:pg_waitaccum_active_sessions:rate2m{wait_event_type="Lock"} > 1)
          / ignoring (wait_event_type) sum without (wait_event_type) (instance_type:pg_waitaccum_active_sessions:rate2m) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Statements on {{ $labels.instance }} are blocked for {{ $value | humanizePercentage }} of their time"
          description: SELECT * FROM pg_waitaccum_top(by => 'blocker') names the statements that block them.
      - alert: WaitaccumSlowCommits
        expr: >-
          instance_event:pg_waitaccum_wait_duration_seconds:p99_5m{wait_event_type="IO", wait_event=~"(?i)WALSync"} > 0.25
          or instance_event:pg_waitaccum_wait_duration_seconds:p99_5m{wait_event_type="IPC", wait_event="SyncRep"} > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The p99 of {{ $labels.wait_event_type }}:{{ $labels.wait_event }} is {{ $value | humanizeDuration }}
            on {{ $labels.instance }}
          description: Check the WAL's disk, or the synchronous standby.
      - alert: WaitaccumHorizonHeld
        expr: pg_waitaccum_horizon_xmin_age > 1e6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instance }}, {{ $labels.holder }} holds back vacuum by {{ $value | humanize }} transactions"
          description: SELECT * FROM pg_waitaccum_metrics() WHERE metric = 'xmin_age' has its history, and a session's pid.
      # One refusal shows for a minute and a period, and so does not fire this.
      - alert: WaitaccumConnectionsRefused
        expr: sum by (job, instance) (pg_waitaccum_client_refusals_per_second) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanize }} connections a second"
          description: SELECT * FROM pg_waitaccum_metrics() WHERE metric ~ '^connect' shows who was refused, and who has the connections.
