//! The root of a lock wait changes. Each scene is staged step by step, and the server's clock says when each step was.

use std::ops::RangeInclusive;

use harness::{Running, Server, Session, Shutdown, signal};

use crate::blocking::{EVERY_WAIT, block, crash, findings, named, waits};
use crate::faults::{await_exit, stop_process};
use crate::history::{start, worker_pid};
use crate::holding::{WallClock, hold_in_wait};

/// What the manual allows for each change, in microseconds.
const TOLERANCE: i64 = 100_000;

/// Returns once a wait that is going on shows that root.
#[track_caller]
fn await_root(watcher: &mut Session, waiter: i32, root: i32) {
    watcher.wait_until(&format!(
        "EXISTS (SELECT FROM pg_waitaccum_blocking() WHERE pid = {waiter} AND outcome = 'waiting' AND root_pid = {root})"
    ));
}

/// Lets the present root go on for that long. Returns the least time that each waiter has then had behind it.
fn hold(watcher: &mut Session, waiter: i32, event: &str, milliseconds: u64) -> i64 {
    hold_in_wait(watcher, waiter, event, milliseconds);
    // Reading makes the worker look.
    watcher.run("SELECT FROM pg_waitaccum_roots()");
    milliseconds as i64 * 1000
}

/// Checks an application's time as a root, in the totals and in its one row.
#[track_caller]
fn assert_cost(session: &mut Session, application: &str, expected: RangeInclusive<i64>) {
    for source in [
        format!("times FROM pg_waitaccum_top(by => 'blocker_application') WHERE key = '{application}'"),
        format!("waited_us FROM pg_waitaccum_roots() WHERE application_name = '{application}'"),
    ] {
        let micros: i64 = session.value(&format!("SELECT {source}"));
        assert!(expected.contains(&micros), "{source}: {micros} is not in {expected:?}");
    }
}

fn finish(waiters: impl IntoIterator<Item = Running>) -> Vec<Session> {
    waiters.into_iter().map(Running::succeed).collect()
}

#[test]
fn when_the_older_of_two_readers_commits_the_other_is_the_root() {
    let server = start("");
    let (mut session, mut dashboard, mut forgotten) =
        (server.connect(), named(&server, "dashboard"), named(&server, "forgotten"));
    session.run("CREATE TABLE orders (id int)");
    dashboard.run("BEGIN; SELECT count(*) FROM orders");
    forgotten.run("SET pg_waitaccum.tag = 'tenant 7'");
    forgotten.run("BEGIN; SELECT max(id) FROM orders; SELECT 1");
    let began = session.now();
    let migration = block(&mut session, named(&server, "migrate"), "ALTER TABLE orders ADD note text");
    let reads = [(); 3].map(|()| block(&mut session, named(&server, "shop"), "TABLE orders"));
    let reader = reads[2].pid;
    await_root(&mut session, reader, dashboard.pid);
    let (first, before_change) = (hold(&mut session, reader, "relation", 300), session.now());
    dashboard.run("COMMIT");
    let after_change = session.now();
    await_root(&mut session, reader, forgotten.pid);
    // Longer than all that went before, however slow that was.
    let second = hold(&mut session, reader, "relation", (after_change - began) as u64 / 1000 + 300);
    let row = format!(
        "SELECT concat_ws(' | ', ended_at IS NULL, usename, datname, application_name, client_addr, tag, backend_type, state,
                          xact_start = (SELECT xact_start FROM pg_stat_activity WHERE pid = r.pid), object, lock_query, queries, waits, peak_sessions)
         FROM pg_waitaccum_roots() r WHERE pid = {}",
        forgotten.pid
    );
    let [who, what] = [
        "postgres | postgres | forgotten | tenant 7 | client backend | idle in transaction",
        r#"table public.orders | SELECT max(id) FROM orders | {BEGIN,"SELECT max(id) FROM orders","SELECT $1"} | 4 | 4"#,
    ];
    assert_eq!(session.value::<String>(&row), format!("t | {who} | t | {what}"));
    forgotten.run("COMMIT");
    let _waiters = finish(reads.into_iter().chain([migration]));
    let ended = session.now();

    assert_eq!(session.value::<String>(&row), format!("f | {who} | {what}"));
    assert_cost(&mut session, "dashboard", 4 * first..=4 * (after_change - began + TOLERANCE));
    assert_cost(&mut session, "forgotten", 4 * second..=4 * (ended - before_change + TOLERANCE));
    assert_eq!(waits(&mut session, reader, "root_application_name"), ["forgotten"]);
    let locks = session.sum("pg_stat_waitaccum WHERE wait_event_type = 'Lock'");
    let totals = session.sum("(SELECT count AS calls, times FROM pg_waitaccum_top(by => 'blocker')) t");
    assert!(totals.calls == 4 && totals.times.abs_diff(locks.times) < 20, "{totals:?} {locks:?}");
    let report: String =
        session.value("SELECT pg_waitaccum_report(format => 'json')::json #>> '{pile_ups,0,nodes,0,text}'");
    assert_eq!(report, format!("forgotten (pid {}), idle in transaction", forgotten.pid));
}

#[test]
fn a_waiter_that_is_granted_the_lock_becomes_the_root_also_after_a_check_for_deadlocks() {
    let server = start("deadlock_timeout = 50ms");
    let [mut session, mut reader, mut migrator] = ["", "reader", "migrate"].map(|name| named(&server, name));
    session.run("CREATE TABLE t (id int)");
    for (event, [holding, taking, waiting, releasing]) in [
        ("relation", ["BEGIN; TABLE t", "BEGIN; ALTER TABLE t ALTER id SET DEFAULT 1", "TABLE t", "COMMIT"]),
        (
            "advisory",
            [
                "SELECT pg_advisory_lock(1)",
                "SELECT pg_advisory_lock(1)",
                "SELECT pg_advisory_xact_lock(1)",
                "SELECT pg_advisory_unlock(1)",
            ],
        ),
    ] {
        reader.run(&format!("SET application_name = 'first {event}'"));
        migrator.run(&format!("SET application_name = 'next {event}'"));
        reader.run(holding);
        let began = session.now();
        let taker = block(&mut session, migrator, taking);
        let waiter = block(&mut session, server.connect(), waiting);
        let before_change = session.now();
        reader.run(releasing);
        migrator = taker.succeed();
        let after_change = session.now();
        await_root(&mut session, waiter.pid, migrator.pid);
        // The waiter sleeps anew, which must not bring its first root back.
        session.run("SELECT pg_reload_conf()");
        signal(waiter.pid, libc::SIGUSR1);
        let held = hold(&mut session, waiter.pid, event, 600);
        migrator.run(releasing);
        waiter.succeed();
        let ended = session.now();
        assert_cost(&mut session, &format!("first {event}"), 1..=2 * (after_change - began + TOLERANCE));
        assert_cost(&mut session, &format!("next {event}"), held..=ended - before_change + TOLERANCE);
    }
}

#[test]
fn of_many_holders_the_oldest_is_the_root() {
    let server = start(&format!("{EVERY_WAIT}\nmax_connections = 160"));
    let mut session = server.connect();
    session.run("CREATE TABLE t ()");
    let mut holders: Vec<Session> = (0..140).map(|_| server.connect()).collect();
    // The lock manager lists them in the order of their connections.
    holders.iter_mut().rev().for_each(|holder| holder.run("BEGIN; TABLE t"));
    let waiter = block(&mut session, server.connect(), "TRUNCATE t");
    for remaining in [140, 139, 80, 2] {
        holders.drain(remaining..).for_each(|mut holder| holder.run("COMMIT"));
        let oldest = format!(
            "SELECT pid FROM pg_stat_activity WHERE pid = ANY (pg_blocking_pids({})) ORDER BY xact_start LIMIT 1",
            waiter.pid
        );
        let oldest = session.value(&oldest);
        await_root(&mut session, waiter.pid, oldest);
    }
}

#[test]
fn the_chain_goes_on_through_a_leader_whose_parallel_worker_is_blocked() {
    let server = start(EVERY_WAIT);
    let (mut session, mut holder, mut leader) = (server.connect(), server.connect(), server.connect());
    session.run(
        "CREATE TABLE locked (); CREATE TABLE small AS SELECT 1 AS x;
         CREATE FUNCTION peek() RETURNS int LANGUAGE plpgsql PARALLEL SAFE AS $$ BEGIN PERFORM FROM locked; RETURN 1; END $$",
    );
    holder.run("BEGIN; LOCK locked");
    leader.run("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off");
    let leader = leader.spawn("SELECT sum(peek()) FROM small");
    session.wait_until(&format!("pg_blocking_pids({}) <> '{{}}'", leader.pid));
    let waiter = block(&mut session, server.connect(), "TRUNCATE small");
    assert_eq!(
        waits(&mut session, waiter.pid, "blocker_pid, root_pid"),
        [format!("{} | {}", leader.pid, holder.pid)]
    );
    // The waiter has found that root itself, and so counts there.
    assert_eq!(
        session.column::<String>("SELECT label FROM pg_waitaccum_top(by => 'blocker') WHERE count > 0"),
        ["LOCK locked"]
    );
}

#[test]
fn while_the_worker_is_stopped_a_reader_sees_the_present_root_and_no_time_goes_to_one_that_has_left() {
    let server = start("");
    let (mut session, mut first, mut second) =
        (server.connect(), named(&server, "first"), named(&server, "second"));
    session.run("CREATE TABLE t ()");
    first.run("BEGIN; TABLE t");
    second.run("BEGIN; TABLE t");
    let began = session.now();
    let (waiter, worker) = (block(&mut session, server.connect(), "TRUNCATE t"), worker_pid(&server));
    stop_process(worker);
    first.run("COMMIT");
    let left = session.now();
    session.alter_system("history_timeout", "10ms");
    await_root(&mut session, waiter.pid, second.pid);
    hold_in_wait(&mut session, waiter.pid, "relation", 700);
    second.run("COMMIT");
    waiter.succeed();
    signal(worker, libc::SIGCONT);
    session.run("ALTER SYSTEM RESET pg_waitaccum.history_timeout");
    session.run("SELECT pg_reload_conf()");
    session.wait_until("current_setting('pg_waitaccum.history_timeout') <> '10ms'");

    assert_cost(&mut session, "first", 1..=left - began + TOLERANCE);
    assert!(
        session.value::<i64>("SELECT times FROM pg_waitaccum_top(by => 'blocker') WHERE key IS NULL")
            >= 700_000
    );
}

#[test]
fn a_root_and_its_waiter_are_over_after_a_shutdown_and_only_a_crash_loses_the_wait() {
    let mut server = start("");
    let mut session = server.connect();
    for (shutdown, outcome) in [(Some(Shutdown::Fast), "canceled"), (None, "lost")] {
        let mut holder = server.connect();
        holder.run("SELECT pg_advisory_lock(1)");
        let waiter = block(&mut session, server.connect(), "SELECT pg_advisory_lock(1)");
        let held = hold(&mut session, waiter.pid, "advisory", 100);
        session = match shutdown {
            Some(mode) => {
                // Neither side can end first, and so let the other go on.
                stop_process(holder.pid);
                stop_process(waiter.pid);
                let worker = worker_pid(&server);
                signal(server.pid(), libc::SIGINT);
                await_exit(worker);
                signal(waiter.pid, libc::SIGCONT);
                signal(holder.pid, libc::SIGCONT);
                server.stop(mode);
                server.launch();
                server.connect()
            }
            None => crash(&mut server),
        };
        assert_eq!(waits(&mut session, waiter.pid, "outcome"), [outcome]);
        let row = format!(
            "SELECT ended_at IS NOT NULL AND waits = 1 AND waited_us >= {held} FROM pg_waitaccum_roots() WHERE pid = {}",
            holder.pid
        );
        assert!(session.value::<bool>(&row), "{outcome}");
    }
}

#[test]
fn deadlocks_are_one_finding_with_both_sides_also_if_the_victim_never_sleeps() {
    let server = start("");
    let (mut session, mut checkout, mut refunds) =
        (server.connect(), named(&server, "checkout"), named(&server, "refunds"));
    session.run("CREATE TABLE accounts AS SELECT generate_series(1, 2) AS id, 0 AS paid, 0 AS owed");
    refunds.run("SET deadlock_timeout = '20ms'");
    let rows = ["UPDATE accounts SET paid = 1 WHERE id = 1", "DELETE FROM accounts WHERE id = 2"];
    let table = ["LOCK accounts IN SHARE MODE"; 2];
    for (holding, event) in [(rows, "transactionid"), (rows, "transactionid"), (table, "relation")] {
        checkout.run(&format!("BEGIN; {}", holding[0]));
        refunds.run(&format!("BEGIN; {}", holding[1]));
        let survivor = checkout.spawn("UPDATE accounts SET paid = paid + 1 WHERE id = 2");
        session.wait_until_waiting(survivor.pid, event);
        assert_eq!(refunds.error("UPDATE accounts SET owed = 2 WHERE id = 1").message(), "deadlock detected");
        checkout = survivor.succeed();
        checkout.run("ROLLBACK");
        refunds.run("ROLLBACK");
    }
    let findings: Vec<String> = session.column(
        "SELECT json_array_elements(pg_waitaccum_report(format => 'json')::json -> 'findings') ->> 'text'",
    );
    let expected = "3 deadlocks between `UPDATE accounts SET owed = $1 WHERE id = $2` from refunds and \
                    `UPDATE accounts SET paid = paid + $1 WHERE id = $2` from checkout.";
    let about_locks: Vec<_> = findings
        .iter()
        .filter(|text| ["deadlock", "blocked", "queued"].iter().any(|word| text.contains(word)))
        .collect();
    assert!(matches!(about_locks[..], [only] if only.contains(expected)), "{findings:#?}");
}

/// Any waiter is in this state for a moment, after it has joined the queue.
#[test]
fn a_side_of_a_deadlock_that_has_not_recorded_its_wait_is_not_given_its_previous_statement() {
    let server = start("");
    let (mut session, mut checkout, mut refunds) =
        (server.connect(), named(&server, "checkout"), named(&server, "refunds"));
    session.run("CREATE TABLE accounts (paid int)");
    checkout.run("BEGIN; LOCK accounts IN SHARE MODE; SET LOCAL pg_waitaccum.track = none");
    refunds.run("BEGIN; LOCK accounts IN SHARE MODE");
    let survivor = checkout.spawn("UPDATE accounts SET paid = 1");
    session.wait_until_waiting(survivor.pid, "relation");
    assert_eq!(refunds.error("DELETE FROM accounts").message(), "deadlock detected");
    survivor.succeed();
    let findings = findings(&mut session);
    let expected = "1 deadlock between `DELETE FROM accounts` from refunds and a statement that is not known from checkout.";
    assert!(findings.contains(expected), "{findings}");
}

#[test]
fn a_deadlock_of_three_names_all_and_one_who_is_only_first_in_a_queue_is_no_root() {
    let mut server = Server::create(&format!("{EVERY_WAIT}\ndeadlock_timeout = 1d"));
    let (server, mut clock) = WallClock::launch(&mut server);
    let mut session = server.connect();
    session.run("CREATE TABLE t AS SELECT generate_series(0, 2) AS id");
    let [first, second, mut third] = [0, 1, 2].map(|id| {
        let mut side = named(server, &format!("app{id}"));
        side.run(&format!("BEGIN; DELETE FROM t WHERE id = {id}"));
        side
    });
    let second = block(&mut session, second, "UPDATE t SET id = id WHERE id = 2");
    let first = block(&mut session, first, "UPDATE t SET id = -id WHERE id = 1");
    let bystander = block(&mut session, server.connect(), "SELECT FROM t WHERE id = 1 FOR UPDATE");
    third.run("SET deadlock_timeout = '30min'");
    let third = block(&mut session, third, "SELECT FROM t WHERE id = 0 FOR SHARE");
    await_root(&mut session, bystander.pid, second.pid);
    await_root(&mut session, first.pid, second.pid);
    hold_in_wait(&mut session, third.pid, "transactionid", 100);
    clock.skip_an_hour();
    signal(third.pid, libc::SIGALRM);
    let _victim = third.fail();
    second.succeed().run("ROLLBACK");
    first.succeed().run("ROLLBACK");
    bystander.succeed();
    let findings: String = session
        .value("SELECT pg_waitaccum_report('-infinity', 'infinity', format => 'json')::json ->> 'findings'");
    let expected = "1 deadlock between `SELECT FROM t WHERE id = $1 FOR SHARE` from app2 and `UPDATE t SET id = -id WHERE id = $1` from app0 and \
                    `UPDATE t SET id = id WHERE id = $1` from app1. The error went to app2.";
    assert!(findings.contains(expected), "{findings}");
}

#[test]
fn many_waits_below_the_threshold_add_up_to_a_root() {
    let server = start("pg_waitaccum.blocking_min_wait = 2s");
    let (mut session, mut forgotten, mut migrator) =
        (server.connect(), named(&server, "forgotten"), server.connect());
    session.run("CREATE TABLE t ()");
    forgotten.run("BEGIN; TABLE t; SELECT 1");
    migrator.run("SET lock_timeout = '150ms'");
    (0..15).for_each(|_| _ = migrator.error("TRUNCATE t"));
    let locks = session.sum("pg_stat_waitaccum WHERE wait_event_type = 'Lock'");
    let row = &session.rows("SELECT concat_ws(' | ', application_name, lock_query, waits, peak_sessions), waited_us FROM pg_waitaccum_roots()")[0];
    assert_eq!(row.get::<_, &str>(0), "forgotten | TABLE t | 15 | 1");
    assert!(row.get::<_, i64>(1) >= locks.times * 99 / 100, "{locks:?}");
}
