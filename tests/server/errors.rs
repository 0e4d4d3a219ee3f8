//! The errors of `pg_waitaccum_queries()`. The witness is the client, which gets each of them.

use harness::Session;

use crate::history::start;
use crate::wire::Wire;
use crate::work::QUERIES;

/// The text, executions and errors of each query that has failed.
fn failures(session: &mut Session) -> Vec<String> {
    session.column(&format!(
        r#"SELECT concat_ws(' | ', query, executions, errors) FROM {QUERIES} WHERE errors <> '{{}}' ORDER BY query COLLATE "C""#
    ))
}

#[test]
fn each_error_counts_under_the_clients_statement_whenever_it_is_raised() {
    let server = start("");
    let (mut session, mut client, mut rival) = (server.connect(), server.connect(), server.connect());
    session.run(
        "CREATE TABLE stock AS SELECT 1 AS n;
         CREATE TABLE late (id int UNIQUE DEFERRABLE INITIALLY DEFERRED);
         CREATE FUNCTION divide(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT 1 / n); END $$",
    );
    for _ in 0..3 {
        client.run("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE stock");
        rival.run("UPDATE stock SET n = n + 1");
        client.error("UPDATE stock SET n = n + 1");
        client.error("TABLE stock");
        client.run("ROLLBACK");
    }
    client.error("SELECT missing FROM stock WHERE n = 5");
    client.error("SELECT 1; SELECT n FROM stock WHERE s3cret s3cret");
    client.error("SELECT 1; SELECT UNIQUE (SELECT s3cret)");
    client.error("SELECT divide(0)");
    client.error("INSERT INTO late VALUES (1), (1)");
    client.run("BEGIN; INSERT INTO late SELECT 1 FROM generate_series(1, 2)");
    client.error("COMMIT");
    client.error("SET statement_timeout = '20ms'; SELECT pg_sleep(100)");
    let sleeper = server.connect().spawn("SELECT pg_sleep(100)");
    session.wait_until_waiting(sleeper.pid, "PgSleep");
    session.cancel(sleeper);
    rival.run("BEGIN; LOCK stock");
    client.error("SET lock_timeout = '10ms'; DELETE FROM stock");
    rival.run("COMMIT");
    let ended = server.connect().spawn("SELECT pg_sleep(100), 'ended'");
    session.wait_until_waiting(ended.pid, "PgSleep");
    session.run(&format!("SELECT pg_terminate_backend({}, 60000)", ended.pid));
    ended.fail();
    let expected = [
        r#"(not parsed) | 2 | {"0A000": 1, "42601": 1}"#,
        r#"COMMIT | 2 | {"23505": 1}"#,
        r#"DELETE FROM stock | 1 | {"55P03": 1}"#,
        r#"INSERT INTO late VALUES ($1), ... | 1 | {"23505": 1}"#,
        r#"SELECT divide($1) | 1 | {"22012": 1}"#,
        r#"SELECT missing FROM stock WHERE n = $1 | 1 | {"42703": 1}"#,
        r#"SELECT pg_sleep($1) | 2 | {"57014": 2}"#,
        r#"SELECT pg_sleep($1), $2 | 1 | {"57P01": 1}"#,
        r#"TABLE stock | 6 | {"25P02": 3}"#,
        r#"UPDATE stock SET n = n + $1 | 6 | {"40001": 3}"#,
    ];
    assert_eq!(failures(&mut session), expected);
}

#[test]
fn so_it_does_by_the_extended_protocol() {
    let server = start("");
    let (mut session, mut wire) = (server.connect(), Wire::connect(&server));
    session.run("CREATE TABLE late (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)");
    wire.statement("SELECT FROM nowhere").sync().expect_ready(1);
    wire.parse("p", "SELECT 10 / (id - $1) FROM generate_series(1, 3) id").sync().expect_ready(0);
    wire.bind_with("", "p", &["9"]).execute("", 0).sync().expect_ready(0);
    wire.bind_with("", "p", &["x"]).execute("", 0).sync().expect_ready(1);
    wire.bind_with("", "p", &["3"]).execute("", 1).execute("", 1).execute("", 1).sync().expect_ready(1);
    // This fails at its Sync, after a statement that has not.
    wire.statement("SELECT 1").statement("INSERT INTO late VALUES (1), (1)").sync().expect_ready(1);
    let expected = [
        r#"INSERT INTO late VALUES ($1), ... | 1 | {"23505": 1}"#,
        r#"SELECT $2 / (id - $1) FROM generate_series($3, $4) id | 3 | {"22012": 1, "22P02": 1}"#,
        r#"SELECT FROM nowhere | 1 | {"42P01": 1}"#,
    ];
    assert_eq!(failures(&mut session), expected);
}
