\echo Use "ALTER EXTENSION pg_waitaccum UPDATE TO '0.3.0'" to load this file. \quit

-- Without CASCADE, a user's view on it stops the update and is named in the error, rather than lost.
DROP FUNCTION pg_waitaccum_report_0_1;

COMMENT ON COLUMN pg_stat_waitaccum_slow.query IS 'Its text with every literal as $n, up to 1 kB';

COMMENT ON FUNCTION pg_waitaccum_top IS 'Where a window''s time went, heaviest first, by statement, top_statement, query, event, event_type, phase, backend_type, application, tag, user, database, blocker, blocker_application or relation; by default in the last 15 minutes';

COMMENT ON FUNCTION pg_waitaccum_marks IS 'Starts, shutdowns, crashes, promotions, reloads, resets, checkpoints, DDL, analysed tables, dropped rows and notes; by default in the last 15 minutes';

COMMENT ON FUNCTION pg_waitaccum_blocking IS 'Lock waits past pg_waitaccum.blocking_min_wait that overlap the window, finished or not, each with its costliest root, or its present one; by default in the last 15 minutes';


CREATE FUNCTION pg_waitaccum_roots(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, last interval DEFAULT NULL,
    OUT started_at timestamptz, OUT ended_at timestamptz,
    OUT pid int, OUT usename text, OUT datname text, OUT application_name text, OUT client_addr inet, OUT tag text,
    OUT backend_type text, OUT state text, OUT xact_start timestamptz,
    OUT object text, OUT lock_query text, OUT queries text[],
    OUT waits bigint, OUT peak_sessions int, OUT waited_us bigint)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_roots_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 100;

COMMENT ON FUNCTION pg_waitaccum_roots IS 'Transactions and session-level locks that kept others waiting for longer than pg_waitaccum.blocking_min_wait, costliest first; by default in the last 15 minutes';


CREATE FUNCTION pg_waitaccum_queries(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, last interval DEFAULT NULL, filter jsonb DEFAULT NULL,
    OUT key text, OUT query text, OUT queryids bigint[], OUT executions bigint, OUT errors jsonb,
    OUT total_us bigint, OUT plan_us bigint, OUT commit_us bigint, OUT jit_us bigint,
    OUT mean_us bigint, OUT p50_us bigint, OUT p99_us bigint, OUT max_us bigint,
    OUT rows bigint, OUT shared_blks_hit bigint, OUT shared_blks_read bigint, OUT shared_blks_dirtied bigint,
    OUT shared_blks_written bigint, OUT temp_bytes bigint, OUT wal_bytes bigint, OUT wal_fpi bigint,
    OUT plans int, OUT waits jsonb)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_queries_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 100;

COMMENT ON FUNCTION pg_waitaccum_queries IS 'Each query''s executions, errors, time, percentiles, rows, blocks and WAL in a window, the most time first; by default in the last 15 minutes';


CREATE FUNCTION pg_waitaccum_latency(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, last interval DEFAULT NULL, filter jsonb DEFAULT NULL,
    OUT lower_us bigint, OUT upper_us bigint, OUT executions bigint, OUT times bigint, OUT waits jsonb)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_latency_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 50;

COMMENT ON FUNCTION pg_waitaccum_latency IS 'A window''s executions by range of duration, and the time of each range by type of wait; by default in the last 15 minutes';


CREATE FUNCTION pg_waitaccum_plans(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, last interval DEFAULT NULL, filter jsonb DEFAULT NULL,
    OUT key text, OUT query text, OUT planid bigint, OUT plan text, OUT is_generic bool,
    OUT first_seen timestamptz, OUT last_seen timestamptz,
    OUT executions bigint, OUT total_us bigint, OUT mean_us bigint, OUT shared_blks bigint, OUT waits jsonb)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_plans_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 100;

COMMENT ON FUNCTION pg_waitaccum_plans IS 'Each query''s plans in a window, with when and how long each ran, the most time first; by default in the last 15 minutes';


CREATE FUNCTION pg_waitaccum_metrics(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, last interval DEFAULT NULL,
    OUT period_start timestamptz, OUT period_end timestamptz, OUT metric text, OUT subject text, OUT value float8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_metrics_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;

COMMENT ON FUNCTION pg_waitaccum_metrics IS 'The server''s state in each period: connections, the xmin horizon, subtransactions, replication lag and withheld CPU time; by default in the last 15 minutes';
