//! Roles and databases that share a query id get their own texts, and none reads another's tag.

use harness::{Server, Session, major};

use crate::history::{await_worker, start};
use crate::holding::hold_in_wait;
use crate::slices::marks_by;

const SETTINGS: &str = "pg_waitaccum.slow_min_wait = 0\npg_waitaccum.blocking_min_wait = 0";

/// All that the history functions show it.
fn everything(session: &mut Session) -> String {
    session.value(
        "SELECT concat(
            (SELECT array_agg(t) FROM unnest('{statement,top_statement,blocker,application,tag}'::text[]) b,
                LATERAL (SELECT key, label FROM pg_waitaccum_top(by => b) UNION ALL SELECT key, label FROM pg_waitaccum_diff(now(), by => b)) t),
            (SELECT array_agg(s) FROM pg_waitaccum_slow() s), (SELECT array_agg((query, root_queries)) FROM pg_waitaccum_blocking()),
            (SELECT array_agg(pg_waitaccum_query(id)) FROM pg_stat_waitaccum_statements, unnest(ARRAY[queryid, top_queryid]) id))",
    )
}

/// Runs `sql`, which must want advisory lock 1, behind a session of the same role that has run it too. Gives the server's id.
fn run_blocked(server: &Server, role: &str, database: &str, sql: &str) -> i64 {
    let [mut holder, waiter, mut watcher] = [(); 3].map(|()| server.connect_as(role, database));
    holder.run("BEGIN");
    holder.run(sql);
    let waiter = waiter.spawn(sql);
    hold_in_wait(&mut watcher, waiter.pid, "advisory", 1);
    let id = watcher.value(&format!("SELECT query_id FROM pg_stat_activity WHERE pid = {}", waiter.pid));
    holder.run("COMMIT");
    waiter.succeed();
    id
}

#[test]
fn each_role_and_database_has_its_own_text_for_an_id() {
    let mut server = start(SETTINGS);
    let mut admin = server.connect();
    admin.run("CREATE ROLE acme LOGIN; CREATE ROLE other LOGIN");
    admin.run("CREATE DATABASE second");
    server.connect_as("postgres", "second").run("CREATE EXTENSION pg_waitaccum");
    let authors =
        [("acme", "postgres", "merger"), ("other", "postgres", "notes"), ("other", "second", "diary")];
    let text = |alias: &str, key: &str| format!("SELECT pg_advisory_xact_lock({key}) AS {alias}");
    let ids = authors.map(|(role, database, alias)| run_blocked(&server, role, database, &text(alias, "1")));
    assert_eq!(ids, [ids[0]; 3]);
    drop(admin);
    server.restart();

    let mut admin = server.connect();
    for (role, database, alias) in authors {
        let (expected, filter) =
            (text(alias, "$1"), format!(r#"filter => '{{"user": "{role}", "database": "{database}"}}'"#));
        let own = format!(
            "userid = '{role}'::regrole AND dbid = (SELECT oid FROM pg_database WHERE datname = '{database}')"
        );
        let mut author = server.connect_as(role, database);
        for reader in [&mut author, &mut admin] {
            let shown: Vec<String> = reader.column(&format!(
                "SELECT label FROM unnest('{{statement,top_statement,blocker}}'::text[]) b, pg_waitaccum_top(by => b, {filter}) WHERE key = '{id}'
                 UNION ALL SELECT query FROM pg_waitaccum_slow() WHERE queryid = {id} AND {own}
                 UNION ALL SELECT unnest(ARRAY[query, root_queries[2]]) FROM pg_waitaccum_blocking() WHERE {own}",
                id = ids[0]
            ));
            assert_eq!(shown, [expected.as_str(); 7]);
        }
        assert_eq!(author.value::<String>(&format!("SELECT pg_waitaccum_query({})", ids[0])), expected);
        let report: String = admin.value(&format!("SELECT pg_waitaccum_report(format => 'html', {filter})"));
        let seen = everything(&mut author);
        for (other_role, _, other_alias) in authors {
            assert_eq!(report.contains(&format!("AS {other_alias}")), other_alias == alias, "{report}");
            assert!(other_role == role || !seen.contains(other_alias), "{seen}");
        }
    }
}

#[test]
fn tables_of_the_same_alias_in_two_schemas_are_not_taken_for_each_other() {
    let server = start(SETTINGS);
    let mut admin = server.connect();
    let [acme, mine] = [("acme", "secret_plans"), ("mine", "notes")].map(|(role, table)| {
        admin.run(&format!(
            "CREATE ROLE {role} LOGIN; CREATE SCHEMA AUTHORIZATION {role} CREATE TABLE {table} ()"
        ));
        run_blocked(
            &server,
            role,
            "postgres",
            &format!("SELECT count(*), pg_advisory_xact_lock(1) FROM {role}.{table} t"),
        )
    });
    assert_eq!(acme == mine, major() >= 18);
    let seen = everything(&mut server.connect_as("mine", "postgres"));
    assert!(seen.contains("FROM mine.notes t") && !seen.contains("secret_plans"), "{seen}");
}

#[test]
fn a_query_is_not_labelled_as_the_command_or_the_function_that_ran_it_first() {
    let server = start("");
    let mut session = server.connect();
    let wrappers = [
        "COPY (#) TO '/dev/null'",
        "CREATE TABLE made AS # WITH DATA",
        "CREATE MATERIALIZED VIEW kept AS #",
        "EXPLAIN ANALYZE CREATE TEMP TABLE explained AS #",
        "BEGIN; DECLARE c CURSOR FOR #; FETCH ALL c; COMMIT",
        "PREPARE p AS #; EXECUTE p",
        "DO $$ DECLARE n int; BEGIN n := @; END $$",
        "SELECT @ INTO selected",
    ];
    for (number, wrapper) in wrappers.into_iter().enumerate() {
        let expression = format!("(SELECT mark(x) FROM t{number})");
        let query = format!("SELECT {expression}");
        session.run(&format!("CREATE TABLE t{number} AS SELECT 1 AS x"));
        session.run(&wrapper.replace('#', &query).replace('@', &expression));
        await_worker(&mut session);
        let mut client = server.connect();
        client.run(&format!("SET pg_waitaccum.tag = plain{number}"));
        client.run(&query);
        assert_eq!(
            marks_by(&mut session, "statement", &format!(r#"{{"tag": "plain{number}"}}"#)),
            [format!("{query} 1")]
        );
    }
}

#[test]
fn a_role_whose_code_another_runs_reads_neither_its_tag_nor_its_statement() {
    let server = start(SETTINGS);
    let mut admin = server.connect();
    // Partitioned, because PostgreSQL 19 checks a key of a plain table without running a statement.
    admin.run(
        "CREATE ROLE owner LOGIN; CREATE ROLE tenant LOGIN; CREATE ROLE pooler LOGIN IN ROLE owner, tenant;
         CREATE SCHEMA AUTHORIZATION owner; GRANT USAGE ON SCHEMA owner TO tenant; SET ROLE owner;
         CREATE TABLE parent (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE part PARTITION OF parent FOR VALUES IN (1); INSERT INTO parent VALUES (1);
         CREATE TABLE child (id int REFERENCES parent); CREATE TABLE late (id int REFERENCES parent INITIALLY DEFERRED);
         CREATE FUNCTION definer(n int) RETURNS int SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT public.mark(n)); END $$;
         CREATE FUNCTION invoker(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN (SELECT public.mark(n)); END $$;
         CREATE DOMAIN checked AS int CHECK (owner.definer(0) IS NOT NULL);
         GRANT INSERT ON child, late TO tenant; RESET ROLE",
    );
    let [mut owner, mut tenant, mut pooler] =
        ["owner", "tenant", "pooler"].map(|role| server.connect_as(role, "postgres"));
    tenant.run("SET pg_waitaccum.tag = secret; SET application_name = secret");
    pooler
        .run("SET ROLE owner; SET pg_waitaccum.tag = own; SELECT owner.definer(1), owner.invoker(2); BEGIN");
    pooler.run("SET LOCAL ROLE tenant; SET LOCAL pg_waitaccum.tag = secret");
    for session in [&mut tenant, &mut pooler] {
        session
            .run("INSERT INTO owner.child AS secret VALUES (1); INSERT INTO owner.late AS secret VALUES (1)");
        session.rows("INSERT INTO owner.late AS secret VALUES (1)");
        session.run("SELECT owner.definer(10) AS secret, owner.invoker(100)");
        session.run("SELECT '{1}'::owner.checked[] AS secret");
    }
    pooler.run("COMMIT");
    let of_owner = r#"pg_waitaccum_top(filter => '{"user": "owner", "tag": "secret"}')"#;
    assert!(admin.value::<bool>(&format!("SELECT bool_or(label ~ 'FOR KEY SHARE') FROM {of_owner}")));
    for reader in [&mut owner, &mut pooler] {
        let seen = everything(reader);
        assert!(!seen.contains("secret"), "{seen}");
        assert_eq!(marks_by(reader, "tag", "{}"), ["(others) 20", "own 3"]);
        assert!(marks_by(reader, "user", r#"{"tag": "secret"}"#).is_empty());
    }
    assert_eq!(marks_by(&mut tenant, "tag", "{}"), ["secret 200"]);
    pooler.run("RESET ROLE");
    for reader in [&mut admin, &mut pooler] {
        assert_eq!(marks_by(reader, "tag", "{}"), ["own 3", "secret 220"]);
    }
}

#[test]
fn a_cursor_that_another_role_has_opened_keeps_its_text() {
    let server = start("");
    let mut admin = server.connect();
    admin.run(
        "CREATE ROLE plain LOGIN; CREATE FUNCTION open() RETURNS refcursor SECURITY DEFINER LANGUAGE plpgsql AS
           $$ DECLARE c refcursor := 'c'; BEGIN OPEN c FOR SELECT mark(3) AS opened; RETURN c; END $$",
    );
    let mut plain = server.connect_as("plain", "postgres");
    plain.run("BEGIN; SELECT open(); FETCH ALL c; COMMIT");
    assert_eq!(marks_by(&mut admin, "statement", "{}"), ["SELECT mark($1) AS opened 3"]);
    assert_eq!(marks_by(&mut plain, "statement", "{}"), ["<insufficient privilege> 3"]);
}
