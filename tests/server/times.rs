//! Times against the server's own clock. A measurement that the scheduler spoils is repeated.

use harness::{Amount, Server, Session, eventually, require, signal};

use crate::checks::is_close;
use crate::faults::await_exit;

fn with_each_clock(test: impl Fn(&Server)) {
    for clock in [harness::counter(), "clock_gettime"] {
        let server = Server::start(&format!("pg_waitaccum.clock = {clock}\ndeadlock_timeout = 1h"));
        assert_eq!(server.connect().value::<String>("SELECT clock FROM pg_stat_waitaccum_info"), clock);
        test(&server);
    }
}

/// Makes a function that runs `body`, and returns the microseconds that it took.
fn define_stopwatch(session: &mut Session, body: &str) {
    session.run(&format!(
        "CREATE FUNCTION timed() RETURNS bigint LANGUAGE plpgsql AS $$
         DECLARE start timestamptz := clock_timestamp();
         BEGIN {body}; RETURN extract(epoch FROM clock_timestamp() - start) * 1e6; END $$"
    ));
}

#[test]
fn ten_sleeps_read_true() {
    with_each_clock(|server| {
        let mut session = server.connect();
        define_stopwatch(&mut session, "FOR i IN 1..10 LOOP PERFORM pg_sleep(0.05); END LOOP");
        eventually(|| {
            session.reset();
            let elapsed: i64 = session.value("SELECT timed()");
            let slept = session.total("PgSleep");
            assert!(slept.calls >= 10 && slept.times <= elapsed + elapsed / 1000, "{slept:?} in {elapsed}");
            require!(slept.calls == 10 && is_close(slept.times, elapsed, 1), "{slept:?} in {elapsed}");
            Ok(())
        });
    });
}

#[test]
fn a_lock_held_for_a_known_time_reads_true() {
    with_each_clock(|server| {
        let mut holder = server.connect();
        define_stopwatch(&mut holder, "PERFORM pg_advisory_xact_lock(1)");
        eventually(|| {
            holder.reset();
            holder.run("SELECT pg_advisory_lock(1)");
            let waiter = server.connect().spawn("CREATE TEMP TABLE result AS SELECT timed()");
            holder.wait_until_waiting(waiter.pid, "advisory");
            holder.run("SELECT pg_sleep(0.5), pg_advisory_unlock(1)");
            let elapsed: i64 = waiter.succeed().value("TABLE result");
            let waited = holder.total("advisory");
            assert!((499_500..=elapsed + elapsed / 1000).contains(&waited.times), "{waited:?} in {elapsed}");
            require!(waited.calls == 1 && is_close(waited.times, elapsed, 1), "{waited:?} in {elapsed}");
            Ok(())
        });
    });
}

#[test]
fn a_wait_in_progress_shows_and_grows_with_the_clock() {
    let server = Server::start("");
    let mut session = server.connect();
    let sleeper = server.connect().spawn("SELECT pg_sleep(600)");
    // A new session's latch can be set, which ends its first wait at once.
    session.wait_until(
        "EXISTS (SELECT FROM pg_stat_waitaccum_backends WHERE wait_event = 'PgSleep' AND waiting_us > 5000)",
    );
    let (outer_start, first, inner_start) = (session.now(), session.total("PgSleep"), session.now());
    session.wait_until(&format!("extract(epoch FROM clock_timestamp()) * 1e6 > {inner_start} + 200000"));
    let (inner_end, second, outer_end) = (session.now(), session.total("PgSleep"), session.now());

    assert!(first.calls > 0 && second.calls == first.calls, "{first:?} to {second:?}");
    let bounds = inner_end - inner_start - 200..=outer_end - outer_start + 200;
    assert!(bounds.contains(&(second.times - first.times)), "{first:?} to {second:?} in {bounds:?}");
    session.cancel(sleeper);
}

/// The event's total, after showing that it has stopped growing.
#[track_caller]
fn final_total(session: &mut Session, event: &str) -> Amount {
    let total = session.total(event);
    session.run("SELECT count(*) FROM generate_series(1, 100000)");
    assert_eq!(session.total(event), total, "it still grows");
    total
}

#[test]
fn a_wait_that_is_cut_short_ends_there() {
    let server = Server::start("");
    let mut session = server.connect();
    for ending in ["pg_cancel_backend", "pg_terminate_backend"] {
        session.reset();
        let start = session.now();
        let sleeper = server.connect().spawn("SELECT pg_sleep(600)");
        session.wait_until(
            "EXISTS (SELECT FROM pg_stat_waitaccum WHERE wait_event = 'PgSleep' AND times > 30000)",
        );
        session.run(&format!("SELECT {ending}({})", sleeper.pid));
        let _stays_connected = sleeper.fail();
        let elapsed = session.now() - start;
        assert!((30_000..elapsed).contains(&final_total(&mut session, "PgSleep").times), "{ending}");
    }
    let caught = "DO $$ BEGIN PERFORM lab_fail_in_wait(); EXCEPTION WHEN OTHERS THEN RAISE 'again'; END $$";
    for (sql, event, least) in [
        ("SET statement_timeout = 200; SELECT pg_sleep(600)", "PgSleep", 1),
        ("SELECT lab_fail_in_wait()", "Extension", 20_000),
        (caught, "Extension", 20_000),
    ] {
        session.reset();
        let (mut victim, start) = (server.connect(), session.now());
        victim.error(sql);
        let elapsed = session.now() - start;
        let total = final_total(&mut session, event);
        assert!(total.calls >= 1 && (least..elapsed).contains(&total.times), "{sql}: {total:?}");
    }
}

#[test]
fn a_process_that_exits_in_mid_wait_or_mid_update_stops_counting() {
    let server = Server::start("");
    let mut session = server.connect();
    // The busy worker spends most of its time inside the recorder.
    for busy in [false].into_iter().chain([true; 20]) {
        let before = session.total("Extension");
        let worker: i32 = session.value(&format!("SELECT lab_start_worker({busy})"));
        session.wait_until(&format!(
            "EXISTS (SELECT FROM pg_stat_waitaccum_backends WHERE pid = {worker} AND times > 2000)"
        ));
        let alive = session.total("Extension");
        signal(worker, libc::SIGTERM);
        await_exit(worker);
        let last = final_total(&mut session, "Extension");
        assert!(
            before.calls < alive.calls && alive.calls <= last.calls && alive.times <= last.times,
            "{before:?} {alive:?} {last:?}"
        );
        assert_eq!(
            session.sum(&format!("pg_stat_waitaccum_backends WHERE pid = {worker}")),
            Amount::default()
        );
    }
}
