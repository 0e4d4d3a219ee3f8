//! `pg_waitaccum_slow()`, and what is left of everything after a crash.

use harness::{Server, signal};

use crate::history::{await_worker, folder, start, worker_pid};
use crate::holding::hold_in_wait;
use crate::slices::marks_by;
use crate::wire::Wire;

#[test]
fn after_a_crash_it_has_the_statements_the_executions_and_the_crash() {
    let mut server = start("");
    server.expect_crash();
    let (mut session, mut holder, mut client) = (server.connect(), server.connect(), server.connect());
    session.run("CREATE TABLE t (x int)");
    holder.run("BEGIN; LOCK t");
    client.run("SET application_name = shop; SET pg_waitaccum.tag = acme; SELECT mark(3), pg_sleep(0.15)");
    let blocked = client.spawn("SELECT x FROM t WHERE x = 5");
    hold_in_wait(&mut session, blocked.pid, "relation", 100);
    let pid = session.cancel(blocked).pid;
    let columns = "ended_at, pid, userid, dbid, queryid, application_name, sqlstate, elapsed_us, not_waiting_us, waits, worker_waits";
    let listed: Vec<String> =
        session.column(&format!("SELECT ({columns})::text FROM pg_stat_waitaccum_slow WHERE pid = {pid}"));
    await_worker(&mut session);
    let before: String = session.value("SELECT clock_timestamp()::text");
    signal(session.pid, libc::SIGKILL);
    harness::eventually(|| holder.client.batch_execute("").err().map(drop).ok_or("no crash yet".into()));

    let mut session = server.connect();
    assert_eq!(
        marks_by(&mut session, "statement", r#"{"tag": "acme"}"#),
        ["SELECT mark($1), pg_sleep($2) 3"]
    );
    let kept = format!("FROM pg_waitaccum_slow() WHERE pid = {pid}");
    assert_eq!(session.column::<String>(&format!("SELECT ({columns})::text {kept}")), listed);
    assert_eq!(
        session.column::<String>(&format!(
            "SELECT concat_ws(' ', application_name, tag, sqlstate, query) {kept}"
        )),
        ["shop acme SELECT mark($1), pg_sleep($2)", "shop acme 57014 SELECT x FROM t WHERE x = $1"]
    );
    session.wait_until(&format!("(SELECT array_agg(kind) FROM pg_waitaccum_marks('{before}') WHERE kind <> 'checkpoint') = '{{crash,start}}'"));
}

#[test]
fn an_event_reaches_the_disk_with_no_reader_and_no_period_to_bring_it_there() {
    let server = Server::start("pg_waitaccum.history_interval = 1d");
    server.connect().run("SELECT pg_sleep(0.11) AS unasked");
    harness::eventually(|| {
        let read = |name: &str| std::fs::read(folder(&server).join(name)).unwrap_or_default();
        let has_text = String::from_utf8_lossy(&read("texts-00000001-00000001.journal")).contains("unasked");
        (has_text && !read("slow-00000001-00000001.journal").is_empty())
            .then_some(())
            .ok_or("not written".into())
    });
}

#[test]
fn a_statement_that_never_waits_is_kept_for_its_duration_in_every_protocol() {
    let server = start("pg_waitaccum.slow_min_duration = 200ms\npg_waitaccum.slow_min_wait = 1h");
    let mut session = server.connect();
    session.run(
        "CREATE FUNCTION spin(seconds float8) RETURNS bool LANGUAGE plpgsql AS $$
         DECLARE until timestamptz := clock_timestamp() + seconds * interval '1 s';
         BEGIN WHILE clock_timestamp() < until LOOP END LOOP; RETURN true; END $$",
    );
    let mut wire = Wire::connect(&server);
    wire.parse("spin", "SELECT spin($1)").sync().expect_ready(0);
    // The repeated ones take the routine way, outside a transaction and in one.
    for step in ["SELECT 1", "BEGIN"] {
        wire.statement(step).sync().expect_ready(0);
        for seconds in ["0"; 8].into_iter().chain(["0.2", "0.2", "0"]) {
            wire.bind_with("", "spin", &[seconds]).execute("", 0).sync().expect_ready(0);
        }
    }
    server.connect().run("SELECT spin(0.2), 1");
    server.connect().run("SET pg_waitaccum.slow_min_duration = -1; SELECT spin(0.2), 1, 2");
    // A starved machine can make others slow too, but never one of these brief.
    let mut count = |query: &str| -> i64 {
        session.value(&format!(
            "SELECT count(*) FROM pg_waitaccum_slow() WHERE query = '{query}' AND not_waiting_us >= 199000"
        ))
    };
    assert!(count("SELECT spin($1)") >= 4 && count("SELECT spin($1)") < 22);
    assert_eq!([count("SELECT spin($1), $2"), count("SELECT spin($1), $2, $3")], [1, 0]);
    assert_eq!(session.value::<i64>("SELECT count(*) FROM pg_stat_waitaccum_slow"), 0);
}

#[test]
fn under_a_flood_nobody_waits_for_the_worker_a_mark_counts_the_dropped_and_the_longest_is_kept() {
    let server = start(
        "pg_waitaccum.slow_min_wait = -1\npg_waitaccum.slow_min_duration = -1\npg_waitaccum.history_size = 2MB",
    );
    let (mut session, mut client, worker) = (server.connect(), server.connect(), worker_pid(&server));
    client.run("SET pg_waitaccum.slow_min_duration = 0");
    signal(worker, libc::SIGSTOP);
    for sql in ["SELECT 1;".repeat(10_000), "SELECT pg_sleep(1)".into(), "SELECT 1;".repeat(10_000)] {
        client.run(&sql);
    }
    signal(worker, libc::SIGCONT);
    let dropped = "(SELECT sum(split_part(detail, ' ', 1)::int) FROM pg_waitaccum_marks() WHERE detail LIKE '% slow executions')";
    session.wait_until(&format!("{dropped} + (SELECT count(*) FROM pg_waitaccum_slow()) = 20002"));
    assert_eq!(
        session.value::<String>("SELECT query FROM pg_waitaccum_slow() ORDER BY elapsed_us DESC LIMIT 1"),
        "SELECT pg_sleep($1)"
    );
}
