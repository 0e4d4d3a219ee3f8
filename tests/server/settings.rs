use harness::{Amount, Server};
use postgres::error::SqlState;

use crate::checks::assert_sane;

#[test]
fn with_timing_off_calls_grow_and_times_stand_still() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run("SELECT pg_sleep(0.01)");
    let timed = session.total("PgSleep");
    session.run("SET track_wait_timing = off");
    let sleeper = session.spawn("SELECT pg_sleep(600)");

    let mut observer = server.connect();
    observer.wait_until(&format!(
        "sum(calls) > {} FROM pg_stat_waitaccum WHERE wait_event = 'PgSleep'",
        timed.calls
    ));
    assert_eq!(
        observer.value::<Option<i64>>(
            "SELECT waiting_us FROM pg_stat_waitaccum_backends WHERE wait_event = 'PgSleep'"
        ),
        None
    );
    observer.cancel(sleeper);
    for view in ["", "_summary", "_statements"] {
        assert_eq!(
            observer.sum(&format!("pg_stat_waitaccum{view} WHERE wait_event = 'PgSleep'")),
            Amount { calls: timed.calls + 1, ..timed }
        );
    }
    assert_eq!(
        observer.value::<i64>(
            "SELECT sum(calls)::bigint FROM pg_stat_waitaccum_histogram WHERE wait_event = 'PgSleep'"
        ),
        timed.calls
    );
}

#[test]
fn track_chooses_which_views_are_fed() {
    let server = Server::start("");
    let mut session = server.connect();
    for (track, in_totals, by_statement) in [("none", 0, 0), ("Waits", 4, 0), ("statements", 4, 4)] {
        session.run(&format!("SET pg_waitaccum.track = {track}"));
        session.reset();
        session.run("SELECT lab_waits(extension_event(), 4)");
        let calls = ["", "_backends", "_summary", "_statements WHERE queryid <> 0 AND phase = 'execute' AND"]
            .map(|view| {
                let clause = if view.ends_with("AND") { "" } else { "WHERE" };
                session.sum(&format!("pg_stat_waitaccum{view} {clause} wait_event = 'Extension'")).calls
            });
        assert_eq!(calls, [in_totals, in_totals, by_statement, by_statement], "{track}");
    }
}

#[test]
fn a_setting_that_changes_in_mid_wait_adds_no_time_that_was_not_waited() {
    let server = Server::start("");
    let mut session = server.connect();
    let changes = [
        ("track_wait_timing", "on", "off"),
        ("track", "statements", "none"),
        ("track", "statements", "waits"),
    ];
    for (name, from, to) in
        changes.into_iter().flat_map(|(name, one, other)| [(name, one, other), (name, other, one)])
    {
        session.run(&format!("RESET ALL; SET pg_waitaccum.{name} = {from}"));
        session.reset();
        let start = session.now();
        session.run(&format!("SELECT lab_start_wait(extension_event()), set_config('pg_waitaccum.{name}', '{to}', false), pg_sleep(0.01)"));
        let (total, elapsed) = (session.total("Extension"), session.now() - start);
        assert_eq!(total.calls, i64::from(from != "none"), "{name} from {from} to {to}");
        assert!(total.times <= elapsed - 10_000, "{name} from {from} to {to}: {total:?}");
        assert_sane(&mut session);
    }
}

#[test]
fn a_reload_reaches_processes_that_are_waiting() {
    let server = Server::start("");
    let mut session = server.connect();
    // A process that has only just started ignores a reload.
    session.wait_until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'LogicalLauncherMain')");
    let timed_waits = "count(*) FROM pg_stat_waitaccum_backends WHERE wait_event_type = 'Activity' AND waiting_us IS NOT NULL";
    for (value, condition) in [("off", "0 ="), ("on", "3 <=")] {
        session.run(&format!("ALTER SYSTEM SET track_wait_timing = {value}"));
        session.run("SELECT pg_reload_conf()");
        session.wait_until(&format!("{condition} {timed_waits}"));
        assert_sane(&mut session);
    }
}

#[test]
fn the_bare_name_works_and_the_dotted_one_is_stored() {
    let mut server = Server::start("");
    let mut session = server.connect();
    session.run("SET Track_Wait_Timing TO off");
    assert_eq!(session.value::<String>("SHOW \"TRACK_WAIT_TIMING\""), "off");
    session.run("RESET track_wait_timing");
    assert_eq!(session.value::<String>("SHOW pg_waitaccum.track_wait_timing"), "on");

    session.run("CREATE ROLE plain LOGIN; ALTER ROLE plain SET track_wait_timing = off; ALTER DATABASE template1 SET track_wait_timing = off");
    assert_eq!(
        session.column::<String>("SELECT unnest(setconfig) FROM pg_db_role_setting"),
        ["pg_waitaccum.track_wait_timing=off"; 2]
    );
    let mut plain = server.connect_as("plain", "postgres");
    assert_eq!(plain.value::<String>("SHOW track_wait_timing"), "off");
    assert_eq!(plain.error("SET track_wait_timing = on").code(), &SqlState::INSUFFICIENT_PRIVILEGE);

    session.run("ALTER SYSTEM SET track_wait_timing = off");
    server.restart();
    assert_eq!(server.connect().value::<String>("SHOW track_wait_timing"), "off");
}

#[test]
fn bad_settings_are_refused() {
    let server = Server::start("");
    let mut session = server.connect();
    assert_eq!(
        session.error("SET pg_waitaccum.track = all_of_it").code(),
        &SqlState::INVALID_PARAMETER_VALUE
    );
    assert_eq!(session.error("SET pg_waitaccum.clock = rdtsc").code(), &SqlState::CANT_CHANGE_RUNTIME_PARAM);
    assert!(
        session
            .error("ALTER SYSTEM SET pg_waitaccum.max = 2000000000")
            .message()
            .contains("outside the valid range")
    );
    if harness::major() >= 15 {
        assert_eq!(session.error("SET pg_waitaccum.trak = none").code(), &SqlState::INVALID_NAME);
    }
}

#[test]
fn a_clock_that_is_absent_falls_back_with_a_warning() {
    let absent = if harness::counter() == "rdtsc" { "cntvct" } else { "rdtsc" };
    let server = Server::start(&format!("pg_waitaccum.clock = {absent}"));
    let clock: String = server
        .connect()
        .value("SELECT clock FROM pg_stat_waitaccum_info WHERE status = 'active' AND clock_cost_ns > 0");
    assert!(server.log().contains(&format!(
        "WARNING:  clock \"{absent}\" does not exist on this machine, so pg_waitaccum uses \"{clock}\""
    )));
}
