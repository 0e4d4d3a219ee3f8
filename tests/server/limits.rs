//! Fixed memory, and errors that pass through.

use harness::{Server, Session};

use crate::checks::assert_views_add_up;

fn private_kilobytes(pid: i32) -> i64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// Each number's digits choose operators and types, which gives it a query id of its own.
fn run_distinct(session: &mut Session, numbers: std::ops::Range<u32>) {
    const TERMS: [&str; 8] = ["1", "1.0", "true", "'a'", "1+1", "1-1", "1*1", "null::int8"];
    let numbers: Vec<u32> = numbers.collect();
    for batch in numbers.chunks(100) {
        let statement = |number: &u32| {
            let terms: Vec<&str> = (0..6).map(|digit| TERMS[(number >> (3 * digit)) as usize % 8]).collect();
            format!("SELECT mark(1), {};", terms.join(","))
        };
        session.run(&batch.iter().map(statement).collect::<String>());
    }
}

#[test]
fn two_hundred_thousand_statements_evict_the_light_rows_and_grow_no_process() {
    let server = Server::start("");
    let (mut session, mut worker) = (server.connect(), server.connect());
    // A new process's latch is set, which would split the long sleep in two.
    worker.run("SELECT pg_sleep(0.01)");
    worker.run("SELECT pg_sleep(0.3)");
    let heavy = "pg_stat_waitaccum_statements WHERE wait_event = 'PgSleep' AND NOT evicted";
    let before = session.sum(heavy);
    run_distinct(&mut worker, 0..20_000);
    let size = private_kilobytes(worker.pid);
    run_distinct(&mut worker, 20_000..200_000);

    assert!(private_kilobytes(worker.pid) - size < 256, "{size} kB became {}", private_kilobytes(worker.pid));
    assert!(before.times >= 300_000);
    assert_eq!(session.sum(heavy), before);
    let rows: i64 = session.value("SELECT count(*) FROM pg_stat_waitaccum_statements WHERE NOT evicted");
    assert!((19_000..=20_000).contains(&rows), "{rows}");
    assert!(session.value::<i64>("SELECT evictions FROM pg_stat_waitaccum_info") >= 180_000);
    assert_eq!(session.sum("pg_stat_waitaccum_statements WHERE wait_event = 'Extension'").calls, 200_000);
    let evicted: String = session.value(
        "SELECT concat_ws(' ', userid, dbid, queryid, top_queryid, backend_type, phase, calls >= 180000)
         FROM pg_stat_waitaccum_statements WHERE evicted AND wait_event = 'Extension'",
    );
    assert_eq!(evicted, "0 0 0 0 client backend execute t");
    assert_views_add_up(&mut session);
}

#[test]
fn an_error_arrives_as_it_does_from_a_stock_server() {
    let errors = |settings: &str| {
        let server = Server::start(settings);
        let mut session = server.connect();
        session.run(
            "CREATE TABLE keyed (x int CONSTRAINT key PRIMARY KEY INITIALLY DEFERRED);
             CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE sql; END $$;
             CREATE FUNCTION full_error() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
               RAISE 'message' USING ERRCODE = 'ZZ123', DETAIL = 'detail', HINT = 'hint', SCHEMA = 'schema',
                 TABLE = 'table', COLUMN = 'column', DATATYPE = 'type', CONSTRAINT = 'constraint';
             END $$",
        );
        let failures = [
            "SELECT full_error()",
            "SELECT missing FROM keyed",
            "SELECT 1 / 0",
            "INSERT INTO keyed VALUES (NULL)",
            "INSERT INTO keyed VALUES (1), (1)",
            "CREATE TABLE keyed ()",
            "EXECUTE missing",
            "EXPLAIN (MISSING) SELECT 1",
        ];
        failures.map(|sql| [session.error(sql), session.error(&format!("SELECT run($${sql}$$)"))])
    };
    assert_eq!(errors(""), errors("shared_preload_libraries = ''"));
}

#[test]
fn sql_recurses_at_least_as_deep_as_with_pg_stat_statements() {
    let depths = |library: &str| {
        let server = Server::start(&format!("shared_preload_libraries = '{library}'"));
        let mut session = server.connect();
        session.run("CREATE SEQUENCE depth");
        let step = "SELECT descend() WHERE nextval('depth') > 0";
        [("sql", step.into()), ("plpgsql", format!("BEGIN RETURN ({step}); END"))].map(|(language, body)| {
            session.run(&format!(
                "ALTER SEQUENCE depth RESTART;
                 CREATE OR REPLACE FUNCTION descend() RETURNS int LANGUAGE {language} AS $$ {body} $$"
            ));
            assert_eq!(session.error("SELECT descend()").message(), "stack depth limit exceeded");
            session.value::<i64>("SELECT last_value FROM depth")
        })
    };
    let (ours, theirs) = (depths("pg_waitaccum"), depths("pg_stat_statements"));
    assert!(ours[0] >= theirs[0] && ours[1] >= theirs[1], "{ours:?} against {theirs:?}");
}

#[test]
fn a_new_kind_of_worker_has_its_name_after_any_number_of_others_and_their_waits_stay() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run("SELECT lab_run_worker('job ' || n) FROM generate_series(1, 1500) n");
    let marks = "pg_stat_waitaccum_summary WHERE wait_event = 'Extension'";
    assert_eq!(session.sum(&format!("{marks} AND backend_type = 'job 1500'")).calls, 1);
    assert_eq!(session.sum(&format!("{marks} AND backend_type ~ '^(job|background worker$)'")).calls, 1500);
    assert_views_add_up(&mut session);
}
