//! The dimension `query`. The witnesses are the marks that clients make, and the server's own `sha256()`.

use harness::{Session, major};
use postgres::error::SqlState;
use serde_json::Value;

use crate::history::{await_worker, folder, start};
use crate::slices::marks_by;

const LOOKUP: &str = "SELECT mark($1) FROM orders WHERE id IN ($2, ...)";

fn key_of(session: &mut Session, text: &str) -> String {
    session.value(&format!("SELECT left(encode(sha256(convert_to($${text}$$, 'UTF8')), 'hex'), 16)"))
}

fn create_schemas(session: &mut Session, count: usize) {
    session.run(&format!(
        "DO $$ BEGIN FOR tenant IN 1..{count} LOOP
             EXECUTE format('CREATE SCHEMA s%1$s; CREATE TABLE s%1$s.orders AS SELECT 1 AS id', tenant);
             COMMIT;
         END LOOP; END $$"
    ));
}

#[test]
fn one_text_in_many_schemas_and_with_lists_of_any_length_is_one_query_everywhere() {
    let server = start("pg_waitaccum.slow_min_duration = 0");
    let mut session = server.connect();
    create_schemas(&mut session, 30);
    let since = session.next_edge();
    for tenant in 1..=30 {
        session.run(&format!("SET search_path = s{tenant}, public"));
        session.run(&format!("SELECT mark(2) FROM orders WHERE id IN (1{})", ", 5".repeat(tenant)));
    }
    session.run("SELECT mark(1) AS other");
    let key = key_of(&mut session, LOOKUP);
    let filter = format!(r#"{{"query": " {} "}}"#, key.to_uppercase());

    assert_eq!(
        marks_by(&mut session, "query", "{}"),
        ["SELECT mark($1) AS other 1".into(), format!("{LOOKUP} 60")]
    );
    assert_eq!(marks_by(&mut session, "event_type", &filter), ["Extension 60"]);
    // From 18 on, the server's own id ignores the schema and the list's length.
    assert_eq!(marks_by(&mut session, "statement", &filter).len(), if major() < 18 { 30 } else { 1 });
    let grown: i64 = session.value(&format!(
        "SELECT count_after FROM pg_waitaccum_diff('{since}', by => 'query') WHERE key = '{key}'"
    ));
    assert_eq!(grown, 30);

    let report = format!("SELECT pg_waitaccum_report(format => 'json', filter => '{filter}')");
    let report: Value = serde_json::from_str(&session.value::<String>(&report)).unwrap();
    let [row] = report["statements"].as_array().unwrap().as_slice() else { panic!("{report}") };
    assert_eq!((&row["key"], &row["query"], &row["runs"]), (&key.into(), &LOOKUP.into(), &30.into()));
    let slow = report["slow"].as_array().unwrap();
    assert!(!slow.is_empty() && slow.iter().all(|row| row["query"] == LOOKUP), "{report}");

    let error = session.error(r#"SELECT pg_waitaccum_top(filter => '{"query": -4523238945158941316}')"#);
    assert_eq!(error.code(), &SqlState::INVALID_PARAMETER_VALUE);
}

#[test]
fn tables_with_one_alias_are_queries_of_their_own() {
    let server = start("");
    let mut session = server.connect();
    session.run("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS TABLE a");
    let mut expected = Vec::new();
    for (table, marks) in [("a", 1), ("b", 10)] {
        for text in ["SELECT mark($1) FROM TABLE t", "SELECT mark($1) WHERE EXISTS (SELECT FROM TABLE u0)"] {
            let text = text.replace("TABLE", table);
            let prepared = session.client.prepare(&text).unwrap();
            for _ in 0..8 {
                session.run(&text.replace("$1", &marks.to_string()));
                session.client.execute(&prepared, &[&marks]).unwrap();
            }
            expected.push(format!("{text} {}", 16 * marks));
        }
    }
    expected.sort();
    assert_eq!(marks_by(&mut session, "query", "{}"), expected);
}

#[test]
fn a_statement_that_is_blocked_while_it_is_parsed_is_not_taken_for_one_on_another_table() {
    let server = start("");
    let (mut session, mut holder) = (server.connect(), server.connect());
    session.run("CREATE TABLE a (); CREATE TABLE b ()");
    for blocked in ["SELECT count(*) FROM b t", "DO $$ BEGIN EXECUTE 'SELECT count(*) FROM b t'; END $$"] {
        session.run(&blocked.replace("FROM b", "FROM a"));
        holder.run("BEGIN; LOCK b");
        let waiter = server.connect().spawn(blocked);
        session.wait_until_waiting(waiter.pid, "relation");
        await_worker(&mut session);
        holder.run("COMMIT");
        waiter.succeed();
    }
    let waiters: Vec<String> = session.column(
        r#"SELECT label FROM pg_waitaccum_top(by => 'query', filter => '{"event": "Lock:relation"}') WHERE key !~ '^id:'"#,
    );
    assert_eq!(waiters, ["SELECT count(*) FROM b t"]);
}

#[test]
fn a_text_that_many_statements_share_is_stored_once() {
    let server = start("pg_waitaccum.history_size = 4MB");
    let mut session = server.connect();
    create_schemas(&mut session, 100);
    // Stored for each statement, these would be four times their share of history.
    let padding = Vec::from_iter((0..100).map(|number| format!("id AS c{number}"))).join(", ");
    for tenant in 1..=100 {
        session.run(&format!("SET search_path = s{tenant}, public"));
        for width in 1..=20 {
            session.run(&format!("SELECT mark(1){}, {padding} FROM orders", ", id".repeat(width)));
        }
    }
    await_worker(&mut session);
    let without_text: i64 = session.value(
        "SELECT count(*) FROM pg_stat_waitaccum_statements
         WHERE wait_event = 'Extension' AND pg_waitaccum_query(queryid) IS NULL",
    );
    assert_eq!(without_text, 0);
    let files = std::fs::read_dir(folder(&server)).unwrap().map(|file| file.unwrap().path());
    let journals = files.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with("texts-"));
    let copies =
        journals.map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).matches(&padding).count());
    assert_eq!(copies.sum::<usize>(), 20);
}

#[test]
fn a_statement_without_a_text_is_a_query_of_its_own() {
    let server = start("pg_waitaccum.save_text = off");
    let mut session = server.connect();
    session.run("SELECT mark(3)");
    let id: i64 =
        session.value("SELECT queryid FROM pg_stat_waitaccum_statements WHERE wait_event = 'Extension'");
    let keys = "SELECT key FROM pg_waitaccum_top(by => 'query') WHERE waits ? 'Extension:Extension'";
    assert_eq!(session.column::<String>(keys), [format!("id:{id}")]);
    assert_eq!(marks_by(&mut session, "event_type", &format!(r#"{{"query": "id:{id}"}}"#)), ["Extension 3"]);
}

#[test]
fn a_role_sees_only_its_own_part_of_a_query_and_no_other_text() {
    let server = start("");
    let mut admin = server.connect();
    admin.run("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN");
    let [mut alice, mut bob] = ["alice", "bob"].map(|role| server.connect_as(role, "postgres"));
    alice.run("SELECT mark(1)");
    alice.run("SELECT mark(2), 1 AS secret");
    bob.run("SELECT mark(4)");
    let (shared, secret) = ("SELECT mark($1)", "SELECT mark($1), $2 AS secret");
    assert_eq!(marks_by(&mut admin, "query", "{}"), [format!("{shared} 5"), format!("{secret} 2")]);
    assert_eq!(marks_by(&mut bob, "query", "{}"), [format!("{shared} 4")]);

    let key = key_of(&mut admin, secret);
    let by_key = format!("SELECT pg_waitaccum_query('x{key}'::text::bit(64)::bigint)");
    assert_eq!(alice.value::<Option<String>>(&by_key).as_deref(), Some(secret));
    assert_eq!(bob.value::<Option<String>>(&by_key), None);
    assert_eq!(marks_by(&mut bob, "user", &format!(r#"{{"query": "{key}"}}"#)), [""; 0]);
}
