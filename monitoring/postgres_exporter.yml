# For postgres_exporter's --extend.query-path. docs/monitoring.md describes the metrics.

pg_waitaccum_info:
  master: true
  query: |
    SELECT (status = 'active')::int AS recording,
           cardinality(blind_spots) AS blind_spots,
           coalesce(evictions, 0) AS evictions_total
    FROM pg_stat_waitaccum_info
  metrics:
    - recording: {usage: GAUGE, description: "1 if the status is active, else 0"}
    - blind_spots: {usage: GAUGE, description: Libraries whose own waits are not seen}
    - evictions_total: {usage: COUNTER, description: Rows evicted from pg_stat_waitaccum_statements}

pg_waitaccum:
  master: true
  query: |
    SELECT backend_type, phase, wait_event_type, wait_event,
           calls AS calls_total, times / 1e6::float8 AS seconds_total
    FROM pg_stat_waitaccum_summary
  metrics:
    - backend_type: {usage: LABEL}
    - phase: {usage: LABEL}
    - wait_event_type: {usage: LABEL}
    - wait_event: {usage: LABEL}
    - calls_total: {usage: COUNTER, description: Waits begun}
    - seconds_total: {usage: COUNTER, description: "Time waited, waits in progress included"}

pg_waitaccum_process:
  master: true
  query: |
    SELECT backend_type, cpu_us / 1e6::float8 AS cpu_seconds_total,
           run_queue_us / 1e6::float8 AS run_queue_seconds_total
    FROM pg_stat_waitaccum_cpu
  metrics:
    - backend_type: {usage: LABEL}
    - cpu_seconds_total: {usage: COUNTER, description: Time on a core}
    - run_queue_seconds_total: {usage: COUNTER, description: "Time ready to run with no core free; NaN where the kernel does not tell"}

pg_waitaccum_wait:
  master: true
  query: |
    WITH histogram AS MATERIALIZED (
        SELECT * FROM pg_stat_waitaccum_histogram WHERE wait_event_type <> 'Activity'),
    buckets AS (
        SELECT wait_event_type, wait_event, 4 ^ power / 1e6 AS le, sum(calls)::bigint AS waits,
               coalesce(sum(calls) FILTER (WHERE upper_us <= 4 ^ power), 0)::bigint AS within
        FROM histogram, generate_series(0, 13) AS power
        GROUP BY wait_event_type, wait_event, power)
    SELECT wait_event_type, wait_event,
           array_agg(le ORDER BY le) AS duration_seconds,
           array_agg(within ORDER BY le) AS duration_seconds_bucket,
           max(waits) AS duration_seconds_count,
           max(times) / 1e6::float8 AS duration_seconds_sum
    FROM buckets JOIN pg_stat_waitaccum USING (wait_event_type, wait_event)
    GROUP BY wait_event_type, wait_event
  metrics:
    - wait_event_type: {usage: LABEL}
    - wait_event: {usage: LABEL}
    - duration_seconds: {usage: HISTOGRAM, description: Lengths of finished waits}

# One series for each row: a sum of rows could fall when one is evicted, and pass for a reset.
pg_waitaccum_statement:
  master: true
  query: |
    SELECT userid::text, dbid::text, queryid::text, toplevel::text, top_queryid::text,
           backend_type, phase, wait_event_type, wait_event, times / 1e6::float8 AS seconds_total
    FROM pg_stat_waitaccum_statements
    WHERE phase IN ('plan', 'execute', 'commit') AND NOT evicted
    ORDER BY times DESC LIMIT 200
  metrics:
    - userid: {usage: LABEL}
    - dbid: {usage: LABEL}
    - queryid: {usage: LABEL}
    - toplevel: {usage: LABEL}
    - top_queryid: {usage: LABEL}
    - backend_type: {usage: LABEL}
    - phase: {usage: LABEL}
    - wait_event_type: {usage: LABEL}
    - wait_event: {usage: LABEL}
    - seconds_total: {usage: COUNTER, description: Active time in the 200 heaviest rows by statement}

# From history, which alone tells applications apart.
pg_waitaccum_application:
  master: true
  query: |
    SELECT CASE WHEN rank <= 20 AND key IS NOT NULL THEN key ELSE '(others)' END AS application, sum(sessions) AS sessions
    FROM pg_waitaccum_top(last => '1 min', by => 'application')
         WITH ORDINALITY AS top (key, label, times, sessions, share, count, waits, rank)
    GROUP BY 1
  metrics:
    - application: {usage: LABEL}
    - sessions: {usage: GAUGE, description: "Average active sessions in the last minute, for the 20 busiest applications and the others"}
