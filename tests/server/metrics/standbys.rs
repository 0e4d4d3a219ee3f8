//! The horizon and the lag with a standby. The witnesses are `pg_stat_replication`, `pg_replication_slots` and the clock.

use harness::{Server, Session, Shutdown};

use super::{Values, age, age_of_snapshot, await_level, level, look, start, use_ids, values, with_snapshot};

fn standby_of(primary: &Server, settings: &str) -> (Server, Session) {
    let mut standby = primary.standby();
    standby.configure(&format!("cluster_name = 'eu-1'\nwal_receiver_status_interval = 1s\n{settings}"));
    standby.launch();
    let session = standby.connect();
    (standby, session)
}

/// Writes a little WAL, and flushes all before it.
fn commit(primary: &mut Session) {
    primary.run("SELECT pg_logical_emit_message(true, '', '')");
}

fn await_replay(primary: &mut Session) {
    primary.wait_until("(SELECT replay_lsn = pg_current_wal_flush_lsn() FROM pg_stat_replication)");
}

#[test]
fn a_standbys_feedback_is_named_as_the_standby_or_as_its_slot() {
    let (primary, mut session) = start("");
    let mut owner = primary.connect();
    owner.run("BEGIN; SELECT pg_current_xact_id()");
    use_ids(&mut session, 3);
    let (mut standby, mut on_standby) = standby_of(&primary, "hot_standby_feedback = on");
    let (reader, subject) = with_snapshot(&standby, "notebook");
    session.wait_until("(SELECT age(backend_xmin) = 4 FROM pg_stat_replication)");
    // Both the feedback and the reader have only inherited the owner's id.
    assert_eq!(level(&mut session, "xmin_age"), values([(&format!("session (pid {})", owner.pid), 4.0)]));
    assert_eq!(level(&mut on_standby, "xmin_age"), Values::new());

    owner.run("COMMIT");
    commit(&mut session);
    await_replay(&mut session);
    let expected = age(&mut session, "SELECT backend_xmin FROM pg_stat_replication");
    assert_eq!([expected, age_of_snapshot(&mut on_standby, reader.pid)], [5.0; 2]);
    assert_eq!(level(&mut on_standby, "xmin_age"), values([(&subject, expected)]));
    await_level(&mut session, "xmin_age", &values([("standby eu-1", expected)]));

    session.run("SELECT pg_create_physical_replication_slot('reporting')");
    standby.configure("primary_slot_name = reporting");
    on_standby.run("SELECT pg_reload_conf()");
    session.wait_until("(SELECT xmin IS NOT NULL FROM pg_replication_slots)");
    standby.stop(Shutdown::Immediate);
    session.wait_until("NOT EXISTS (SELECT FROM pg_stat_replication)");
    use_ids(&mut session, 4);
    let expected = age(&mut session, "SELECT xmin FROM pg_replication_slots");
    assert_eq!(level(&mut session, "xmin_age"), values([("slot reporting", expected)]));
}

#[test]
fn lag_is_the_time_since_wal_that_is_not_replayed_was_written_and_is_0_when_there_is_none() {
    let (primary, mut session) = start("");
    let (_standby, mut on_standby) = standby_of(&primary, "");
    commit(&mut session);
    let before = session.now();
    await_replay(&mut session);
    on_standby.run("SELECT pg_wal_replay_pause()");
    on_standby.wait_until("pg_get_wal_replay_pause_state() = 'paused'");
    commit(&mut session);
    session.wait_until(
        "(SELECT flush_lsn = pg_current_wal_flush_lsn() AND replay_lsn < flush_lsn FROM pg_stat_replication)",
    );

    let mut both = [(session, "eu-1"), (on_standby, "")];
    let seen = both.iter_mut().map(|(session, _)| look(session)).max().unwrap();
    for turn in 0..4 {
        let (session, subject) = &mut both[turn % 2];
        let (least, lag, most) =
            (session.now() - seen, level(session, "replication_lag_us"), session.now() - before);
        assert!(lag.len() == 1 && (least..=most).contains(&(lag[*subject] as i64)), "{least} {lag:?} {most}");
    }
    both[1].0.run("SELECT pg_wal_replay_resume()");
    await_replay(&mut both[0].0);
    for (session, subject) in &mut both {
        await_level(session, "replication_lag_us", &values([(subject, 0.0)]));
    }
}
