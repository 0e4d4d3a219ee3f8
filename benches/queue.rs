//! What finding its blocker costs one more waiter, behind a short queue and behind a long one.

use harness::Server;

use crate::ratio::{Target, interleave, report};

const LENGTHS: [usize; 2] = [10, 1000];

pub fn run(length: usize) {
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
