# A collector file for burningalchemist's sql_exporter. It gives the series that postgres_exporter.yml does.
collector_name: pg_waitaccum

metrics:
  - {metric_name: pg_waitaccum_info_recording, type: gauge, query_ref: info, values: [recording],
     help: "1 if the status is active, else 0"}
  - {metric_name: pg_waitaccum_info_blind_spots, type: gauge, query_ref: info, values: [blind_spots],
     help: Libraries whose own waits are not seen}
  - {metric_name: pg_waitaccum_info_evictions_total, type: counter, query_ref: info, values: [evictions],
     help: Rows evicted from pg_stat_waitaccum_statements}
  - {metric_name: pg_waitaccum_calls_total, type: counter, query_ref: summary, values: [calls],
     key_labels: [backend_type, phase, wait_event_type, wait_event], help: Waits begun}
  - {metric_name: pg_waitaccum_seconds_total, type: counter, query_ref: summary, values: [seconds],
     key_labels: [backend_type, phase, wait_event_type, wait_event], help: "Time waited, waits in progress included"}
  - {metric_name: pg_waitaccum_process_cpu_seconds_total, type: counter, query_ref: cpu, values: [seconds],
     key_labels: [backend_type], help: Time on a core}
  - {metric_name: pg_waitaccum_process_run_queue_seconds_total, type: counter, query_ref: run_queue, values: [seconds],
     key_labels: [backend_type], help: Time ready to run with no core free}
  # This exporter has no histogram type, so the three parts of one are counters.
  - {metric_name: pg_waitaccum_wait_duration_seconds_bucket, type: counter, query_ref: buckets, values: [within],
     key_labels: [wait_event_type, wait_event, le], help: Finished waits up to a length}
  - {metric_name: pg_waitaccum_wait_duration_seconds_count, type: counter, query_ref: finished, values: [waits],
     key_labels: [wait_event_type, wait_event], help: Finished waits}
  - {metric_name: pg_waitaccum_wait_duration_seconds_sum, type: counter, query_ref: finished, values: [seconds],
     key_labels: [wait_event_type, wait_event], help: Time waited}
  - {metric_name: pg_waitaccum_statement_seconds_total, type: counter, query_ref: statements, values: [seconds],
     key_labels: [userid, dbid, queryid, toplevel, top_queryid, backend_type, phase, wait_event_type, wait_event],
     help: Active time in the 200 heaviest rows by statement}
  - {metric_name: pg_waitaccum_application_sessions, type: gauge, query_ref: applications, values: [sessions],
     key_labels: [application], help: "Average active sessions in the last minute, for the 20 busiest applications and the others"}
  - {metric_name: pg_waitaccum_query_executions_per_second, type: gauge, query_ref: executions, values: [executions_per_second],
     key_labels: [key, query], help: "Executions a second in the last minute, for the 10 queries with the most time and the others"}
  - {metric_name: pg_waitaccum_query_failed_executions_per_second, type: gauge, query_ref: errors, values: [errors_per_second],
     key_labels: [key, query, sqlstate], help: "Errors a second in the last minute, for the 20 commonest pairs of a query and a SQLSTATE"}
  - {metric_name: pg_waitaccum_query_recent_duration_seconds_bucket, type: gauge, query_ref: duration_buckets, values: [within],
     key_labels: [key, le], help: "Executions of the last minute up to a duration, for the 10 queries with the most time"}
  - {metric_name: pg_waitaccum_query_recent_duration_seconds_count, type: gauge, query_ref: durations, values: [executions],
     key_labels: [key], help: Executions of the last minute}
  - {metric_name: pg_waitaccum_query_recent_duration_seconds_sum, type: gauge, query_ref: durations, values: [seconds],
     key_labels: [key], help: Their time}
  - {metric_name: pg_waitaccum_client_connections, type: gauge, query_ref: client, values: [connections],
     key_labels: [application], help: "Average connections in the last minute, for 20 applications and the others"}
  - {metric_name: pg_waitaccum_client_idle_connections, type: gauge, query_ref: client, values: [idle_connections],
     key_labels: [application], help: Those that were idle}
  - {metric_name: pg_waitaccum_client_idle_in_transaction_connections, type: gauge, query_ref: client, values: [idle_in_transaction_connections],
     key_labels: [application], help: Those that were idle in a transaction}
  - {metric_name: pg_waitaccum_client_connects_per_second, type: gauge, query_ref: client, values: [connects_per_second],
     key_labels: [application], help: New connections a second in the last minute}
  - {metric_name: pg_waitaccum_client_refusals_per_second, type: gauge, query_ref: client, values: [refusals_per_second],
     key_labels: [application], help: Connections a second that a limit refused in the last minute}
  - {metric_name: pg_waitaccum_client_subxact_overflows_per_second, type: gauge, query_ref: client, values: [subxact_overflows_per_second],
     key_labels: [application], help: Transactions a second that outgrew the cache of subtransactions in the last minute}
  - {metric_name: pg_waitaccum_server_max_connections, type: gauge, query_ref: server, values: [max_connections],
     help: The setting}
  - {metric_name: pg_waitaccum_horizon_xmin_age, type: gauge, query_ref: horizon, values: [xmin_age],
     key_labels: [holder], help: "Greatest age in the last minute, in transactions, for the 5 oldest holders of the xmin horizon"}
  - {metric_name: pg_waitaccum_replication_lag_seconds, type: gauge, query_ref: replication, values: [lag_seconds],
     key_labels: [standby], help: "Greatest lag of replay in the last minute, for the 10 standbys that are furthest behind"}
  - {metric_name: pg_waitaccum_withheld_seconds_per_second, type: gauge, query_ref: withheld, values: [seconds_per_second],
     key_labels: [cause], help: CPU time that was withheld in the last minute}

queries:
  - query_name: info
    query: |
      SELECT (status = 'active')::int AS recording, cardinality(blind_spots) AS blind_spots,
             coalesce(evictions, 0) AS evictions
      FROM pg_stat_waitaccum_info
  - query_name: summary
    query: |
      SELECT backend_type, phase, wait_event_type, wait_event, calls, times / 1e6::float8 AS seconds
      FROM pg_stat_waitaccum_summary
  - query_name: cpu
    query: SELECT backend_type, cpu_us / 1e6::float8 AS seconds FROM pg_stat_waitaccum_cpu
  - query_name: run_queue
    query: SELECT backend_type, run_queue_us / 1e6::float8 AS seconds FROM pg_stat_waitaccum_cpu WHERE run_queue_us IS NOT NULL
  - query_name: buckets
    query: |
      SELECT wait_event_type, wait_event, coalesce((4 ^ power / 1e6)::text, '+Inf') AS le,
             coalesce(sum(calls) FILTER (WHERE power IS NULL OR upper_us <= 4 ^ power), 0)::bigint AS within
      FROM pg_stat_waitaccum_histogram, (SELECT generate_series(0, 13) UNION ALL SELECT NULL) AS bounds (power)
      WHERE wait_event_type <> 'Activity'
      GROUP BY wait_event_type, wait_event, power
  - query_name: finished
    query: |
      SELECT wait_event_type, wait_event, sum(h.calls)::bigint AS waits, max(times) / 1e6::float8 AS seconds
      FROM pg_stat_waitaccum_histogram AS h JOIN pg_stat_waitaccum USING (wait_event_type, wait_event)
      WHERE wait_event_type <> 'Activity'
      GROUP BY wait_event_type, wait_event
  - query_name: statements
    query: |
      SELECT userid::text, dbid::text, queryid::text, toplevel::text, top_queryid::text,
             backend_type, phase, wait_event_type, wait_event, times / 1e6::float8 AS seconds
      FROM pg_stat_waitaccum_statements
      WHERE phase IN ('plan', 'execute', 'commit') AND NOT evicted
      ORDER BY times DESC LIMIT 200
  - query_name: applications
    query: |
      SELECT CASE WHEN rank <= 20 AND key IS NOT NULL THEN key ELSE '(others)' END AS application, sum(sessions) AS sessions
      FROM pg_waitaccum_top(last => '1 min', by => 'application')
           WITH ORDINALITY AS top (key, label, times, sessions, share, count, waits, rank)
      GROUP BY 1
  - query_name: executions
    query: |
      SELECT CASE WHEN rank <= 10 AND key IS NOT NULL THEN key ELSE '(others)' END AS key,
             CASE WHEN rank <= 10 AND key IS NOT NULL THEN coalesce(left(query, 100), '') ELSE '(others)' END AS query,
             sum(executions) / (SELECT extract(epoch FROM max(period_end) - min(period_start))::float8 FROM pg_waitaccum_cpu(until => now(), last => '1 min')) AS executions_per_second
      FROM (SELECT *, row_number() OVER () AS rank FROM pg_waitaccum_queries(until => now(), last => '1 min')) AS ranked
      GROUP BY 1, 2
  - query_name: errors
    query: |
      SELECT coalesce(key, '(others)') AS key, coalesce(left(query, 100), '') AS query, sqlstate,
             count::bigint / (SELECT extract(epoch FROM max(period_end) - min(period_start))::float8 FROM pg_waitaccum_cpu(until => now(), last => '1 min')) AS errors_per_second
      FROM pg_waitaccum_queries(until => now(), last => '1 min'), jsonb_each_text(errors) AS error (sqlstate, count)
      ORDER BY count::bigint DESC LIMIT 20
  - query_name: duration_buckets
    query: |
      WITH ranges AS MATERIALIZED (
          SELECT key, latency.*
          FROM (SELECT key FROM pg_waitaccum_queries(until => now(), last => '1 min') WHERE mean_us IS NOT NULL LIMIT 10) AS heaviest,
               pg_waitaccum_latency(until => now(), last => '1 min', filter => jsonb_build_object('query', key)) AS latency
          WHERE lower_us IS NOT NULL)
      SELECT key, coalesce((2 ^ power / 1e6)::text, '+Inf') AS le,
             coalesce(sum(executions) FILTER (WHERE power IS NULL OR upper_us <= 2 ^ power), 0)::bigint AS within
      FROM ranges, (SELECT generate_series(6, 26) UNION ALL SELECT NULL) AS bounds (power)
      GROUP BY key, power
  - query_name: durations
    query: |
      WITH ranges AS MATERIALIZED (
          SELECT key, latency.*
          FROM (SELECT key FROM pg_waitaccum_queries(until => now(), last => '1 min') WHERE mean_us IS NOT NULL LIMIT 10) AS heaviest,
               pg_waitaccum_latency(until => now(), last => '1 min', filter => jsonb_build_object('query', key)) AS latency
          WHERE lower_us IS NOT NULL)
      SELECT key, sum(executions)::bigint AS executions, sum(times) / 1e6::float8 AS seconds FROM ranges GROUP BY key
  - query_name: client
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
  - query_name: server
    query: |
      SELECT max(value) AS max_connections FROM pg_waitaccum_metrics(until => now(), last => '1 min')
      WHERE metric = 'max_connections' HAVING count(*) > 0
  - query_name: horizon
    query: |
      SELECT regexp_replace(subject, ' [(]pid [0-9]+[)]$', '') AS holder, max(value) AS xmin_age
      FROM pg_waitaccum_metrics(until => now(), last => '1 min') WHERE metric = 'xmin_age'
      GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5
  - query_name: replication
    query: |
      SELECT coalesce(subject, '(others)') AS standby, max(value) / 1e6 AS lag_seconds
      FROM pg_waitaccum_metrics(until => now(), last => '1 min') WHERE metric = 'replication_lag_us'
      GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10
  - query_name: withheld
    query: |
      WITH minute AS MATERIALIZED (
          SELECT *, extract(epoch FROM period_end - period_start)::float8 AS seconds FROM pg_waitaccum_metrics(until => now(), last => '1 min')),
      covered AS (SELECT sum(seconds) AS length FROM minute WHERE metric = 'max_connections')
      SELECT CASE metric WHEN 'steal_us' THEN 'hypervisor' ELSE 'quota' END AS cause, sum(value / length) / 1e6 AS seconds_per_second
      FROM minute, covered WHERE metric IN ('throttled_us', 'steal_us') GROUP BY 1
