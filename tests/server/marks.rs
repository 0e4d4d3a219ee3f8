//! `pg_waitaccum_marks()` and `pg_waitaccum_mark()`.

use harness::{Session, Shutdown};
use postgres::error::SqlState;

use crate::history::{await_worker, start};

/// In order, but for checkpoints.
#[track_caller]
fn await_marks(session: &mut Session, expected: &str) {
    harness::eventually(|| {
        let marks: Vec<String> = session.column(
            "SELECT concat_ws(' ', kind, CASE WHEN kind IN ('note', 'reload', 'start') THEN detail END)
             FROM pg_waitaccum_marks('-infinity') WHERE kind <> 'checkpoint'",
        );
        harness::require!(marks.join("; ") == expected, "{marks:?}");
        Ok(())
    });
}

#[test]
fn what_happens_to_a_server_is_marked_in_order() {
    let mut server = start("");
    let mut session = server.connect();
    let noted: String = session.value("SELECT pg_waitaccum_mark('deploy <1>')::text");
    session.reset();
    server.configure("work_mem = 5MB\narchive_command = 'echo s3cret'");
    session.run("SELECT pg_reload_conf()");
    let expected = "start; note deploy <1>; reset; reload changed archive_command, work_mem";
    await_marks(&mut session, expected);
    assert_eq!(
        session.value::<String>(&format!(
            "SELECT kind FROM pg_waitaccum_marks('{noted}', timestamptz '{noted}' + '1 us')"
        )),
        "note"
    );
    assert_eq!(
        session.value::<i64>(&format!(
            "SELECT count(*) FROM pg_waitaccum_marks(until => '{noted}') WHERE kind = 'note'"
        )),
        0
    );
    assert_eq!(
        session.error("SELECT pg_waitaccum_mark(repeat('x', 1001))").code(),
        &SqlState::PROGRAM_LIMIT_EXCEEDED
    );

    server.restart();
    await_marks(&mut server.connect(), &format!("{expected}; shutdown; start"));
    let mut session = server.connect();
    let alive: String = session.value("SELECT clock_timestamp()::text");
    await_worker(&mut session);
    server.stop(Shutdown::Immediate);
    server.launch();
    let mut session = server.connect();
    await_marks(&mut session, &format!("{expected}; shutdown; start; crash; start"));
    assert!(session.value::<bool>(&format!(
        "SELECT '{alive}' < at AND at < ended_at AND abs(extract(epoch FROM ended_at - pg_postmaster_start_time())) < 30
         FROM pg_waitaccum_marks() WHERE kind = 'crash'"
    )));
}

#[test]
fn each_checkpoint_has_the_buffers_that_the_server_logs() {
    let server = start("log_checkpoints = on");
    let mut session = server.connect();
    session.run("CREATE TABLE t AS SELECT generate_series(1, 20000); CHECKPOINT; DELETE FROM t; CHECKPOINT; CHECKPOINT");
    let log = server.log();
    let logged = log
        .split("checkpoint complete: ")
        .skip(1)
        .map(|rest| &rest[rest.find("wrote").unwrap()..rest.find(" (").unwrap()]);
    let logged: Vec<&str> = logged.collect();
    session.wait_until(
        "(SELECT count(*) FROM pg_waitaccum_marks() WHERE kind = 'checkpoint' AND at <= ended_at) = 3",
    );
    assert_eq!(
        session.column::<String>("SELECT detail FROM pg_waitaccum_marks() WHERE kind = 'checkpoint'"),
        logged
    );
}

#[test]
fn a_standby_is_no_crash_of_its_primary_and_marks_its_promotion() {
    let primary = start("");
    let mut standby = primary.standby();
    standby.launch();
    let mut reader = standby.connect();
    reader.run("SELECT pg_waitaccum_mark('on the standby'), mark(1)");
    await_marks(&mut reader, "start in recovery; note on the standby");
    assert_eq!(crate::slices::marks_by(&mut reader, "database", "{}"), ["postgres 1"]);
    reader.run("SELECT pg_promote()");
    await_marks(&mut reader, "start in recovery; note on the standby; promotion");
}
