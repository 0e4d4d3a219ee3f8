//! Who holds back the xmin horizon on a primary. The witnesses are `age()` and the views of sessions, slots and prepared transactions.

use harness::{Session, eventually, require};

use super::{
    Values, age, age_of_snapshot, await_level, by_subject, level, look, start, use_ids, values, with_snapshot,
};

fn has_been_named(session: &mut Session, subject: &str) -> bool {
    by_subject(session, "max(value)", "metric = 'xmin_age'").contains_key(subject)
}

#[test]
fn the_owner_of_an_id_is_named_and_a_snapshot_of_it_only_once_that_has_outlasted_it() {
    let (server, mut session) = start("");
    let (mut bystander, mut owner) = (server.connect(), server.connect());
    // The bystander's transaction is the older one.
    bystander.run("SET application_name = bystander; BEGIN ISOLATION LEVEL REPEATABLE READ");
    owner.run("SET application_name = batch; BEGIN; SELECT pg_current_xact_id()");
    let first_seen = look(&mut session);
    bystander.run("SELECT 1");
    use_ids(&mut session, 20);
    let expected =
        age(&mut session, &format!("SELECT backend_xid FROM pg_stat_activity WHERE pid = {}", owner.pid));
    assert_eq!([expected, age_of_snapshot(&mut session, bystander.pid)], [21.0; 2]);
    for _ in 0..2 {
        assert_eq!(
            level(&mut session, "xmin_age"),
            values([(&format!("session batch (pid {})", owner.pid), expected)])
        );
    }

    let last_seen = session.now();
    look(&mut session);
    owner.run("COMMIT");
    let subject = format!("session bystander (pid {})", bystander.pid);
    eventually(|| {
        require!(has_been_named(&mut session, &subject), "{subject} is not named");
        Ok(())
    });
    assert!(session.now() - last_seen > last_seen - first_seen);
    assert_eq!(level(&mut session, "xmin_age"), values([(&subject, expected)]));
}

#[test]
fn the_oldest_snapshot_is_named_until_it_ends() {
    let (server, mut session) = start("");
    let (mut older, older_subject) = with_snapshot(&server, "notebook");
    use_ids(&mut session, 10);
    let (mut newer, newer_subject) = with_snapshot(&server, "export");
    use_ids(&mut session, 5);
    let ages = [older.pid, newer.pid].map(|pid| age_of_snapshot(&mut session, pid));
    assert_eq!(ages, [15.0, 5.0]);
    await_level(&mut session, "xmin_age", &values([(&older_subject, ages[0])]));
    assert!(!has_been_named(&mut session, &newer_subject));
    older.run("COMMIT");
    await_level(&mut session, "xmin_age", &values([(&newer_subject, ages[1])]));
    newer.run("COMMIT");
    // The reader's own snapshot holds nothing back.
    assert_eq!(level(&mut session, "xmin_age"), Values::new());
}

#[test]
fn a_prepared_transaction_is_named_until_it_is_committed() {
    let (server, mut session) = start("max_prepared_transactions = 2");
    for name in ["older", "newer"] {
        server.connect().run(&format!("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION '{name}'"));
        use_ids(&mut session, 7);
    }
    for name in ["older", "newer"] {
        let expected =
            age(&mut session, &format!("SELECT transaction FROM pg_prepared_xacts WHERE gid = '{name}'"));
        assert_eq!(level(&mut session, "xmin_age"), values([("prepared transaction", expected)]));
        session.run(&format!("COMMIT PREPARED '{name}'"));
    }
    assert_eq!(level(&mut session, "xmin_age"), Values::new());
}

#[test]
fn a_logical_slot_hides_no_session_and_holds_nothing_once_it_is_invalidated() {
    let (server, mut session) = start("wal_level = logical\nmax_slot_wal_keep_size = 0\nwal_init_zero = off");
    session.run("SELECT pg_create_logical_replication_slot('stale', 'pgoutput')");
    use_ids(&mut session, 10);
    let (holder, subject) = with_snapshot(&server, "notebook");
    use_ids(&mut session, 5);
    let of_slot = age(&mut session, "SELECT catalog_xmin FROM pg_replication_slots");
    let of_session = age_of_snapshot(&mut session, holder.pid);
    assert_eq!([of_slot, of_session], [15.0, 5.0]);
    await_level(&mut session, "xmin_age", &values([("slot stale", of_slot), (&subject, of_session)]));

    (0..2).for_each(|_| session.run("SELECT pg_switch_wal(); CHECKPOINT"));
    assert_eq!(session.value::<String>("SELECT wal_status FROM pg_replication_slots"), "lost");
    assert_eq!(level(&mut session, "xmin_age"), values([(&subject, of_session)]));
}

#[test]
fn beyond_200_holders_only_a_much_older_one_is_named() {
    let (server, mut session) = start("pg_waitaccum.history_interval = 1d");
    let mut holder = server.connect();
    holder.run("SET application_name = 'job 0'; BEGIN; SELECT pg_current_xact_id()");
    for number in 0..205 {
        holder.run(&format!("SET application_name = 'job {number}'"));
        look(&mut session);
    }
    holder.run("SET application_name = lasting");
    use_ids(&mut session, 1);
    let subject = |name: &str| format!("session {name} (pid {})", holder.pid);
    let mut expected = Values::from_iter((0..200).map(|number| (subject(&format!("job {number}")), 1.0)));
    expected.insert(subject("lasting"), 2.0);
    assert_eq!(by_subject(&mut session, "max(value)", "metric = 'xmin_age'"), expected);
}
