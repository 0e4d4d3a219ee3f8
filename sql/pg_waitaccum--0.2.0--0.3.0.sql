\echo Use "ALTER EXTENSION pg_waitaccum UPDATE TO '0.3.0'" to load this file. \quit

-- Without CASCADE, a user's view on it stops the update and is named in the error, rather than lost.
DROP FUNCTION pg_waitaccum_report_0_1;

COMMENT ON COLUMN pg_stat_waitaccum_slow.query IS 'Its text with every literal as $n, up to 1 kB';

COMMENT ON FUNCTION pg_waitaccum_top IS 'Where a window''s time went, heaviest first, by statement, top_statement, query, event, event_type, phase, backend_type, application, tag, user, database, blocker, blocker_application or relation; by default in the last 15 minutes';
