//! `DECLARE`, `FETCH` and `MOVE` are charged to the cursor's query, whatever the cursor's name.

use harness::{Session, major};

use crate::history::await_worker;
use crate::named::{self, PRELOAD_ORDERS};
use crate::savepoints::{PROTOCOLS, Protocol, send};
use crate::slices::marks_by;
use crate::wire::Wire;

/// It waits twice when it is planned, and once for each of its ten rows.
const QUERY: &str = "SELECT mark(x / x), immutable_mark(2) FROM ten";
const NORMALISED: &str = "SELECT mark(x / x), immutable_mark($1) FROM ten";
const OF_APP: &str = "pg_stat_waitaccum_statements WHERE userid = 'app'::regrole";

/// The client's role tells its statements from the test's own.
fn in_either_order(test: impl Fn(&mut Session, &mut Wire)) {
    for order in PRELOAD_ORDERS {
        let server = named::start(order, "pg_waitaccum.history_interval = 200ms");
        let mut session = server.connect();
        session.run("CREATE ROLE app SUPERUSER LOGIN");
        await_worker(&mut session);
        test(&mut session, &mut Wire::connect_with(&server, &[("user", "app"), ("database", "postgres")]));
    }
}

/// The id that the server gives to a query by itself.
fn servers_id(session: &mut Session, query: &str) -> i64 {
    let rows = session.rows(&format!("EXPLAIN (VERBOSE) {query}"));
    let line: String = rows.last().unwrap().get(0);
    line.strip_prefix("Query Identifier: ").unwrap().parse().unwrap()
}

fn id_in_cursor(session: &mut Session, query: &str, normalised: &str) -> i64 {
    match major() {
        18.. => servers_id(session, query),
        _ => session.value(&format!("SELECT hashtextextended('{normalised}', 0)")),
    }
}

/// The client's calls of `event`, by phase. They must all be those of the top-level statement `id`.
#[track_caller]
fn calls(session: &mut Session, id: i64, event: &str) -> Vec<String> {
    session.column(&format!(
        "SELECT concat_ws(' ', CASE WHEN NOT (toplevel AND queryid = {id} AND top_queryid = {id}) THEN 'other' END, phase, sum(calls))
         FROM {OF_APP} AND wait_event = '{event}' GROUP BY toplevel, queryid, top_queryid, phase ORDER BY 1"
    ))
}

fn executions(session: &mut Session, id: i64) -> i64 {
    session
        .sum(&format!("{OF_APP} AND queryid = {id} AND phase = 'execute' AND wait_event = 'NotWaiting'"))
        .calls
}

fn statements(session: &mut Session) -> i64 {
    session.value(&format!("SELECT count(DISTINCT (queryid, top_queryid)) FROM {OF_APP} AND queryid <> 0"))
}

#[test]
fn a_cursor_is_one_execution_of_its_query() {
    in_either_order(|session, client| {
        let id = id_in_cursor(session, QUERY, NORMALISED);
        for protocol in PROTOCOLS {
            session.reset();
            for name in 0..20 {
                for sql in [
                    "BEGIN",
                    &format!("DECLARE \"c_{name}\" NO SCROLL CURSOR FOR {QUERY}"),
                    &format!("FETCH FORWARD 3 FROM \"c_{name}\""),
                    &format!("MOVE 2 c_{name}"),
                    &format!("FETCH ALL c_{name}"),
                    "COMMIT",
                ] {
                    send(session, client, protocol, sql);
                }
            }
            assert_eq!(calls(session, id, "Extension"), ["execute 200", "plan 40"], "{protocol:?}");
            assert_eq!(executions(session, id), 20, "{protocol:?}");
            // With BEGIN and COMMIT.
            assert_eq!(statements(session), 3, "{protocol:?}");
        }
        assert_eq!(marks_by(session, "statement", r#"{"user": "app"}"#), [format!("{NORMALISED} 720")]);
    });
}

#[test]
fn the_commit_that_fills_a_held_cursor_is_its_querys() {
    in_either_order(|session, client| {
        let id = id_in_cursor(session, QUERY, NORMALISED);
        let declare = format!("DECLARE c NO SCROLL CURSOR WITH HOLD FOR {QUERY}");
        for protocol in PROTOCOLS {
            session.reset();
            let in_block = ["BEGIN", &declare, "FETCH 4 c", "INSERT INTO log VALUES (1)", "COMMIT"];
            for opening in [&[declare.as_str()][..], &in_block] {
                for sql in opening.iter().chain(&["FETCH 2 c", "FETCH ALL c", "CLOSE ALL"]) {
                    send(session, client, protocol, sql);
                }
            }
            assert_eq!(calls(session, id, "Extension"), ["commit 16", "execute 4", "plan 4"], "{protocol:?}");
            assert_eq!(executions(session, id), 2, "{protocol:?}");
            // With BEGIN, the INSERT, COMMIT and CLOSE.
            assert_eq!(statements(session), 5, "{protocol:?}");
        }
    });
}

#[test]
fn sending_the_rows_is_part_of_the_query() {
    in_either_order(|session, client| {
        let query = "SELECT repeat(chr(64 + x), 1000000) FROM ten";
        let id = id_in_cursor(session, query, "SELECT repeat(chr($1 + x), $2) FROM ten");
        for protocol in [Protocol::Simple, Protocol::Extended] {
            session.reset();
            client.query(&format!("CLOSE ALL; DECLARE c CURSOR WITH HOLD FOR {query}")).expect_ready(0);
            match protocol {
                Protocol::Simple => client.query("FETCH ALL c"),
                _ => client.statement("FETCH ALL c").sync(),
            };
            session.wait_until_waiting(client.pid, "ClientWrite");
            client.expect_ready(0);
            let writes = calls(session, id, "ClientWrite");
            assert!(writes.len() == 1 && writes[0].starts_with("execute"), "{protocol:?}: {writes:?}");
        }
    });
}

#[test]
fn each_of_many_cursors_in_one_message_keeps_its_own_query() {
    in_either_order(|session, client| {
        let query =
            |number: usize, marks: &str| format!("SELECT mark({marks}){} FROM one", ", x".repeat(number));
        let all = |each: &dyn Fn(usize) -> String| (1..=40).map(each).collect::<String>();
        let declare =
            all(&|number| format!("DECLARE c{number} CURSOR FOR {};", query(number, &number.to_string())));
        client.query(&format!("BEGIN; {declare}")).expect_ready(0);
        client.query(&all(&|number| format!("FETCH c{number};"))).expect_ready(0);
        let mut expected: Vec<_> =
            (1..=40).map(|number| format!("{} {number}", query(number, "$1"))).collect();
        expected.sort_unstable();
        assert_eq!(marks_by(session, "top_statement", r#"{"user": "app"}"#), expected);
    });
}

#[test]
fn a_prepared_fetch_follows_its_name_to_another_query_with_parameters() {
    in_either_order(|session, client| {
        client.parse("next", "FETCH ALL c").sync().expect_ready(0);
        for (table, marks) in [("one", "7"), ("ten", "2")] {
            client.query("BEGIN").expect_ready(0);
            client.parse("", &format!("DECLARE c CURSOR FOR SELECT mark($1) FROM {table} WHERE x > 0"));
            client.bind_with("", "", &[marks]).execute("", 0).sync().expect_ready(0);
            client.bind("", "next").execute("", 1).execute("", 0).sync().expect_ready(0);
            client.query("COMMIT").expect_ready(0);
        }
        assert_eq!(
            marks_by(session, "top_statement", r#"{"user": "app"}"#),
            ["SELECT mark($1) FROM one WHERE x > $2 7", "SELECT mark($1) FROM ten WHERE x > $2 20"]
        );
    });
}

#[test]
fn cursors_that_functions_open_or_read() {
    in_either_order(|session, client| {
        session.run(&format!(
            "CREATE FUNCTION open() RETURNS refcursor LANGUAGE plpgsql AS
               $$ DECLARE c refcursor := 'c'; BEGIN OPEN c FOR SELECT mark(1) FROM ten; RETURN c; END $$;
             CREATE FUNCTION read() RETURNS void LANGUAGE plpgsql AS
               $$ BEGIN EXECUTE 'DECLARE d CURSOR FOR {QUERY}'; EXECUTE 'MOVE ALL d'; END $$"
        ));
        let id = servers_id(session, "SELECT mark(1) FROM ten");
        client.query("BEGIN; SELECT open(); FETCH 3 c; MOVE 1 c; COMMIT").expect_ready(0);
        assert_eq!(calls(session, id, "Extension"), ["execute 4"]);
        assert_eq!(executions(session, id), 1);

        let id = id_in_cursor(session, QUERY, NORMALISED);
        let top = servers_id(session, "SELECT read()");
        session.reset();
        client.query("SELECT read()").expect_ready(0);
        let nested =
            format!("{OF_APP} AND queryid = {id} AND top_queryid = {top} AND wait_event = 'Extension'");
        assert_eq!((session.sum(&nested).calls, executions(session, id)), (12, 1));
    });
}

#[test]
fn a_fetch_that_fails_is_its_querys_or_else_one_statement() {
    in_either_order(|session, client| {
        let query = "SELECT mark(1) / (4 - x) FROM ten";
        let id = id_in_cursor(session, query, "SELECT mark($1) / ($2 - x) FROM ten");
        let own_id: i64 = session.value("SELECT hashtextextended('FETCH', 0)");
        for is_simple in [true, false] {
            let fail = |client: &mut Wire, sql: &str| {
                if is_simple { client.query(sql) } else { client.statement(sql).sync() }.expect_ready(1)
            };
            session.reset();
            client.query(&format!("BEGIN; DECLARE c CURSOR FOR {query}; SAVEPOINT s")).expect_ready(0);
            for _ in 0..2 {
                fail(client, "FETCH ALL c");
                client.query("ROLLBACK TO s").expect_ready(0);
            }
            client.query("ROLLBACK").expect_ready(0);
            assert_eq!(
                (calls(session, id, "Extension"), executions(session, id)),
                (vec!["execute 4".into()], 1)
            );

            session.reset();
            (0..20).for_each(|name| fail(client, &format!("FETCH missing_{name}")));
            assert_eq!((statements(session), executions(session, own_id)), (1, 20));
        }
    });
}

#[test]
fn a_root_lists_its_cursor_once() {
    let server = crate::history::start("pg_waitaccum.blocking_min_wait = 0");
    let (mut session, mut root) = (server.connect(), Wire::connect(&server));
    session.run("CREATE TABLE t AS SELECT 1 AS x");
    send(&mut session, &mut root, Protocol::Simple, "BEGIN; DECLARE c CURSOR FOR SELECT x FROM t");
    PROTOCOLS.into_iter().for_each(|protocol| send(&mut session, &mut root, protocol, "FETCH c"));
    let waiter = server.connect().spawn("DROP TABLE t");
    session.wait_until("EXISTS (SELECT FROM pg_waitaccum_blocking())");
    root.query("ROLLBACK").expect_ready(0);
    waiter.succeed();
    let listed: Vec<String> = session.value("SELECT root_queries FROM pg_waitaccum_blocking()");
    assert_eq!(listed, ["BEGIN", "SELECT x FROM t"]);
}
