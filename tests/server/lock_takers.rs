//! Which statement took a root's lock. The test knows, because it has chosen the statement.

use harness::{Server, Session};

use crate::blocking::{EVERY_WAIT, block, findings, named, waits};
use crate::history::start;

const SCHEMA: &str = "
    CREATE TABLE stock (id int PRIMARY KEY, n int); INSERT INTO stock SELECT generate_series(1, 9), 0;
    CREATE TABLE log (x int); CREATE TABLE sales (id int); CREATE VIEW shelf AS TABLE stock;
    CREATE TABLE child (id int REFERENCES stock); CREATE TABLE late (id int REFERENCES stock DEFERRABLE INITIALLY DEFERRED);
    CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parts DEFAULT;
    CREATE TYPE size AS ENUM ('small'); CREATE SCHEMA fresh; CREATE TABLE frozen AS SELECT generate_series(1, 2) AS id;
    CREATE TRIGGER unchanged BEFORE UPDATE ON frozen FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
    CREATE FUNCTION sell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE stock SET n = n - 1 WHERE id = NEW.id; RETURN NEW; END $$;
    CREATE TRIGGER sell AFTER INSERT ON sales FOR EACH ROW EXECUTE FUNCTION sell();
    CREATE FUNCTION reserve(int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN PERFORM FROM stock WHERE id = $1 FOR UPDATE; END $$";

const ROW: &str = "DELETE FROM stock WHERE id = 1";
const FIRST_ROW: &str = "row (0,1) of public.stock";

/// What is waited for and who took it, while `holder` keeps a statement waiting. That is canceled afterwards.
#[track_caller]
fn taken(server: &Server, session: &mut Session, holder: i32, waiting: &str) -> (String, Option<String>) {
    let waiter = block(session, server.connect(), waiting);
    let row = format!("FROM pg_waitaccum_roots() WHERE pid = {holder} AND ended_at IS NULL");
    let found = session.rows(&format!("SELECT object, lock_query {row}"));
    session.cancel(waiter);
    assert_eq!(found.len(), 1, "{waiting}");
    (found[0].get(0), found[0].get(1))
}

/// The statement that takes the lock is marked with `!`, and has no literal but those that `$n` stands for.
const SCENES: [(&[&str], &str, &str); 26] = [
    (&["!UPDATE stock SET n = 1 WHERE id = 1"], ROW, FIRST_ROW),
    (
        &[
            "UPDATE stock SET n = 1 WHERE id = 2",
            "!UPDATE stock SET n = n WHERE id = 1",
            "DELETE FROM stock WHERE id = 3",
        ],
        ROW,
        FIRST_ROW,
    ),
    (
        &[
            "UPDATE stock SET n = 1 WHERE id = 2",
            "!SELECT FROM stock WHERE id = 1 FOR UPDATE",
            "INSERT INTO child VALUES (3)",
        ],
        ROW,
        FIRST_ROW,
    ),
    (&["SELECT FROM stock WHERE id = 2 FOR UPDATE", "!INSERT INTO child VALUES (1)"], ROW, FIRST_ROW),
    (&["SELECT * FROM stock", "!INSERT INTO sales VALUES (1)"], ROW, FIRST_ROW),
    (&["!SELECT reserve(1)", "INSERT INTO stock VALUES (10)"], ROW, FIRST_ROW),
    (&["!UPDATE shelf SET n = 1 WHERE id = 1"], ROW, FIRST_ROW),
    (
        &["SELECT FROM stock WHERE id = 1 FOR UPDATE", "SELECT id FROM stock WHERE id = 2 FOR UPDATE"],
        ROW,
        FIRST_ROW,
    ),
    (
        &[
            "SAVEPOINT s",
            "SELECT id FROM stock FOR UPDATE",
            "ROLLBACK TO s",
            "!SELECT n FROM stock FOR UPDATE",
        ],
        ROW,
        FIRST_ROW,
    ),
    (
        &["SELECT * FROM stock", "!INSERT INTO stock VALUES (10)"],
        "INSERT INTO stock VALUES (10)",
        "a key of public.stock",
    ),
    (&["!INSERT INTO parts VALUES (1)"], "INSERT INTO parts VALUES (1)", "a key of public.part"),
    (
        &["INSERT INTO parts VALUES (1)", "COPY parts FROM PROGRAM 'echo 2'"],
        "INSERT INTO parts VALUES (2)",
        "a key of public.part",
    ),
    (
        &[
            "SELECT FROM stock WHERE id = 2 FOR UPDATE",
            "INSERT INTO stock VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 1 WHERE false",
        ],
        ROW,
        FIRST_ROW,
    ),
    (
        &["SELECT FROM frozen WHERE id = 2 FOR UPDATE", "UPDATE frozen SET id = 1 WHERE id = 1"],
        "DELETE FROM frozen WHERE id = 1",
        "row (0,1) of public.frozen",
    ),
    (
        &["!UPDATE frozen SET id = 1 WHERE id = 1"],
        "DELETE FROM frozen WHERE id = 1",
        "row (0,1) of public.frozen",
    ),
    (&["!SELECT * FROM shelf", "SELECT * FROM stock"], "TRUNCATE stock CASCADE", "table public.stock"),
    (
        &["SELECT * FROM stock", "!DELETE FROM stock WHERE id = 1"],
        "CREATE INDEX ON stock (n)",
        "table public.stock",
    ),
    (&["!LOCK stock IN ACCESS SHARE MODE"], "ALTER TABLE stock ADD more int", "table public.stock"),
    (
        &[
            "SELECT * FROM stock",
            "ALTER TABLE log ADD more int",
            "!ALTER TABLE stock ADD more int",
            "CREATE TABLE other ()",
        ],
        "TABLE stock",
        "table public.stock",
    ),
    (&["!ALTER TABLE log ADD FOREIGN KEY (x) REFERENCES stock"], ROW, "table public.stock"),
    (
        &["TABLE stock", "!DELETE FROM stock WHERE id = 9"],
        "CREATE INDEX CONCURRENTLY ON stock (n)",
        "the end of a transaction",
    ),
    (&["!ALTER TYPE size ADD VALUE 'large'"], "ALTER TYPE size ADD VALUE 'huge'", "type size"),
    (&["!DROP TABLE part"], "TABLE parts", "table public.parts"),
    (&["!CREATE TABLE fresh.t ()"], "DROP SCHEMA fresh", "schema fresh"),
    (
        &["SELECT pg_advisory_xact_lock(1, 1)", "!SELECT pg_try_advisory_xact_lock(1)"],
        "SELECT pg_advisory_lock(1)",
        "advisory lock 1",
    ),
    (
        &["!SELECT pg_advisory_xact_lock_shared(1, 1)"],
        "SELECT pg_advisory_lock(1, 1)",
        "advisory lock (1, 1)",
    ),
];

fn normalised(statement: &str) -> String {
    let (statement, mut number, mut text) = (statement.replace("'large'", "1"), 0, String::new());
    for piece in statement.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit()) {
        number += usize::from(piece[0].is_ascii_digit());
        text += &if piece[0].is_ascii_digit() {
            format!("${number}")
        } else {
            String::from_utf8_lossy(piece).into()
        };
    }
    text
}

#[test]
fn the_statement_that_took_the_lock_is_named_or_else_none_is() {
    // With the first, the waiter looks the statement up. With the second, the worker does.
    for settings in [EVERY_WAIT, ""] {
        let server = start(settings);
        let (mut session, mut holder) = (server.connect(), server.connect());
        session.run(SCHEMA);
        for (statements, waiting, object) in SCENES {
            holder.run("BEGIN");
            holder.run("INSERT INTO log VALUES (NULL)");
            statements.iter().for_each(|statement| holder.run(statement.trim_start_matches('!')));
            holder.run("SELECT count(*) FROM log");
            let expected =
                statements.iter().find_map(|statement| statement.strip_prefix('!')).map(normalised);
            assert_eq!(
                taken(&server, &mut session, holder.pid, waiting),
                (object.into(), expected),
                "{statements:?}"
            );
            holder.run("ROLLBACK");
        }
    }
}

#[test]
fn it_is_found_among_a_hundred_and_is_not_known_once_there_is_no_room() {
    let server = start(EVERY_WAIT);
    let (mut session, mut holder) = (server.connect(), server.connect());
    session.run(SCHEMA);
    let fill = |holder: &mut Session, widths: std::ops::Range<usize>| {
        widths.for_each(|width| {
            holder
                .run(&format!("UPDATE log SET x = x WHERE x IN (SELECT x{} FROM log)", " + x".repeat(width)))
        });
    };
    holder.run("BEGIN");
    fill(&mut holder, 0..50);
    holder.client.execute("UPDATE stock SET n = $1 WHERE id = $2", &[&1, &1]).unwrap();
    fill(&mut holder, 50..100);
    assert_eq!(
        taken(&server, &mut session, holder.pid, ROW).1.unwrap(),
        "UPDATE stock SET n = $1 WHERE id = $2"
    );
    holder.run("ROLLBACK; BEGIN");
    fill(&mut holder, 0..500);
    holder.run("UPDATE stock SET n = n WHERE id = 2");
    assert_eq!(taken(&server, &mut session, holder.pid, "DELETE FROM stock WHERE id = 2").1, None);
}

#[test]
fn a_statement_that_is_still_running_has_taken_it_too() {
    let server = start(EVERY_WAIT);
    let mut session = server.connect();
    session.run(&format!("{SCHEMA}; INSERT INTO log VALUES (60); CREATE FUNCTION nap(int) RETURNS bool LANGUAGE sql AS 'SELECT pg_sleep($1) IS NULL'"));
    for (before, running, waiting) in [
        ("", "SELECT nap(x) FROM log", "TRUNCATE log"),
        ("BEGIN; TABLE log; TABLE stock", "ALTER TABLE log ADD CHECK (nap(x))", "TABLE log"),
    ] {
        let mut holder = server.connect();
        holder.run(before);
        let holder = holder.spawn(running);
        session.wait_until_waiting(holder.pid, "PgSleep");
        assert_eq!(
            taken(&server, &mut session, holder.pid, waiting),
            ("table public.log".into(), Some(running.into()))
        );
        session.run(&format!("SELECT pg_terminate_backend({})", holder.pid));
        holder.fail();
    }
}

#[test]
fn a_session_level_lock_belongs_to_the_application_that_took_it() {
    let server = start("");
    let (mut session, mut pooled) = (server.connect(), named(&server, "cron"));
    pooled.run("SELECT pg_advisory_lock(5150), count(pg_try_advisory_lock(n)) FROM generate_series(1, 50) n");
    pooled.run("SELECT pg_advisory_unlock_all()");
    pooled.run("SET application_name = migrate");
    pooled.run("SELECT pg_advisory_lock(5150)");
    // More than there is room for.
    pooled.run("SET application_name = jobs");
    pooled.run("SELECT count(pg_try_advisory_lock(n)) FROM generate_series(1, 50) n");
    pooled.run("SET application_name = web");
    pooled.run("SELECT 'page'");
    for (key, taker) in [
        (5150, "migrate | SELECT pg_advisory_lock($1)"),
        (50, "jobs | SELECT count(pg_try_advisory_lock(n)) FROM generate_series($1, $2) n"),
    ] {
        let waiter = block(&mut session, server.connect(), &format!("SELECT pg_advisory_lock({key})"));
        pooled.run("BEGIN; SELECT 'another page'");
        assert_eq!(
            waits(&mut session, waiter.pid, "root_application_name, root_queries[1], root_xact_start"),
            [taker]
        );
        pooled.run("COMMIT");
        session.wait_until(&format!(
            "EXISTS (SELECT FROM pg_waitaccum_blocking() WHERE pid = {} AND waited_us > {key} * 250)",
            waiter.pid
        ));
        session.cancel(waiter);
        let row = format!(
            "SELECT concat_ws(' | ', application_name, lock_query) FROM pg_waitaccum_roots() WHERE object = 'advisory lock {key}'"
        );
        assert_eq!(session.value::<String>(&row), taker);
    }
    assert_eq!(
        session.column::<String>("SELECT key FROM pg_waitaccum_top(by => 'blocker_application') ORDER BY 1"),
        ["jobs", "migrate"]
    );
    let findings = findings(&mut session);
    assert!(
        findings.contains("Its session had held advisory lock 5150 since migrate took it at")
            && !findings.contains("page"),
        "{findings}"
    );
}

#[test]
fn a_deferred_foreign_key_waits_in_the_commit() {
    let server = start("");
    let (mut session, mut holder, mut waiter) = (server.connect(), server.connect(), server.connect());
    session.run(SCHEMA);
    holder.run("BEGIN; SELECT FROM stock FOR UPDATE");
    waiter.run("BEGIN; INSERT INTO late VALUES (1); SELECT count(*) FROM log");
    let waiter = block(&mut session, waiter, "COMMIT");
    session.wait_until("EXISTS (SELECT FROM pg_waitaccum_blocking() WHERE waited_us > 1100000)");
    holder.run("COMMIT");
    assert_eq!(waits(&mut session, waiter.succeed().pid, "query"), ["COMMIT"]);
    let findings = findings(&mut session);
    assert!(
        findings.contains(&format!("blocked on {FIRST_ROW} for"))
            && findings.contains("in all, in the commit.")
            && !findings.contains("FROM log"),
        "{findings}"
    );
}
