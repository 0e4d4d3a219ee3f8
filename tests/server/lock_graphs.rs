//! Generated lock graphs with every mode, against `pg_blocking_pids()` and `pg_locks`.

use std::collections::BTreeSet;

use harness::{Running, Session, eventually, require};

use crate::history::start;

const MODES: [&str; 8] = [
    "ACCESS SHARE",
    "ROW SHARE",
    "ROW EXCLUSIVE",
    "SHARE UPDATE EXCLUSIVE",
    "SHARE",
    "SHARE ROW EXCLUSIVE",
    "EXCLUSIVE",
    "ACCESS EXCLUSIVE",
];
const SESSIONS: usize = 8;

/// What the server says of a waiter, and of everyone whom that waits for in the end.
const WITNESS: &str = "
    WITH RECURSIVE chain (pid) AS (
        SELECT unnest(pg_blocking_pids($1)) UNION SELECT unnest(pg_blocking_pids(pid)) FROM chain)
    SELECT concat_ws(' ', l.locktype, l.mode, l.relation), pg_blocking_pids($1),
           ARRAY(SELECT pid FROM chain WHERE pg_blocking_pids(pid) = '{}'),
           ARRAY(SELECT pid FROM chain c WHERE c.pid IN (
               WITH RECURSIVE again (pid) AS (
                   SELECT unnest(pg_blocking_pids(c.pid)) UNION SELECT unnest(pg_blocking_pids(pid)) FROM again) TABLE again))
    FROM pg_locks l WHERE l.pid = $1 AND NOT granted";

#[test]
fn every_waiter_has_a_blocker_and_a_root_that_the_server_confirms() {
    let server = start("pg_waitaccum.blocking_min_wait = 0");
    let mut watcher = server.connect();
    watcher.run("CREATE TABLE t0 (); CREATE TABLE t1 (); CREATE TABLE t2 ()");
    let mut seed = 1_u64;
    let mut random = |bound: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % bound
    };
    let (mut modes, mut indirect) = (BTreeSet::new(), 0);
    for _ in 0..25 {
        let mut free: Vec<Session> = (0..SESSIONS).map(|_| server.connect()).collect();
        free.iter_mut().for_each(|session| session.run("BEGIN"));
        let mut blocked: Vec<Running> = Vec::new();
        for _ in 0..16 {
            let sql = match random(6) {
                0 => format!("SELECT pg_advisory_xact_lock{}({})", ["", "_shared"][random(2)], random(2)),
                _ => format!("LOCK t{} IN {} MODE", random(3), MODES[random(8)]),
            };
            let Some(running) = (!free.is_empty()).then(|| free.swap_remove(random(free.len())).spawn(&sql))
            else {
                break;
            };
            let ours = format!(
                "SELECT concat_ws(' ', locktype, mode, relid), blocker_pid, root_pid FROM pg_waitaccum_blocking() WHERE pid = {} AND outcome = 'waiting'",
                running.pid
            );
            // Asking history in a loop would use up what the worker allows its readers.
            let is_queued = format!("SELECT pg_blocking_pids({}) <> '{{}}'", running.pid);
            let row = eventually(|| {
                let is_finished = running.is_finished();
                let row = watcher.value::<bool>(&is_queued).then(|| watcher.rows(&ours).pop()).flatten();
                require!(is_finished || row.is_some(), "{sql} neither ends nor waits");
                Ok(row)
            });
            let Some(ours) = row else {
                // An upgrade that would deadlock fails at once, and its locks go. That would leave earlier chains behind.
                let Some(session) = running.outcome() else { break };
                free.push(session);
                continue;
            };
            let witness = watcher.client.query_one(WITNESS, &[&running.pid]).unwrap();
            let (lock, blocker, root): (String, i32, i32) = (ours.get(0), ours.get(1), ours.get(2));
            let (blockers, roots, deadlocked): (Vec<i32>, Vec<i32>, Vec<i32>) =
                (witness.get(1), witness.get(2), witness.get(3));
            assert_eq!(lock, witness.get::<_, String>(0));
            assert!(blockers.contains(&blocker), "{blocker} is not among {blockers:?}");
            assert!(roots.contains(&root) || deadlocked.contains(&root), "{root} is not among {roots:?}");
            modes.insert(lock.split(' ').nth(1).unwrap().to_owned());
            indirect += usize::from(root != blocker);
            blocked.push(running);
        }
        let others =
            "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
        watcher.run(&format!("SELECT pg_terminate_backend(pid) {others}"));
        watcher.wait_until(&format!("NOT EXISTS (SELECT {others})"));
    }
    assert!(modes.len() == MODES.len() && indirect >= 20, "{modes:?} {indirect}");
}
