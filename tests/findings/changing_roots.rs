//! Generated lock graphs that change over time. The witness is `pg_blocking_pids()`, polled as fast as it answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use harness::{Server, Session};

use crate::shop::take_turn;

const SESSIONS: u64 = 9;
const TRANSACTIONS: usize = 5;
const TABLES: usize = 3;
const MODES: [&str; 5] = ["ACCESS SHARE", "ACCESS SHARE", "ROW EXCLUSIVE", "SHARE", "ACCESS EXCLUSIVE"];
/// What the manual allows for each change of a wait's root, in microseconds.
const TOLERANCE: i64 = 100_000;

/// For each waiter, the blocker that the manual chooses: the oldest that holds the lock, or else the first in the queue.
const WITNESS: &str = "
    WITH l AS MATERIALIZED (SELECT * FROM pg_locks WHERE locktype = 'relation' AND relation::regclass::text ~ '^t\\d$')
    SELECT DISTINCT ON (w.pid) w.pid, b.pid, b.application_name
    FROM l w JOIN pg_stat_activity b ON b.pid = ANY (pg_blocking_pids(w.pid)) JOIN l h ON (h.pid, h.relation) = (b.pid, w.relation)
    WHERE NOT w.granted ORDER BY w.pid, h.granted DESC, CASE WHEN h.granted THEN b.xact_start ELSE h.waitstart END";

/// Each transaction has a name of its own. It takes its tables in one order, so that there is no deadlock.
fn work(mut session: Session, number: u64) -> Session {
    let mut random = fastrand::Rng::with_seed(number);
    for transaction in 0..TRANSACTIONS {
        session.run(&format!("SET application_name = '{number}.{transaction}'"));
        session.run("BEGIN");
        for table in 0..TABLES {
            if random.bool() {
                session.run(&format!("LOCK t{table} IN {} MODE", MODES[random.usize(..MODES.len())]));
                std::thread::sleep(Duration::from_millis(random.u64(150..450)));
            }
        }
        session.run("COMMIT");
    }
    session
}

/// By application: its time as a root, and how often it began or ceased to be a wait's root.
fn witness(session: &mut Session, is_done: &AtomicBool) -> BTreeMap<String, (i64, i64)> {
    let (mut costs, mut before, mut earlier) =
        (BTreeMap::<String, (i64, i64)>::new(), session.now(), BTreeSet::new());
    let query = session.client.prepare(WITNESS).unwrap();
    while !is_done.load(Ordering::Relaxed) {
        let rows = session.client.query(&query, &[]).unwrap();
        let blockers: BTreeMap<i32, (i32, String)> =
            rows.iter().map(|row| (row.get(0), (row.get(1), row.get(2)))).collect();
        let root_of = |waiter: &i32| {
            std::iter::successors(blockers.get(waiter), |(pid, _)| blockers.get(pid)).take(20).last()
        };
        let roots: BTreeSet<_> =
            blockers.keys().map(|waiter| (*waiter, root_of(waiter).unwrap().1.clone())).collect();
        let now = session.now();
        roots.iter().for_each(|(_, root)| costs.entry(root.clone()).or_default().0 += now - before);
        roots
            .symmetric_difference(&earlier)
            .for_each(|(_, root)| costs.entry(root.clone()).or_default().1 += 1);
        (before, earlier) = (now, roots);
    }
    costs
}

#[test]
fn each_root_gets_the_time_for_which_it_was_one_and_the_parts_add_up() {
    let _turn = take_turn();
    let server = Server::start("pg_waitaccum.blocking_min_wait = 0");
    let mut session = server.connect();
    (0..TABLES).for_each(|table| session.run(&format!("CREATE TABLE t{table} ()")));
    // The worker has started once it answers.
    session.wait_until("EXISTS (SELECT FROM pg_waitaccum_top())");
    let (is_done, sessions) =
        (AtomicBool::new(false), Vec::from_iter((0..SESSIONS).map(|_| server.connect())));
    let costs = std::thread::scope(|scope| {
        let witness = scope.spawn(|| witness(&mut session, &is_done));
        let workers = Vec::from_iter(
            sessions.into_iter().zip(0..).map(|(session, number)| scope.spawn(move || work(session, number))),
        );
        let ended = Vec::from_iter(workers.into_iter().map(|worker| worker.join()));
        is_done.store(true, Ordering::Relaxed);
        assert!(ended.iter().all(Result::is_ok));
        witness.join().unwrap()
    });
    assert!(
        costs.len() >= 15 && costs.values().any(|&(micros, changes)| micros > 2 * changes * TOLERANCE),
        "{costs:?}"
    );

    let waited: i64 = session.value("SELECT sum(waited_us)::bigint FROM pg_waitaccum_blocking()");
    for source in [
        "key, times FROM pg_waitaccum_top(by => 'blocker_application') WHERE key IS NOT NULL",
        "application_name, waited_us FROM pg_waitaccum_roots()",
    ] {
        let ours: BTreeMap<String, i64> =
            session.rows(&format!("SELECT {source}")).iter().map(|row| (row.get(0), row.get(1))).collect();
        let mut error = 0;
        for root in BTreeSet::from_iter(ours.keys().chain(costs.keys())) {
            let ((micros, changes), found) =
                (costs.get(root).copied().unwrap_or_default(), ours.get(root).copied().unwrap_or(0));
            assert!(
                (found - micros).abs() <= changes.max(1) * TOLERANCE,
                "{source}: {root} has {found}, and not {micros}"
            );
            error += (found - micros).abs();
        }
        let sum: i64 = ours.values().sum();
        println!("{source}: {sum} of {waited} µs have a root, and {error} µs differ from the witness");
        assert!(sum * 100 >= waited * 98 && sum * 100 <= waited * 101, "{source}: {sum} of {waited}");
    }
}
