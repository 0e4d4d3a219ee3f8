# Metrics for pgwatch 3 and later: merge them into the metrics file, and add them to a preset.
metrics:
  waitaccum:
    description: Waits by kind of process, phase and event, from pg_waitaccum
    init_sql: CREATE EXTENSION IF NOT EXISTS pg_waitaccum;
    is_instance_level: true
    sqls:
      14: |
        SELECT (extract(epoch FROM now()) * 1e9)::bigint AS epoch_ns,
               backend_type AS tag_backend_type, phase AS tag_phase,
               wait_event_type AS tag_wait_event_type, wait_event AS tag_wait_event,
               calls AS calls_total, times / 1e6::float8 AS seconds_total
        FROM pg_stat_waitaccum_summary
  waitaccum_applications:
    description: Average active sessions in the last minute, for the 20 busiest applications and the others
    init_sql: CREATE EXTENSION IF NOT EXISTS pg_waitaccum;
    is_instance_level: true
    gauges: [sessions]
    sqls:
      14: |
        SELECT (extract(epoch FROM now()) * 1e9)::bigint AS epoch_ns,
               CASE WHEN rank <= 20 AND key IS NOT NULL THEN key ELSE '(others)' END AS tag_application, sum(sessions) AS sessions
        FROM pg_waitaccum_top(last => '1 min', by => 'application')
             WITH ORDINALITY AS top (key, label, times, sessions, share, count, waits, rank)
        GROUP BY 2
  waitaccum_queries:
    description: The last minute's executions, errors and percentiles of the 20 queries with the most time
    init_sql: CREATE EXTENSION IF NOT EXISTS pg_waitaccum;
    is_instance_level: true
    gauges: ['*']
    sqls:
      14: |
        SELECT (extract(epoch FROM now()) * 1e9)::bigint AS epoch_ns, key AS tag_key, left(query, 100) AS tag_query, executions,
               (SELECT coalesce(sum(value::bigint), 0)::bigint FROM jsonb_each_text(errors)) AS errors, total_us, p50_us, p99_us
        FROM pg_waitaccum_queries(last => '1 min') WHERE key IS NOT NULL LIMIT 20
  waitaccum_client:
    description: Connections, connects, refusals and overflows of subtransactions in the last minute, for 20 applications and the others
    init_sql: CREATE EXTENSION IF NOT EXISTS pg_waitaccum;
    is_instance_level: true
    gauges: ['*']
    sqls:
      14: |
        WITH minute AS MATERIALIZED (
            SELECT *, extract(epoch FROM period_end - period_start)::float8 AS seconds FROM pg_waitaccum_metrics(until => now(), last => '1 min')),
        covered AS (SELECT sum(seconds) AS length FROM minute WHERE metric = 'max_connections'),
        averages AS (
            SELECT subject, metric, sum(value * CASE WHEN metric ~ '^connections' THEN seconds ELSE 1 END / length) AS value
            FROM minute, covered WHERE metric ~ '^(connect|subxact)' GROUP BY 1, 2),
        named AS (
            SELECT subject, subject AS name FROM averages WHERE subject IS NOT NULL GROUP BY 1
            ORDER BY bool_or(metric = 'connects_refused') DESC, sum(value) FILTER (WHERE metric !~ 'idle') DESC, 1 LIMIT 20)
        SELECT (extract(epoch FROM now()) * 1e9)::bigint AS epoch_ns,
               coalesce(name, '(others)') AS tag_application,
               coalesce(sum(value) FILTER (WHERE metric = 'connections'), 0) AS connections,
               coalesce(sum(value) FILTER (WHERE metric = 'connections_idle'), 0) AS idle_connections,
               coalesce(sum(value) FILTER (WHERE metric = 'connections_idle_in_transaction'), 0) AS idle_in_transaction_connections,
               coalesce(sum(value) FILTER (WHERE metric = 'connects'), 0) AS connects_per_second,
               coalesce(sum(value) FILTER (WHERE metric = 'connects_refused'), 0) AS refusals_per_second,
               coalesce(sum(value) FILTER (WHERE metric = 'subxact_overflows'), 0) AS subxact_overflows_per_second
        FROM averages LEFT JOIN named USING (subject) GROUP BY 2
  waitaccum_server:
    description: The setting max_connections
    init_sql: CREATE EXTENSION IF NOT EXISTS pg_waitaccum;
    is_instance_level: true
    gauges: ['*']
    sqls:
      14: |
        SELECT (extract(epoch FROM now()) * 1e9)::bigint AS epoch_ns,
               max(value) AS max_connections FROM pg_waitaccum_metrics(until => now(), last => '1 min')
        WHERE metric = 'max_connections' HAVING count(*) > 0
  waitaccum_horizon:
    description: Greatest age in the last minute, in transactions, for the 5 oldest holders of the xmin horizon
    init_sql: CREATE EXTENSION IF NOT EXISTS pg_waitaccum;
    is_instance_level: true
    gauges: ['*']
    sqls:
      14: |
        SELECT (extract(epoch FROM now()) * 1e9)::bigint AS epoch_ns,
               regexp_replace(subject, ' [(]pid [0-9]+[)]$', '') AS tag_holder, max(value) AS xmin_age
        FROM pg_waitaccum_metrics(until => now(), last => '1 min') WHERE metric = 'xmin_age'
        GROUP BY 2 ORDER BY 3 DESC, 2 LIMIT 5
  waitaccum_replication:
    description: Greatest lag of replay in the last minute, for the 10 standbys that are furthest behind
    init_sql: CREATE EXTENSION IF NOT EXISTS pg_waitaccum;
    is_instance_level: true
    gauges: ['*']
    sqls:
      14: |
        SELECT (extract(epoch FROM now()) * 1e9)::bigint AS epoch_ns,
               coalesce(subject, '(others)') AS tag_standby, max(value) / 1e6 AS lag_seconds
        FROM pg_waitaccum_metrics(until => now(), last => '1 min') WHERE metric = 'replication_lag_us'
        GROUP BY 2 ORDER BY 3 DESC, 2 LIMIT 10
  waitaccum_withheld:
    description: CPU time that was withheld in the last minute
    init_sql: CREATE EXTENSION IF NOT EXISTS pg_waitaccum;
    is_instance_level: true
    gauges: ['*']
    sqls:
      14: |
        WITH minute AS MATERIALIZED (
            SELECT *, extract(epoch FROM period_end - period_start)::float8 AS seconds FROM pg_waitaccum_metrics(until => now(), last => '1 min')),
        covered AS (SELECT sum(seconds) AS length FROM minute WHERE metric = 'max_connections')
        SELECT (extract(epoch FROM now()) * 1e9)::bigint AS epoch_ns,
               CASE metric WHEN 'steal_us' THEN 'hypervisor' ELSE 'quota' END AS tag_cause, sum(value / length) / 1e6 AS seconds_per_second
        FROM minute, covered WHERE metric IN ('throttled_us', 'steal_us') GROUP BY 2
