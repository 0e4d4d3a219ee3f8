//! `pg_waitaccum_blocking()`, and totals by blocker. Each scene is staged so that the test knows who blocks whom.

use harness::{Running, Server, Session, Shutdown, eventually, require, signal};

use crate::history::{await_worker, folder, start};
use crate::holding::{WallClock, hold_in_wait};

pub const EVERY_WAIT: &str = "pg_waitaccum.blocking_min_wait = 0";

pub fn named(server: &Server, application: &str) -> Session {
    let mut session = server.connect();
    session.run(&format!("SET application_name = '{application}'"));
    session
}

/// Returns once it has found its blocker.
#[track_caller]
pub fn block(watcher: &mut Session, waiter: Session, sql: &str) -> Running {
    let waiter = waiter.spawn(sql);
    watcher.wait_until(&format!(
        "EXISTS (SELECT FROM pg_waitaccum_blocking() WHERE pid = {} AND outcome = 'waiting')",
        waiter.pid
    ));
    waiter
}

/// Those columns of the process's waits.
#[track_caller]
pub fn waits(session: &mut Session, pid: i32, columns: &str) -> Vec<String> {
    session.column(&format!(
        "SELECT concat_ws(' | ', {columns}) FROM pg_waitaccum_blocking('-infinity') WHERE pid = {pid}"
    ))
}

/// The report's findings, as JSON.
pub fn findings(session: &mut Session) -> String {
    session.value("SELECT pg_waitaccum_report(format => 'json')::json ->> 'findings'")
}

pub fn crash(server: &mut Server) -> Session {
    await_worker(&mut server.connect());
    server.stop(Shutdown::Immediate);
    server.launch();
    server.connect()
}

#[test]
fn reads_behind_a_migration_behind_an_idle_transaction_are_charged_to_that() {
    let mut server = start(&format!("{EVERY_WAIT}\nmax_connections = 50"));
    let (mut session, mut idler, mut brief) = (server.connect(), named(&server, "billing"), server.connect());
    session.run("CREATE TABLE orders (id int)");
    idler.run("SELECT 'earlier'; COMMIT; BEGIN");
    idler.run("SELECT count(*) FROM orders WHERE id = 5");
    brief.run("BEGIN; TABLE orders");
    let began: String =
        session.value(&format!("SELECT xact_start::text FROM pg_stat_activity WHERE pid = {}", idler.pid));
    let migration =
        block(&mut session, named(&server, "migrate"), "ALTER TABLE orders ADD note text DEFAULT 'x'");
    let reads: Vec<_> = (0..30)
        .map(|_| block(&mut session, named(&server, "shop"), "SELECT id FROM orders LIMIT 1"))
        .collect();
    let (root, migrator, readers) =
        (idler.pid, migration.pid, Vec::from_iter(reads.iter().map(|read| read.pid)));
    // If the migration got its lock, it would be the reads' root for as long as it happened to take.
    session.cancel(migration);
    reads.into_iter().for_each(|read| _ = read.succeed());
    drop((idler, brief));

    let mut session = crash(&mut server);
    let columns = "outcome, application_name, query, locktype, mode, relation, blocker_pid, root_pid, root_userid::regrole,
                   root_backend_type, root_application_name, root_state, root_xact_start, root_queries";
    let of_root = format!(
        "{root} | postgres | client backend | billing | idle in transaction | {began} | {{BEGIN,\"SELECT count(*) FROM orders WHERE id = $1\"}}"
    );
    assert_eq!(
        waits(&mut session, migrator, columns),
        [format!(
            "canceled | migrate | ALTER TABLE orders ADD note text DEFAULT $1 | relation | AccessExclusiveLock | public.orders | {root} | {of_root}"
        )]
    );
    for reader in readers {
        assert_eq!(
            waits(&mut session, reader, columns),
            [format!(
                "granted | shop | SELECT id FROM orders LIMIT $1 | relation | AccessShareLock | public.orders | {migrator} | {of_root}"
            )]
        );
    }
    for (by, label) in [
        ("blocker", "SELECT count(*) FROM orders WHERE id = $1"),
        ("blocker_application", "billing"),
        ("relation", "public.orders"),
    ] {
        assert_eq!(
            session.column::<String>(&format!(
                "SELECT label || ' ' || count FROM pg_waitaccum_top(by => '{by}')"
            )),
            [format!("{label} 31")]
        );
    }
    let victims = r#"SELECT key FROM pg_waitaccum_top(by => 'application', filter => '{"relation": "ORDERS", "blocker_application": "billing"}') ORDER BY 1"#;
    assert_eq!(session.column::<String>(victims), ["migrate", "shop"]);
}

#[test]
fn inserts_queue_on_a_parent_row_that_a_batch_locked_long_before() {
    let server = start(EVERY_WAIT);
    let (mut session, mut batch) = (server.connect(), named(&server, "batch"));
    session.run("CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent SELECT generate_series(1, 500); CREATE TABLE child (id int REFERENCES parent)");
    let row: String = session.value("SELECT ctid::text FROM parent WHERE id = 400");
    batch.run("BEGIN");
    batch.client.execute("SELECT FROM parent WHERE id = $1 FOR UPDATE", &[&400]).unwrap();
    let step = |number: usize| format!("SELECT 1 AS step{number}{}", ", NULL::int".repeat(number));
    let repeated = batch.client.prepare(&step(18)).unwrap();
    (3..=17).for_each(|number| batch.run(&step(number)));
    (0..3).for_each(|_| _ = batch.client.execute(&repeated, &[]).unwrap());
    let inserts = [(); 2].map(|()| block(&mut session, server.connect(), "INSERT INTO child VALUES (400)"));
    batch.run("COMMIT");
    for pid in inserts.map(|insert| insert.succeed().pid) {
        assert_eq!(
            waits(&mut session, pid, "query, relation, ctid, root_pid, root_queries[1:2]")[0],
            format!(
                "INSERT INTO child VALUES ($1) | public.parent | {row} | {} | {{BEGIN,\"SELECT FROM parent WHERE id = $1 FOR UPDATE\"}}",
                batch.pid
            )
        );
        let steps = r"(SELECT array_agg(substring(q FROM 'step(\d+)')) FROM unnest(root_queries[3:]) q)";
        assert_eq!(waits(&mut session, pid, steps)[0], "{18,3,4,5,6,7,13,14,15,16,17,18,18,18}");
    }
}

#[test]
fn short_waits_on_a_hot_row_name_its_table_and_statement_and_add_up() {
    let server = start("pg_waitaccum.blocking_min_wait = 1h");
    let mut session = server.connect();
    session.run("CREATE TABLE hot AS SELECT 0 AS n");
    let script = server.script("hot", "UPDATE hot SET n = n + 1 RETURNING pg_sleep(0.002);");
    server.pgbench(&format!("{script} -M prepared -c 8 -t 150"));
    let window = format!("'-infinity', '{}'", session.next_edge());
    let locks = session.sum("pg_stat_waitaccum WHERE wait_event_type = 'Lock'");
    assert!(locks.calls > 1000);
    for (by, label) in
        [("relation", "public.hot"), ("blocker", "UPDATE hot SET n = n + $1 RETURNING pg_sleep($2)")]
    {
        let row = &session.rows(&format!(
            "SELECT sum(times)::bigint, sum(share) FILTER (WHERE label = '{label}'), sum(count)::bigint FROM pg_waitaccum_top({window}, by => '{by}')"
        ))[0];
        let (times, share, count): (i64, f64, i64) = (row.get(0), row.get(1), row.get(2));
        assert_eq!(
            times,
            session.sum(&format!("pg_waitaccum_history({window}) WHERE wait_event_type = 'Lock'")).times
        );
        assert!(
            times.abs_diff(locks.times) < 10 && share > 0.99 && (1000..=locks.calls).contains(&count),
            "{by}: {times} {share} {count} of {locks:?}"
        );
    }
    assert_eq!(session.value::<i64>("SELECT count(*) FROM pg_waitaccum_blocking()"), 0);
}

#[test]
fn each_way_of_ending_has_its_outcome() {
    let mut server = Server::create(&format!("{EVERY_WAIT}\ndeadlock_timeout = 1d"));
    let (server, mut clock) = WallClock::launch(&mut server);
    let (mut session, mut holder, mut waiter) = (server.connect(), server.connect(), server.connect());
    session.run("CREATE TABLE t AS SELECT generate_series(1, 2) AS x; CREATE TABLE locked ()");
    holder.run("BEGIN; LOCK locked");
    waiter.run("SET lock_timeout = '30min'");
    let mut time_out = |waiter: Running| {
        hold_in_wait(&mut session, waiter.pid, "relation", 40);
        clock.skip_an_hour();
        signal(waiter.pid, libc::SIGALRM);
        waiter
    };
    let caught = "DO $$ BEGIN PERFORM FROM locked; EXCEPTION WHEN lock_not_available THEN END $$";
    let waiter = time_out(waiter.spawn(caught)).succeed();
    let (waiter, _) = time_out(waiter.spawn("SELECT 5 FROM locked")).fail();
    assert_eq!(
        waits(&mut session, waiter.pid, "outcome, queryid = 0, query, waited_us >= 40000"),
        ["timeout | f | DO $1 | t", "timeout | t | SELECT $1 FROM locked | t"]
    );
    for (function, outcome) in [("cancel", "canceled"), ("terminate", "canceled")] {
        let waiter = block(&mut session, server.connect(), "TABLE locked");
        session.run(&format!("SELECT pg_{function}_backend({})", waiter.pid));
        let pid = waiter.fail().0.pid;
        assert_eq!(waits(&mut session, pid, "outcome, root_pid"), [format!("{outcome} | {}", holder.pid)]);
    }

    let [mut first, mut second] = [server.connect(), server.connect()];
    first.run("BEGIN; DELETE FROM t WHERE x = 1");
    second.run("SET deadlock_timeout = '50ms'; BEGIN; DELETE FROM t WHERE x = 2");
    let first = block(&mut session, first, "DELETE FROM t WHERE x = 2");
    assert_eq!(second.error("DELETE FROM t WHERE x = 1").message(), "deadlock detected");
    let first = first.succeed();
    let columns = "outcome, ctid, blocker_pid, root_pid";
    assert_eq!(waits(&mut session, first.pid, columns), [format!("granted | (0,2) | {0} | {0}", second.pid)]);
    assert_eq!(
        waits(&mut session, second.pid, columns),
        [format!("deadlock | (0,1) | {0} | {0}", first.pid)]
    );
}

#[test]
fn a_wait_of_many_sleeps_is_one_row_that_shows_at_once_and_a_crash_leaves_it_lost() {
    let mut server = start("deadlock_timeout = 20ms");
    let (mut session, mut holder) = (server.connect(), server.connect());
    holder.run("SELECT pg_advisory_lock(1), pg_advisory_lock(2)");
    let [granted, doomed] =
        [1, 2].map(|key| block(&mut session, server.connect(), &format!("SELECT pg_advisory_lock({key})")));
    session.run("SELECT pg_reload_conf()");
    hold_in_wait(&mut session, granted.pid, "advisory", 200);
    holder.run("SELECT pg_advisory_unlock(1)");
    let granted = granted.succeed();
    let sleeps = session
        .sum(&format!("pg_stat_waitaccum_backends WHERE pid = {} AND wait_event = 'advisory'", granted.pid));
    assert!(sleeps.calls >= 2);
    let columns = format!(
        "outcome, locktype, relid, root_state, root_xact_start, root_queries, waited_us >= {}",
        sleeps.times - 1
    );
    assert_eq!(
        waits(&mut session, granted.pid, &columns),
        [r#"granted | advisory | idle | {"SELECT pg_advisory_lock($1), pg_advisory_lock($2)"} | t"#]
    );
    assert_eq!(
        session
            .value::<i64>(r#"SELECT count FROM pg_waitaccum_top(by => 'event') WHERE key = 'Lock:advisory'"#),
        2
    );
    assert!(folder(&server).join("waiting").exists());

    let mut session = crash(&mut server);
    assert_eq!(
        waits(&mut session, doomed.pid, "outcome, query, root_pid, waited_us > 300000"),
        [format!("lost | SELECT pg_advisory_lock($1) | {} | t", holder.pid)]
    );
    assert_eq!(waits(&mut session, granted.pid, "outcome"), ["granted"]);
}

#[test]
fn every_kind_of_holder_is_found() {
    let server = start(&format!("{EVERY_WAIT}\nmax_prepared_transactions = 2"));
    let (mut session, mut holder, mut sharer) = (server.connect(), server.connect(), server.connect());
    session.run("CREATE TABLE t (x int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let columns = "locktype, relation, ctid, root_pid, root_state";
    let idle = |session: &Session| format!("{} | idle in transaction", session.pid);
    for (holding, waiting, ending, expected) in [
        (
            "BEGIN; INSERT INTO t VALUES (2)",
            "INSERT INTO t VALUES (2)",
            "ROLLBACK",
            format!("transactionid | public.t | {}", idle(&holder)),
        ),
        (
            "BEGIN; SAVEPOINT s; SELECT FROM t FOR UPDATE",
            "SELECT FROM t WHERE x = 1 FOR SHARE",
            "ROLLBACK",
            format!("transactionid | public.t | (0,1) | {}", idle(&holder)),
        ),
        (
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1",
            "CREATE INDEX CONCURRENTLY ON t (x)",
            "COMMIT",
            format!("virtualxid | {}", idle(&holder)),
        ),
        (
            "BEGIN; LOCK t; PREPARE TRANSACTION 'p'",
            "TABLE t",
            "COMMIT PREPARED 'p'",
            "relation | public.t | 0 | prepared".into(),
        ),
    ] {
        holder.run(holding);
        let waiter = block(&mut session, server.connect(), waiting);
        // An index that is built concurrently may first wait for the statement that looks at it.
        session.wait_until(&format!(
            "array_remove(pg_blocking_pids({}), pg_backend_pid()) <> '{{}}'",
            waiter.pid
        ));
        holder.run(ending);
        let (mut waits, own) =
            (waits(&mut session, waiter.succeed().pid, columns), format!("virtualxid | {} ", session.pid));
        waits.retain(|wait| !wait.starts_with(&own));
        assert_eq!(waits[0], expected, "{waiting}");
    }
    session.wait_until(
        "EXISTS (SELECT FROM pg_waitaccum_top(by => 'blocker') WHERE label = '(prepared transaction)')",
    );

    [&mut holder, &mut sharer]
        .into_iter()
        .for_each(|locker| locker.run("BEGIN; SELECT FROM t WHERE x = 1 FOR SHARE"));
    let (expected, waiter) = (
        [&holder, &sharer].map(|locker| format!("transactionid | public.t | (0,1) | {}", idle(locker))),
        server.connect(),
    );
    let waiter = block(&mut session, waiter, "DELETE FROM t WHERE x = 1");
    holder.run("COMMIT");
    session.wait_until(&format!(
        "(SELECT count(*) FROM pg_waitaccum_blocking() WHERE pid = {}) = 2",
        waiter.pid
    ));
    sharer.run("COMMIT");
    assert_eq!(waits(&mut session, waiter.succeed().pid, columns), expected);
}

#[test]
fn autovacuum_is_a_root_and_a_parallel_worker_a_waiter() {
    let server = start(&format!("{EVERY_WAIT}\nautovacuum = on\nautovacuum_naptime = 1"));
    let (mut session, mut holder) = (server.connect(), server.connect());
    session.run(
        "CREATE TABLE big WITH (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1) AS SELECT generate_series(1, 200000) AS x;
         CREATE TABLE locked (); CREATE TABLE small WITH (autovacuum_enabled = off) AS SELECT 1 AS x;
         CREATE FUNCTION peek() RETURNS int LANGUAGE plpgsql PARALLEL SAFE AS $$ BEGIN PERFORM FROM locked; RETURN 1; END $$",
    );
    let vacuum =
        "FROM pg_stat_activity WHERE query LIKE 'autovacuum: %public.big' AND wait_event = 'VacuumDelay'";
    session.wait_until(&format!("EXISTS (SELECT {vacuum})"));
    let witness: String = eventually(|| {
        session
            .column(&format!("SELECT concat_ws(' | ', pid, backend_type, query) {vacuum}"))
            .pop()
            .ok_or("awake".into())
    });
    let mut waiter = server.connect();
    waiter.run("SET deadlock_timeout = '20ms'; BEGIN; LOCK big");
    assert_eq!(waits(&mut session, waiter.pid, "root_pid, root_backend_type, root_queries[1]"), [witness]);

    holder.run("BEGIN; LOCK locked");
    let mut leader = named(&server, "parallel");
    leader.run("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off");
    let leader = leader.spawn("SELECT sum(peek()) FROM small");
    let worker =
        format!("FROM pg_stat_activity WHERE leader_pid = {} AND wait_event = 'relation'", leader.pid);
    session.wait_until(&format!(
        "EXISTS (SELECT FROM pg_waitaccum_blocking() WHERE pid IN (SELECT pid {worker}))"
    ));
    let worker: i32 = session.value(&format!("SELECT pid {worker}"));
    holder.run("COMMIT");
    leader.succeed();
    assert_eq!(
        waits(&mut session, worker, "application_name, query, root_pid"),
        [format!("parallel | SELECT sum(peek()) FROM small | {}", holder.pid)]
    );
}

#[test]
fn on_a_standby_reads_wait_for_replay_and_replay_for_a_read() {
    let primary = start(EVERY_WAIT);
    let mut writer = primary.connect();
    writer.run("CREATE TABLE t ()");
    let mut standby = primary.standby();
    standby.configure("max_standby_streaming_delay = -1\ndeadlock_timeout = 20ms");
    standby.launch();
    let (mut session, mut reader) = (standby.connect(), standby.connect());
    let replay: i32 = session.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'startup'");
    reader.run("BEGIN; TABLE t");
    writer.run("BEGIN; LOCK t; SELECT pg_switch_wal()");
    session.wait_until(&format!(
        "EXISTS (SELECT FROM pg_waitaccum_blocking() WHERE pid = {replay} AND waited_us > 50000)"
    ));
    reader.run("COMMIT");
    let root = reader.pid;
    eventually(|| {
        let shown = waits(&mut session, replay, "outcome, relation, root_pid, root_queries");
        require!(shown == [format!(r#"granted | public.t | {root} | {{BEGIN,"TABLE t"}}"#)], "{shown:?}");
        Ok(())
    });
    let read = block(&mut session, reader, "TABLE t");
    writer.run("COMMIT");
    assert_eq!(
        waits(&mut session, read.succeed().pid, "outcome, root_pid, root_backend_type"),
        [format!("granted | {replay} | startup")]
    );
    assert_eq!(session.column::<String>("SELECT label FROM pg_waitaccum_top(by => 'blocker')"), ["(replay)"]);
}

#[test]
fn a_role_sees_its_own_waits_and_of_anothers_root_only_the_pid() {
    let server = start(EVERY_WAIT);
    let mut session = server.connect();
    session.run("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN");
    let [mut alice, bob] = ["alice", "bob"].map(|role| server.connect_as(role, "postgres"));
    alice.run("SET application_name = hers; SELECT pg_advisory_lock(1) AS hers");
    let bob = block(&mut session, bob, "SELECT pg_advisory_lock(1), 'his'");
    alice.run("SELECT pg_advisory_unlock(1)");
    let mut bob = bob.succeed();
    let (pid, columns) = (
        bob.pid,
        "query, blocker_pid, root_pid, root_userid, root_backend_type, root_application_name, root_state, root_queries",
    );
    assert_eq!(
        waits(&mut bob, pid, columns),
        [format!("SELECT pg_advisory_lock($1), $2 | {0} | {0}", alice.pid)]
    );
    assert_eq!(waits(&mut alice, pid, columns), [""; 0]);
    for by in ["blocker", "blocker_application"] {
        assert_eq!(
            bob.column::<String>(&format!("SELECT label FROM pg_waitaccum_top(by => '{by}')")),
            ["(unknown)"]
        );
    }
    assert_eq!(
        bob.value::<i64>(
            r#"SELECT count(*) FROM pg_waitaccum_top(filter => '{"blocker_application": "hers"}')"#
        ),
        0
    );
}

#[test]
fn under_a_contended_pgbench_nearly_all_lock_time_has_a_blocker() {
    let server = start("max_connections = 70\ndeadlock_timeout = 1s");
    server.pgbench("-i -q");
    server.pgbench("-n -c 64 -j 2 -t 40");
    // From 16 on, `END` has the id, and so the text, of the `commit` that filled the tables.
    let share: f64 = server.connect().value("SELECT sum(share) FROM pg_waitaccum_top(by => 'blocker') WHERE label ~ '^(UPDATE|SELECT|INSERT|END|commit)'");
    let all: Vec<String> = server
        .connect()
        .column("SELECT concat_ws(' ', share, count, label) FROM pg_waitaccum_top(by => 'blocker')");
    assert!(share >= 0.99, "{all:?}");
}
