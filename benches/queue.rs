//! What finding its blocker costs one more waiter, behind a short queue and behind a long one; and what following a
//! long queue costs the history worker.

use std::time::{Duration, Instant};

use harness::Server;

use crate::processes::{cpu_time, peak_megabytes, worker};
use crate::ratio::{Series, Target, interleave, report};

const LENGTHS: [usize; 2] = [10, 1000];

pub fn run(length: usize) {
    one_more_waiter(length);
    following(length);
}

fn one_more_waiter(length: usize) {
    let server = Server::start("max_connections = 1050\ndeadlock_timeout = 1h");
    let (mut session, mut idler) = (server.connect(), server.connect());
    session.run("CREATE FUNCTION lab_lock_waits(pid int, count int) RETURNS float8 AS 'waitlab' LANGUAGE C");
    // Reads behind a migration behind an idle transaction.
    let queues = LENGTHS.map(|waiters| {
        session.run(&format!("CREATE TABLE t{waiters} ()"));
        idler.run(&format!("BEGIN; TABLE t{waiters}"));
        let migration = server.connect().spawn(&format!("DROP TABLE t{waiters}"));
        session.wait_until_waiting(migration.pid, "relation");
        let reads: Vec<_> = (1..waiters).map(|_| server.connect().spawn(&format!("TABLE t{waiters}"))).collect();
        session.wait_until(&format!("(SELECT count(*) FROM pg_locks WHERE relation = 't{waiters}'::regclass AND NOT granted) = {waiters}"));
        reads
    });
    let [short, long] = interleave(20 * length, |queue| {
        session.value(&format!("SELECT lab_lock_waits({}, 2000)", queues[queue][0].pid))
    });
    let found: f64 = session.value(
        "SELECT sum(count)::float8 FROM pg_waitaccum_top(by => 'blocker') WHERE label LIKE 'TABLE t%'",
    );
    assert!(found > 0.0, "no root was found");
    let medians = format!("{:.0} ns, {:.0} ns", long.median(), short.median());
    report("A lock wait behind 1,000 ÷ behind 10", &long.over(&short), Target::AtMost(2.0), &medians);
}

/// In each scene 1,000 sessions queue behind one that has locked a table and all its rows. `{}` is a session's number,
/// and the key of an advisory lock that it holds.
const SCENES: [(&str, &str); 4] = [
    ("behind one root", "LOCK t IN SHARE MODE"),
    ("each for its own row", "UPDATE t SET n = 1 WHERE id = {}"),
    ("each for the one before", "SELECT pg_advisory_xact_lock({} - 1)"),
    ("that take turns of 20 ms", "SELECT pg_advisory_xact_lock(0), pg_sleep(0.02)"),
];

fn following(length: usize) {
    const WAITERS: usize = 1000;
    for (position, (scene, sql)) in SCENES.into_iter().enumerate() {
        let server = Server::start("max_connections = 1050\ndeadlock_timeout = 1h");
        let (mut session, mut holder) = (server.connect(), server.connect());
        session.run(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, {WAITERS})"
        ));
        holder.run("BEGIN; UPDATE t SET n = 0; SELECT pg_advisory_xact_lock(0)");
        let spawn = |number: usize| {
            let mut waiter = server.connect();
            waiter.run(&format!("BEGIN; SELECT pg_advisory_xact_lock({number})"));
            waiter.spawn(&format!("{}; COMMIT", sql.replace("{}", &number.to_string())))
        };
        let _waiters = Vec::from_iter((1..=WAITERS).map(spawn));
        session.wait_until(&format!("(SELECT count(*) FROM pg_locks WHERE NOT granted) = {WAITERS}"));
        let worker = worker(&server, "pg_waitaccum", "pg_waitaccum history").unwrap();
        if position == SCENES.len() - 1 {
            holder.run("COMMIT");
        }
        let percent = |_| {
            let (start, before) = (Instant::now(), cpu_time(worker));
            std::thread::sleep(Duration::from_millis(1500));
            100.0 * (cpu_time(worker) - before).as_secs_f64() / start.elapsed().as_secs_f64()
        };
        let percents = Series((0..3 * length).map(percent).collect());
        let rooted: i64 =
            session.value("SELECT count(root_pid) FROM pg_waitaccum_blocking() WHERE outcome = 'waiting'");
        let detail = format!("{rooted} waits with a root; {:.0} MB", peak_megabytes(worker));
        report(
            &format!("The worker's part of a core with 1,000 waiters {scene}, %"),
            &percents,
            Target::AtMost(5.0),
            &detail,
        );
    }
}
