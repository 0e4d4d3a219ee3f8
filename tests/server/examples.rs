//! The worked examples of `docs/examples.md`: real work, explained by its waits.

use std::process::Stdio;
use std::time::Instant;

use harness::{Amount, Server, Session, eventually, require};

use crate::holding::{WallClock, hold_in_wait};

/// Event names changed their letter case in 17.
fn summary(session: &mut Session, process: &str, events: &str) -> Amount {
    session.sum(&format!(
        "pg_stat_waitaccum_summary WHERE backend_type = '{process}' AND wait_event ~* '^({events})$'"
    ))
}

/// With `--nocapture`, the rows that the docs quote.
fn show(session: &mut Session, title: &str, filter: &str) {
    let lines: Vec<String> = session.column(&format!(
        "SELECT format('%-15s %-12s %-32s %8s %9s', backend_type, phase, wait_event_type || ':' || wait_event, calls, times / 1000)
         FROM pg_stat_waitaccum_summary WHERE phase <> 'idle' AND {filter} ORDER BY times DESC LIMIT 8"
    ));
    println!("{title}\n{}", lines.join("\n"));
}

#[test]
fn a_base_backup_waits_for_a_slow_client_or_else_for_its_files() {
    let server = Server::start("");
    let mut session = server.connect();
    server.pgbench("--initialize --quiet --scale 5");
    let mut back_up = |title: &str, pause_micros: u64| {
        session.reset();
        let mut backup =
            (server.client("pg_basebackup").args("-c fast -X none -F tar -D - --no-manifest".split(' ')))
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
        let (mut archive, mut chunk, mut bytes) = (backup.stdout.take().unwrap(), vec![0; 1 << 16], 0);
        while let length @ 1.. = std::io::Read::read(&mut archive, &mut chunk).unwrap() {
            bytes += length as i64;
            std::thread::sleep(std::time::Duration::from_micros(pause_micros));
        }
        assert!(backup.wait().unwrap().success());
        show(&mut session, title, "backend_type = 'walsender'");
        let [sending, reading] =
            ["ClientWrite", "BaseBackupRead"].map(|event| summary(&mut session, "walsender", event));
        // The server reads 32 kB at a time at most.
        assert!(reading.calls * 32 * 1024 >= bytes * 9 / 10, "{reading:?} for {bytes}");
        (sending.times, reading.times)
    };
    eventually(|| {
        let [(slow_sending, slow_reading), (fast_sending, fast_reading)] =
            [("slow client", 1500), ("fast client", 0)].map(|(title, pause)| back_up(title, pause));
        require!(slow_sending > 10 * slow_reading, "slow: {slow_sending} sending, {slow_reading} reading");
        require!(fast_sending * 5 < slow_sending, "{fast_sending} sending, down from {slow_sending}");
        require!(
            fast_reading * slow_sending > 4 * slow_reading * fast_sending,
            "the share of reading did not rise"
        );
        Ok(())
    });
}

#[test]
fn on_a_standby_replay_waits_for_a_reader_and_readers_for_replay() {
    let primary = Server::start("");
    let mut writer = primary.connect();
    writer.run("CREATE TABLE t AS SELECT generate_series(1, 1000) AS x");
    let mut standby = primary.standby();
    standby.configure("max_standby_streaming_delay = 30min\ndeadlock_timeout = 1h\nwal_receiver_timeout = 0");
    let (standby, mut clock) = WallClock::launch(&mut standby);
    let (mut session, mut reader) = (standby.connect(), standby.connect());
    let catch_up = |writer: &mut Session, session: &mut Session| {
        let position: String = writer.value("SELECT pg_current_wal_flush_lsn()::text");
        session.wait_until(&format!("pg_last_wal_replay_lsn() >= '{position}'"));
    };

    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t");
    let long_query = reader.spawn("SELECT pg_sleep(86400)");
    session.wait_until_waiting(long_query.pid, "PgSleep");
    let start = Instant::now();
    writer.run("DELETE FROM t");
    // Or replay could wait for the observer's snapshot first, and then begin its sleeps anew.
    catch_up(&mut writer, &mut session);
    writer.run("VACUUM (TRUNCATE off) t");
    writer.run("INSERT INTO t VALUES (1)");
    eventually(|| {
        let so_far = summary(&mut session, "startup", "RecoveryConflictSnapshot");
        require!(so_far.calls >= 10, "{so_far:?}");
        Ok(())
    });
    clock.skip_an_hour();
    assert_eq!(long_query.fail().1.code().unwrap().code(), "40001");
    catch_up(&mut writer, &mut session);
    let conflict = summary(&mut session, "startup", "RecoveryConflictSnapshot");
    // Replay sleeps for a millisecond, then twice as long each time, up to a second.
    let slept: i64 = (0..conflict.calls).map(|sleep| (1 << sleep.min(10)).min(1000)).sum();
    assert!((slept * 995..start.elapsed().as_micros() as i64).contains(&conflict.times), "{conflict:?}");
    // It signals until the reader has aborted, so a slow one is hit, counted and logged twice.
    eventually(|| {
        let logged = standby.log().matches("due to conflict with recovery").count() as i64;
        let counted: i64 =
            session.value("SELECT confl_snapshot FROM pg_stat_database_conflicts WHERE datname = 'postgres'");
        require!(counted == logged, "{counted} conflicts, and {logged} in the log");
        Ok(())
    });
    session.wait_until(
        "array_agg(sqlstate) = '{40001}' FROM pg_stat_waitaccum_slow WHERE query = 'SELECT pg_sleep($1)'",
    );

    writer.run("BEGIN; LOCK t; SELECT pg_switch_wal()");
    catch_up(&mut writer, &mut session);
    let blocked = standby.connect().spawn("SELECT count(*) FROM t");
    hold_in_wait(&mut session, blocked.pid, "relation", 300);
    writer.run("COMMIT");
    blocked.succeed();
    assert!(summary(&mut session, "client backend", "relation").times >= 300_000);
    assert_eq!(summary(&mut writer, "startup", "RecoveryConflictSnapshot").calls, 0);
    show(&mut session, "standby", "wait_event_type <> 'None'");
}

#[test]
fn the_recipe_for_who_is_waiting_lists_a_blocked_session_and_no_idle_wal_sender() {
    let recipe = include_str!("../../docs/recipes.md").split_once("## Who is waiting now").unwrap().1;
    let query = recipe.split_once("```sql").unwrap().1.split_once(';').unwrap().0;
    let server = Server::start("wal_level = logical");
    let mut session = server.connect();
    session.run("SELECT pg_create_logical_replication_slot('changes', 'pgoutput'), pg_advisory_lock(1)");
    let mut receivers = [
        ("pg_receivewal", "--no-sync -D ."),
        (
            "pg_recvlogical",
            "-d postgres -S changes --start -f - -o proto_version=1 -o publication_names=none",
        ),
    ]
    .map(|(program, arguments)| {
        let mut receiver = server.client(program);
        receiver.arg("--no-loop").args(arguments.split(' ')).current_dir(server.folder());
        receiver.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    });
    let blocked = server.connect().spawn("SELECT pg_advisory_lock(1)");
    session.wait_until(
        "count(*) = 3 FROM pg_stat_activity
         WHERE state = 'active' AND wait_event ~* '^(advisory|WalSenderMain|WalSenderWaitForWAL)$'",
    );
    // A sender may have work for a moment.
    eventually(|| {
        let listed: Vec<i32> = session.column(query);
        require!(listed == [blocked.pid], "{listed:?}");
        Ok(())
    });
    for receiver in &mut receivers {
        receiver.kill().unwrap();
        receiver.wait().unwrap();
    }
}

#[test]
fn a_copy_that_bypasses_wal_syncs_its_data_file_instead() {
    let rows: i64 = std::env::var("WAITACCUM_COPY_ROWS").map_or(400_000, |rows| rows.parse().unwrap());
    let server = Server::start(
        "wal_level = minimal\nmax_wal_senders = 0\nfsync = on\nwal_buffers = 512kB\nmax_wal_size = 4GB",
    );
    let mut session = server.connect();
    let file = server.folder().join("rows");
    session.run(&format!(
        "COPY (SELECT n, md5(n::text) FROM generate_series(1, {rows}) n) TO '{}'",
        file.display()
    ));
    session.run("CREATE TABLE logged (n int, hash text)");
    let [logged, bypassed] =
        [("logged", ""), ("fresh", "CREATE TABLE fresh (LIKE logged);")].map(|(table, creation)| {
            session.run("CHECKPOINT");
            session.reset();
            let before: String = session.value("SELECT pg_current_wal_insert_lsn()::text");
            session.run(&format!("BEGIN; {creation} COPY {table} FROM '{}'; COMMIT", file.display()));
            show(&mut session, table, "backend_type = 'client backend'");
            let wal_bytes: i64 =
                session.value(&format!("SELECT (pg_current_wal_insert_lsn() - '{before}')::bigint"));
            let writes = session
                .sum("pg_stat_waitaccum WHERE wait_event_type = 'IO' AND wait_event ILIKE 'WALWrite'")
                .calls;
            let syncs = session
                .sum("pg_stat_waitaccum_summary WHERE (phase, wait_event) = ('commit', 'DataFileImmediateSync')")
                .calls;
            // No write is larger than the WAL buffers.
            assert!(writes * 512 * 1024 >= wal_bytes, "{writes} writes of {wal_bytes} bytes");
            (writes, syncs)
        });
    assert!(logged.0 > rows / 20_000 && logged.1 == 0, "{logged:?}");
    assert!(bypassed.0 <= 5 && bypassed.1 > 0, "{bypassed:?}");
}

#[test]
fn asynchronous_foreign_scans_overlap_and_become_append_ready() {
    let (remote, local) = (Server::start(""), Server::start(""));
    remote.connect().run("CREATE VIEW slow AS SELECT 1 AS x FROM pg_sleep(0.2)");
    let mut session = local.connect();
    session.run("CREATE EXTENSION postgres_fdw; CREATE TABLE parts (x int) PARTITION BY LIST (x)");
    for part in 1..=3 {
        session.run(&format!(
            "CREATE SERVER s{part} FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', port '5432', dbname 'postgres');
             CREATE USER MAPPING FOR postgres SERVER s{part} OPTIONS (user 'postgres');
             CREATE FOREIGN TABLE p{part} PARTITION OF parts FOR VALUES IN ({part}) SERVER s{part} OPTIONS (table_name 'slow')",
            remote.folder().display()
        ));
    }
    for (is_on, one_by_one, at_once) in [(false, 590..660, 0..1), (true, 0..30, 190..230)] {
        (1..=3)
            .filter(|_| is_on)
            .for_each(|part| session.run(&format!("ALTER SERVER s{part} OPTIONS (async_capable 'on')")));
        session.run("TABLE parts");
        eventually(|| {
            session.reset();
            session.run("TABLE parts");
            let [remote, any] =
                ["wait_event_type = 'Extension'", "wait_event = 'AppendReady'"].map(|filter| {
                    session
                        .sum(&format!("pg_stat_waitaccum_summary WHERE phase = 'execute' AND {filter}"))
                        .times
                        / 1000
                });
            require!(
                one_by_one.contains(&remote) && at_once.contains(&any),
                "{is_on}: {remote} and {any} ms"
            );
            Ok(())
        });
        show(&mut session, &format!("async_capable {is_on}"), "phase = 'execute'");
        let waiting = crate::explain_nodes::calls_by_node(&mut session, "TABLE parts", "AppendReady");
        assert!(
            waiting.iter().map(|node| node.starts_with("Append: ")).eq(is_on.then_some(true)),
            "{waiting:?}"
        );
    }
}
