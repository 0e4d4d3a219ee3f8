//! Counts against witnesses that share nothing with the extension.

use harness::{Calls, Server, Session, Shutdown, Witnessed, eventually, major, require};

use crate::checks::{Ratchet, assert_views_add_up, while_reading};

#[test]
fn every_event_has_the_witnesses_count() {
    let mut lab = Witnessed::start();
    let [first, second] = &mut lab.sessions;
    for sql in [
        "CREATE TABLE t AS SELECT g AS id, md5(g::text) AS pad FROM generate_series(1, 30000) g",
        "CREATE INDEX ON t (pad)",
        "SELECT count(*) FROM (SELECT * FROM t ORDER BY md5(pad)) sorted",
        "UPDATE t SET id = -id WHERE id % 7 = 0",
        "DELETE FROM t WHERE id > 20000",
        "SET vacuum_cost_delay = 1",
        "VACUUM t",
        "SELECT pg_sleep(0.01), pg_switch_wal()",
        "CHECKPOINT",
        "CREATE DATABASE copy",
        "SELECT pg_create_logical_replication_slot('slot', 'pgoutput')",
        "SELECT pg_replication_slot_advance('slot', pg_current_wal_lsn())",
        "VACUUM FULL pg_class",
        "SELECT repeat('x', 1000) FROM generate_series(1, 5000)",
        "SELECT lab_waits(extension_event(), 100)",
        "SELECT pg_advisory_lock(1)",
    ] {
        first.run(sql);
    }
    second.run("SET lock_timeout = 10");
    second.error("SELECT pg_advisory_lock(1)");
    second.error("SELECT lab_fail_in_wait()");

    let (witness, ours) = lab.compare();
    assert_eq!(ours, witness);
    assert!(witness.len() >= 20, "only {witness:?}");
    assert_views_add_up(&mut lab.sessions[0]);
    drop(lab.server);
}

#[test]
fn the_witness_notices_one_site_left_out() {
    let mut lab = Witnessed::start();
    // Stores that start a wait and took no neighbour along. Some may be in code that the load never runs.
    let (filter, length) = match harness::counter() {
        "rdtsc" => (r"instruction ~ '\[r[a-d]x\], 0xa0000..$'", 6),
        _ => ("function LIKE 'File%' AND instruction ~ '^str w[0-9]'", 4),
    };
    let candidates: Vec<i64> = lab.sessions[0].column(&format!(
        "SELECT file_offset FROM pg_waitaccum_sites() WHERE object ~ '/postgres[^/]*$' AND {filter}"
    ));
    let load = "CREATE TABLE t AS SELECT 1; DROP TABLE t; SELECT pg_switch_wal()";
    let noticed = candidates.iter().any(|offset| {
        lab.sessions[1].run(&format!("SELECT lab_undo_site({offset}, {length})"));
        lab.sessions[1].run(load);
        let (witness, ours) = lab.compare();
        witness != ours
    });
    assert!(noticed, "none of {} sites was missed", candidates.len());
}

#[test]
fn writes_and_syncs_equal_the_servers_own_counters() {
    let mut server =
        Server::start("fsync = on\nshared_buffers = 1MB\nwal_writer_delay = 10ms\nbgwriter_delay = 10ms");
    // Recovery makes both start at zero.
    server.stop(Shutdown::Immediate);
    server.launch();
    let io = |object: &str, column: &str| {
        format!("(SELECT sum({column}) FROM pg_stat_io WHERE object = '{object}' AND context <> 'init')")
    };
    let mut pairs = match major() {
        18.. => vec![("walwrite", io("wal", "writes")), ("walsync", io("wal", "fsyncs"))],
        _ => vec![
            ("walwrite", "(SELECT wal_write FROM pg_stat_wal)".into()),
            ("walsync", "(SELECT wal_sync FROM pg_stat_wal)".into()),
        ],
    };
    if major() >= 16 {
        pairs.extend([
            ("datafilewrite", io("relation", "writes")),
            ("datafilesync", io("relation", "fsyncs")),
        ]);
    }
    // Sessions report when they end, and each reading is by a new one.
    let read = || -> Vec<(i64, i64)> {
        let ours = |event| {
            // In 14 the startup process makes the checkpoint that ends recovery, and never reports it.
            let source = match major() {
                14 => "pg_stat_waitaccum_summary WHERE backend_type <> 'startup' AND",
                _ => "pg_stat_waitaccum WHERE",
            };
            format!(
                "(SELECT coalesce(sum(calls), 0) FROM {source} wait_event_type = 'IO' AND lower(wait_event) = '{event}')"
            )
        };
        let mut session = server.connect();
        (pairs.iter().map(|(event, theirs)| {
            session.rows(&format!("SELECT {}::bigint, {theirs}::bigint", ours(event)))
        }))
        .map(|rows| (rows[0].get(0), rows[0].get(1)))
        .collect()
    };
    server.connect().run("CREATE TABLE t (id int, pad text)");
    server.pgbench(&format!(
        "{} -c 4 -t 100",
        server.script("insert", "INSERT INTO t SELECT g, repeat('x', 500) FROM generate_series(1, 20) g")
    ));
    server.connect().run("CHECKPOINT");
    eventually(|| {
        for ((event, _), (ours, theirs)) in pairs.iter().zip(read()) {
            require!(ours == theirs && ours > 0, "{event}: {ours} against the server's {theirs}");
        }
        Ok(())
    });
}

#[test]
fn each_query_that_finds_the_server_waiting_is_one_client_read() {
    let server = Server::start("");
    let (mut client, mut observer) = (server.connect(), server.connect());
    let reads =
        format!("pg_stat_waitaccum_backends WHERE pid = {} AND wait_event = 'ClientRead'", client.pid);
    let settle = |observer: &mut Session, pid: i32| {
        observer.wait_until(&format!("EXISTS (SELECT FROM pg_stat_activity WHERE pid = {pid} AND state = 'idle' AND wait_event = 'ClientRead')"));
        observer.wait_until(&format!("EXISTS (SELECT FROM {reads} AND waiting_us IS NOT NULL)"));
    };
    settle(&mut observer, client.pid);
    let before = observer.sum(&reads).calls;
    for _ in 0..50 {
        client.run("SELECT 1");
        settle(&mut observer, client.pid);
    }
    assert_eq!(observer.sum(&reads).calls - before, 50);
}

#[test]
fn pgbench_reads_once_for_each_statement() {
    let server = Server::start("");
    server.pgbench("-i -q");
    let mut session = server.connect();
    session.run("CREATE ROLE bench SUPERUSER LOGIN");
    for (mode, per_transaction) in [("-S", 1), ("", 7)] {
        // A query that is already there when the server looks costs no wait. With the
        // server at a higher priority than its client, that is rare.
        eventually(|| {
            session.reset();
            let mut pgbench = server.client("pgbench");
            pgbench.args(["-n", "-U", "bench", "-t", "300"]).args(mode.split_whitespace());
            // SAFETY: sched_setscheduler is safe between fork and exec.
            unsafe {
                std::os::unix::process::CommandExt::pre_exec(&mut pgbench, || {
                    libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 });
                    Ok(())
                })
            };
            harness::output_of(&mut pgbench);
            let reads = session.sum("pg_stat_waitaccum_statements WHERE wait_event = 'ClientRead' AND userid = 'bench'::regrole").calls;
            let (expected, for_setting_up) = (300 * per_transaction, 6);
            assert!(reads <= expected + for_setting_up, "{reads} reads for {expected} statements");
            require!(reads * 100 >= expected * 95, "{reads} reads for {expected} statements");
            Ok(())
        });
    }
}

#[test]
fn every_kind_of_process_is_recorded_under_the_servers_name_for_it() {
    let primary =
        Server::start("autovacuum = on\nautovacuum_naptime = 1\narchive_mode = on\narchive_command = 'true'");
    let mut standby = primary.standby();
    standby.launch();
    let mut session = primary.connect();
    session.run(
        "CREATE TABLE t WITH (parallel_workers = 2, autovacuum_vacuum_cost_limit = 1) AS SELECT generate_series(1, 20000) g;
         SET parallel_setup_cost = 0; SET parallel_leader_participation = off; SET parallel_tuple_cost = 0",
    );
    session.run("SELECT sum(lab_waits(extension_event(), 1)) FROM t");
    session.run("SELECT lab_start_worker(false)");

    let mut on_primary = vec![
        "client backend",
        "parallel worker",
        "lab worker",
        "autovacuum launcher",
        "autovacuum worker",
        "checkpointer",
        "background writer",
        "walwriter",
        "walsender",
        "archiver",
        "logical replication launcher",
        "startup",
    ];
    on_primary.extend((major() >= 18).then_some("io worker"));
    for (server, kinds) in [(&primary, on_primary), (&standby, vec!["startup", "walreceiver"])] {
        let mut session = server.connect();
        for kind in kinds {
            session.wait_until(&format!("EXISTS (SELECT FROM pg_stat_waitaccum_summary WHERE backend_type = '{kind}' AND wait_event_type <> 'None')"));
        }
        session.wait_until(
            "NOT EXISTS (SELECT pid, backend_type, backend_start, wait_event_type, wait_event FROM pg_stat_activity WHERE wait_event IS NOT NULL
                 EXCEPT SELECT pid, backend_type, backend_start, wait_event_type, wait_event FROM pg_stat_waitaccum_backends WHERE waiting_us >= 0)",
        );
    }
}

#[test]
fn no_total_falls_and_none_is_lost_while_connections_come_and_go() {
    let server = Server::start("");
    let script = server.script("waits", "SELECT lab_waits(extension_event(), 25);\nSELECT pg_sleep(0.001);");
    while_reading(&server, Ratchet::check, || _ = server.pgbench(&format!("{script} -C -c 6 -t 100")));
    let mut session = server.connect();
    assert_eq!(session.total("Extension").calls, 6 * 100 * 25);
    assert_views_add_up(&mut session);
}

#[test]
fn more_kinds_of_event_than_a_slot_holds_are_all_counted() {
    let server = Server::start("");
    let mut session = server.connect();
    // 19 allows 256 tranches. The other events then have no name.
    let named = if major() < 19 { 600 } else { 250 };
    session.run(&format!(
        "SELECT lab_waits(CASE WHEN g <= {named} THEN lab_new_tranche('tranche ' || g) ELSE x'01004000'::int + g END, g) FROM generate_series(1, 600) g"
    ));
    let counted: i64 = server
        .connect()
        .value("SELECT count(*) FROM pg_stat_waitaccum WHERE wait_event = 'tranche ' || calls");
    assert_eq!(
        (counted, session.sum("pg_stat_waitaccum WHERE wait_event ~ '^tranche|^unknown'").calls),
        (named, 600 * 601 / 2)
    );
    drop(session);
    assert_views_add_up(&mut server.connect());
}

#[test]
fn events_that_the_server_has_no_name_for_still_have_a_row() {
    let server = Server::start("");
    let mut session = server.connect();
    // An unknown class, an unknown I/O event, and an extension's event that was never registered.
    session.run("SELECT lab_waits(x'7f000001'::bigint, 3), lab_waits(x'0a00ffff'::bigint, 5), lab_waits(x'07000063'::bigint, 7)");
    assert_eq!(session.sum("pg_stat_waitaccum WHERE wait_event_type = '???'").calls, 3);
    assert_eq!(
        session
            .sum("pg_stat_waitaccum WHERE wait_event_type = 'IO' AND wait_event = 'unknown wait event'")
            .calls,
        5
    );
    assert_eq!(session.sum("pg_stat_waitaccum WHERE wait_event_type = 'Extension'").calls, 7);
}

#[test]
fn a_trace_has_the_witnesses_counts() {
    let mut lab = Witnessed::start();
    let (before, _) = lab.compare();
    let [reader, client] = &mut lab.sessions;
    reader.run(&format!("SELECT pg_waitaccum_trace_start({})", client.pid));
    client.run("SELECT count(mark(1)) FROM (SELECT FROM generate_series(1, 9000) ORDER BY random()) sorted");
    // Before the reading, which spills too.
    let (after, _) = lab.compare();
    let [reader, client] = &mut lab.sessions;
    let traced: Calls = (reader.rows(&format!(
        "SELECT wait_event_type || ':' || wait_event, count(*) FROM pg_waitaccum_trace({}) WHERE wait_event ~* '^BufFile|^Extension' GROUP BY 1",
        client.pid
    )))
    .iter()
    .map(|row| (row.get(0), row.get(1)))
    .collect();
    assert!(traced.len() >= 3, "{traced:?}");
    for (event, calls) in traced {
        assert_eq!(calls, after[&event] - before.get(&event).unwrap_or(&0), "{event}");
    }
}
