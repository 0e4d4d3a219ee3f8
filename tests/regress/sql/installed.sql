-- It changes nothing outside its own database.
CREATE EXTENSION pg_waitaccum;
SELECT status, reason FROM pg_stat_waitaccum_info;
SET pg_waitaccum.track = statements;
SET pg_waitaccum.track_wait_timing = on;
SELECT FROM pg_sleep(0.1);
SELECT times >= 99000 AS is_timed FROM pg_stat_waitaccum_backends WHERE pid = pg_backend_pid() AND wait_event = 'PgSleep';
SELECT pg_waitaccum_report(format => 'json')::jsonb ? 'findings' AS has_report;
