//! Other libraries: those with wait-event stores of their own, and those with hooks.

use harness::{Server, major};

use crate::checks::assert_views_add_up;

#[test]
fn a_preloaded_library_is_rewritten_in_either_order() {
    for order in ["waitlab, pg_waitaccum", "pg_waitaccum, waitlab"] {
        let server = Server::start(&format!("shared_preload_libraries = '{order}'"));
        let mut session = server.connect();
        session.run("SELECT lab_waits(extension_event(), 5)");
        assert_eq!(session.total("Extension").calls, 5, "{order}");
    }
}

#[test]
fn a_library_is_rewritten_although_shared_memory_fills_the_space_below_it() {
    // Never touched, so it takes only addresses.
    let server = Server::start("min_dynamic_shared_memory = 2100MB");
    let mut session = server.connect();
    session.run("SELECT lab_waits(extension_event(), 5)");
    assert_eq!(session.total("Extension").calls, 5);
}

#[test]
fn a_library_that_cannot_be_rewritten_or_comes_late_is_named_as_a_blind_spot() {
    let server = Server::start("shared_preload_libraries = 'opaque, pg_waitaccum, waitlab'");
    let mut session = server.connect();
    let blind_spots = "SELECT blind_spots FROM pg_stat_waitaccum_info WHERE status = 'active'";
    assert!(server.log().contains("opaque.so\" reports itself"), "{}", server.log());
    session.run("LOAD 'plpgsql'");
    assert_eq!(session.value::<Vec<String>>(blind_spots), ["opaque.so"]);

    session.run(
        "CREATE FUNCTION opaque_wait() RETURNS void AS 'opaque' LANGUAGE C;
         CREATE FUNCTION late_waits(bigint, bigint) RETURNS float8 AS 'latelab', 'lab_waits' LANGUAGE C;
         SELECT opaque_wait(), late_waits(extension_event(), 100), lab_waits(extension_event(), 5)",
    );
    assert_eq!(session.value::<Vec<String>>(blind_spots), ["opaque.so", "latelab.so"]);
    assert_eq!(session.total("Extension").calls, 5);
}

#[test]
fn names_that_extensions_choose_are_read_in_every_session() {
    let server = Server::start("");
    server.connect().run("SELECT lab_waits(lab_new_tranche('mine'), 3), lab_waits(lab_new_event('Mine'), 4)");
    let totals = server.connect().totals();
    assert_eq!(totals["LWLock:mine"].calls, 3);
    assert_eq!(totals[if major() >= 17 { "Extension:Mine" } else { "Extension:Extension" }].calls, 4);
}

#[test]
fn the_recorder_leaves_errno_alone_on_its_slow_path_and_its_quick_one() {
    for clock in ["auto", "clock_gettime"] {
        let server = Server::start(&format!("pg_waitaccum.clock = {clock}"));
        let each_event_thrice = "SELECT bool_and(lab_keeps_errno(event))
             FROM (SELECT CASE WHEN g <= 250 THEN lab_new_tranche('t' || g) ELSE x'01004000'::int + g END FROM generate_series(1, 500) g) t (event), generate_series(1, 3)";
        assert!(server.connect().value::<bool>(each_event_thrice));
    }
}

#[test]
fn pg_stat_statements_and_auto_explain_work_on_either_side() {
    let others = "pg_stat_statements, auto_explain";
    for order in [format!("{others}, pg_waitaccum, waitlab"), format!("waitlab, pg_waitaccum, {others}")] {
        let server = Server::start(&format!(
            "shared_preload_libraries = '{order}'
             auto_explain.log_min_duration = 20
             auto_explain.log_analyze = on"
        ));
        let mut session = server.connect();
        session.run("CREATE EXTENSION pg_stat_statements");
        (0..3).for_each(|_| session.run("SELECT pg_sleep(0.02), lab_waits(extension_event(), 5)"));
        let calls: i64 = session.value(
            "SELECT w.calls / s.calls FROM pg_stat_waitaccum_statements w
             JOIN pg_stat_statements s USING (userid, dbid, queryid, toplevel) WHERE wait_event = 'Extension'",
        );
        assert_eq!(calls, 5);
        assert_eq!(server.log().matches("Query Text: SELECT pg_sleep").count(), 3);
        assert_views_add_up(&mut session);
    }
}

#[test]
fn a_command_that_a_late_hook_keeps_is_executed_and_that_hook_may_come_and_go() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run("CREATE FUNCTION late_hook(bool) RETURNS void AS 'latehook' LANGUAGE C");
    session.run("SELECT late_hook(true)");
    session.run("CHECKPOINT");
    assert_eq!(
        session.column::<String>("SELECT phase FROM pg_stat_waitaccum_summary WHERE wait_event = 'PgSleep'"),
        ["execute"]
    );
    // A command that is only parsed leaves our second hook in front.
    for (is_parsed, comes) in
        [(false, true), (false, false), (false, true), (true, true), (true, false), (false, true)]
    {
        session.run("DO 'BEGIN END'");
        let _parsed = is_parsed.then(|| session.client.prepare("SHOW port").unwrap());
        session.run(&format!("SELECT late_hook({comes})"));
    }
    session.run("DO 'BEGIN END'");
    assert_eq!(session.value::<i64>("SELECT count FROM pg_waitaccum_top() WHERE label = 'DO $1'"), 7);
}

#[test]
fn totals_are_saved_although_an_event_has_no_name() {
    let mut server = Server::start("");
    server.connect().run("SELECT lab_waits(x'01004000'::int, 3)");
    server.restart();
    assert_eq!(
        server
            .connect()
            .sum("pg_stat_waitaccum WHERE wait_event IN ('unknown wait event', 'extension')")
            .calls,
        3
    );
}
