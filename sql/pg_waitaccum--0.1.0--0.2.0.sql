\echo Use "ALTER EXTENSION pg_waitaccum UPDATE TO '0.2.0'" to load this file. \quit

COMMENT ON COLUMN pg_stat_waitaccum_slow.query IS 'Its text as sent, up to 1 kB; with every literal as $n if it may hold a secret';


CREATE FUNCTION pg_waitaccum_query(queryid bigint)
RETURNS text AS 'MODULE_PATHNAME', 'pg_waitaccum_query_wrapper'
LANGUAGE C STRICT VOLATILE PARALLEL RESTRICTED;

COMMENT ON FUNCTION pg_waitaccum_query IS 'A statement''s text with every literal as $n, or NULL if history has none for this role';


CREATE FUNCTION pg_waitaccum_top(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, last interval DEFAULT NULL,
    by text DEFAULT 'statement', filter jsonb DEFAULT NULL,
    OUT key text, OUT label text, OUT times bigint, OUT sessions float8, OUT share float8,
    OUT count bigint, OUT waits jsonb)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_top_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 200;

COMMENT ON FUNCTION pg_waitaccum_top IS 'Where a window''s time went, heaviest first, by statement, top_statement, event, event_type, phase, backend_type, application, tag, user, database, blocker, blocker_application or relation; by default in the last 15 minutes';


CREATE FUNCTION pg_waitaccum_diff(
    at timestamptz, span interval DEFAULT '15 min', by text DEFAULT 'statement',
    filter jsonb DEFAULT NULL, baseline timestamptz DEFAULT NULL,
    OUT key text, OUT label text, OUT sessions_before float8, OUT sessions_after float8,
    OUT count_before bigint, OUT count_after bigint, OUT grew text)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_diff_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 200;

COMMENT ON FUNCTION pg_waitaccum_diff IS 'The span from a time against the one before it, or the one from baseline; greatest growth first';


CREATE FUNCTION pg_waitaccum_slow(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, last interval DEFAULT NULL,
    OUT ended_at timestamptz, OUT pid int, OUT userid oid, OUT dbid oid, OUT queryid bigint,
    OUT application_name text, OUT query text, OUT sqlstate text, OUT elapsed_us bigint,
    OUT not_waiting_us bigint, OUT waits jsonb, OUT worker_waits jsonb, OUT tag text)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_slow_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 1000;

COMMENT ON FUNCTION pg_waitaccum_slow IS 'Executions past pg_waitaccum.slow_min_wait or slow_min_duration that overlap the window; by default the last 15 minutes';


CREATE FUNCTION pg_waitaccum_marks(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, last interval DEFAULT NULL,
    OUT at timestamptz, OUT ended_at timestamptz, OUT kind text, OUT detail text)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_marks_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 100;

COMMENT ON FUNCTION pg_waitaccum_marks IS 'Starts, shutdowns, crashes, promotions, reloads, resets, checkpoints, dropped rows and notes; by default in the last 15 minutes';


CREATE FUNCTION pg_waitaccum_mark(note text)
RETURNS timestamptz AS 'MODULE_PATHNAME', 'pg_waitaccum_mark_wrapper'
LANGUAGE C VOLATILE PARALLEL UNSAFE;

REVOKE ALL ON FUNCTION pg_waitaccum_mark FROM PUBLIC;
COMMENT ON FUNCTION pg_waitaccum_mark IS 'Adds a note to history, as for a deploy, and returns its time';


CREATE FUNCTION pg_waitaccum_blocking(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, last interval DEFAULT NULL,
    OUT started_at timestamptz, OUT waited_us bigint, OUT outcome text,
    OUT pid int, OUT userid oid, OUT dbid oid, OUT application_name text, OUT queryid bigint, OUT query text,
    OUT locktype text, OUT mode text, OUT relid oid, OUT relation text, OUT ctid tid, OUT blocker_pid int,
    OUT root_pid int, OUT root_userid oid, OUT root_backend_type text, OUT root_application_name text,
    OUT root_state text, OUT root_xact_start timestamptz, OUT root_queries text[])
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_blocking_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 1000;

COMMENT ON FUNCTION pg_waitaccum_blocking IS 'Lock waits past pg_waitaccum.blocking_min_wait that overlap the window, finished or not, each with its blocker and its root; by default in the last 15 minutes';


CREATE FUNCTION pg_stat_waitaccum_cpu(OUT backend_type text, OUT cpu_us bigint, OUT run_queue_us bigint)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_stat_waitaccum_cpu_wrapper'
LANGUAGE C VOLATILE PARALLEL SAFE ROWS 10;

CREATE VIEW pg_stat_waitaccum_cpu AS SELECT * FROM pg_stat_waitaccum_cpu();
GRANT SELECT ON pg_stat_waitaccum_cpu TO PUBLIC;

COMMENT ON FUNCTION pg_stat_waitaccum_cpu IS 'Rows of the view of the same name';
COMMENT ON VIEW pg_stat_waitaccum_cpu IS 'Time on a core and on the run queue since the last reset, by kind of process, past and present';
COMMENT ON COLUMN pg_stat_waitaccum_cpu.backend_type IS 'Kind of process, as in pg_stat_activity';
COMMENT ON COLUMN pg_stat_waitaccum_cpu.cpu_us IS 'Microseconds on a core';
COMMENT ON COLUMN pg_stat_waitaccum_cpu.run_queue_us IS 'Microseconds ready to run with no core free; NULL where the kernel does not tell';


CREATE FUNCTION pg_waitaccum_cpu(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, last interval DEFAULT NULL,
    OUT period_start timestamptz, OUT period_end timestamptz, OUT backend_type text,
    OUT cpu_us bigint, OUT run_queue_us bigint, OUT cores float8)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_cpu_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 1000;

COMMENT ON FUNCTION pg_waitaccum_cpu IS 'What each period added to pg_stat_waitaccum_cpu, and the cores that the server could use; by default in the last 15 minutes';


CREATE FUNCTION pg_waitaccum_trace_start(pid int DEFAULT pg_catalog.pg_backend_pid())
RETURNS void AS 'MODULE_PATHNAME', 'pg_waitaccum_trace_start_wrapper'
LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION pg_waitaccum_trace_stop(pid int DEFAULT pg_catalog.pg_backend_pid())
RETURNS bool AS 'MODULE_PATHNAME', 'pg_waitaccum_trace_stop_wrapper'
LANGUAGE C VOLATILE PARALLEL UNSAFE;

CREATE FUNCTION pg_waitaccum_trace(
    OUT seq bigint, INOUT pid int DEFAULT pg_catalog.pg_backend_pid(), OUT started_at timestamptz,
    OUT duration_ns bigint, OUT phase text, OUT queryid bigint, OUT wait_event_type text, OUT wait_event text)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'pg_waitaccum_trace_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED ROWS 10000;

CREATE FUNCTION pg_waitaccum_trace_json(pid int DEFAULT pg_catalog.pg_backend_pid())
RETURNS text AS 'MODULE_PATHNAME', 'pg_waitaccum_trace_json_wrapper'
LANGUAGE C VOLATILE PARALLEL RESTRICTED;

REVOKE ALL ON FUNCTION pg_waitaccum_trace_start, pg_waitaccum_trace_stop, pg_waitaccum_trace, pg_waitaccum_trace_json FROM PUBLIC;
COMMENT ON FUNCTION pg_waitaccum_trace_start IS 'Begins to note every wait of a process and its parallel workers; four at a time';
COMMENT ON FUNCTION pg_waitaccum_trace_stop IS 'Ends that, and returns whether it was on; the trace stays readable';
COMMENT ON FUNCTION pg_waitaccum_trace IS 'The last 32,768 waits of a traced process and the times between them, in order';
COMMENT ON FUNCTION pg_waitaccum_trace_json IS 'The same in the Trace Event format, for Perfetto or speedscope';


-- A second function of the same name would make calls ambiguous, and dropping this one would drop users' views on it.
ALTER FUNCTION pg_waitaccum_report RENAME TO pg_waitaccum_report_0_1;

COMMENT ON FUNCTION pg_waitaccum_report_0_1 IS 'pg_waitaccum_report as release 0.1.0 declared it, for views that were made on that';

CREATE FUNCTION pg_waitaccum_report(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, include_idle bool DEFAULT false,
    format text DEFAULT 'text', last interval DEFAULT NULL, filter jsonb DEFAULT NULL)
RETURNS text AS 'MODULE_PATHNAME', 'pg_waitaccum_report_wrapper'
LANGUAGE C VOLATILE PARALLEL UNSAFE;

COMMENT ON FUNCTION pg_waitaccum_report IS 'What happened and where the time went, as text, html or json; by default in the last 15 minutes';
