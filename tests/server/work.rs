//! The counters of `pg_waitaccum_queries()`. The witness is `pg_stat_statements`.

use std::io::{Read, Write};

use harness::{Server, Session};

use crate::blocking::{crash, named};
use crate::history;
use crate::named::PRELOAD_ORDERS;
use crate::wire::Wire;

pub const QUERIES: &str = "pg_waitaccum_queries('-infinity')";
const OURS: &str = "sum(rows), sum(shared_blks_hit), sum(shared_blks_read), sum(shared_blks_dirtied),
    sum(shared_blks_written), sum(temp_bytes), sum(wal_bytes), sum(wal_fpi)";

/// It has a table `big` that is larger than the buffers.
fn start(preload: &str, track: &str) -> Server {
    let server = history::start(&format!(
        "shared_preload_libraries = '{preload}'\npg_stat_statements.track = {track}\nshared_buffers = 2MB\nwork_mem = 64kB"
    ));
    server.connect().run(
        "CREATE EXTENSION pg_stat_statements;
         CREATE TABLE big AS SELECT id, repeat('x', 100) AS pad FROM generate_series(1, 30000) id;
         CREATE INDEX ON big (id); ANALYZE big; CHECKPOINT",
    );
    server
}

/// The sums of the counters of our queries that match `pattern`.
#[track_caller]
fn ours(session: &mut Session, pattern: &str) -> Vec<i64> {
    session.value(&format!("SELECT ARRAY[{OURS}]::int8[] FROM {QUERIES} WHERE query ~ '{pattern}'"))
}

#[track_caller]
fn theirs(session: &mut Session, condition: &str) -> Vec<i64> {
    let counters = OURS.replace("temp_bytes", "temp_blks_written * 8192");
    session.value(&format!("SELECT ARRAY[{counters}]::int8[] FROM pg_stat_statements WHERE {condition}"))
}

#[test]
fn rows_blocks_and_wal_are_those_of_pg_stat_statements() {
    for preload in PRELOAD_ORDERS {
        let mut server = start(preload, "top");
        let (mut client, mut wire) = (server.connect(), Wire::connect(&server));
        client.run(
            "CREATE TABLE log (id int PRIMARY KEY); SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
             SET min_parallel_table_scan_size = 0",
        );
        let statements = [
            ("AS by_key", "SELECT pad AS by_key FROM big WHERE id = 5"),
            ("AS spill", "SELECT pad AS spill FROM big ORDER BY pad, -id"),
            ("AS in_parallel", "SELECT count(*) AS in_parallel FROM big WHERE pad <> ''"),
            ("^UPDATE big", "UPDATE big SET pad = 'y' WHERE id % 7 = 0"),
            ("^INSERT INTO log", "INSERT INTO log SELECT generate_series(1, 9000) ON CONFLICT DO NOTHING"),
            ("^WITH gone", "WITH gone AS (DELETE FROM log WHERE id > 8000) SELECT 1"),
            ("^CREATE INDEX ON log", "CREATE INDEX ON log (id)"),
            ("^VACUUM big", "VACUUM big"),
        ];
        for _ in 0..3 {
            statements.iter().for_each(|(_, sql)| client.run(sql));
        }
        let mut copy = client.client.copy_in("COPY log FROM STDIN").unwrap();
        (10_000..12_000).for_each(|id| writeln!(copy, "{id}").unwrap());
        copy.finish().unwrap();
        client.client.copy_out("COPY big TO STDOUT").unwrap().read_to_end(&mut Vec::new()).unwrap();
        wire.parse("p", "SELECT id AS prepared FROM big WHERE id < $1").sync().expect_ready(0);
        (0..8).for_each(|_| wire.bind_with("", "p", &["300"]).execute("", 0).sync().expect_ready(0));

        let patterns =
            || statements.iter().map(|&(it, _)| it).chain(["^COPY log", "^COPY big", "AS prepared"]);
        let expected = Vec::from_iter(patterns().map(|it| theirs(&mut client, &format!("query ~ '{it}'"))));
        for counter in 0..expected[0].len() {
            assert!(expected.iter().any(|all| all[counter] != 0), "nothing has counter {counter}");
        }
        let workers = r#"pg_waitaccum_top(filter => '{"backend_type": "parallel worker"}')"#;
        assert!(
            client
                .value::<bool>(&format!("SELECT EXISTS (SELECT FROM {workers} WHERE label ~ 'in_parallel')"))
        );
        let mut session = crash(&mut server);
        for (pattern, expected) in patterns().zip(expected) {
            assert_eq!(ours(&mut session, pattern), expected, "{pattern}, with {preload}");
        }
    }
}

#[test]
fn a_cursor_has_the_work_of_its_declare_and_its_fetches() {
    let server = start(PRELOAD_ORDERS[0], "top");
    let mut session = server.connect();
    session.run("BEGIN; DECLARE c CURSOR FOR SELECT pad AS fetched FROM big ORDER BY -id");
    ["FETCH 100 c", "MOVE 50 c", "FETCH ALL c", "COMMIT"].into_iter().for_each(|sql| session.run(sql));
    let expected = theirs(&mut session, "query ~ '^(DECLARE|FETCH|MOVE)'");
    assert!(expected[0] == 29_950 && expected[5] != 0, "{expected:?}");
    assert_eq!(ours(&mut session, "AS fetched"), expected);
    assert_eq!(
        session.value::<i64>(&format!("SELECT executions FROM {QUERIES} WHERE query ~ 'AS fetched'")),
        1
    );
}

#[test]
fn a_nested_statements_work_is_counted_once_and_under_itself() {
    let server = start(PRELOAD_ORDERS[1], "all");
    let mut session = server.connect();
    session.run(
        "CREATE TABLE log (id int PRIMARY KEY);
         CREATE FUNCTION visit(key int) RETURNS int LANGUAGE plpgsql AS $$
         BEGIN
             UPDATE big AS nest_update SET pad = 'z' WHERE id = key;
             BEGIN
                 INSERT INTO log AS nest_insert VALUES (key % 20);
             EXCEPTION WHEN unique_violation THEN NULL;
             END;
             PERFORM count(*) AS nest_count FROM big WHERE id < key;
             RETURN key;
         END $$",
    );
    session.run("SELECT visit(id) AS nest_outer FROM big WHERE id % 500 = 0");
    for leaf in ["nest_update", "nest_count"] {
        assert_eq!(
            ours(&mut session, leaf),
            theirs(&mut session, &format!("query ~ '{leaf}' AND NOT toplevel"))
        );
    }
    let (all, top) = (ours(&mut session, "nest_"), theirs(&mut session, "query ~ '^SELECT visit'"));
    assert_eq!(all[1..], top[1..]);
    assert_eq!(ours(&mut session, "nest_outer")[0], top[0]);
    let figures: String = session.value(&format!(
        "SELECT concat_ws(' ', executions, rows, p99_us IS NULL, errors) FROM {QUERIES} WHERE query ~ 'nest_insert'"
    ));
    assert_eq!(figures, "60 1 t {}");
}

#[test]
fn a_long_statement_shows_its_work_while_it_runs_and_after_it_has_failed() {
    let server = start(PRELOAD_ORDERS[0], "top");
    let (mut session, mut backfill) = (server.connect(), named(&server, "backfill"));
    backfill.run("CREATE TABLE log (id int)");
    let before: String = session.value("SELECT pg_current_wal_insert_lsn()::text");
    let running = backfill
        .spawn("INSERT INTO log SELECT generate_series(1, 2000000000) FROM (SELECT pg_sleep(0)) first");
    let figure = |column| {
        format!(
            r#"(SELECT {column} FROM pg_waitaccum_queries(filter => '{{"application": "backfill"}}') WHERE query ~ '^INSERT')"#
        )
    };
    session.wait_until(&format!("{} > 0", figure("wal_bytes")));
    session.cancel(running);
    // The log also has the headers of its pages, and the padding of its records.
    let share: f64 = session.value(&format!(
        "SELECT {} / (pg_current_wal_insert_lsn() - '{before}')::float8",
        figure("wal_bytes")
    ));
    assert!((0.85..1.0).contains(&share), "{share}");
    assert_eq!(
        session.value::<String>(&format!("SELECT {}", figure("rows || ' ' || errors"))),
        r#"0 {"57014": 1}"#
    );
}

#[test]
fn a_query_has_the_times_and_the_ids_of_its_statements() {
    let server = start(PRELOAD_ORDERS[0], "top");
    let mut session = server.connect();
    for tenant in 0..12 {
        session.run(&format!("CREATE SCHEMA t{tenant}; CREATE TABLE t{tenant}.orders (id int); SET search_path = t{tenant}, public"));
        session.run("INSERT INTO orders SELECT mark(2)");
    }
    let differences: Vec<String> = session.column(&format!(
        r#"WITH q AS (SELECT * FROM {QUERIES} WHERE query ~ '^INSERT INTO orders'),
                phases AS (SELECT p.* FROM q, pg_waitaccum_top('-infinity', by => 'phase', filter => jsonb_build_object('query', q.key)) p)
           SELECT what FROM q JOIN pg_waitaccum_top('-infinity', by => 'query') top USING (key), LATERAL (VALUES
             ('total', total_us = times AND q.waits = top.waits AND q.waits #>> '{{Extension:Extension, calls}}' = '24'),
             ('executions', executions = 12),
             ('plan', plan_us = (SELECT times FROM phases WHERE key = 'plan')),
             ('commit', commit_us = (SELECT times FROM phases WHERE key = 'commit')),
             ('plans', plans = 1),
             ('ids', queryids <@ ARRAY(SELECT queryid FROM pg_stat_statements WHERE query ~ '^INSERT INTO orders')
                 AND cardinality(queryids) = (SELECT least(count(*), 10) FROM pg_stat_statements WHERE query ~ '^INSERT INTO orders'))
           ) checks (what, holds) WHERE holds IS NOT TRUE
           UNION ALL SELECT 'no row' WHERE NOT EXISTS (SELECT FROM q)"#
    ));
    assert!(differences.is_empty(), "{differences:?}");
}

#[test]
fn work_is_exact_where_statements_and_tags_outnumber_a_sessions_handles() {
    let server = start(PRELOAD_ORDERS[0], "top");
    let mut session = server.connect();
    for turn in 0..1500 {
        let padding = ", 1".repeat(turn % 90);
        session.run(&format!("SET pg_waitaccum.tag = 'tenant {}'", turn % 7));
        session.run(&format!("SELECT id AS many{padding} FROM big WHERE id <= {}", turn % 7));
    }
    assert_eq!(ours(&mut session, "AS many"), theirs(&mut session, "query ~ 'AS many'"));
    let of_tag = |function| {
        format!(r#"{function}('-infinity', filter => '{{"tag": "tenant 3"}}') WHERE query ~ 'AS many'"#)
    };
    let figures: Vec<i64> = session.value(&format!(
        "SELECT ARRAY[sum(executions), sum(rows), (SELECT sum(executions) FROM {})]::int8[] FROM {}",
        of_tag("pg_waitaccum_plans"),
        of_tag("pg_waitaccum_queries")
    ));
    assert_eq!(figures, [214, 3 * 214, 214]);
}

#[test]
fn an_open_session_counts_work_from_when_history_is_turned_on() {
    let server = Server::start("pg_waitaccum.history_interval = 0");
    let (mut session, sql) = (server.connect(), "SELECT generate_series(1, 7) AS switched");
    session.run(sql);
    session.alter_system("history_interval", "200ms");
    history::await_worker(&mut session);
    session.run(sql);
    assert_eq!(ours(&mut session, "AS switched")[0], 7);
}
