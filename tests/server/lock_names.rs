//! The names that history keeps of tables, databases and roles, and who may read them.

use harness::{Server, Session};

use crate::blocking::{EVERY_WAIT, block, crash, waits};
use crate::history::start;

fn open_shop(server: &Server, encoding: &str) -> Session {
    let mut session = server.connect();
    session.run("CREATE ROLE clerk LOGIN");
    session.run(&format!(
        "CREATE DATABASE shop OWNER clerk TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'"
    ));
    session
}

/// Returns the pid of the waiter, which is canceled and then gone.
fn stage(server: &Server, session: &mut Session, holding: &str, waiting: &str) -> i32 {
    let mut holder = server.connect_as("clerk", "shop");
    holder.run(&format!("BEGIN; {holding}"));
    let waiter = block(session, server.connect_as("clerk", "shop"), waiting);
    let pid = session.cancel(waiter).pid;
    holder.run("ROLLBACK");
    pid
}

#[test]
fn an_event_has_the_names_of_its_time_from_another_database_when_all_is_gone() {
    let mut server = start(EVERY_WAIT);
    let mut session = open_shop(&server, "LATIN1");
    let mut clerk = server.connect_as("clerk", "shop");
    clerk.run(r#"CREATE SCHEMA "Läden"; CREATE TABLE "Läden".stock AS SELECT 1 AS n"#);
    let first =
        stage(&server, &mut session, r#"UPDATE "Läden".stock SET n = 2"#, r#"DELETE FROM "Läden".stock"#);
    clerk.run(r#"BEGIN; ALTER TABLE "Läden".stock RENAME TO never; ROLLBACK"#);
    let second = stage(&server, &mut session, r#"TABLE "Läden".stock"#, r#"TRUNCATE "Läden".stock"#);
    clerk.run(r#"ALTER TABLE "Läden".stock RENAME TO "order"; ALTER SCHEMA "Läden" RENAME TO shops"#);
    let third = stage(&server, &mut session, "DROP TABLE shops.order", "TABLE shops.order");
    drop(clerk);
    session.run("DROP DATABASE shop (FORCE)");
    session.run("DROP ROLE clerk");

    let mut session = crash(&mut server);
    let names = [first, second, third].map(|pid| waits(&mut session, pid, "relation").concat());
    assert_eq!(names, [r#""Läden".stock"#, r#""Läden".stock"#, r#"shops."order""#]);
    assert_eq!(
        session.column::<String>(
            "SELECT concat_ws(' | ', usename, datname, object) FROM pg_waitaccum_roots() ORDER BY started_at"
        ),
        [r#"row (0,1) of "Läden".stock"#, r#"table "Läden".stock"#, r#"table shops."order""#]
            .map(|object| format!("clerk | shop | {object}"))
    );
    for (by, label) in [("relation", r#"shops."order""#), ("database", "shop"), ("user", "clerk")] {
        let labels = format!(
            r#"SELECT label FROM pg_waitaccum_top(by => '{by}', filter => '{{"event": "Lock:relation"}}')"#
        );
        assert_eq!(session.column::<String>(&labels), [label]);
    }
    let report: String = session.value("SELECT pg_waitaccum_report()");
    assert!(
        report.contains(r#"row (0,1) of "Läden".stock in database shop"#) && !report.contains("OID"),
        "{report}"
    );
}

#[test]
fn a_role_gets_only_its_own_roots_and_no_name_from_a_database_that_it_cannot_enter() {
    let server = start(EVERY_WAIT);
    let mut session = open_shop(&server, "UTF8");
    server.connect_as("clerk", "shop").run("CREATE TABLE secret ()");
    let waiter = stage(&server, &mut session, "LOCK secret", "TABLE secret");
    session.run("CREATE ROLE stranger LOGIN; CREATE ROLE heir LOGIN IN ROLE clerk");
    let all = "SELECT object FROM pg_waitaccum_roots() UNION ALL SELECT label FROM pg_waitaccum_top(by => 'relation')";
    let read = |role| {
        server
            .connect_as(role, "postgres")
            .column::<Option<String>>(all)
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (read("stranger"), read("heir")),
        (vec![], vec!["table public.secret".into(), "public.secret".into()])
    );
    session.run("REVOKE CONNECT ON DATABASE shop FROM PUBLIC, clerk");
    assert!(matches!(&read("heir")[..], [only] if only.starts_with("the table with OID")));
    assert_eq!(waits(&mut server.connect_as("heir", "postgres"), waiter, "outcome, relation"), ["canceled"]);
}

#[test]
fn no_name_is_kept_while_no_text_is() {
    let server = start(&format!("{EVERY_WAIT}\npg_waitaccum.save_text = off"));
    let mut session = open_shop(&server, "UTF8");
    server.connect_as("clerk", "shop").run("CREATE TABLE secret AS SELECT 1 AS n");
    stage(&server, &mut session, "DELETE FROM secret", "DELETE FROM secret");
    assert!(
        session
            .value::<String>("SELECT object FROM pg_waitaccum_roots()")
            .starts_with("row (0,1) of the table with OID")
    );
    for file in std::fs::read_dir(crate::history::folder(&server)).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!bytes.windows(6).any(|window| window == b"secret"));
    }
}

#[test]
fn the_notify_queue_is_named() {
    let server =
        start(&format!("{EVERY_WAIT}\nsynchronous_standby_names = nobody\nsynchronous_commit = local"));
    let (mut session, mut stuck) = (server.connect(), server.connect());
    session.run("CREATE TABLE t ()");
    stuck.run("SET synchronous_commit = on; BEGIN; INSERT INTO t DEFAULT VALUES; NOTIFY news");
    let stuck = stuck.spawn("COMMIT");
    session.wait_until_waiting(stuck.pid, "SyncRep");
    let waiter = block(&mut session, server.connect(), "NOTIFY news");
    session.run(&format!("SELECT pg_cancel_backend({})", stuck.pid));
    waiter.succeed();
    assert_eq!(
        session.value::<String>("SELECT object || ' in ' || lock_query FROM pg_waitaccum_roots()"),
        "the NOTIFY queue in COMMIT"
    );
}
