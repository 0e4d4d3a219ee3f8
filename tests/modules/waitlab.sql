CREATE FUNCTION lab_waits(event bigint, count bigint) RETURNS float8 AS 'waitlab' LANGUAGE C PARALLEL SAFE;
CREATE FUNCTION mark(count int) RETURNS int AS 'waitlab', 'lab_mark' LANGUAGE C PARALLEL SAFE;
CREATE FUNCTION immutable_mark(count int) RETURNS int AS 'waitlab', 'lab_mark' LANGUAGE C IMMUTABLE PARALLEL SAFE;
CREATE FUNCTION lab_clock_pairs(rdtsc bool, count bigint) RETURNS float8 AS 'waitlab' LANGUAGE C;
CREATE FUNCTION burn(milliseconds int) RETURNS bigint AS 'waitlab', 'lab_burn' LANGUAGE C PARALLEL SAFE;
CREATE FUNCTION lab_keeps_errno(event bigint) RETURNS bool AS 'waitlab' LANGUAGE C;
CREATE FUNCTION lab_start_wait(event bigint) RETURNS void AS 'waitlab' LANGUAGE C;
CREATE FUNCTION lab_fail_in_wait() RETURNS void AS 'waitlab' LANGUAGE C;
CREATE FUNCTION lab_signal_storm(event bigint, handler_event bigint, signals int) RETURNS text AS 'waitlab' LANGUAGE C;
CREATE FUNCTION lab_new_tranche(name text) RETURNS bigint AS 'waitlab' LANGUAGE C;
CREATE FUNCTION lab_new_event(name text) RETURNS bigint AS 'waitlab' LANGUAGE C;
CREATE FUNCTION lab_start_worker(busy bool) RETURNS int AS 'waitlab' LANGUAGE C;
CREATE FUNCTION lab_run_worker(kind text) RETURNS void AS 'waitlab' LANGUAGE C;
CREATE FUNCTION lab_undo_site(file_offset bigint, length int) RETURNS void AS 'waitlab' LANGUAGE C;
CREATE FUNCTION lab_allow_tracing() RETURNS void AS 'waitlab' LANGUAGE C;
-- The events Extension:Extension and BufferPin:BufferPin, which an idle server never reports.
CREATE FUNCTION extension_event() RETURNS bigint IMMUTABLE PARALLEL SAFE RETURN 7::bigint << 24;
CREATE FUNCTION buffer_pin_event() RETURNS bigint IMMUTABLE PARALLEL SAFE RETURN 4::bigint << 24;
