//! Traces of single processes.

use harness::{Server, Session};
use postgres::error::SqlState;

use crate::history::start;

/// Each process's rows follow one another with no gap and no overlap, and none is missing.
#[track_caller]
fn assert_tiled(session: &mut Session, pid: i32) {
    let faults: Vec<String> = session.column(&format!(
        "SELECT t::text FROM (
             SELECT *, seq - lag(seq) OVER (ORDER BY seq) AS step,
                    extract(epoch FROM started_at - first_value(started_at) OVER own) * 1e9 - (sum(duration_ns) OVER own - duration_ns) AS drift
             FROM pg_waitaccum_trace({pid}) WINDOW own AS (PARTITION BY pid ORDER BY seq)) t
         WHERE abs(drift) > 1000 OR step <> 1 OR duration_ns < 0"
    ));
    assert!(faults.is_empty(), "{faults:?}");
}

#[test]
fn it_has_every_wait_in_order_under_its_statement_and_outlives_its_process() {
    let server = start("max_parallel_workers_per_gather = 2");
    let (mut session, mut holder, mut client) = (server.connect(), server.connect(), server.connect());
    let pid = client.pid;
    client.run("CREATE TABLE t AS SELECT generate_series(1, 10) AS x; SELECT mark(100)");
    session.wait_until_waiting(pid, "ClientRead");
    session.run(&format!("SELECT pg_waitaccum_trace_start({pid})"));
    assert_eq!(
        session.column::<String>(&format!("SELECT wait_event FROM pg_waitaccum_trace({pid})")),
        ["ClientRead"]
    );
    holder.run("BEGIN; LOCK t");
    let blocked = client.spawn("SELECT mark(2), pg_sleep(0.05) FROM t LIMIT 1");
    session.wait_until_waiting(pid, "relation");
    holder.run("COMMIT");
    let mut client = blocked.succeed();
    client.run(
        "DO $$ BEGIN PERFORM mark(1); END $$; SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0;
         SET parallel_leader_participation = off; SELECT sum(mark(3)) FROM t",
    );
    drop(client);
    session.wait_until(&format!("NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {pid})"));
    let story: Vec<String> = session.column(&format!(
        "SELECT concat_ws(' ', phase, wait_event, CASE wait_event WHEN 'Extension' THEN count(*) END, pid = {pid}, pg_waitaccum_query(queryid))
         FROM pg_waitaccum_trace({pid}) WHERE wait_event IN ('relation', 'Extension', 'PgSleep')
         GROUP BY phase, wait_event, pid, queryid ORDER BY min(seq)"
    ));
    let first = "t SELECT mark($1), pg_sleep($2) FROM t LIMIT $3";
    assert_eq!(
        story,
        [
            format!("plan relation {first}"),
            format!("execute Extension 2 {first}"),
            format!("execute PgSleep {first}"),
            "execute Extension 1 t SELECT mark($1)".into(),
            "execute Extension 30 f SELECT sum(mark($1)) FROM t".into()
        ]
    );
    assert_tiled(&mut session, pid);
    let slept: i64 = session.value(&format!(
        "SELECT sum(duration_ns)::bigint / 1000 FROM pg_waitaccum_trace({pid}) WHERE wait_event = 'PgSleep'"
    ));
    assert!(slept.abs_diff(session.total("PgSleep").times) <= 1 && slept >= 49_000);
    assert!(session.value::<bool>(&format!(
        "SELECT min(seq) = 1 AND bool_or(phase = 'plan' AND wait_event = 'NotWaiting' AND queryid <> 0) FROM pg_waitaccum_trace({pid})"
    )));
    // Nothing is running any more.
    let whole = format!("SELECT md5(pg_waitaccum_trace_json({pid}))");
    harness::eventually(|| {
        (session.value::<String>(&whole) == session.value::<String>(&whole))
            .then_some(())
            .ok_or("still growing".into())
    });
}

#[test]
fn a_stop_ends_it_and_overwritten_rows_show_as_a_gap() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run(
        "SELECT pg_waitaccum_trace_start(); SELECT mark(5); SELECT pg_waitaccum_reset(); SELECT mark(6)",
    );
    assert!(session.value::<bool>("SELECT pg_waitaccum_trace_stop() AND NOT pg_waitaccum_trace_stop()"));
    session.run("SELECT mark(100)");
    assert_eq!(
        session.value::<i64>("SELECT count(*) FROM pg_waitaccum_trace() WHERE wait_event = 'Extension'"),
        11
    );
    session.run("SELECT pg_waitaccum_trace_start(), mark(50000), pg_waitaccum_trace_stop()");
    assert!(session.value::<bool>(
        "SELECT count(*) = 32768 AND max(seq) BETWEEN 100000 AND 100100 FROM pg_waitaccum_trace()"
    ));
    let pid = session.pid;
    assert_tiled(&mut session, pid);
}

#[test]
fn there_are_four_places_and_neither_a_dead_tracer_nor_a_dead_process_holds_one() {
    let server = Server::start("");
    let (mut session, mut tracer, mut clients) =
        (server.connect(), server.connect(), Vec::from_iter((0..6).map(|_| server.connect())));
    let start = |pid: i32| format!("SELECT pg_waitaccum_trace_start({pid})");
    let is_gone = |pid| format!("NOT EXISTS (SELECT FROM pg_stat_waitaccum_backends WHERE pid = {pid})");
    let checkpointer = session.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'");
    tracer.run(&start(checkpointer));
    [0, 1, 2, 2].into_iter().for_each(|index| session.run(&start(clients[index].pid)));
    assert_eq!(session.error(&start(clients[3].pid)).code(), &SqlState::CONFIGURATION_LIMIT_EXCEEDED);
    session.run("CHECKPOINT");
    assert!(session.value::<bool>(&format!("SELECT bool_or(phase = 'idle') AND bool_or(wait_event_type = 'IO') FROM pg_waitaccum_trace({checkpointer})")));
    for (leaver, index) in [(tracer, 2), (clients.remove(0), 3)] {
        let pid = leaver.pid;
        drop(leaver);
        session.wait_until(&is_gone(pid));
        session.run(&start(clients[index].pid));
        assert_eq!(session.error(&start(clients[4].pid)).code(), &SqlState::CONFIGURATION_LIMIT_EXCEEDED);
    }
    assert_eq!(session.value::<i64>(&format!("SELECT count(*) FROM pg_waitaccum_trace({checkpointer})")), 0);
    assert_eq!(session.error(&start(1)).message(), "PID 1 is not a PostgreSQL server process");
    session.run("CREATE ROLE other; SET ROLE other");
    for function in ["trace_start", "trace_stop", "trace", "trace_json"] {
        assert_eq!(
            session.error(&format!("SELECT pg_waitaccum_{function}()")).code(),
            &SqlState::INSUFFICIENT_PRIVILEGE
        );
    }
}
