//! Staged incidents, each charged to its statement and phase within 2% of its length by the
//! server's own clock. A comparison that the scheduler spoils is repeated, but the half second for
//! which each is held must always be there.

use harness::{Server, Session, eventually, require, signal};

use crate::checks::is_close;
use crate::holding::hold_in_wait;
use crate::named::{self, PRELOAD_ORDERS, forget};
use crate::wire::Wire;

fn start(settings: &str) -> (Server, Session) {
    let server = named::start(PRELOAD_ORDERS[0], settings);
    let session = server.connect();
    (server, session)
}

/// Lets the process `pid` wait for half a second more, then runs `release`. Returns the
/// microseconds from the process's last change of state.
fn hold(session: &mut Session, pid: i32, event: &str, release: impl FnOnce(&mut Session)) -> i64 {
    hold_in_wait(session, pid, event, 500);
    let length = session.value(&format!(
        "SELECT (extract(epoch FROM clock_timestamp() - state_change) * 1e6)::bigint
         FROM pg_stat_activity WHERE pid = {pid}"
    ));
    release(session);
    length
}

/// `charged` is a name, a phase and an event.
#[track_caller]
fn compare(session: &mut Session, charged: [&str; 3], length: i64) -> Result<(), String> {
    let [name, phase, event] = charged;
    let filter = format!("named WHERE (name, phase, wait_event) = ('{name}', '{phase}', '{event}')");
    let amount = session.sum(&filter);
    assert!(amount.times >= 500_000, "{charged:?}: {amount:?} of {:?}", named::charges(session, event));
    let longest: i64 = session.value(&format!("SELECT max(max_us) FROM {filter}"));
    require!(is_close(amount.times, length, 2) && is_close(longest, length, 2), "{amount:?} in {length}");
    Ok(())
}

#[test]
fn a_query_blocked_behind_alter_table() {
    let (server, mut session) = start("");
    let mut holder = server.connect();
    session.run(
        "CREATE FUNCTION read_one() RETURNS void LANGUAGE plpgsql AS $$ BEGIN PERFORM /*inner*/ x FROM one; END $$",
    );
    for (preparation, sql, name) in [
        ("", "SELECT /*victim*/ * FROM one", "victim"),
        ("", "SELECT 1; UPDATE /*victim*/ one SET x = 1", "victim"),
        ("PREPARE p AS SELECT /*victim*/ * FROM one; EXECUTE p", "EXECUTE p", "victim"),
        ("", "SELECT /*victim*/ read_one()", "inner in victim"),
        ("SELECT /*victim*/ read_one()", "SELECT /*victim*/ read_one()", "inner in victim"),
    ] {
        eventually(|| {
            forget(&mut session);
            let mut victim = server.connect();
            victim.run(preparation);
            holder.run("BEGIN; ALTER TABLE one ALTER x SET DEFAULT 1");
            let victim = victim.spawn(sql);
            let length = hold(&mut session, victim.pid, "relation", |_| holder.run("COMMIT"));
            victim.succeed();
            compare(&mut session, [name, "plan", "relation"], length)
        });
    }
    for is_prepared in [false, true] {
        eventually(|| {
            forget(&mut session);
            let mut victim = Wire::connect(&server);
            victim.parse("ready", "SELECT /*victim*/ x FROM one").bind("", "ready").execute("", 0);
            victim.sync().expect_ready(0);
            holder.run("BEGIN; ALTER TABLE one ALTER x SET DEFAULT 1");
            match is_prepared {
                true => victim.bind("", "ready").execute("", 0).sync(),
                false => victim.statement("SELECT x FROM one").sync(),
            };
            let length = hold(&mut session, victim.pid, "relation", |_| holder.run("COMMIT"));
            victim.expect_ready(0);
            compare(&mut session, ["victim", "plan", "relation"], length)
        });
    }
}

#[test]
fn a_long_wait_shows_in_the_summary_at_once_and_under_its_statement_once_that_is_known() {
    let (server, mut session) = start("");
    let mut holder = server.connect();
    holder.run("SELECT /*known*/ pg_advisory_lock(1); BEGIN; LOCK one");
    let known = server.connect().spawn("SELECT pg_advisory_lock(1)");
    let unknown = server.connect().spawn("TABLE one");
    session.wait_until(
        "EXISTS (SELECT FROM named WHERE (name, wait_event) = ('known', 'advisory') AND times > 50000)",
    );
    session.wait_until(
        "EXISTS (SELECT FROM pg_stat_waitaccum_summary WHERE (phase, wait_event) = ('plan', 'relation') AND times > 50000)",
    );
    assert!(named::charges(&mut session, "relation").is_empty());

    // It fails before it gets an id.
    session.cancel(unknown);
    let waited = session.total("relation");
    assert_eq!(named::charges(&mut session, "relation"), [format!("unknown plan {}", waited.calls)]);
    drop(holder);
    known.succeed();
}

#[test]
fn a_slow_commit() {
    let (server, mut session) = start("synchronous_standby_names = 'absent'\nsynchronous_commit = local");
    let insert = "INSERT /*insert*/ INTO log VALUES (1)";
    for statements in [&[insert][..], &["BEGIN", "SELECT 1", insert, "COMMIT"]] {
        for is_extended in [false, true] {
            eventually(|| {
                forget(&mut session);
                let mut victim = server.connect();
                victim.run("SET synchronous_commit = on");
                let statements: Vec<&'static str> = statements.to_vec();
                let victim = victim.spawn_with(move |client| {
                    statements.iter().try_for_each(|sql| match is_extended {
                        true => client.query_typed(sql, &[]).map(drop),
                        false => client.batch_execute(sql),
                    })
                });
                let cancel = format!("SELECT pg_cancel_backend({})", victim.pid);
                let length = hold(&mut session, victim.pid, "SyncRep", |session| session.run(&cancel));
                victim.succeed();
                compare(&mut session, ["insert", "commit", "SyncRep"], length)
            });
        }
    }
}

#[test]
fn a_parallel_query() {
    let (server, mut session) = start("parallel_setup_cost = 0\nparallel_leader_participation = off");
    session.run("ALTER TABLE one SET (parallel_workers = 2)");
    eventually(|| {
        forget(&mut session);
        // Only a statement that succeeds gets a name.
        let mut leader = server.connect();
        leader.run("SELECT /*query*/ count(pg_sleep(0)) FROM one");
        let leader = leader.spawn("SELECT count(pg_sleep(600)) FROM one");
        let sleeper = format!(
            "SELECT pid FROM pg_stat_activity WHERE leader_pid = {} AND wait_event = 'PgSleep'",
            leader.pid
        );
        let worker = eventually(|| session.column(&sleeper).pop().ok_or("no worker sleeps".into()));
        let length = hold(&mut session, worker, "PgSleep", |_| signal(worker, libc::SIGINT));
        leader.fail();
        assert_eq!(
            session.sum("named WHERE backend_type <> 'parallel worker' AND wait_event = 'PgSleep'").calls,
            0
        );
        compare(&mut session, ["query", "execute", "PgSleep"], length)
    });
}

#[test]
fn a_session_idle_in_a_transaction() {
    let (server, mut session) = start("");
    let _idle_outside_one = server.connect();
    eventually(|| {
        let mut holder = server.connect();
        forget(&mut session);
        holder.run("BEGIN");
        holder.run("UPDATE /*update*/ one SET x = 1");
        let length = hold(&mut session, holder.pid, "ClientRead", |_| holder.run("COMMIT"));
        assert!(
            session.sum("named WHERE (name, phase, wait_event) = ('unknown', 'idle', 'ClientRead')").times
                > length
        );
        let in_all = session.sum("pg_stat_waitaccum_summary WHERE phase = 'idle_in_transaction'");
        require!(is_close(in_all.times, length, 2), "{in_all:?} in {length}");
        compare(&mut session, ["update", "idle_in_transaction", "ClientRead"], length)
    });
}

#[test]
fn waits_and_time_not_waiting_make_up_the_elapsed_time() {
    let (_server, mut session) = start("work_mem = 64kB");
    eventually(|| {
        forget(&mut session);
        session.run("SELECT /*mixed*/ pg_sleep(0.2), count(*) FROM (SELECT generate_series(1, 500000) ORDER BY 1 DESC) s");
        let elapsed: i64 = session.value(
            "SELECT (total_exec_time * 1000)::bigint FROM pg_stat_statements WHERE query LIKE '%/*mixed*/%'",
        );
        let executing = "named WHERE name = 'mixed' AND phase = 'execute'";
        let (all, working) =
            (session.sum(executing), session.sum(&format!("{executing} AND wait_event = 'NotWaiting'")));
        assert!(
            working.calls == 1 && working.times > 0 && all.times - working.times > 200_000,
            "{working:?} of {all:?}"
        );
        require!(is_close(all.times, elapsed, 1), "{all:?} in {elapsed}");
        Ok(())
    });
}
