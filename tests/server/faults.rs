//! The server lives through each of these, and totals stay sane.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use harness::{Server, Shutdown, bindir, eventually, major, output_of, program, require, signal, write_file};

use crate::checks::{Ratchet, assert_sane, assert_views_add_up, while_reading};

pub fn crash_and_recover(server: &Server) {
    let (victim, mut bystander) = (server.connect().spawn("SELECT pg_sleep(600)"), server.connect());
    bystander.wait_until_waiting(victim.pid, "PgSleep");
    signal(victim.pid, libc::SIGKILL);
    victim.fail();
    eventually(|| bystander.client.batch_execute("SELECT").err().ok_or("no crash yet".into()));
}

#[test]
fn after_a_crash_totals_start_at_zero_and_recording_goes_on() {
    let mut server = Server::start("");
    server.expect_crash();
    for _ in 0..2 {
        let mut session = server.connect();
        session.run("SELECT lab_waits(extension_event(), 5)");
        assert_eq!(session.total("Extension").calls, 5);
        let before = session.now();
        crash_and_recover(&server);
        let mut session = server.connect();
        assert_eq!(session.total("Extension").calls, 0);
        assert!(session.value::<bool>(&format!(
            "SELECT extract(epoch FROM stats_reset) * 1e6 > {before} FROM pg_stat_waitaccum_info"
        )));
        assert_views_add_up(&mut session);
    }
}

pub fn await_exit(pid: i32) {
    eventually(|| fs::metadata(format!("/proc/{pid}")).err().ok_or(format!("{pid} lives")));
}

pub fn stop_process(pid: i32) {
    signal(pid, libc::SIGSTOP);
    eventually(|| {
        fs::read_to_string(format!("/proc/{pid}/stat"))
            .unwrap()
            .contains(") T ")
            .then_some(())
            .ok_or("still running".into())
    });
}

#[test]
fn a_writer_that_is_stopped_holds_up_no_reader() {
    let server = Server::start("");
    let (mut session, mut ratchet) = (server.connect(), Ratchet::default());
    // It spends most of its time in mid-update.
    let writer: i32 = session.value("SELECT lab_start_worker(true)");
    for round in 0..12 {
        stop_process(writer);
        if round % 4 == 3 {
            session.reset();
            ratchet = Ratchet::default();
        }
        ratchet.check(&mut session);
        assert_sane(&mut session);
        signal(writer, libc::SIGCONT);
        ratchet.check(&mut session);
    }
}

#[test]
fn a_reader_that_is_stopped_or_cancelled_holds_up_nobody() {
    let server = Server::start("");
    let (mut session, mut ratchet) = (server.connect(), Ratchet::default());
    let read_for_ever = "DO $$ BEGIN LOOP PERFORM count(*) FROM pg_stat_waitaccum_statements, (SELECT count(*) FROM pg_stat_waitaccum) t; END LOOP; END $$";
    // A reader that is stopped while it reads a catalog's page would hold up others in the server itself.
    ratchet.check(&mut session);
    let mut reader = server.connect();
    Ratchet::default().check(&mut reader);
    let mut reader = reader.spawn(read_for_ever);
    for round in 1..=20 {
        session.wait_until(&format!(
            "EXISTS (SELECT FROM pg_stat_activity WHERE pid = {} AND state = 'active')",
            reader.pid
        ));
        // The server's own lock on its list of processes could keep a new one from starting.
        let mut writer = server.connect();
        writer.run("SELECT lab_waits(extension_event(), 0)");
        stop_process(reader.pid);
        writer.run(&format!("SELECT lab_waits(extension_event(), 50000) {}", ", 1".repeat(round)));
        ratchet.check(&mut session);
        signal(reader.pid, libc::SIGINT);
        signal(reader.pid, libc::SIGCONT);
        // A cancel is lost if it comes before the statement does.
        eventually(|| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            reader.is_finished().then_some(()).ok_or_else(|| {
                signal(reader.pid, libc::SIGINT);
                "not cancelled".into()
            })
        });
        let (cancelled, error) = reader.fail();
        assert_eq!(error.code(), Some(&postgres::error::SqlState::QUERY_CANCELED));
        reader = cancelled.spawn(read_for_ever);
    }
    assert_eq!(session.sum("pg_stat_waitaccum_statements WHERE wait_event = 'Extension'").calls, 20 * 50_000);
    assert_views_add_up(&mut session);
}

#[test]
fn waits_in_a_signal_handler_that_interrupts_the_recorder_all_count() {
    for timing in ["on", "off"] {
        let server = Server::start(&format!("pg_waitaccum.track_wait_timing = {timing}"));
        let mut session = server.connect();
        let mut counts = String::new();
        while_reading(&server, Ratchet::check, || {
            counts = session.value("SELECT lab_signal_storm(extension_event(), buffer_pin_event(), 5000)")
        });
        for view in ["pg_stat_waitaccum", "pg_stat_waitaccum_statements"] {
            let [in_loop, in_handler] =
                ["Extension", if harness::major() < 19 { "BufferPin" } else { "BufferCleanup" }]
                    .map(|event| session.sum(&format!("{view} WHERE wait_event = '{event}'")).calls);
            assert_eq!(format!("{in_loop} {in_handler}"), counts, "{view} with timing {timing}");
        }
    }
}

#[test]
fn a_storm_of_cancels_and_reloads_leaves_totals_that_add_up() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run("CREATE TABLE t AS SELECT 1 AS n");
    let work = |client: &mut postgres::Client| {
        for _ in 0..300 {
            // Each of these may be the one that is cancelled.
            _ = client.batch_execute("BEGIN; UPDATE t SET n = n + 1; SELECT lab_waits(extension_event(), 2000), pg_sleep(0.001); COMMIT");
            while client.batch_execute("ROLLBACK").is_err() {}
        }
        Ok(())
    };
    let victims: Vec<_> = (0..3).map(|_| server.connect().spawn_with(work)).collect();
    while_reading(&server, Ratchet::check, || {
        while victims.iter().any(|victim| !victim.is_finished()) {
            for (victim, number) in victims
                .iter()
                .flat_map(|victim| [libc::SIGINT, libc::SIGHUP, libc::SIGUSR1].map(|number| (victim, number)))
            {
                signal(victim.pid, number);
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    });
    victims.into_iter().for_each(|victim| drop(victim.succeed()));
    assert!(server.log().contains("canceling statement due to user request"));
    assert_sane(&mut session);
    assert_views_add_up(&mut session);
}

#[test]
fn a_thousand_connections_are_all_seen() {
    let server = Server::start("max_connections = 1010");
    let mut session = server.connect();
    session.run("SELECT pg_advisory_lock(1)");
    let script = server.script("queue", "SELECT lab_waits(extension_event(), 3), pg_advisory_lock_shared(1)");
    // In two halves, since pgbench may not have more than 1,024 descriptors.
    let start = || {
        server
            .client("pgbench")
            .args(script.split(' '))
            .args(["-c", "500", "-t", "1"])
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    let halves = [start(), start()];
    session.wait_until("count(*) = 1000 FROM pg_stat_waitaccum_backends WHERE wait_event = 'advisory' AND waiting_us IS NOT NULL");
    assert_eq!(session.total("Extension").calls, 3000);
    assert_views_add_up(&mut session);
    session.run("SELECT pg_advisory_unlock(1)");
    for mut half in halves {
        assert!(half.wait().unwrap().success());
    }
    assert_eq!(session.total("Extension").calls, 3000);
    assert_sane(&mut session);
}

#[test]
fn the_logging_collector_runs_rewritten_code_without_shared_memory() {
    let server = Server::start("logging_collector = on\nlog_filename = 'collected'");
    server.connect().run("SELECT pg_rotate_logfile(), pg_reload_conf()");
    crash_and_recover(&server);
    server.connect().error("SELECT 'after the crash'::int");
    eventually(|| {
        let collected = fs::read_to_string(server.data().join("log/collected")).unwrap();
        require!(collected.contains("after the crash"), "{collected}");
        assert_eq!(collected.matches("terminated by signal").count(), 1, "{collected}");
        Ok(())
    });
    assert_sane(&mut server.connect());
}

#[test]
fn a_standby_has_totals_of_its_own_and_keeps_them_when_promoted() {
    let mut primary = Server::start("");
    primary.connect().run("SELECT lab_waits(extension_event(), 5)");
    primary.restart();
    let mut standby = primary.standby();
    standby.launch();
    let mut session = standby.connect();
    assert_eq!(session.total("Extension").calls, 0);
    session.reset();
    session.run("SELECT lab_waits(extension_event(), 7)");

    standby.restart();
    let (mut session, mut ratchet) = (standby.connect(), Ratchet::default());
    ratchet.check(&mut session);
    assert!(session.value::<bool>("SELECT pg_promote()"));
    session.run("CREATE TABLE t AS SELECT lab_waits(extension_event(), 1)");
    ratchet.check(&mut session);
    assert_eq!(session.total("Extension").calls, 8);
    assert_eq!(primary.connect().total("Extension").calls, 5);
}

#[test]
fn single_user_mode_works_and_keeps_the_saved_totals() {
    let mut server = Server::start("");
    server.connect().run("SELECT lab_waits(extension_event(), 5)");
    server.stop(Shutdown::Fast);
    let mut single = program("postgres");
    single
        .args(["--single", "-D"])
        .arg(server.data())
        .arg("postgres")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut single = single.spawn().unwrap();
    let input =
        "SELECT lab_waits(extension_event(), 2)\nSELECT 1/0\nSELECT status FROM pg_stat_waitaccum_info\n";
    single.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = single.wait_with_output().unwrap();
    // Before 15, it preloads nothing.
    let (status, calls) = if major() >= 15 { ("\"active\"", 7) } else { ("\"not_preloaded\"", 5) };
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains(status),
        "{output:?}"
    );

    let setting = if major() >= 15 { "shared_memory_size" } else { "max_connections" };
    output_of(program("postgres").args(["-C", setting, "-D"]).arg(server.data()));
    server.launch();
    assert_eq!(server.connect().total("Extension").calls, calls);
}

#[test]
fn pg_upgrade_carries_the_extension_over() {
    let (mut old, mut new) = (Server::start(""), Server::fresh());
    old.stop(Shutdown::Fast);
    let mut upgrade = program("pg_upgrade");
    upgrade
        .current_dir(new.folder())
        .args(["-U", "postgres", "-b"])
        .arg(bindir())
        .arg("-d")
        .arg(old.data())
        .arg("-D")
        .arg(new.data());
    output_of(&mut upgrade);
    new.launch();
    let mut session = new.connect();
    session.run("SELECT lab_waits(extension_event(), 5)");
    assert_eq!(session.total("Extension").calls, 5);
    assert_sane(&mut session);
}

#[test]
fn pg_rewind_recovers_a_crashed_primary() {
    let mut old = Server::start("wal_log_hints = on\nwal_keep_size = 256MB");
    let mut new = old.standby();
    new.launch();
    new.connect().run("SELECT pg_promote(); CHECKPOINT; SELECT lab_waits(extension_event(), 7)");
    old.connect().run("CREATE TABLE diverged AS SELECT lab_waits(extension_event(), 5)");
    old.stop(Shutdown::Immediate);

    let settings = fs::read(old.data().join("postgresql.conf")).unwrap();
    let source = format!("host={} user=postgres", new.folder().display());
    output_of(
        program("pg_rewind").args(["--no-sync", "-R", "--source-server", &source, "-D"]).arg(old.data()),
    );
    write_file(&old.data().join("postgresql.conf"), settings);
    old.launch();
    let mut session = old.connect();
    assert!(session.value::<bool>("SELECT pg_is_in_recovery() AND to_regclass('diverged') IS NULL"));
    assert_eq!(session.total("Extension").calls, 0);
    assert_sane(&mut session);
}

#[test]
fn gdb_sees_the_same_stack_in_a_waiting_backend_as_on_a_stock_server() {
    let [ours, stock] = ["pg_waitaccum.track = waits", "shared_preload_libraries = ''"].map(|settings| {
        let server = Server::start(settings);
        let sleeper = server.connect().spawn("SELECT lab_allow_tracing(), pg_sleep(600)");
        server.connect().wait_until_waiting(sleeper.pid, "PgSleep");
        let trace = output_of(Command::new("gdb").args([
            "-nx",
            "-batch",
            "-ex",
            "backtrace",
            "-p",
            &sleeper.pid.to_string(),
        ]));
        let frames = trace.lines().filter(|line| line.starts_with('#') && !line.contains("pg_waitaccum"));
        frames
            .map(|line| line.split(" (").next().unwrap().rsplit(' ').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    });
    assert!(
        ["pg_sleep", "PostgresMain", "main"].iter().all(|name| ours.iter().any(|frame| frame == name)),
        "{ours:?}"
    );
    assert_eq!(ours, stock);
}
