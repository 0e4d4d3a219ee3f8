//! Subtransactions, the postmaster's CPU time and the causes of checkpoints.

use std::fs;

use harness::{Server, Session, Shutdown, eventually, major, require};

use super::{Values, counted, start};

#[test]
fn a_transaction_overflows_once_when_65_of_its_subtransactions_have_ids_at_a_time() {
    let (server, mut session) = start("");
    session.run("CREATE TABLE t ()");
    let write = "SAVEPOINT s; INSERT INTO t DEFAULT VALUES;";
    let in_turn = |count| format!("{write} RELEASE s;").repeat(count);
    let (mut writer, mut expected) = (server.connect(), Values::new());
    for (name, work, end, overflows) in [
        ("64 in turn", in_turn(64), "COMMIT", false),
        ("65 in turn", in_turn(65), "COMMIT", true),
        ("200 in turn", in_turn(200), "COMMIT", true),
        ("64 nested", write.repeat(64), "COMMIT", false),
        ("65 nested", write.repeat(65), "COMMIT", true),
        ("65 nested and aborted", write.repeat(65), "ROLLBACK", true),
        ("65th rolled back", format!("{}{write} ROLLBACK TO s;", in_turn(64)), "COMMIT", true),
        ("each rolled back", format!("{write} ROLLBACK TO s; RELEASE s;").repeat(100), "COMMIT", false),
        ("without ids", "SAVEPOINT s;".repeat(100), "COMMIT", false),
    ] {
        writer.run(&format!("SET application_name = '{name}'"));
        for _ in 0..2 {
            writer.run(&format!("BEGIN; {work}"));
            if major() >= 16 {
                let witness = format!(
                    "SELECT subxact_overflowed FROM pg_stat_get_backend_idset() AS id, pg_stat_get_backend_subxact(id)
                     WHERE pg_stat_get_backend_pid(id) = {}",
                    writer.pid
                );
                assert_eq!(session.value::<bool>(&witness), overflows, "{name}");
            }
            writer.run(end);
        }
        expected.extend(overflows.then(|| (name.into(), 2.0)));
    }
    assert_eq!(counted(&mut session, "subxact_overflows"), expected);
}

/// In microseconds. The kernel's file lacks the present time slice, so it is read while the postmaster sleeps.
fn postmasters_time(server: &Server) -> i64 {
    let read = |name| fs::read_to_string(format!("/proc/{}/{name}", server.pid())).unwrap();
    eventually(|| {
        let (before, status, after) = (read("schedstat"), read("status"), read("schedstat"));
        require!(status.contains("State:\tS") && before == after, "{status}");
        Ok(after.split(' ').next().unwrap().parse::<i64>().unwrap() / 1000)
    })
}

#[test]
fn the_postmasters_cpu_time_is_the_kernels() {
    let (server, mut session) = start("");
    let recorded = "SELECT coalesce(sum(cpu_us), 0)::bigint FROM pg_waitaccum_cpu('-infinity') WHERE backend_type = 'postmaster'";
    let mut read = || [postmasters_time(&server), session.value(recorded), postmasters_time(&server)];
    let before = read();
    let _clients = [(); 20].map(|()| server.connect());
    let after = read();
    let expected = after[0] - before[2]..=after[2] - before[0];
    assert!(*expected.start() > 0 && expected.contains(&(after[1] - before[1])), "{before:?} {after:?}");
}

fn finish_segment(session: &mut Session) {
    session.run("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()");
}

#[test]
fn a_checkpoint_is_marked_as_forced_if_the_log_says_that_wal_started_it() {
    // The server starts a checkpoint when two segments are finished.
    let (mut server, mut session) =
        start("log_checkpoints = on\nmin_wal_size = 32MB\nmax_wal_size = 64MB\nwal_init_zero = off");
    let assert_causes = |server: &Server, session: &mut Session, since: (usize, i64), expected: &[bool]| {
        let marks = format!(
            "FROM pg_waitaccum_marks() WHERE kind = 'checkpoint' AND extract(epoch FROM at) * 1e6 > {}",
            since.1
        );
        session.wait_until(&format!("(SELECT count(*) {marks}) = {}", expected.len()));
        let log = server.log();
        let flags =
            log[since.0..].lines().filter_map(|line| Some(line.split_once("checkpoint starting:")?.1));
        assert_eq!(Vec::from_iter(flags.map(|flags| flags.contains(" wal"))), expected, "{log}");
        assert_eq!(
            session.column::<bool>(&format!("SELECT detail LIKE '%, forced by WAL volume' {marks}")),
            expected
        );
    };
    session.run("CHECKPOINT");
    let since = (server.log().len(), session.now());
    finish_segment(&mut session);
    session.run("CHECKPOINT");
    (0..2).for_each(|_| finish_segment(&mut session));
    assert_causes(&server, &mut session, since, &[false, true]);
    session.run("CHECKPOINT");
    assert_causes(&server, &mut session, since, &[false, true, false]);

    // The checkpoint that ends recovery lies between these two segments.
    finish_segment(&mut session);
    server.stop(Shutdown::Immediate);
    server.launch();
    let mut session = server.connect();
    let since = (server.log().len(), session.now());
    finish_segment(&mut session);
    session.run("CHECKPOINT");
    assert_causes(&server, &mut session, since, &[false]);
}
