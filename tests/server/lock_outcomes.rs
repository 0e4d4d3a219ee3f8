//! A lock wait's outcome and length, when timers and the check for deadlocks overlap. The client's error is the witness.

use std::fs;
use std::time::{Duration, Instant};

use harness::{Server, Session, eventually, signal};

use crate::faults::stop_process;
use crate::holding::WallClock;

const SETTINGS: &str = "pg_waitaccum.blocking_min_wait = 0\ndeadlock_timeout = 1h";
const LOCK: &str = "SELECT pg_advisory_lock(1)";

/// Notes the error that it catches in the setting `test.sqlstate`.
fn catching(sql: &str) -> String {
    format!(
        "DO $$ BEGIN EXECUTE '{sql}';
         EXCEPTION WHEN OTHERS OR query_canceled THEN PERFORM set_config('test.sqlstate', SQLSTATE, false); END $$"
    )
}

fn last_wait(session: &mut Session, pid: i32) -> (String, Duration) {
    let row = &session.rows(&format!(
        "SELECT outcome, waited_us FROM pg_waitaccum_blocking('-infinity', 'infinity') WHERE pid = {pid} ORDER BY started_at DESC"
    ))[0];
    (row.get(0), Duration::from_micros(row.get::<_, i64>(1) as u64))
}

#[test]
fn what_interrupts_a_check_for_deadlocks_is_the_outcome_and_the_check_is_part_of_the_wait() {
    let mut server = Server::create(SETTINGS);
    let (server, mut clock) = WallClock::launch(&mut server);
    let (mut session, mut holder) = (server.connect(), server.connect());
    session.run("CREATE FUNCTION stall_deadlock_check(int) RETURNS void AS 'locklab' LANGUAGE C");
    holder.run(LOCK);
    let await_file =
        |name: &str| eventually(|| fs::remove_file(server.data().join(name)).map_err(|_| name.to_owned()));
    for is_caught in [false, true] {
        for (setting, cause, sqlstate, outcome) in [
            ("lock_timeout = '90min'", libc::SIGALRM, "55P03", "timeout"),
            ("statement_timeout = '90min'", libc::SIGALRM, "57014", "timeout"),
            ("lock_timeout = 0", libc::SIGINT, "57014", "canceled"),
        ] {
            let mut waiter = server.connect();
            waiter.run(&format!("SET {setting}"));
            let waiter = waiter.spawn(&if is_caught { catching(LOCK) } else { LOCK.into() });
            let pid = waiter.pid;
            session.wait_until_waiting(pid, "advisory");
            let staller = server.connect().spawn(&format!("SELECT stall_deadlock_check({pid})"));
            await_file("holding");
            let since = Instant::now();
            clock.skip_an_hour();
            signal(pid, libc::SIGALRM);
            await_file("stalled");
            std::thread::sleep(Duration::from_millis(100));
            clock.skip_an_hour();
            signal(pid, cause);
            let at_least = since.elapsed().mul_f64(0.99);
            fs::write(server.data().join("release"), "").unwrap();
            staller.succeed();
            let witness = match is_caught {
                true => waiter.succeed().value("SHOW test.sqlstate"),
                false => waiter.fail().1.code().unwrap().code().to_owned(),
            };
            let (ours, waited) = last_wait(&mut session, pid);
            assert_eq!(
                (witness.as_str(), ours.as_str()),
                (sqlstate, outcome),
                "{setting}, caught: {is_caught}"
            );
            assert!(waited >= at_least, "{waited:?} of {at_least:?}");
        }
    }
}

#[test]
fn a_deadlock_that_a_function_catches_is_one() {
    let server = Server::start(SETTINGS);
    let (mut session, mut first, mut second) = (server.connect(), server.connect(), server.connect());
    first.run(LOCK);
    second.run("SET deadlock_timeout = '10ms'; SET lock_timeout = '1h'; SELECT pg_advisory_lock(2)");
    let first = first.spawn("SELECT pg_advisory_lock(2)");
    session.wait_until_waiting(first.pid, "advisory");
    second.run(&catching(LOCK));
    assert_eq!(second.value::<String>("SHOW test.sqlstate"), "40P01");
    assert_eq!(last_wait(&mut session, second.pid).0, "deadlock");
}

#[test]
fn a_timeout_that_comes_with_the_lock_is_a_timeout() {
    let mut server = Server::create(SETTINGS);
    let (server, mut clock) = WallClock::launch(&mut server);
    let (mut session, mut holder, mut waiter) = (server.connect(), server.connect(), server.connect());
    holder.run(LOCK);
    waiter.run("SET lock_timeout = '30min'");
    let waiter = waiter.spawn(LOCK);
    let pid = waiter.pid;
    session.wait_until_waiting(pid, "advisory");
    stop_process(pid);
    holder.run("SELECT pg_advisory_unlock(1)");
    clock.skip_an_hour();
    signal(pid, libc::SIGALRM);
    signal(pid, libc::SIGCONT);
    assert_eq!(waiter.fail().1.code().unwrap().code(), "55P03");
    assert_eq!(last_wait(&mut session, pid).0, "timeout");
}

#[test]
fn a_waiter_that_is_terminated_is_canceled_unless_its_transaction_has_timed_out() {
    let mut server = Server::create(SETTINGS);
    let (server, mut clock) = WallClock::launch(&mut server);
    let (mut session, mut holder) = (server.connect(), server.connect());
    holder.run(LOCK);
    let timeout = ("SET transaction_timeout = '30min'", libc::SIGALRM, "transaction timeout", "timeout");
    let cases = [("", libc::SIGTERM, "administrator command", "canceled")]
        .into_iter()
        .chain((harness::major() >= 17).then_some(timeout));
    for (setting, cause, reason, outcome) in cases {
        let mut waiter = server.connect();
        waiter.run(&format!("SET deadlock_timeout = '1d'; {setting}"));
        let waiter = waiter.spawn(LOCK);
        let pid = waiter.pid;
        session.wait_until_waiting(pid, "advisory");
        clock.skip_an_hour();
        signal(pid, cause);
        // The client may see only that the connection is closed.
        waiter.fail();
        session.wait_until(&format!("NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {pid})"));
        assert!(server.log().contains(&format!("[{pid}] FATAL:  terminating connection due to {reason}")));
        assert_eq!(last_wait(&mut session, pid).0, outcome);
    }
}
