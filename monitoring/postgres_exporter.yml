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

# These three are from history too.
pg_waitaccum_query:
  master: true
  query: |
    SELECT CASE WHEN rank <= 10 AND key IS NOT NULL THEN key ELSE '(others)' END AS key,
           CASE WHEN rank <= 10 AND key IS NOT NULL THEN coalesce(left(query, 100), '') ELSE '(others)' END AS query,
           sum(executions) / (SELECT extract(epoch FROM max(period_end) - min(period_start))::float8 FROM pg_waitaccum_cpu(until => now(), last => '1 min')) AS executions_per_second
    FROM (SELECT *, row_number() OVER () AS rank FROM pg_waitaccum_queries(until => now(), last => '1 min')) AS ranked
    GROUP BY 1, 2
  metrics:
    - key: {usage: LABEL}
    - query: {usage: LABEL}
    - executions_per_second: {usage: GAUGE, description: "Executions a second in the last minute, for the 10 queries with the most time and the others"}

pg_waitaccum_query_failed:
  master: true
  query: |
    SELECT coalesce(key, '(others)') AS key, coalesce(left(query, 100), '') AS query, sqlstate,
           count::bigint / (SELECT extract(epoch FROM max(period_end) - min(period_start))::float8 FROM pg_waitaccum_cpu(until => now(), last => '1 min')) AS executions_per_second
    FROM pg_waitaccum_queries(until => now(), last => '1 min'), jsonb_each_text(errors) AS error (sqlstate, count)
    ORDER BY count::bigint DESC LIMIT 20
  metrics:
    - key: {usage: LABEL}
    - query: {usage: LABEL}
    - sqlstate: {usage: LABEL}
    - executions_per_second: {usage: GAUGE, description: "Errors a second in the last minute, for the 20 commonest pairs of a query and a SQLSTATE"}

pg_waitaccum_query_recent:
  master: true
  query: |
    WITH ranges AS MATERIALIZED (
        SELECT key, latency.*
        FROM (SELECT key FROM pg_waitaccum_queries(until => now(), last => '1 min') WHERE mean_us IS NOT NULL LIMIT 10) AS heaviest,
             pg_waitaccum_latency(until => now(), last => '1 min', filter => jsonb_build_object('query', key)) AS latency
        WHERE lower_us IS NOT NULL),
    buckets AS (
        SELECT key, 2 ^ power / 1e6 AS le, sum(executions)::bigint AS executions, sum(times) / 1e6::float8 AS seconds,
               coalesce(sum(executions) FILTER (WHERE upper_us <= 2 ^ power), 0)::bigint AS within
        FROM ranges, generate_series(6, 26) AS power
        GROUP BY key, power)
    SELECT key, array_agg(le ORDER BY le) AS duration_seconds, array_agg(within ORDER BY le) AS duration_seconds_bucket,
           max(executions) AS duration_seconds_count, max(seconds) AS duration_seconds_sum
    FROM buckets GROUP BY key
  metrics:
    - key: {usage: LABEL}
    - duration_seconds: {usage: HISTOGRAM, description: "Executions of the last minute only, for the 10 queries with the most time. Take no rate of it"}

# The server's state, which is from history too. A holder loses its pid, which would make ever new series.
pg_waitaccum_client:
  master: true
  query: |
    WITH minute AS MATERIALIZED (
        SELECT *, extract(epoch FROM period_end - period_start)::float8 AS seconds FROM pg_waitaccum_metrics(until => now(), last => '1 min')),
    covered AS (SELECT sum(seconds) AS length FROM minute WHERE metric = 'max_connections'),
    averages AS (
        SELECT subject, metric, sum(value * CASE WHEN metric ~ '^connections' THEN seconds ELSE 1 END / length) AS value
        FROM minute, covered WHERE metric ~ '^(connect|subxact)' GROUP BY 1, 2),
    named AS (
        SELECT subject, subject AS name FROM averages WHERE subject IS NOT NULL GROUP BY 1
        ORDER BY bool_or(metric = 'connects_refused') DESC, sum(value) FILTER (WHERE metric !~ 'idle') DESC, 1 LIMIT 20)
    SELECT coalesce(name, '(others)') AS application,
           coalesce(sum(value) FILTER (WHERE metric = 'connections'), 0) AS connections,
           coalesce(sum(value) FILTER (WHERE metric = 'connections_idle'), 0) AS idle_connections,
           coalesce(sum(value) FILTER (WHERE metric = 'connections_idle_in_transaction'), 0) AS idle_in_transaction_connections,
           coalesce(sum(value) FILTER (WHERE metric = 'connects'), 0) AS connects_per_second,
           coalesce(sum(value) FILTER (WHERE metric = 'connects_refused'), 0) AS refusals_per_second,
           coalesce(sum(value) FILTER (WHERE metric = 'subxact_overflows'), 0) AS subxact_overflows_per_second
    FROM averages LEFT JOIN named USING (subject) GROUP BY 1
  metrics:
    - application: {usage: LABEL}
    - connections: {usage: GAUGE, description: "Average connections in the last minute, for 20 applications and the others"}
    - idle_connections: {usage: GAUGE, description: Those that were idle}
    - idle_in_transaction_connections: {usage: GAUGE, description: Those that were idle in a transaction}
    - connects_per_second: {usage: GAUGE, description: New connections a second in the last minute}
    - refusals_per_second: {usage: GAUGE, description: Connections a second that a limit refused in the last minute}
    - subxact_overflows_per_second: {usage: GAUGE, description: Transactions a second that outgrew the cache of subtransactions in the last minute}

pg_waitaccum_server:
  master: true
  query: |
    SELECT max(value) AS max_connections FROM pg_waitaccum_metrics(until => now(), last => '1 min')
    WHERE metric = 'max_connections' HAVING count(*) > 0
  metrics:
    - max_connections: {usage: GAUGE, description: The setting}

pg_waitaccum_horizon:
  master: true
  query: |
    SELECT regexp_replace(subject, ' [(]pid [0-9]+[)]$', '') AS holder, max(value) AS xmin_age
    FROM pg_waitaccum_metrics(until => now(), last => '1 min') WHERE metric = 'xmin_age'
    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5
  metrics:
    - holder: {usage: LABEL}
    - xmin_age: {usage: GAUGE, description: "Greatest age in the last minute, in transactions, for the 5 oldest holders of the xmin horizon"}

pg_waitaccum_replication:
  master: true
  query: |
    SELECT coalesce(subject, '(others)') AS standby, max(value) / 1e6 AS lag_seconds
    FROM pg_waitaccum_metrics(until => now(), last => '1 min') WHERE metric = 'replication_lag_us'
    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10
  metrics:
    - standby: {usage: LABEL}
    - lag_seconds: {usage: GAUGE, description: "Greatest lag of replay in the last minute, for the 10 standbys that are furthest behind"}

pg_waitaccum_withheld:
  master: true
  query: |
    WITH minute AS MATERIALIZED (
        SELECT *, extract(epoch FROM period_end - period_start)::float8 AS seconds FROM pg_waitaccum_metrics(until => now(), last => '1 min')),
    covered AS (SELECT sum(seconds) AS length FROM minute WHERE metric = 'max_connections')
    SELECT CASE metric WHEN 'steal_us' THEN 'hypervisor' ELSE 'quota' END AS cause, sum(value / length) / 1e6 AS seconds_per_second
    FROM minute, covered WHERE metric IN ('throttled_us', 'steal_us') GROUP BY 1
  metrics:
    - cause: {usage: LABEL}
    - seconds_per_second: {usage: GAUGE, description: CPU time that was withheld in the last minute}
