//! Who may read a statement's text, and that nobody reads a secret in it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use harness::{Server, Session, Shutdown};

use crate::history::{await_worker, folder};
use crate::named::{self, PRELOAD_ORDERS};
use crate::wire::Wire;

fn texts(session: &mut Session, pid: i32) -> Vec<String> {
    session.column(&format!("SELECT query FROM pg_stat_waitaccum_slow WHERE pid = {pid}"))
}

#[test]
fn a_text_is_for_those_who_could_read_it_in_pg_stat_activity() {
    let server = Server::start("pg_waitaccum.slow_min_wait = 0");
    let mut admin = server.connect();
    admin.run(
        "CREATE ROLE shared LOGIN; CREATE ROLE alice LOGIN IN ROLE shared; CREATE ROLE bob LOGIN IN ROLE shared;
         CREATE ROLE deputy LOGIN IN ROLE alice; CREATE ROLE monitor LOGIN IN ROLE pg_read_all_stats;
         CREATE FUNCTION fail() RETURNS int SECURITY DEFINER RETURN 1 / (random() * 0)::int;
         ALTER FUNCTION fail OWNER TO shared",
    );
    let mut viewers = ["shared", "alice", "bob", "deputy", "monitor"]
        .map(|role| (role, server.connect_as(role, "postgres")));
    for (login, change, readers) in [
        ("alice", "SET ROLE shared", &["alice", "deputy", "monitor"][..]),
        ("postgres", "SET SESSION AUTHORIZATION shared", &["monitor"]),
        ("shared", "RESET ROLE", &["shared", "alice", "bob", "deputy", "monitor"]),
    ] {
        let mut author = server.connect_as(login, "postgres");
        author.run(change);
        author.run("SELECT pi() AS mine");
        for (role, viewer) in &mut viewers {
            let witness: String =
                viewer.value(&format!("SELECT query FROM pg_stat_activity WHERE pid = {}", author.pid));
            assert_eq!(witness == "SELECT pi() AS mine", readers.contains(role), "{role} after {change}");
            let ours: String = viewer.value(&format!(
                "SELECT userid::regrole || ': ' || query FROM pg_stat_waitaccum_slow
                 WHERE pid = {} ORDER BY ended_at DESC LIMIT 1",
                author.pid
            ));
            assert_eq!(ours, format!("shared: {witness}"), "{role} after {change}");
        }
    }

    // The error is reported while the function's owner is the current user.
    let mut author = server.connect_as("alice", "postgres");
    author.error("SELECT fail() AS mine");
    assert_eq!(texts(&mut admin, author.pid).last().unwrap(), "SELECT fail() AS mine");
    let [(_, owner), ..] = &mut viewers;
    assert!(!texts(owner, author.pid).concat().contains("mine"));
}

#[test]
fn a_statement_is_listed_logged_and_reported_without_its_literals() {
    let server = named::start(
        PRELOAD_ORDERS[0],
        "pg_waitaccum.slow_min_wait = 0\npg_waitaccum.log_min_wait = 0\nlog_min_messages = log",
    );
    let (mut session, mut client) = (server.connect(), server.connect());
    let late = format!("SELECT 's3cret', '{}' AS password", " ".repeat(5000));
    let huge = format!("SELECT length('s3cret{}')", " ".repeat(3 << 20));
    let cases = [
        ("CREATE ROLE r PassWord 's3cret'", "CREATE ROLE r PassWord $1"),
        ("SELECT 'postgresql://app:s3cret@db/x', 1", "SELECT $1, $2"),
        ("SET app.password TO s3cret", "SET app.password TO $1"),
        ("DO $$BEGIN EXECUTE 'ALTER ROLE r PASSWORD ''s3cret'''; END$$", "DO $1"),
        ("SELECT x AS password_hash FROM one -- s3cret", "SELECT x AS password_hash FROM one"),
        ("UPDATE one SET x = length('s3cret') /* s3cret */;", "UPDATE one SET x = length($1)"),
        ("ALTER FUNCTION mark SET app.email TO \"s3cret\"", "ALTER FUNCTION mark SET app.email TO $1"),
        ("SELECT 's3cret'AS a, '\\'", "SELECT $1 AS a, $2"),
        (&late, "SELECT $1, $2 AS password"),
        (&huge, "SELECT length($1 ..."),
    ];
    let failures = [
        ("SELECT pgp_sym_encrypt('a', 's3cret')", "SELECT pgp_sym_encrypt($1, $2)"),
        ("ALTER ROLE r PASSWORD \"s3cret\"", "ALTER ROLE r PASSWORD $1"),
        ("ALTER ROLE r PASSWORD 'it's s3cret'", "ALTER ROLE r PASSWORD $1 ..."),
    ];
    let mut wire = Wire::connect(&server);
    for (sql, _) in cases {
        client.run(sql);
    }
    session.run("DROP ROLE r");
    for (sql, _) in cases {
        wire.statement(sql).sync().expect_ready(0);
    }
    for (sql, _) in failures {
        client.error(sql);
        wire.statement(sql).sync().expect_ready(1);
    }
    let expected: Vec<&str> = cases.iter().chain(&failures).map(|(_, shown)| *shown).collect();
    assert_eq!(texts(&mut session, client.pid)[1..], expected);
    assert_eq!(texts(&mut session, wire.pid), expected);

    // The whole message was read with the setting off, which is on again by the time that it has run. From 19 on it cannot be off.
    if harness::major() < 19 {
        client.run("SET standard_conforming_strings = off; SET escape_string_warning = off");
        client.run(r"RESET standard_conforming_strings; SELECT '\' s3cret \'' AS password");
        assert_eq!(texts(&mut session, client.pid).last().unwrap(), "SELECT $1 ...");
    }

    let log = server.log();
    for shown in expected {
        assert!(log.matches(&format!("; statement: {shown}\n")).count() >= 2, "{shown} in {log}");
    }
    let report: String = session.value("SELECT pg_waitaccum_report()");
    assert!(!log.contains("s3cret") && !report.contains("s3cret"), "{log}\n{report}");
}

#[test]
fn the_files_follow_the_data_directorys_group_access() {
    for (folders, files) in [(0o700, 0o600), (0o750, 0o640)] {
        let mut server = Server::create("pg_waitaccum.history_interval = 200ms");
        fs::set_permissions(server.data(), Permissions::from_mode(folders)).unwrap();
        server.launch();
        await_worker(&mut server.connect());
        server.stop(Shutdown::Fast);
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(&folder(&server)), folders);
        let history = fs::read_dir(folder(&server)).unwrap().map(|entry| entry.unwrap().path());
        let modes: Vec<u32> = history
            .chain([server.data().join("pg_stat/pg_waitaccum.stat")])
            .map(|path| mode(&path))
            .collect();
        assert!(modes.len() > 3 && modes.iter().all(|&mode| mode == files), "{modes:?}");
    }
}
