//! SQL on a replication connection, and the workers of logical replication.

use harness::{Server, major, signal};

use crate::faults::stop_process;
use crate::wire::Wire;

#[test]
fn sql_on_a_replication_connection_is_charged_as_on_any_other() {
    let server = Server::start("wal_level = logical\ndeadlock_timeout = 1h");
    let (mut session, mut holder) = (server.connect(), server.connect());
    session.run("CREATE TABLE t ()");
    let mut sender = Wire::connect_with(&server, &[("replication", "database")]);
    holder.run("BEGIN; LOCK t; SELECT pg_current_xact_id()");
    sender.query("SELECT 1 FROM t");
    session.wait_until_waiting(sender.pid, "relation");
    holder.run("COMMIT");
    sender.expect_ready(0);
    let id: i64 = session.value(&format!("SELECT query_id FROM pg_stat_activity WHERE pid = {}", sender.pid));
    holder.run("BEGIN; SELECT pg_current_xact_id()");
    sender.query("CREATE_REPLICATION_SLOT s TEMPORARY LOGICAL pgoutput");
    session.wait_until_waiting(sender.pid, "transactionid");
    holder.run("COMMIT");
    sender.expect_ready(0);
    assert_eq!(
        session.column::<String>(
            "SELECT concat_ws(' ', wait_event, backend_type, phase, queryid) FROM pg_stat_waitaccum_statements
             WHERE wait_event_type = 'Lock' ORDER BY 1"
        ),
        [format!("relation walsender plan {id}"), "transactionid walsender background 0".into()]
    );
}

#[test]
fn an_apply_worker_that_waits_for_more_changes_is_idle_and_is_the_root_of_those_that_it_blocks() {
    // Before 16 there is no parallel apply worker, and the leader keeps a streamed transaction until its commit.
    let (streaming, idle_event) =
        if major() >= 16 { ("parallel", "applytransaction") } else { ("on", "LogicalApplyMain") };
    let publisher = Server::start("wal_level = logical\nlogical_decoding_work_mem = 64kB");
    let subscriber = Server::start(
        "pg_waitaccum.blocking_min_wait = 0\ndeadlock_timeout = 1h\nwal_receiver_status_interval = 1s",
    );
    let (mut writer, mut session) = (publisher.connect(), subscriber.connect());
    writer.run("CREATE TABLE t (x int); CREATE PUBLICATION p FOR TABLE t");
    session.run("CREATE TABLE t (x int)");
    session.run(&format!(
        "CREATE SUBSCRIPTION s CONNECTION 'host={} port=5432 user=postgres dbname=postgres' PUBLICATION p WITH (streaming = {streaming}, copy_data = false)",
        publisher.folder().display()
    ));
    writer.run("BEGIN; INSERT INTO t SELECT generate_series(1, 5000)");
    publisher.connect().run("CHECKPOINT");
    writer.wait_until("pg_stat_clear_snapshot() IS NOT NULL AND (SELECT bool_or(stream_count > 0) FROM pg_stat_replication_slots)");
    session.wait_until(&format!("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = '{idle_event}')"));
    let phases = |of_parallel_worker: bool| {
        subscriber.connect().column::<String>(&format!(
            "SELECT DISTINCT phase FROM pg_stat_waitaccum_summary
             WHERE wait_event = '{idle_event}' AND (backend_type ~ 'parallel worker') = {of_parallel_worker}"
        ))
    };
    if major() < 16 {
        assert_eq!(phases(false), ["idle"]);
        return assert_eq!(session.value::<i64>("SELECT count(*) FROM pg_waitaccum_blocking()"), 0);
    }
    // Once the leader has passed everything on, a worker that is not granted its lock sleeps for good.
    let written: String = writer.value("SELECT checkpoint_lsn::text FROM pg_control_checkpoint()");
    publisher
        .connect()
        .wait_until(&format!("EXISTS (SELECT FROM pg_stat_replication WHERE write_lsn >= '{written}')"));
    let worker: i32 =
        session.value("SELECT pid FROM pg_stat_activity WHERE backend_type ~ 'parallel worker'");
    let leader: i32 =
        session.value(&format!("SELECT leader_pid FROM pg_stat_subscription WHERE pid = {worker}"));
    session.wait_until(&format!("EXISTS (SELECT FROM pg_locks WHERE pid = {worker} AND NOT granted)"));
    session.wait_until_waiting(worker, idle_event);
    session.error("BEGIN; SET LOCAL lock_timeout = '10ms'; LOCK t");
    session.run("ROLLBACK");

    // A stalled worker is granted that lock and keeps it. Its leader then waits for the same lock, and is not idle.
    stop_process(worker);
    writer.run("INSERT INTO t SELECT generate_series(1, 5000)");
    publisher.connect().run("CHECKPOINT");
    session.wait_until_waiting(leader, idle_event);
    session.wait_until(&format!(
        "EXISTS (SELECT FROM pg_waitaccum_blocking() WHERE pid = {leader} AND root_pid = {worker})"
    ));
    signal(worker, libc::SIGCONT);
    writer.run("COMMIT");
    session.wait_until("(SELECT count(*) FROM t) = 10000");

    assert_eq!(phases(true), ["idle"]);
    assert_eq!(phases(false), ["background"]);
    assert_eq!(
        session.column::<String>(&format!(
            "SELECT DISTINCT concat_ws(' ', locktype, mode, pid, root_pid) FROM pg_waitaccum_blocking()
             WHERE pid <> {leader} OR mode = 'AccessExclusiveLock' AND root_pid = {worker} ORDER BY 1"
        )),
        [
            format!("applytransaction AccessExclusiveLock {leader} {worker}"),
            format!("relation AccessExclusiveLock {} {worker}", session.pid)
        ]
    );
}
