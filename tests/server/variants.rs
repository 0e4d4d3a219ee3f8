//! From PostgreSQL 18 on, statements on different tables can share a query id. A single event must still show its own text.
//! Each test first runs a bystander, which has that id on 18.

use harness::{Running, Server, Session, major};

use crate::history::{await_worker, start};
use crate::savepoints::{PROTOCOLS, send};
use crate::wire::Wire;

const SETTINGS: &str = "pg_waitaccum.slow_min_wait = 0\npg_waitaccum.blocking_min_wait = 0";
const TABLES: &str = "
    CREATE TABLE a AS SELECT 1 AS x; CREATE TABLE b AS TABLE a; CREATE TABLE other AS TABLE a;
    CREATE SCHEMA s1; CREATE SCHEMA s2; CREATE TABLE s1.t AS TABLE a; CREATE TABLE s2.t AS TABLE a;
    CREATE VIEW on_a AS TABLE a; CREATE VIEW also_on_a AS TABLE a;
    CREATE FUNCTION take_lock() RETURNS int LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN 1; END $$";

/// Each is run with the one name for `#` and the other for `@`, and then the other way round.
const STATEMENTS: [(&str, [&str; 2]); 11] = [
    ("SELECT count(*) FROM # t", ["a", "b"]),
    ("SELECT sum(x) FROM #.t", ["s1", "s2"]),
    ("SELECT min(x) FROM # v", ["on_a", "also_on_a"]),
    ("SELECT x FROM other WHERE x IN (SELECT U0.x FROM # U0)", ["a", "b"]),
    ("SELECT x FROM (SELECT max(x) AS x FROM # t) s", ["a", "b"]),
    ("WITH w AS MATERIALIZED (SELECT x FROM # t) SELECT x FROM w", ["a", "b"]),
    ("SELECT t.x FROM # t, @ u", ["a", "b"]),
    ("SELECT (SELECT x FROM # t) FROM other WHERE EXISTS (SELECT FROM @ u WHERE u.x = other.x)", ["a", "b"]),
    ("UPDATE # t SET x = x RETURNING x", ["a", "b"]),
    ("DELETE FROM # t WHERE x IS NULL", ["a", "b"]),
    ("EXPLAIN SELECT x FROM # t", ["a", "b"]),
];

fn start_with_tables() -> (Server, Session) {
    let server = start(SETTINGS);
    let mut session = server.connect();
    session.run(TABLES);
    (server, session)
}

/// The query id that the server has computed.
fn servers_id(session: &mut Session, pid: i32) -> i64 {
    session.value(&format!("SELECT query_id FROM pg_stat_activity WHERE pid = {pid}"))
}

fn block(session: &mut Session, waiter: Running) -> Running {
    session.wait_until(&format!("EXISTS (SELECT FROM pg_waitaccum_blocking() WHERE pid = {})", waiter.pid));
    waiter
}

#[test]
fn a_slow_execution_has_its_own_text_and_the_servers_id() {
    let (server, mut session) = start_with_tables();
    for protocol in PROTOCOLS {
        let (mut client, mut expected) = (Wire::connect(&server), Vec::new());
        for (statement, [one, other]) in STATEMENTS {
            let ids = [(one, other), (other, one)].map(|(first, second)| {
                let sql = statement.replace('#', first).replace('@', second);
                send(&mut session, &mut client, protocol, &sql);
                let id = servers_id(&mut session, client.pid);
                expected.push(format!("{id} {sql}"));
                id
            });
            assert_eq!(ids[0] == ids[1], major() >= 18, "{statement}");
        }
        let mut shown: Vec<String> = session.column(&format!(
            "SELECT concat(queryid, ' ', query) FROM pg_waitaccum_slow() WHERE pid = {} ORDER BY ended_at",
            client.pid
        ));
        // A statement that is prepared by itself is listed for that too.
        shown.dedup();
        assert_eq!(shown, expected, "{protocol:?}");
    }
}

#[test]
fn a_waiter_and_its_root_have_their_own_texts_and_the_servers_id() {
    let (server, mut session) = start_with_tables();
    // The second waits inside a function.
    for lock in ["pg_advisory_xact_lock(x)", "take_lock()"] {
        let on = |table: &str| format!("SELECT {lock} FROM {table} t");
        session.run(&on("other"));
        let mut root = server.connect();
        root.run("BEGIN");
        root.run(&on("s1.t"));
        root.rows(&on("a"));
        let roots_id = servers_id(&mut session, root.pid);
        let waiter = block(&mut session, server.connect().spawn(&on("b")));
        let (pid, waiters_id) = (waiter.pid, servers_id(&mut session, waiter.pid));
        for is_over in [false, true] {
            if is_over {
                root.run("COMMIT");
                session.wait_until(&format!(
                    "(SELECT outcome = 'granted' FROM pg_waitaccum_blocking() WHERE pid = {pid})"
                ));
            }
            let row = &session.rows(&format!(
                "SELECT queryid, query, root_queries FROM pg_waitaccum_blocking() WHERE pid = {pid}"
            ))[0];
            assert_eq!(
                (row.get(0), row.get(1), row.get(2)),
                (waiters_id, on("b"), vec!["BEGIN".into(), on("s1.t"), on("a")])
            );
        }
        waiter.succeed();
        let blockers: Vec<String> = session.column("SELECT key FROM pg_waitaccum_top(by => 'blocker')");
        assert!(blockers.contains(&roots_id.to_string()), "{blockers:?}");
    }
}

#[test]
fn events_have_the_texts_of_statements_that_first_ran_long_before() {
    let server = start("pg_waitaccum.slow_min_wait = 100ms\npg_waitaccum.blocking_min_wait = 0");
    let (mut session, mut root, mut waiter) = (server.connect(), server.connect(), server.connect());
    session.run(TABLES);
    let on = |table: &str| format!("SELECT pg_advisory_xact_lock(x) FROM {table} t");
    session.run(&on("other"));
    waiter.run(&on("b"));
    let roots = ["BEGIN".into(), on("s1.t"), on("a")];
    roots.iter().for_each(|sql| root.run(sql));
    // The worker keeps what sessions have sent for two periods.
    (0..2).for_each(|_| await_worker(&mut session));
    let waiter = block(&mut session, waiter.spawn(&on("b")));
    let own = format!("WHERE pid = {}", waiter.pid);
    session.wait_until(&format!("(SELECT waited_us > 100000 FROM pg_waitaccum_blocking() {own})"));
    root.run("COMMIT");
    waiter.succeed();
    let row = &session.rows(&format!("SELECT query, root_queries FROM pg_waitaccum_blocking() {own}"))[0];
    assert_eq!((row.get(0), row.get(1)), (Some(on("b")), roots.map(Some).to_vec()));
    let slow: Vec<Option<String>> =
        session.column(&format!("SELECT DISTINCT query FROM pg_waitaccum_slow() {own}"));
    assert_eq!(slow, [Some(on("b"))]);
}

#[test]
fn a_bind_that_never_gets_its_lock_has_its_own_text() {
    let (server, mut session) = start_with_tables();
    let (mut client, mut root) = (Wire::connect(&server), server.connect());
    let [bystander, blocked] = ["SELECT x FROM a t", "SELECT x FROM b t"];
    client.statement(bystander).parse("blocked", blocked).sync().expect_ready(0);
    root.run("BEGIN; LOCK b");
    client.statement(bystander).bind("", "blocked").execute("", 0).sync();
    session.wait_until_waiting(client.pid, "relation");
    let expected = format!("{} {blocked}", servers_id(&mut session, client.pid));
    session.run(&format!("SELECT pg_cancel_backend({})", client.pid));
    client.expect_ready(1);
    for source in ["pg_waitaccum_blocking()", "pg_waitaccum_slow() WHERE sqlstate = '57014'"] {
        assert_eq!(
            session.value::<String>(&format!("SELECT concat(queryid, ' ', query) FROM {source}")),
            expected
        );
    }
}

#[test]
fn cursors_and_prepared_statements_keep_their_own_texts() {
    let (server, mut session) = start_with_tables();
    let mut client = server.connect();
    let on = |table: &str| format!("SELECT x FROM {table} t");
    client.run(&format!("BEGIN; DECLARE a CURSOR FOR {}; DECLARE b CURSOR FOR {}", on("a"), on("b")));
    client.run(&format!("PREPARE p AS {}; PREPARE q AS {}", on("other"), on("on_a")));
    let since: String = session.value("SELECT clock_timestamp()::text");
    ["FETCH a", "FETCH b", "EXECUTE p", "EXECUTE q", "MOVE a"].into_iter().for_each(|sql| client.run(sql));
    let shown: Vec<String> = session.column(&format!(
        "SELECT query FROM pg_waitaccum_slow() WHERE pid = {} AND ended_at > '{since}' ORDER BY ended_at",
        client.pid
    ));
    assert_eq!(shown, ["a", "b", "other", "on_a", "a"].map(on));
}

#[test]
fn a_parallel_workers_lock_wait_has_its_leaders_text() {
    let (server, mut session) = start_with_tables();
    session.run(
        "CREATE FUNCTION read_other() RETURNS int PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT x FROM other); END $$",
    );
    let (mut leader, mut root) = (server.connect(), server.connect());
    leader.run(if major() < 16 { "SET force_parallel_mode = on" } else { "SET debug_parallel_query = on" });
    let on = |table: &str| format!("SELECT x FROM {table} t WHERE x = read_other()");
    leader.run(&on("a"));
    root.run("BEGIN; LOCK other");
    let leader = leader.spawn(&on("b"));
    session.wait_until(&format!("EXISTS (SELECT FROM pg_waitaccum_blocking() WHERE pid <> {})", leader.pid));
    root.run("COMMIT");
    leader.succeed();
    assert_eq!(session.value::<String>("SELECT query FROM pg_waitaccum_blocking()"), on("b"));
}
