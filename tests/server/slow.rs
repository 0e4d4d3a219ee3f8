//! `pg_stat_waitaccum_slow` and `log_min_wait`.

use std::time::Instant;

use harness::{Server, Session, eventually, output_of, require, signal};

use crate::checks::is_close;
use crate::holding::{WallClock, hold_in_wait};
use crate::named::{self, PRELOAD_ORDERS};
use crate::wire::Wire;

const MARKS: &str = "waits->'Extension:Extension'->>'calls'";

/// `columns` of each listed statement that meets `filter`, oldest first.
fn listed(session: &mut Session, columns: &str, filter: &str) -> Vec<String> {
    session.column(&format!("SELECT concat_ws(' | ', {columns}) FROM pg_stat_waitaccum_slow WHERE {filter}"))
}

#[test]
fn only_statements_that_waited_long_enough_are_listed_and_idle_time_does_not_count() {
    let server = named::start(PRELOAD_ORDERS[0], "");
    let (mut session, mut client) = (server.connect(), server.connect());
    client.run("SET application_name = 'billing'");
    eventually(|| {
        named::forget(&mut session);
        client.run("BEGIN; SELECT pg_sleep(0.01)");
        std::thread::sleep(std::time::Duration::from_millis(150));
        client.run("SELECT count(*) FROM (SELECT generate_series(1, 3000000)) busy; COMMIT");
        let before = session.now();
        client.run("SELECT 1;\n /*own*/ SELECT pg_sleep(0.06), pg_sleep(0.06), mark(3) ; SELECT 2");
        let after = session.now();
        let columns = format!(
            "query, application_name, sqlstate, {MARKS}, worker_waits, userid::regrole,
             dbid = (SELECT oid FROM pg_database WHERE datname = 'postgres'),
             queryid IN (SELECT queryid FROM pg_stat_statements WHERE query LIKE '%mark%'),
             extract(epoch FROM ended_at) * 1e6 BETWEEN {before} + 120000 AND {after}"
        );
        let found = listed(&mut session, &columns, &format!("pid = {}", client.pid));
        let expected =
            "SELECT pg_sleep($1), pg_sleep($2), mark($3) | billing | 3 | {} | postgres | t | t | t";
        require!(found == [expected], "{found:?}");
        let row = &session.rows(
            "SELECT elapsed_us, not_waiting_us, (SELECT sum((value->>'times')::bigint)::bigint FROM jsonb_each(waits))
             FROM pg_stat_waitaccum_slow WHERE application_name = 'billing'",
        )[0];
        let [elapsed, not_waiting, waited] = [0, 1, 2].map(|column| row.get::<_, i64>(column));
        assert_eq!(elapsed, not_waiting + waited);
        require!(
            is_close(elapsed, after - before, 3) && waited >= 119_000,
            "{elapsed} in {}",
            after - before
        );
        Ok(())
    });

    for setting in
        ["pg_waitaccum.slow_min_wait = -1", "track_wait_timing = off", "pg_waitaccum.track = waits"]
    {
        client.run(&format!("RESET ALL; SET {setting}"));
        session.reset();
        client.run("SELECT pg_sleep(0.11)");
        assert!(listed(&mut session, "query", &format!("pid = {}", client.pid)).is_empty(), "{setting}");
    }
}

#[test]
fn each_statement_has_its_own_waits_and_its_own_commit_in_every_protocol() {
    let server = Server::start("pg_waitaccum.slow_min_wait = 0");
    let mut session = server.connect();
    session.run(
        "CREATE TABLE t (x int UNIQUE DEFERRABLE INITIALLY DEFERRED);
         CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM mark(100); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER late AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late()",
    );
    let mut wire = Wire::connect(&server);
    wire.statement("SELECT mark(1), immutable_mark(10)").statement("INSERT INTO t VALUES (1 + 0 * mark(2))");
    wire.sync().expect_ready(0);
    wire.parse("ready", "SELECT mark(3)").sync().expect_ready(0);
    wire.bind("", "ready").execute("", 0).bind("", "ready").execute("", 0).sync().expect_ready(0);
    wire.statement("INSERT INTO t VALUES (1)").sync().expect_ready(1);
    wire.statement("SELECT mark(4) AS fourth")
        .statement("nonsense")
        .statement("SELECT 'skipped'")
        .sync()
        .expect_ready(1);
    assert_eq!(
        listed(&mut session, &format!("query, {MARKS}, sqlstate"), &format!("pid = {}", wire.pid)),
        [
            "SELECT mark($1), immutable_mark($2) | 11",
            "INSERT INTO t VALUES ($1 + $2 * mark($3)) | 102",
            "SELECT mark($1)",
            "SELECT mark($1) | 3",
            "SELECT mark($1) | 3",
            "INSERT INTO t VALUES ($1) | 23505",
            "SELECT mark($1) AS fourth | 4",
            "nonsense | 42601",
        ]
    );

    let mut client = server.connect();
    client.run("BEGIN; INSERT INTO t VALUES (2); COMMIT; DO $$ BEGIN PERFORM mark(5); END $$; INSERT INTO t VALUES (3)");
    client.run("PREPARE p AS SELECT mark(6); EXECUTE p");
    assert_eq!(
        listed(&mut session, &format!("query, {MARKS}"), &format!("pid = {}", client.pid))[1..],
        [
            "BEGIN",
            "INSERT INTO t VALUES ($1)",
            "COMMIT | 100",
            "DO $1 | 5",
            "INSERT INTO t VALUES ($1) | 100",
            "PREPARE $1 AS SELECT mark($2)",
            "EXECUTE $1 | 6",
        ]
    );
}

#[test]
fn a_message_without_a_text_is_not_taken_for_the_commit_of_the_one_before() {
    let server = Server::start("pg_waitaccum.slow_min_wait = 0");
    let (mut session, mut holder, mut wire) = (server.connect(), server.connect(), Wire::connect(&server));
    session.run("CREATE TABLE t (x int)");
    wire.parse("cached", "TABLE t").sync().expect_ready(0);
    wire.statement("SELECT 1 AS a").bind("", "missing").sync().expect_ready(1);
    holder.run("BEGIN; LOCK t");
    wire.statement("SELECT 2 AS b").describe("cached").sync();
    session.wait_until_waiting(wire.pid, "relation");
    holder.run("COMMIT");
    wire.expect_ready(0);
    assert_eq!(
        listed(&mut session, "query, sqlstate, waits ? 'Lock:relation'", &format!("pid = {}", wire.pid)),
        ["TABLE t | f", "SELECT $1 AS a | f", "SELECT $1 AS b | f", "t"]
    );
    assert_eq!(
        session.sum("pg_stat_waitaccum_summary WHERE (phase, wait_event) = ('commit', 'relation')").calls,
        0
    );
}

#[test]
fn a_failed_statement_is_listed_with_its_sqlstate_and_the_wait_that_sank_it() {
    let mut server =
        Server::create("log_min_messages = panic\npg_waitaccum.slow_min_wait = 50ms\ndeadlock_timeout = 1d");
    let (server, mut clock) = WallClock::launch(&mut server);
    let (mut session, mut holder) = (server.connect(), server.connect());
    session.run("CREATE TABLE t ()");
    holder.run("BEGIN; LOCK t; SELECT pg_advisory_lock(1)");
    // Ends a wait by `cause` when it has lasted just long enough, and gives what is listed.
    let mut sink = |sent: Instant, pid: i32, event: &str, cause: i32| {
        hold_in_wait(&mut session, pid, event, 50);
        if cause == libc::SIGALRM {
            clock.skip_an_hour();
        }
        signal(pid, cause);
        let filter = format!("pid = {pid} AND waits ? 'Lock:{event}'");
        let [outcome, waited] =
            ["query, sqlstate, queryid <> 0", &format!("waits->'Lock:{event}'->>'times'")].map(|columns| {
                eventually(|| listed(&mut session, columns, &filter).pop().ok_or("none".into()))
            });
        assert!((50_000..sent.elapsed().as_micros()).contains(&waited.parse().unwrap()), "{waited}");
        outcome
    };

    let mut victim = server.connect();
    victim.run("SET lock_timeout = '1h'");
    let (sent, victim) = (Instant::now(), victim.spawn("SELECT 1; TABLE t"));
    assert_eq!(sink(sent, victim.pid, "relation", libc::SIGALRM), "SELECT $1; TABLE t | 55P03 | f");
    victim.fail();
    let (mut wire, sent) = (Wire::connect(server), Instant::now());
    wire.statement("SET lock_timeout = '1h'").statement("TABLE t").sync();
    assert_eq!(sink(sent, wire.pid, "relation", libc::SIGALRM), "TABLE t | 55P03 | f");
    wire.expect_ready(1);

    for (cause, sqlstate) in [(libc::SIGINT, "57014"), (libc::SIGTERM, "57P01")] {
        let (victim, sent) = (server.connect(), Instant::now());
        let victim = victim.spawn("SELECT pg_advisory_lock(1)");
        assert_eq!(
            sink(sent, victim.pid, "advisory", cause),
            format!("SELECT pg_advisory_lock($1) | {sqlstate} | t")
        );
        victim.fail();
    }

    let mut victim = server.connect();
    victim.run("SET deadlock_timeout = '1h'; SELECT pg_advisory_lock(2)");
    let holder = holder.spawn("SELECT pg_advisory_lock(2)");
    server.connect().wait_until_waiting(holder.pid, "advisory");
    let (sent, victim) = (Instant::now(), victim.spawn("SELECT pg_advisory_lock(1)"));
    assert_eq!(sink(sent, victim.pid, "advisory", libc::SIGALRM), "SELECT pg_advisory_lock($1) | 40P01 | t");
    victim.fail();
    holder.succeed();
}

#[test]
fn a_statement_whose_client_went_away_is_listed_as_failed() {
    let server = Server::start("pg_waitaccum.slow_min_wait = 50ms");
    let (mut session, mut wire) = (server.connect(), Wire::connect(&server));
    wire.statement("SELECT generate_series(1, 100000000)").sync();
    session.wait_until_waiting(wire.pid, "ClientWrite");
    session.run("SELECT pg_sleep(0.06)");
    drop(wire);
    let found = eventually(|| {
        listed(&mut session, "query, sqlstate", "waits ? 'Client:ClientWrite'").pop().ok_or("none".into())
    });
    assert_eq!(found, "SELECT generate_series($1, $2) | 08006");
}

#[test]
fn a_parallel_statement_is_slow_by_its_workers_waits() {
    let server = Server::start(
        "parallel_setup_cost = 0\nmin_parallel_table_scan_size = 0\nparallel_leader_participation = off",
    );
    let mut session = server.connect();
    session.run("CREATE TABLE t WITH (parallel_workers = 2) AS SELECT generate_series(1, 3000) AS x");
    session.run("SELECT count(*) FROM t WHERE mark(1) + x > 0 AND (x > 1 OR pg_sleep(0.11 * x) IS NULL)");
    let columns = "worker_waits->'Extension:Extension'->>'calls', worker_waits ? 'Timeout:PgSleep', waits ? 'Timeout:PgSleep'";
    assert_eq!(listed(&mut session, columns, "query LIKE 'SELECT count%'"), ["3000 | t | f"]);
}

#[test]
fn text_is_cut_between_characters_and_reads_from_any_encoding() {
    let server = Server::start("pg_waitaccum.slow_min_wait = 0");
    let encodings = ["UTF8", "LATIN1", "EUC_JP", "SQL_ASCII"];
    let mut sessions = encodings.map(|encoding| {
        server
            .connect()
            .run(&format!("CREATE DATABASE \"{encoding}\" ENCODING '{encoding}' TEMPLATE template0"));
        let mut session = server.connect_as("postgres", encoding);
        session.run("CREATE EXTENSION pg_waitaccum");
        session
    });
    const START: &str = "SELECT $1 AS text, $2 AS ";
    let sql = |name: &str| format!("SELECT 1 AS text, 2 AS {name}");
    let long = sql(&format!("日{}", ", 3 AS 日日日日日日日日日日, 3".repeat(100)));
    for (writer, sql) in [(0, &sql("é日😀")), (1, &sql("ÿ")), (0, &long), (2, &long)] {
        sessions[writer].run(sql);
    }
    let raw = std::os::unix::ffi::OsStringExt::from_vec([sql("").as_bytes(), b"\xff"].concat());
    output_of(server.client("psql").args(["SQL_ASCII", "-c"]).arg::<std::ffi::OsString>(raw));

    for (session, [mixed, latin, kanji]) in
        sessions.iter_mut().zip([["é日😀", "ÿ", "日"], ["é??", "ÿ", "?"], ["é日?", "ÿ", "日"]])
    {
        let texts = listed(
            session,
            &format!("substr(query, {})", START.len() + 1),
            &format!("starts_with(query, '{START}')"),
        );
        assert_eq!(texts[..2], [mixed, latin]);
        let whole = (3..203).step_by(2).fold(kanji.to_owned(), |text, number| {
            text + &format!(", ${number} AS {}, ${}", kanji.repeat(10), number + 1)
        });
        // The character takes three bytes in UTF8, and two in EUC_JP.
        for (text, bytes) in texts[2..4].iter().zip([3, 2]) {
            let length = START.len() + text.chars().count() + text.matches(kanji).count() * (bytes - 1);
            assert!(
                whole.starts_with(text.trim_end_matches([' ', '.'])) && (980..=1024).contains(&length),
                "{length}: {text}"
            );
        }
        assert_eq!(texts[4].chars().count(), 1);
        assert!(session.value::<String>("SELECT pg_waitaccum_report()").contains("Slow statements"));
    }
}

#[test]
fn a_logged_statement_stays_on_its_line() {
    let server = Server::start("pg_waitaccum.log_min_wait = 20ms");
    let mut client = server.connect();
    client.error("SELECT pg_sleep(0.03), 1 / (random() * 0)::int");
    client.run("SELECT pg_sleep(0.03) AS \"%s%n\nFATAL: forged\r\x1b[2J\"");
    let log = server.log();
    let lines: Vec<&str> = log.lines().filter(|line| line.contains("Timeout:PgSleep calls=")).collect();
    let [failed, odd] = lines[..] else { panic!("{log}") };
    assert!(
        failed.ends_with("; sqlstate: 22012; statement: SELECT pg_sleep($1), $2 / (random() * $3)::int"),
        "{log}"
    );
    assert!(odd.ends_with(r#"; statement: SELECT pg_sleep($1) AS "%s%n\nFATAL: forged\r\x1b[2J""#), "{log}");
}

#[test]
fn other_roles_see_nothing_of_it_and_the_last_thousand_are_kept() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run(
        "CREATE ROLE one LOGIN; CREATE ROLE other LOGIN; CREATE ROLE monitor LOGIN IN ROLE pg_read_all_stats",
    );
    let mut sessions = ["one", "other", "monitor"].map(|role| server.connect_as(role, "postgres"));
    sessions[0].run("SELECT pg_sleep(0.11)");
    assert_eq!(
        sessions.each_mut().map(|session| listed(session, "query", "query LIKE '%sleep%'").len()),
        [1, 0, 1]
    );
    assert!(
        sessions[0].error("SET pg_waitaccum.slow_min_wait = -1").message().starts_with("permission denied")
    );

    session.run("SET pg_waitaccum.slow_min_wait = 0");
    session.run(&(0..1100).map(|number| format!("SELECT 1 AS n{number};")).collect::<String>());
    let expected: Vec<String> = (100..1100).map(|number| format!("SELECT $1 AS n{number}")).collect();
    assert_eq!(listed(&mut sessions[2], "query", "true"), expected);
}
