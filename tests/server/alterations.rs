//! The marks `ddl` and `analyze`.

use harness::Session;

use crate::blocking::named;
use crate::history::start;
use crate::texts::is_on_disk;

fn details(session: &mut Session, kind: &str) -> Vec<String> {
    session
        .column(&format!("SELECT detail FROM pg_waitaccum_marks() WHERE kind = '{kind}' AND at <= ended_at"))
}

#[test]
fn ddl_is_marked_once_it_has_changed_something_that_is_not_temporary() {
    let server = start("");
    let mut session = named(&server, "migrate");
    let marked = [
        "CREATE TABLE orders (id serial PRIMARY KEY, note text DEFAULT 's3cret')",
        "CREATE INDEX CONCURRENTLY by_note ON orders (note)",
        "BEGIN; SAVEPOINT s; DROP TABLE orders; ROLLBACK TO s; ALTER TABLE orders ADD n int; COMMIT",
        "DO $$ BEGIN DROP INDEX by_note; END $$",
        "CREATE ROLE reader LOGIN PASSWORD 's3cret'",
    ];
    let unmarked = [
        "BEGIN; DROP TABLE orders; ROLLBACK",
        "CREATE TABLE IF NOT EXISTS orders (); DROP TABLE IF EXISTS missing",
        "CREATE TEMP TABLE scratch AS SELECT 1 AS x; CREATE TABLE pg_temp.more (id serial)",
        "CREATE INDEX on_x ON scratch (x); ALTER TABLE scratch ADD y int; COMMENT ON COLUMN scratch.y IS 'y'",
        "CREATE VIEW over_scratch AS TABLE scratch; GRANT SELECT ON scratch TO reader",
        "CREATE FUNCTION pg_temp.one() RETURNS int RETURN 1",
        "TRUNCATE scratch; DROP INDEX on_x; DROP TABLE scratch CASCADE; DISCARD TEMP",
        "INSERT INTO orders DEFAULT VALUES; LOCK orders",
        "VACUUM orders",
    ];
    marked.into_iter().chain(unmarked).for_each(|sql| session.run(sql));
    session.error("CREATE TABLE half (); SELECT 1 / 0");
    let expected = [
        "CREATE TABLE orders (id serial PRIMARY KEY, note text DEFAULT $1)",
        "CREATE INDEX CONCURRENTLY by_note ON orders (note)",
        "ALTER TABLE orders ADD n int",
        "DROP INDEX by_note",
        "CREATE ROLE reader LOGIN PASSWORD $1",
    ];
    assert_eq!(
        details(&mut session, "ddl"),
        expected.map(|command| format!("{command} (application migrate)"))
    );
    assert!(details(&mut server.connect_as("reader", "postgres"), "ddl").is_empty());

    session.run("SET pg_waitaccum.save_text = off; RESET application_name; CREATE TABLE unsaved_name ()");
    assert_eq!(details(&mut session, "ddl")[expected.len()..], ["CREATE TABLE (no application name)"]);
    assert!(!is_on_disk(&server, "s3cret") && !is_on_disk(&server, "unsaved_name"));
}

#[test]
fn each_table_that_is_analysed_is_marked_with_who_did_so() {
    let server = start("autovacuum_naptime = 1s");
    let mut session = named(&server, "cron");
    session.run(
        "CREATE TABLE one (x int); CREATE TABLE \"Two\" (x int); CREATE TEMP TABLE scratch (x int);
         CREATE TABLE parent (x int) PARTITION BY LIST (x); CREATE TABLE child PARTITION OF parent DEFAULT;
         CREATE FUNCTION caught(x int) RETURNS int IMMUTABLE LANGUAGE plpgsql
             AS 'BEGIN RETURN 1 / x; EXCEPTION WHEN OTHERS THEN RETURN 0; END';
         CREATE INDEX ON one (caught(x)); INSERT INTO one VALUES (0)",
    );
    for sql in [
        "ANALYZE one",
        "VACUUM one",
        "VACUUM (FULL, ANALYZE) \"Two\"",
        "VACUUM ANALYZE one",
        "ANALYZE scratch",
        "BEGIN; ANALYZE one; ROLLBACK",
        "BEGIN; ALTER TABLE one ALTER x SET STATISTICS 5; ANALYZE \"Two\"; COMMIT",
        "ANALYZE parent",
    ] {
        session.run(sql);
    }
    let expected = ["one", "\"Two\"", "one", "\"Two\"", "parent", "child"];
    assert_eq!(
        details(&mut session, "analyze"),
        expected.map(|table| format!("public.{table} (application cron)"))
    );

    // The first is only vacuumed.
    server.connect().run(
        "CREATE TABLE vacuumed WITH (autovacuum_analyze_threshold = 1000000) AS SELECT generate_series(1, 5000);
         CREATE TABLE grown AS SELECT generate_series(1, 5000)",
    );
    server.configure("autovacuum = on");
    session.run("SELECT pg_reload_conf()");
    session.wait_until("(SELECT autovacuum_count > 0 FROM pg_stat_user_tables WHERE relname = 'vacuumed')");
    session
        .wait_until("EXISTS (SELECT FROM pg_waitaccum_marks() WHERE detail = 'public.grown (autovacuum)')");
    let by_autovacuum = details(&mut session, "analyze")
        .into_iter()
        .filter(|it| it.starts_with("public.") && it.ends_with("(autovacuum)"));
    assert_eq!(by_autovacuum.count(), 1);
}
