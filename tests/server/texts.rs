//! Statements' texts in history: what they hold, who may read them, and how long they last.

use std::fs;

use harness::{Server, Session, output_of, scratch_folder};

use crate::history::{await_worker, folder, start};
use crate::named::{self, PRELOAD_ORDERS};
use crate::slices::marks_by;

pub fn is_on_disk(server: &Server, text: &str) -> bool {
    let files = fs::read_dir(folder(server))
        .unwrap()
        .map(|entry| fs::read(entry.unwrap().path()).unwrap_or_default());
    files.into_iter().any(|bytes| bytes.windows(text.len()).any(|part| part == text.as_bytes()))
}

#[test]
fn each_id_has_the_text_that_pg_stat_statements_gives_it() {
    for preload in PRELOAD_ORDERS {
        let server = named::start(preload, "");
        let mut session = server.connect();
        session.run("SELECT x + 1 FROM one; UPDATE ten SET x = 2 WHERE x > 20; VALUES ('a'); CHECKPOINT; CREATE TABLE fresh (x int)");
        session.client.execute("INSERT INTO log SELECT $1::int + 5", &[&1]).unwrap();
        session.run("DO $$ BEGIN DELETE FROM log WHERE x = 3; END $$");
        let texts: Vec<String> = session.column(
            "SELECT query FROM pg_stat_statements WHERE query = pg_waitaccum_query(queryid) AND query ~ ' (one|ten|log|fresh)|^VALUES|^CHECK' AND query !~ '^CREATE TABLE (one|log|ten)' ORDER BY 1",
        );
        let expected = [
            "CHECKPOINT",
            "CREATE TABLE fresh (x int)",
            "DELETE FROM log WHERE x = $1",
            "INSERT INTO log SELECT $1::int + $2",
            "SELECT x + $1 FROM one",
            "UPDATE ten SET x = $1 WHERE x > $2",
            "VALUES ($1)",
        ];
        assert_eq!(texts, expected, "{preload}");
        assert_eq!(session.value::<Option<String>>("SELECT pg_waitaccum_query(42)"), None);
    }
}

#[test]
fn no_literal_or_comment_reaches_a_file_from_any_kind_of_statement() {
    let server = start("pg_waitaccum.slow_min_wait = 0");
    let (mut session, mut holder) = (server.connect(), server.connect());
    for sql in [
        "CREATE TABLE t (x text DEFAULT 's3cret') /* s3cret */",
        "CREATE ROLE r PASSWORD 's3cret'",
        "SET app.anything TO s3cret",
        "ALTER ROLE r IN DATABASE postgres SET search_path = public, \"s3cret\"",
        "ALTER FUNCTION mark SET app.email TO \"s3cret\"",
        "COMMENT ON TABLE t IS $q$s3cret$q$ -- s3cret",
        "PREPARE p (text) AS SELECT mark(1), $1, E'\\'s3cret'; EXECUTE p('s3cret')",
        "EXPLAIN ANALYZE SELECT mark(2) WHERE 'x' LIKE 's3cret' ESCAPE '\\' IS NOT NULL",
        "DO $$ BEGIN EXECUTE 'INSERT INTO t VALUES (''s3cret''), (73313373)'; END $$",
        "BEGIN; EXPLAIN ANALYZE SELECT mark(8), now(); ROLLBACK",
        // From 19 on, it cannot be off.
        if harness::major() < 19 { "SET standard_conforming_strings = off" } else { "" },
        if harness::major() < 19 { "SELECT 'a\\' s3cret \\'' AS old, 1" } else { "" },
        &format!("SELECT mark(4) WHERE 1 IN ({}1)", "73313373, ".repeat(5000)),
        &format!("SELECT {}'s3cret'", "pg_catalog.current_database() AS wide, ".repeat(1000)),
    ] {
        session.run(sql);
    }
    session.error("s3cret");
    session.error("SELECT 's3cret'::int");
    holder.run("BEGIN; LOCK t");
    session.error("SET lock_timeout = '10ms'; SELECT x FROM t WHERE x = 's3cret'");
    let labels = marks_by(&mut holder, "statement", "{}");
    assert_eq!(labels[..1], ["SELECT mark($1) WHERE $2 IN ($3, ...) 4"]);
    assert!(labels.iter().all(|label| !label.contains("ROLLBACK")), "{labels:?}");
    assert_eq!(labels.last().unwrap(), "SELECT mark($2), $1, $3 1");
    let longest: i32 = holder.value("SELECT max(length(query)) FROM pg_waitaccum_slow()");
    assert!((16_300..=16_384).contains(&longest), "{longest}");
    await_worker(&mut holder);
    assert!(
        ["CREATE ROLE r PASSWORD $1", "SELECT x FROM t WHERE x = $1", "INSERT INTO t VALUES ($1), ..."]
            .iter()
            .all(|text| is_on_disk(&server, text))
    );
    let texts: Vec<String> =
        holder.column("SELECT left(label, 100) FROM pg_waitaccum_top() WHERE label ~ 's3cret|73313373'");
    assert!(!is_on_disk(&server, "s3cret") && !is_on_disk(&server, "73313373"), "{texts:?}");
}

#[test]
fn save_text_writes_none_until_it_is_on_again() {
    let server = start("pg_waitaccum.save_text = off\npg_waitaccum.slow_min_wait = 0");
    let (mut session, mut client) = (server.connect(), server.connect());
    let sql = "SELECT mark(1) AS telltale";
    client.run(sql);
    await_worker(&mut session);
    assert_eq!(marks_by(&mut session, "statement", "{}"), [" 1"]);
    assert!(!is_on_disk(&server, "SELECT"));
    server.configure("pg_waitaccum.save_text = on");
    session.run("SELECT pg_reload_conf()");
    session.wait_until(
        "EXISTS (SELECT FROM pg_waitaccum_marks() WHERE detail = 'changed pg_waitaccum.save_text')",
    );
    client.wait_until("current_setting('pg_waitaccum.save_text')::bool");
    await_worker(&mut session);
    client.run(&[sql; 2].join(";"));
    assert_eq!(marks_by(&mut session, "statement", "{}"), ["SELECT mark($1) AS telltale 3"]);
}

#[test]
fn a_role_sees_only_its_own_through_every_function_and_every_by() {
    let server = start("pg_waitaccum.slow_min_wait = 0");
    let mut admin = server.connect();
    admin.run(
        "CREATE ROLE shared; CREATE ROLE alice LOGIN IN ROLE shared; CREATE ROLE bob LOGIN IN ROLE shared;
         GRANT EXECUTE ON FUNCTION pg_waitaccum_mark TO alice",
    );
    let [mut alice, mut bob] = ["alice", "bob"].map(|role| server.connect_as(role, "postgres"));
    alice.run("SET application_name = hers; SET pg_waitaccum.tag = hers; SELECT mark(1) AS hers; SELECT pg_waitaccum_mark('hers')");
    alice.run("RESET ALL; SET ROLE shared; SELECT mark(2) AS hers, 1");
    bob.run("SELECT mark(4), 1, 2");
    let ids: Vec<i64> = admin.column(
        "SELECT queryid FROM pg_stat_waitaccum_statements WHERE wait_event = 'Extension' ORDER BY calls",
    );
    let everything = |session: &mut Session| -> String {
        session.value(&format!(
            "SELECT concat(
                (SELECT array_agg(t) FROM unnest('{{statement,top_statement,application,tag,user,database,event,phase}}'::text[]) b,
                    LATERAL (SELECT key, label FROM pg_waitaccum_top(by => b) UNION ALL SELECT key, label FROM pg_waitaccum_diff(now(), by => b)) t),
                (SELECT array_agg(s) FROM pg_waitaccum_slow() s), (SELECT array_agg(m) FROM pg_waitaccum_marks() m),
                (SELECT array_agg(pg_waitaccum_query(id)) FROM unnest(ARRAY{ids:?}) id))"
        ))
    };
    assert!(!everything(&mut bob).contains("hers") && !everything(&mut bob).contains("alice"));
    assert_eq!(
        marks_by(&mut bob, "statement", "{}"),
        ["<insufficient privilege> 2", "SELECT mark($1), $2, $3 4"]
    );
    alice.run("RESET ROLE");
    assert_eq!(
        marks_by(&mut alice, "statement", "{}"),
        ["SELECT mark($1) AS hers 1", "SELECT mark($1) AS hers, $2 2"]
    );
    assert_eq!(alice.value::<String>("SELECT detail FROM pg_waitaccum_marks() WHERE kind = 'note'"), "hers");
    assert_eq!(marks_by(&mut admin, "user", "{}"), ["alice 1", "bob 4", "shared 2"]);
    assert_eq!(
        bob.error("SELECT pg_waitaccum_mark('his')").message(),
        "permission denied for function pg_waitaccum_mark"
    );
}

#[test]
fn texts_and_tags_of_any_encoding_read_safely_from_any_other() {
    let server = start("pg_waitaccum.slow_min_wait = 0");
    let encodings = [("latin1", &b"\xe9"[..]), ("euc_jp", b"\xc6\xfc"), ("sql_ascii", b"\xff")];
    for (width, (encoding, character)) in encodings.into_iter().enumerate() {
        server.connect().run(&format!("CREATE DATABASE {encoding} ENCODING {encoding} TEMPLATE template0"));
        let definitions = "CREATE EXTENSION pg_waitaccum; CREATE FUNCTION mark(int) RETURNS int AS 'waitlab', 'lab_mark' LANGUAGE C";
        server.connect_as("postgres", encoding).run(definitions);
        let padding = ", 0".repeat(width);
        let script = [
            b"SET pg_waitaccum.tag = '",
            character,
            b"';\nSELECT mark(1) AS \"",
            character,
            b"\"",
            padding.as_bytes(),
        ]
        .concat();
        let path = server.folder().join("script");
        harness::write_file(&path, script);
        output_of(
            server
                .client("psql")
                .env("PGCLIENTENCODING", encoding)
                .args(["-v", "ON_ERROR_STOP=1", encoding, "-f"])
                .arg(path),
        );
    }
    for (database, tags) in [
        ("postgres", ["\\xff 1", "é 1", "日 1"]),
        ("latin1", ["? 1", "\\xff 1", "é 1"]),
        ("sql_ascii", ["\\xff 1", "é 1", "日 1"]),
    ] {
        let mut reader = server.connect_as("postgres", database);
        assert_eq!(marks_by(&mut reader, "tag", "{}"), tags, "{database}");
        assert_eq!(
            marks_by(&mut reader, "statement", r#"{"tag": "é"}"#),
            ["SELECT mark($1) AS \"é\" 1"],
            "{database}"
        );
        assert_eq!(marks_by(&mut reader, "statement", "{}").len(), 3);
        assert_eq!(
            reader
                .column::<String>(
                    "SELECT query || tag FROM pg_waitaccum_slow() WHERE query LIKE 'SELECT mark%'"
                )
                .len(),
            3
        );
    }
}

#[test]
fn a_flood_of_temporary_tables_costs_a_heavy_statement_neither_its_row_nor_its_text() {
    let elsewhere = scratch_folder();
    let server = start(&format!(
        "pg_waitaccum.history_size = 512kB\npg_waitaccum.history_directory = '{}/history'",
        elsewhere.path().display()
    ));
    let mut session = server.connect();
    session.run("SELECT mark(1), pg_sleep(0.2)");
    let padding = "a_column_with_a_long_name_".repeat(2);
    let script = format!(
        "\\set n random(1, 1000000)\nBEGIN; CREATE TEMP TABLE t:n (x int) ON COMMIT DROP; SELECT x AS {padding}, x AS {padding} FROM t:n; COMMIT;"
    );
    server.pgbench(&format!("{} -c 2 -t 1000", server.script("flood", &script.replace("; ", ";\n"))));
    await_worker(&mut session);
    session.run("SELECT mark(2), pg_sleep(0.2), 'later'");
    assert_eq!(
        marks_by(&mut session, "statement", "{}"),
        ["SELECT mark($1), pg_sleep($2) 1", "SELECT mark($1), pg_sleep($2), $3 2"]
    );
    session.wait_until(
        r"EXISTS (SELECT FROM pg_waitaccum_marks() WHERE kind = 'dropped' AND detail ~ '^\d+ texts$')",
    );
    assert!(!folder(&server).exists() && elsewhere.path().join("history").exists());
}
