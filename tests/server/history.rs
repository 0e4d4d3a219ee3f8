//! The history worker and `pg_waitaccum_history()`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use harness::{Server, Session, Shutdown, eventually, program, require, signal, write_file};
use postgres::error::SqlState;

use crate::checks::is_close;
use crate::faults::stop_process;
use crate::full_disk::Disk;

pub const ALL: &str = "pg_waitaccum_history('-infinity', 'infinity')";

pub fn start(settings: &str) -> Server {
    let server =
        Server::start(&format!("pg_waitaccum.history_interval = 200ms\ndeadlock_timeout = 1h\n{settings}"));
    await_worker(&mut server.connect());
    server
}

/// Until a period that began after this call is on disk.
pub fn await_worker(session: &mut Session) {
    let now: String = session.value("SELECT clock_timestamp()::text");
    session.wait_until(&format!(
        "(SELECT count(DISTINCT period_start) > 1 FROM {ALL} WHERE period_start > '{now}')"
    ));
}

pub fn marks(session: &mut Session) -> i64 {
    session.sum(&format!("{ALL} WHERE wait_event = 'Extension'")).calls
}

pub fn folder(server: &Server) -> PathBuf {
    server.data().join("pg_stat_tmp/pg_waitaccum")
}

pub fn worker_pid(server: &Server) -> i32 {
    server.child_titled("pg_waitaccum history")
}

/// No period overlaps another, repeats a key, or holds more time than its processes had.
#[track_caller]
fn assert_orderly(session: &mut Session) {
    let faults: Vec<String> = session.column(&format!(
        "WITH h AS (SELECT * FROM {ALL})
         SELECT 'overlap at ' || period_start FROM (
             SELECT period_start, lag(period_end) OVER (ORDER BY period_start, period_end) AS previous_end
             FROM h GROUP BY period_start, period_end) p WHERE period_start < previous_end
         UNION ALL SELECT h::text FROM h WHERE period_end <= period_start OR calls < 0 OR times < 0
             OR times > (extract(epoch FROM period_end - period_start) + 1) * 1e6 * 30
         UNION ALL SELECT 'twice: ' || wait_event FROM h
             GROUP BY period_start, userid, dbid, queryid, toplevel, top_queryid, backend_type, phase, wait_event_type, wait_event
             HAVING count(*) > 1"
    ));
    assert!(faults.is_empty(), "{faults:?}");
}

#[test]
fn a_lock_pile_up_shows_in_the_periods_in_which_it_lasts() {
    let server = start("");
    let (mut session, mut holder) = (server.connect(), server.connect());
    session.run("CREATE TABLE t (); PREPARE known AS TABLE t");
    eventually(|| {
        let since: String = session.value("SELECT clock_timestamp()::text");
        let before = session.total("relation");
        holder.run("BEGIN; LOCK t");
        let victims = ["TABLE t", "TABLE t", "BEGIN; LOCK t IN ACCESS SHARE MODE; END"]
            .map(|sql| server.connect().spawn(sql));
        victims.iter().for_each(|victim| session.wait_until_waiting(victim.pid, "relation"));
        let from: String = session.value("SELECT clock_timestamp()::text");
        let to: String = session.value("SELECT clock_timestamp()::text FROM pg_sleep(1)");
        holder.run("COMMIT");
        victims.into_iter().for_each(|victim| _ = victim.succeed());

        let locks = format!("{ALL} WHERE wait_event = 'relation' AND period_end > '{since}'");
        let (after, in_history) = (session.total("relation"), session.sum(&locks));
        let sessions: Vec<f64> = session.column(&format!(
            "SELECT (sum(times) / extract(epoch FROM period_end - period_start) / 1e6)::float8 FROM {locks}
             AND period_start > '{from}' AND period_end < '{to}' GROUP BY period_start, period_end"
        ));
        assert_eq!(session.sum(&format!("{ALL} WHERE wait_event = 'relation'")).calls, after.calls);
        require!(is_close(in_history.times, after.times - before.times, 1), "{in_history:?} of {after:?}");
        require!(
            sessions.len() >= 3 && sessions.iter().all(|average| (2.94..3.06).contains(average)),
            "{sessions:?}"
        );
        Ok(())
    });
    assert_orderly(&mut session);
}

#[test]
fn a_window_gives_whole_periods_and_the_unfinished_one() {
    let server = Server::start("pg_waitaccum.history_interval = 1d");
    let mut session = server.connect();
    session.wait_until(&format!("EXISTS (SELECT FROM {ALL})"));
    session.run("CREATE ROLE other LOGIN; SELECT mark(3)");
    let mut other = server.connect_as("other", "postgres");
    other.run("SELECT mark(20)");
    for (window, calls) in [
        ("now()", 23),
        ("NULL", 23),
        ("now() - interval '1 h', now()", 23),
        ("'2001-01-01', '2002-01-01'", 0),
        ("'2999-01-01', 'infinity'", 0),
    ] {
        assert_eq!(
            session.sum(&format!("pg_waitaccum_history({window}) WHERE wait_event = 'Extension'")).calls,
            calls,
            "{window}"
        );
    }
    assert_eq!(marks(&mut other), 20);
    assert!(session.value::<bool>(&format!(
        "SELECT count(*) = 2 FROM {ALL} JOIN pg_stat_waitaccum_statements
         USING (userid, dbid, queryid, toplevel, top_queryid, backend_type, phase, wait_event_type, wait_event, calls, times)
         WHERE wait_event = 'Extension'"
    )));
    let error = session.error("SELECT pg_waitaccum_history('2002-01-01', '2001-01-01')");
    assert_eq!(
        (error.code(), error.message()),
        (&SqlState::INVALID_PARAMETER_VALUE, "\"since\" is after \"until\"")
    );
}

#[test]
fn it_survives_resets_restarts_and_crashes_with_nothing_lost_or_doubled() {
    let mut server = start("");
    server.expect_crash();
    server.connect().run("SELECT mark(1); SELECT pg_waitaccum_reset(); SELECT mark(2)");
    server.restart();
    let mut session = server.connect();
    await_worker(&mut session);
    session.run("SELECT mark(4)");
    await_worker(&mut session);
    signal(worker_pid(&server), libc::SIGKILL);
    eventually(|| session.client.batch_execute("").err().map(drop).ok_or("no crash yet".into()));

    let mut session = server.connect();
    await_worker(&mut session);
    session.run("SELECT mark(8)");
    await_worker(&mut session);
    server.stop(Shutdown::Immediate);
    server.launch();
    let mut session = server.connect();
    await_worker(&mut session);
    assert_eq!(marks(&mut session), 15);
    assert_orderly(&mut session);
    assert_eq!(session.value::<String>("SELECT pg_waitaccum_report()").matches("\nGap:").count(), 3);
}

#[test]
fn under_load_with_evictions_and_resets_it_adds_up() {
    let server = start("pg_waitaccum.max = 100");
    let mut session = server.connect();
    let script: String = (1..=80).map(|width| format!("SELECT mark(1){};\n", ", 0".repeat(width))).collect();
    let script = server.script("many", &script);
    let before = marks(&mut session);
    for _ in 0..3 {
        server.pgbench(&format!("{script} -c 4 -t 60"));
        assert!(session.value::<i64>("SELECT evictions FROM pg_stat_waitaccum_info") > 0);
        session.reset();
    }
    assert_eq!(marks(&mut session) - before, 3 * 4 * 60 * 80);
    assert_orderly(&mut session);
}

#[test]
fn a_damaged_or_torn_file_loses_only_the_damaged_periods_with_a_warning() {
    let mut server = start("");
    let mut session = server.connect();
    for _ in 0..3 {
        session.run("SELECT mark(1)");
        await_worker(&mut session);
    }
    server.configure("pg_waitaccum.history_interval = 0");
    server.restart();
    let periods = |server: &Server| {
        server.connect().value::<i64>(&format!("SELECT count(DISTINCT period_start) FROM {ALL}"))
    };
    let whole = periods(&server);
    let files = fs::read_dir(folder(&server)).unwrap().map(|entry| entry.unwrap().path());
    let [file] = &files.filter(|path| path.extension().unwrap() == "periods").collect::<Vec<_>>()[..] else {
        panic!()
    };
    let mut bytes = fs::read(file).unwrap();
    bytes[30] ^= 1;
    bytes.pop();
    write_file(file, bytes);

    assert_eq!((periods(&server), marks(&mut server.connect())), (whole - 2, 3));
    assert!(server.log().contains("WARNING:  skipping part of file \"pg_stat_tmp/pg_waitaccum/0-"));
    assert!(
        server.connect().value::<String>("SELECT pg_waitaccum_report()").contains("history_interval is 0")
    );
}

#[test]
fn a_full_disk_or_a_removed_folder_leaves_a_gap_and_no_more() {
    let mut server =
        Server::create("pg_waitaccum.history_interval = 200ms\nlogging_collector = on\nlog_filename = 'log'");
    let (server, disk) = Disk::launch(&mut server);
    let mut session = server.connect();
    let complaints = || {
        fs::read_to_string(server.data().join("log/log")).unwrap().matches("could not write history").count()
    };
    await_worker(&mut session);
    session.run("SELECT mark(1)");
    await_worker(&mut session);

    disk.fill();
    eventually(|| (complaints() > 0).then_some(()).ok_or("no complaint".into()));
    disk.await_lost_period();
    assert_eq!((marks(&mut session), complaints()), (1, 1));
    disk.free();
    await_worker(&mut session);
    session.run("SELECT mark(2)");
    assert_eq!((marks(&mut session), worker_pid(server)), (3, disk.worker));
    assert_orderly(&mut session);
    assert!(session.value::<String>("SELECT pg_waitaccum_report()").contains("\nGap:"));
    assert!(!fs::read_to_string(server.data().join("log/log")).unwrap().contains("WARNING"));

    await_worker(&mut session);
    eventually(|| fs::remove_dir_all(folder(server)).map_err(|error| error.to_string()));
    await_worker(&mut session);
    session.run("SELECT mark(4)");
    assert_eq!(marks(&mut session), 4);
}

#[test]
fn a_step_of_the_wall_clock_stretches_no_period() {
    let mut server = Server::create("pg_waitaccum.history_interval = 200ms");
    let mut command = program("postgres");
    command.env("LD_PRELOAD", format!("{}/stepclock.so", std::env::var("WAITACCUM_LIBDIR").unwrap()));
    server.launch_with(command);
    let mut session = server.connect();
    for step in ["0", "-7200", "86400"] {
        write_file(&server.data().join("next_step"), step);
        fs::rename(server.data().join("next_step"), server.data().join("clock_step")).unwrap();
        session.wait_until(&format!(
            "EXISTS (SELECT FROM {ALL} WHERE period_start BETWEEN now() - interval '1 min' AND now())"
        ));
        session.run("SELECT mark(1), pg_sleep(0.3)");
    }
    assert_eq!(marks(&mut session), 3);
    assert!(session.value::<bool>(&format!("SELECT max(period_end - period_start) < '1 min' FROM {ALL}")));
    assert_orderly(&mut session);
    let report: String = session.value("SELECT pg_waitaccum_report('-infinity')");
    assert!(report.contains("was set back") && report.contains("\nGap:"), "{report}");
}

#[test]
fn a_standby_keeps_its_own_history_and_the_worker_is_in_nobodys_way() {
    let primary = start("");
    let mut session = primary.connect();
    session.run("SELECT mark(1)");
    await_worker(&mut session);
    let mut standby = primary.standby();
    standby.launch();
    let mut reader = standby.connect();
    await_worker(&mut reader);
    reader.run("SELECT mark(2)");
    session.run("CREATE TABLE t AS SELECT generate_series(1, 100000)");
    reader.wait_until("to_regclass('t') IS NOT NULL");
    assert_eq!((marks(&mut session), marks(&mut reader)), (1, 2));
    assert!(reader.value::<String>("SELECT pg_waitaccum_report()").contains("startup (replay)"));

    // Stopped, it delays readers by a moment and nothing else.
    let worker = worker_pid(&primary);
    signal(worker, libc::SIGSTOP);
    session.run("CREATE DATABASE brief");
    session.run("DROP DATABASE brief");
    session.reset();
    session.run("SET pg_waitaccum.history_timeout = '10ms'");
    assert_eq!(marks(&mut session), 1);
    assert!(primary.log().contains("history worker does not answer"));
    signal(worker, libc::SIGCONT);
    drop(reader);
    assert!(standby.stop(Shutdown::Smart).success());
}

#[test]
fn its_settings_take_effect_on_reload() {
    let server = start("");
    let mut session = server.connect();
    assert_eq!(
        session.error("ALTER SYSTEM SET pg_waitaccum.history_interval = '5ms'").detail(),
        Some("It must be 0, or at least 100ms.")
    );
    let mut set = |name: &str, value: &str| session.alter_system(name, value);
    let mut session = server.connect();
    set("history_interval", "0");
    let last = format!("SELECT max(period_end)::text FROM {ALL}");
    eventually(|| {
        (session.value::<String>(&last) == session.value::<String>(&last))
            .then_some(())
            .ok_or("still on".into())
    });
    session.run("SELECT mark(1)");
    set("history_size", "64kB");
    set("history_interval", "100ms");
    await_worker(&mut session);
    assert_eq!(marks(&mut session), 0);

    let statements: String =
        (1..=300).map(|width| format!("SELECT mark(1){};", ", 0".repeat(width))).collect();
    let worker = worker_pid(&server);
    let oldest = format!("SELECT min(period_start)::text FROM {ALL}");
    let first: String = session.value(&oldest);
    eventually(|| {
        let flood = server.connect().spawn_with({
            let statements = statements.clone();
            move |client| client.batch_execute(&format!("{statements} SELECT pg_sleep(0.1)"))
        });
        while !flood.is_finished() {
            // Has the unfinished period written too.
            marks(&mut session);
            let bytes = size_while_stopped(&server, worker);
            assert!(bytes <= 64 * 1024, "{bytes} bytes");
        }
        flood.succeed();
        require!(session.value::<String>(&oldest) != first, "nothing has been dropped yet");
        Ok(())
    });

    // A full folder still takes whole totals. The worker is stopped, or a slow flood could outlast the folder's reach.
    await_worker(&mut session);
    let since: String = session.value("SELECT clock_timestamp()::text");
    stop_process(worker);
    session.run(&statements);
    signal(worker, libc::SIGCONT);
    let recent = format!("pg_waitaccum_history('{since}', 'infinity') WHERE wait_event = 'Extension'");
    assert_eq!(session.sum(&recent).calls, 300);
    assert_orderly(&mut session);
}

#[test]
fn a_reader_waits_for_a_stopped_worker_beyond_the_default_timeout_and_can_be_canceled() {
    let server = start("");
    let (mut session, worker) = (server.connect(), worker_pid(&server));
    stop_process(worker);
    session.run("SELECT mark(5); SET pg_waitaccum.history_timeout = '1h'; SET statement_timeout = '2.5s'");
    assert_eq!(session.error(&format!("SELECT FROM {ALL}")).code(), &SqlState::QUERY_CANCELED);
    session.run("RESET statement_timeout");
    signal(worker, libc::SIGCONT);
    assert_eq!(marks(&mut session), 5);
}

/// A listing beside a running worker could count a segment both before and after its merging.
fn size_while_stopped(server: &Server, worker: i32) -> u64 {
    stop_process(worker);
    let sizes = fs::read_dir(folder(server)).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
    let bytes = sizes.sum();
    signal(worker, libc::SIGCONT);
    bytes
}

#[test]
fn periods_end_on_the_round_time_and_one_that_touches_a_window_is_outside_it() {
    let server = start("");
    let (mut session, worker) = (server.connect(), worker_pid(&server));
    // Held up past a round time, the worker waits for another.
    signal(worker, libc::SIGSTOP);
    session.run("SELECT pg_sleep(0.3)");
    signal(worker, libc::SIGCONT);
    await_worker(&mut session);
    await_worker(&mut session);
    // Each but the first starts where another ended.
    let edges: Vec<String> = session.column(&format!(
        "SELECT period_start::text FROM {ALL} GROUP BY period_start ORDER BY pg_waitaccum_history.period_start OFFSET 1"
    ));
    assert!(edges.len() >= 4, "{edges:?}");
    for edge in &edges {
        assert!(
            session.value::<bool>(&format!("SELECT extract(epoch FROM timestamptz '{edge}') % 0.2 = 0")),
            "{edge}"
        );
    }
    let periods: Vec<String> = session.column(&format!(
        "SELECT DISTINCT concat(period_start, period_end) FROM pg_waitaccum_history('{}', '{}')",
        edges[1], edges[2]
    ));
    assert_eq!(periods, [edges[1..=2].concat()]);
}

#[test]
fn an_unreadable_newest_file_costs_only_its_own_periods_and_only_meanwhile() {
    let mut server = start("");
    server.connect().run("SELECT mark(1)");
    server.stop(Shutdown::Fast);
    let newest = folder(&server).join("0-000000000001.periods");
    fs::set_permissions(&newest, fs::Permissions::from_mode(0o000)).unwrap();
    server.launch();
    let mut session = server.connect();
    await_worker(&mut session);
    session.run("SELECT mark(2)");
    await_worker(&mut session);
    assert_eq!(marks(&mut session), 2);
    assert!(server.log().contains("WARNING:  could not read"));

    fs::set_permissions(&newest, fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(marks(&mut session), 3);
    assert_orderly(&mut session);
}
