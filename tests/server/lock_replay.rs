//! On a standby, the query that holds up replay. The witness is replay itself, which goes on only when that query has ended.

use harness::{Server, Session};

use crate::blocking::{findings, named};
use crate::history::start;

struct Pair {
    writer: Session,
    watcher: Session,
    standby: Server,
    _primary: Server,
}

impl Pair {
    fn new() -> Self {
        let primary = start("");
        let mut writer = primary.connect();
        writer.run(
            "CREATE TABLE t AS SELECT generate_series(1, 100) AS x; CREATE TABLE other AS SELECT 1 AS x",
        );
        writer.run("CREATE DATABASE elsewhere TEMPLATE template0");
        let mut standby = primary.standby();
        standby.configure("max_standby_streaming_delay = -1\ndeadlock_timeout = 200ms");
        standby.launch();
        Self { writer, watcher: standby.connect(), standby, _primary: primary }
    }

    /// Runs the commands on the primary, and returns once replay waits for one of those events.
    fn stall(&mut self, commands: &[&str], events: &str) {
        commands.iter().chain(&["SELECT pg_switch_wal()"]).for_each(|command| self.writer.run(command));
        self.watcher.wait_until(&format!(
            "EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'startup' AND wait_event ~ '{events}')"
        ));
    }

    fn await_replay(&mut self) {
        let position: String = self.writer.value("SELECT pg_current_wal_flush_lsn()::text");
        self.watcher.wait_until(&format!("pg_last_wal_replay_lsn() >= '{position}'"));
    }

    /// Checks the only root while it holds replay up, and after `release` has let that go on.
    #[track_caller]
    fn expect(&mut self, expected: &str, release: impl FnOnce(&mut Session)) {
        self.watcher.wait_until(
            "EXISTS (SELECT FROM pg_waitaccum_roots() WHERE ended_at IS NULL AND waited_us > 1100000)",
        );
        let roots =
            "SELECT concat_ws(' | ', application_name, object, lock_query, waits) FROM pg_waitaccum_roots()";
        assert_eq!(self.watcher.column::<String>(roots), [expected]);
        release(&mut self.watcher);
        self.await_replay();
        self.watcher.wait_until("NOT EXISTS (SELECT FROM pg_waitaccum_roots() WHERE ended_at IS NULL)");
        assert_eq!(self.watcher.column::<String>(roots), [expected]);
        let findings = findings(&mut self.watcher);
        assert!(findings.contains("replay (pid") && findings.contains("pile-up was analyst"), "{findings}");
    }
}

const PIN: &str = "BufferPin|BufferCleanup";
/// It removes rows that no snapshot has seen, and so needs only the page to itself.
const CLEAN_UP: [&str; 2] = ["BEGIN; INSERT INTO t VALUES (0); ROLLBACK", "VACUUM (TRUNCATE false) t"];

#[test]
fn a_snapshot_and_not_an_older_one_in_another_database() {
    let mut pair = Pair::new();
    let (mut bystander, mut analyst) =
        (pair.standby.connect_as("postgres", "elsewhere"), named(&pair.standby, "analyst"));
    bystander.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    analyst.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t");
    pair.stall(&["DELETE FROM t", "VACUUM (TRUNCATE false) t"], "RecoveryConflictSnapshot");
    pair.expect("analyst | an old snapshot | SELECT count(*) FROM t | 1", |_| analyst.run("COMMIT"));
}

#[test]
fn a_cursors_pin_and_not_an_older_reader_of_the_same_table() {
    let mut pair = Pair::new();
    pair.writer.run("VACUUM FREEZE t");
    pair.await_replay();
    let (mut bystander, mut analyst) = (named(&pair.standby, "bystander"), named(&pair.standby, "analyst"));
    bystander.run("BEGIN; TABLE t");
    analyst.run("BEGIN; DECLARE c CURSOR FOR SELECT -x FROM t; FETCH 1 FROM c");
    pair.stall(&CLEAN_UP, PIN);
    pair.expect("analyst | a buffer pin | SELECT -x FROM t | 1", |_| analyst.run("COMMIT"));
}

#[test]
fn the_pin_of_a_query_that_never_waits() {
    let mut pair = Pair::new();
    pair.writer.run("VACUUM FREEZE t");
    pair.writer.run("CREATE FUNCTION spin(int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE LOG 'spinning'; LOOP END LOOP; END $$");
    pair.await_replay();
    let mut bystander = named(&pair.standby, "bystander");
    bystander.run("BEGIN; TABLE t");
    let analyst = named(&pair.standby, "analyst").spawn("SELECT spin(x) FROM t");
    harness::eventually(|| {
        pair.standby.log().contains("LOG:  spinning").then_some(()).ok_or("not yet".into())
    });
    pair.stall(&CLEAN_UP, PIN);
    pair.expect("analyst | a buffer pin | SELECT spin(x) FROM t | 1", |watcher| {
        watcher.run(&format!("SELECT pg_cancel_backend({})", analyst.pid))
    });
}

#[test]
fn a_lock() {
    let mut pair = Pair::new();
    let mut analyst = named(&pair.standby, "analyst");
    analyst.run("BEGIN; SELECT count(*) FROM t; TABLE other");
    pair.stall(&["TRUNCATE t"], "relation");
    pair.expect("analyst | table public.t | SELECT count(*) FROM t | 1", |_| analyst.run("COMMIT"));
}
