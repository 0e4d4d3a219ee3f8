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
