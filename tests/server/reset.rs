use harness::{Amount, Server, Session, major, signal};
use postgres::error::SqlState;

use crate::checks::{assert_sane, assert_views_add_up, while_reading};
use crate::faults::stop_process;

#[track_caller]
pub fn assert_resets(session: &mut Session, sql: &str) {
    session.run("SELECT lab_waits(extension_event(), 5)");
    let before = session.now();
    session.run(sql);
    for view in ["", "_summary", "_statements", "_backends"] {
        assert_eq!(
            session.sum(&format!("pg_stat_waitaccum{view} WHERE wait_event = 'Extension'")),
            Amount::default(),
            "{sql}: {view}"
        );
    }
    assert_eq!(
        session
            .value::<i64>("SELECT count(*) FROM pg_stat_waitaccum_histogram WHERE wait_event = 'Extension'"),
        0
    );
    let stamped = format!(
        "SELECT extract(epoch FROM stats_reset) * 1e6 >= {before} AND stats_reset <= now() FROM pg_stat_waitaccum_info"
    );
    assert!(session.value::<bool>(&stamped), "{sql}");
}

#[test]
fn every_way_to_ask_for_a_reset_works() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run("PREPARE wipe(text) AS SELECT pg_stat_reset_shared($1)");
    assert_resets(&mut session, "SELECT pg_waitaccum_reset()");
    assert_resets(&mut session, "SELECT pg_stat_reset_shared('waitaccum')");
    assert_resets(&mut session, "SELECT pg_stat_reset_shared('WaitAccum')");
    assert_resets(
        &mut session,
        "DO $$ BEGIN PERFORM pg_catalog.pg_stat_reset_shared('wait' || 'accum'); END $$",
    );
    // Often enough to reach the generic plan.
    (0..7).for_each(|_| assert_resets(&mut session, "EXECUTE wipe('waitaccum')"));
    if major() >= 17 {
        assert_resets(&mut session, "SELECT pg_stat_reset_shared()");
        assert_resets(&mut session, "SELECT pg_stat_reset_shared(NULL)");
    }
    assert!(
        session
            .value::<bool>("SELECT pg_waitaccum_reset() = (SELECT stats_reset FROM pg_stat_waitaccum_info)")
    );

    session.run("SELECT lab_waits(extension_event(), 5)");
    server.connect_as("postgres", "template1").reset();
    assert_eq!(session.total("Extension").calls, 0, "from a database without the extension");
}

#[test]
fn other_targets_and_their_errors_are_as_on_a_stock_server() {
    let (ours, stock) = (Server::start(""), Server::start("shared_preload_libraries = ''"));
    let (mut ours, mut stock) = (ours.connect(), stock.connect());
    for target in ["nonsense", "", "waitaccum2", "WAL"] {
        let sql = format!("SELECT pg_stat_reset_shared('{target}')");
        assert_eq!(ours.error(&sql), stock.error(&sql));
    }
    ours.run("SELECT lab_waits(extension_event(), 5)");
    let before = ours.now();
    ours.run("SELECT pg_stat_reset_shared('archiver')");
    ours.wait_until(&format!("extract(epoch FROM stats_reset) * 1e6 >= {before} FROM pg_stat_archiver"));
    assert_eq!(ours.total("Extension").calls, 5);
}

#[test]
fn a_reset_takes_the_privilege_of_the_function_called() {
    let server = Server::start("");
    let mut admin = server.connect();
    admin.run("CREATE ROLE plain LOGIN; SELECT lab_waits(extension_event(), 5)");
    let mut plain = server.connect_as("plain", "postgres");
    for sql in [
        "SELECT pg_stat_reset_shared('waitaccum')",
        "SELECT pg_waitaccum_reset()",
        "SELECT pg_waitaccum_sites()",
    ] {
        assert_eq!(plain.error(sql).code(), &SqlState::INSUFFICIENT_PRIVILEGE, "{sql}");
    }
    assert_eq!(plain.total("Extension").calls, 5);
    admin.run("GRANT EXECUTE ON FUNCTION pg_stat_reset_shared(text) TO plain");
    plain.reset();
    assert_eq!(plain.total("Extension").calls, 0);
}

#[test]
fn a_wait_that_spans_a_reset_keeps_only_its_later_time() {
    let server = Server::start("deadlock_timeout = 1h");
    let mut holder = server.connect();
    holder.run("SELECT pg_advisory_lock(1)");
    let waiter = server.connect().spawn("SELECT pg_advisory_xact_lock(1)");
    holder.wait_until(
        "EXISTS (SELECT FROM pg_stat_waitaccum WHERE wait_event = 'advisory' AND times > 300000)",
    );
    // Otherwise anything that sets its latch would begin another sleep, which rightly counts as a call.
    stop_process(waiter.pid);
    let start = holder.now();
    holder.reset();
    holder.run("SELECT pg_sleep(0.05)");

    let check = |holder: &mut Session| {
        for view in ["", "_summary", "_statements", "_backends"] {
            let amount = holder.sum(&format!("pg_stat_waitaccum{view} WHERE wait_event = 'advisory'"));
            assert!(
                amount.calls == 0 && (49_000..=holder.now() - start).contains(&amount.times),
                "{view}: {amount:?}"
            );
        }
        assert_eq!(
            holder.value::<i64>(
                "SELECT count(*) FROM pg_stat_waitaccum_histogram WHERE wait_event = 'advisory'"
            ),
            0
        );
    };
    check(&mut holder);
    holder.run("SELECT pg_advisory_unlock(1)");
    signal(waiter.pid, libc::SIGCONT);
    let _stays_connected = waiter.succeed();
    check(&mut holder);
}

#[test]
fn resets_under_load_leave_sane_totals_that_add_up() {
    let server = Server::start("");
    let script = server.script("waits", "SELECT lab_waits(extension_event(), 200), pg_sleep(0.001)");
    let mut resetter = server.connect();
    while_reading(
        &server,
        |(): &mut (), session| assert_sane(session),
        || {
            let mut load = server
                .client("pgbench")
                .args(script.split(' '))
                .args(["-c", "4", "-t", "400"])
                .stdout(std::process::Stdio::null())
                .spawn()
                .unwrap();
            while load.try_wait().unwrap().is_none() {
                resetter.run("SELECT pg_waitaccum_reset(), pg_sleep(0.02)");
            }
            assert!(load.wait().unwrap().success());
        },
    );
    // One more, that cuts through a loop of waits.
    let busy = server.connect().spawn("SELECT lab_waits(extension_event(), 20000000)");
    resetter.wait_until(
        "EXISTS (SELECT FROM pg_stat_waitaccum WHERE wait_event = 'Extension' AND calls > 400000)",
    );
    resetter.reset();
    busy.succeed();
    assert!(resetter.total("Extension").calls < 20_000_000);
    assert_views_add_up(&mut resetter);
}
