//! Processes that cannot have more memory, as under `vm.overcommit_memory = 2`.

use std::collections::BTreeSet;
use std::fs;

use harness::{Server, Session, Shutdown, eventually, output_of, program, require, unprivileged};
use postgres::error::SqlState;

use crate::history::{ALL, await_worker, marks, start, worker_pid};

const LARGE: &str = "pg_waitaccum.max = 1000000";
const MARKS: &str = "pg_stat_waitaccum_statements WHERE wait_event = 'Extension'";
const MEGABYTE: u64 = 1 << 20;

/// Runs so many different statements, each with one mark.
fn flood(session: &mut Session, count: i64) {
    session.run(&format!(
        "DO $$ BEGIN FOR number IN 1..{count} LOOP
             EXECUTE 'SELECT mark(1)' || replace(replace(number::bit(16)::text, '0', ', 0'), '1', ', true');
         END LOOP; END $$"
    ));
}

fn private_bytes(pid: i32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmData:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
}

/// Lets a process have so many more bytes than it has, or any number.
fn allow(pid: i32, more: Option<u64>) {
    let limit = more.map_or("unlimited".into(), |more| (private_bytes(pid) + more).to_string());
    output_of(unprivileged("prlimit").args([format!("--pid={pid}"), format!("--data={limit}:")]));
}

#[test]
fn statements_spill_as_work_mem_says_whatever_max_is() {
    let server = Server::start(&format!("{LARGE}\nlog_temp_files = 0\nwork_mem = 256kB"));
    flood(&mut server.connect(), 20_000);
    let mut reader = server.connect();
    allow(reader.pid, Some(10 * MEGABYTE));
    assert_eq!(reader.amounts("queryid", MARKS).len(), 20_000);
    assert!(server.log().contains("temporary file"));
}

#[test]
fn a_reader_gets_the_right_answer_or_53200_and_lives() {
    let mut server = start("work_mem = 64kB");
    flood(&mut server.connect(), 4000);
    server.configure("pg_waitaccum.history_interval = 0");
    server.stop(Shutdown::Fast);
    let mut command = program("postgres");
    command.env("RUST_BACKTRACE", "1");
    server.launch_with(command);
    let marks = format!("SELECT mark(0), '{}';", "x".repeat(900)).repeat(1100);
    server.connect().run(&format!("SET pg_waitaccum.slow_min_wait = 0; {marks}"));
    let readings = [
        "SELECT calls::text FROM pg_stat_waitaccum WHERE wait_event = 'Extension'".into(),
        format!("SELECT sum(calls)::text FROM {MARKS}"),
        format!("SELECT sum(calls)::text FROM {ALL} WHERE wait_event = 'Extension'"),
        "SELECT pg_waitaccum_report('-infinity', 'infinity')".into(),
        "SELECT md5(pg_waitaccum_report('-infinity', 'infinity', format => 'html'))".into(),
        "SELECT max(label) FROM pg_waitaccum_top('-infinity')".into(),
        "SELECT count(*)::text FROM pg_waitaccum_diff('2020-01-01', '100 years')".into(),
        "SELECT count(*)::text FROM pg_waitaccum_slow('-infinity')".into(),
        "SELECT count(*)::text FROM pg_waitaccum_marks('-infinity')".into(),
        "SELECT count(*)::text FROM pg_waitaccum_blocking('-infinity')".into(),
        "SELECT count(*)::text FROM pg_waitaccum_roots('-infinity')".into(),
        "SELECT count(pg_waitaccum_query(id))::text FROM generate_series(1, 3) id".into(),
        "SELECT (count(*) > 0)::text FROM pg_stat_waitaccum_backends".into(),
        "SELECT status FROM pg_stat_waitaccum_info".into(),
        "SELECT (count(*) > 0)::text FROM pg_stat_waitaccum_summary".into(),
        "SELECT (count(*) > 0)::text FROM pg_stat_waitaccum_histogram".into(),
        "SELECT count(*)::text FROM pg_waitaccum_sites()".into(),
        "SELECT count(*)::text FROM pg_stat_waitaccum_slow".into(),
        "EXPLAIN (ANALYZE, WAITS, COSTS off, TIMING off) SELECT".into(),
    ];
    for sql in &readings {
        let first_line = |rows: Vec<postgres::Row>| rows[0].get::<_, String>(0);
        let (mut reader, mut refusals) = (server.connect(), BTreeSet::new());
        let answer = (0..400).find_map(|step| {
            allow(reader.pid, Some(step * MEGABYTE / 8));
            let outcome = reader.client.query_typed(sql, &[]);
            let error = outcome.as_ref().err().map(|error| error.as_db_error().expect(sql));
            refusals.extend(error.map(|error| (error.code().code().to_owned(), error.severity().to_owned())));
            outcome.ok().map(first_line)
        });
        assert_eq!(refusals, [(SqlState::OUT_OF_MEMORY.code().into(), "ERROR".into())].into(), "{sql}");
        assert_eq!(answer, Some(first_line(server.connect().rows(sql))), "{sql}");
    }
}

#[test]
fn a_slow_statement_is_logged_when_malloc_has_nothing() {
    let server = Server::start("pg_waitaccum.log_min_wait = 5ms");
    let mut session = server.connect();
    session.run("CREATE FUNCTION eat_memory() RETURNS void AS 'glutton' LANGUAGE C");
    session.run("SELECT pg_sleep(0.01), eat_memory()");
    eventually(|| {
        require!(server.log().contains("statement: SELECT pg_sleep($1), eat_memory()"), "no entry");
        Ok(())
    });
}

#[test]
fn the_worker_says_so_once_and_keeps_whole_totals_until_it_has_memory_again() {
    let server = start(LARGE);
    let (mut session, worker) = (server.connect(), worker_pid(&server));
    allow(worker, Some(0));
    flood(&mut session, 15_000);
    await_worker(&mut session);
    assert_eq!(marks(&mut session), 15_000);
    assert!(session.sum(&format!("{ALL} WHERE wait_event = 'Extension' AND queryid = 0")).calls > 0);

    allow(worker, None);
    await_worker(&mut session);
    session.run("SELECT mark(7)");
    assert_eq!(
        session.sum(&format!("{ALL} WHERE wait_event = 'Extension' AND toplevel AND queryid <> 0")).calls,
        7
    );
    assert_eq!((marks(&mut session), worker_pid(&server)), (15_007, worker));
    assert_eq!(server.log().matches("history worker is out of memory").count(), 1);
}

#[test]
fn the_worker_begins_new_files_while_it_has_no_memory() {
    let server = start("pg_waitaccum.history_size = 64kB");
    let mut session = server.connect();
    allow(worker_pid(&server), Some(0));
    flood(&mut session, 15_000);
    let files = || {
        let folder = fs::read_dir(server.data().join("pg_stat_tmp/pg_waitaccum")).unwrap();
        folder
            .map(|entry| entry.unwrap().file_name())
            .filter(|name| name.to_string_lossy().ends_with(".periods"))
    };
    let before: BTreeSet<_> = files().collect();
    eventually(|| {
        flood(&mut session, 300);
        require!(files().filter(|name| !before.contains(name)).count() >= 2, "only {before:?}");
        Ok(())
    });
    assert!(!server.log().contains("could not write history"), "{}", server.log());
}

#[test]
fn totals_are_saved_and_restored_in_little_memory_and_without_any_the_server_goes_on() {
    let mut server = Server::start(LARGE);
    flood(&mut server.connect(), 15_000);
    allow(server.pid(), Some(8 * MEGABYTE));
    assert!(server.stop(Shutdown::Fast).success());

    // Less than a place for each of `max` rows would take.
    let mut command = unprivileged("prlimit");
    command.arg(format!("--data={}", 96 * MEGABYTE)).arg(program("postgres").get_program());
    server.launch_with(command);
    assert_eq!(server.connect().amounts("queryid", MARKS).len(), 15_000);

    allow(server.pid(), Some(0));
    assert!(server.stop(Shutdown::Fast).success());
    assert!(server.log().contains("pg_waitaccum.stat\": out of memory"), "{}", server.log());
}
