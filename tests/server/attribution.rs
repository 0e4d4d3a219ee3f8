//! Each wait goes to the right statement and phase. `mark(n)` makes n waits that nothing else does.

use std::io::Write;

use harness::{Server, Session, eventually, major, require};

use crate::checks::assert_views_add_up;
use crate::named::{self, PRELOAD_ORDERS, charges, forget};
use crate::wire::Wire;

const ROUTINES: &str = "
    CREATE FUNCTION leaf() RETURNS int LANGUAGE plpgsql AS
      $$ BEGIN PERFORM /*leaf*/ mark(3) FROM one; RETURN 1; END $$;
    CREATE FUNCTION branch() RETURNS int LANGUAGE plpgsql AS
      $$ BEGIN PERFORM /*branch*/ mark(2), leaf() FROM one; RETURN mark(1); END $$;
    CREATE FUNCTION in_sql() RETURNS int LANGUAGE sql AS 'SELECT /*body*/ mark(2) FROM one';
    CREATE FUNCTION on_change() RETURNS trigger LANGUAGE plpgsql AS
      $$ BEGIN PERFORM /*trigger*/ mark(5) FROM one; RETURN NULL; END $$;
    CREATE TABLE watched (x int);
    CREATE TRIGGER at_once AFTER INSERT ON watched FOR EACH ROW EXECUTE FUNCTION on_change();
    CREATE TABLE deferred (x int);
    CREATE CONSTRAINT TRIGGER later AFTER INSERT ON deferred INITIALLY DEFERRED
      FOR EACH ROW EXECUTE FUNCTION on_change();
    CREATE TABLE checked (x int CHECK (mark(x) > 0));";

fn in_either_order(settings: &str, test: impl Fn(&Server, &mut Session)) {
    for order in PRELOAD_ORDERS {
        let server = named::start(order, settings);
        let mut session = server.connect();
        session.run(ROUTINES);
        test(&server, &mut session);
        assert_views_add_up(&mut session);
    }
}

#[track_caller]
fn assert_charges(session: &mut Session, work: impl FnOnce(&mut Session), expected: &[&str]) {
    forget(session);
    work(session);
    assert_eq!(charges(session, "Extension"), expected);
}

/// Sends each of `statements` as a message of its own, by either protocol.
#[track_caller]
fn assert_statements(session: &mut Session, statements: &[&str], expected: &[&str]) {
    assert_charges(session, |session| statements.iter().for_each(|sql| session.run(sql)), expected);
    assert_charges(session, |session| statements.iter().for_each(|sql| _ = session.rows(sql)), expected);
}

#[test]
fn plain_and_prepared_statements() {
    in_either_order("", |_, session| {
        assert_statements(
            session,
            &["SELECT /*a*/ mark(1), immutable_mark(4)", "SELECT /*b*/ mark(1) FROM ten"],
            &["a execute 1", "a plan 4", "b execute 10"],
        );
        assert_charges(
            session,
            |session| session.run("SELECT /*a*/ mark(1); SELECT /*b*/ mark(2), immutable_mark(3) FROM one"),
            &["a execute 1", "b execute 2", "b plan 3"],
        );
        // Past five runs, the plan comes from the cache.
        let mut statements = vec!["PREPARE p AS SELECT /*a*/ mark(2) FROM one"];
        statements.extend(["EXECUTE p"; 7].into_iter().chain(["DEALLOCATE p"]));
        assert_statements(session, &statements, &["a execute 14"]);
        assert_charges(
            session,
            |session| {
                let statement = session.client.prepare("SELECT /*a*/ mark($1) FROM one").unwrap();
                (1..=7).for_each(|count: i32| _ = session.client.query(&statement, &[&count]).unwrap());
            },
            &["a execute 28"],
        );
        assert_eq!(charges(session, "NotWaiting").iter().filter(|line| *line == "a execute 7").count(), 1);
    });
}

#[test]
fn an_argument_of_execute_runs_inside_the_prepared_statement() {
    in_either_order("", |_, session| {
        assert_statements(
            session,
            &["PREPARE p AS SELECT /*a*/ mark($1)", "EXECUTE p(leaf())", "DEALLOCATE p"],
            &["a execute 1", "leaf in a execute 3"],
        );
    });
}

#[test]
fn pipelines_and_portals() {
    in_either_order("", |server, session| {
        let mut wire = Wire::connect(server);
        let pipeline = |_: &mut Session| {
            wire.statement("SELECT /*a*/ mark(1)").statement("SELECT /*b*/ mark(2) FROM one");
            wire.statement("INSERT /*c*/ INTO deferred VALUES (mark(3))").sync().expect_ready(0);
        };
        assert_charges(session, pipeline, &["a execute 1", "b execute 2", "c commit 5", "c execute 3"]);

        let interleaved = |_: &mut Session| {
            wire.parse("a", "SELECT /*a*/ mark(1) FROM ten").parse("b", "SELECT /*b*/ mark(2), x FROM ten");
            wire.bind("first", "a").bind("second", "b");
            wire.execute("first", 2).execute("second", 3).execute("first", 4).execute("second", 0);
            wire.sync().expect_ready(0);
        };
        assert_charges(session, interleaved, &["a execute 6", "b execute 20"]);

        let with_a_failure = |_: &mut Session| {
            wire.statement("SELECT /*a*/ 1 / mark(1)").sync().expect_ready(0);
            wire.statement("SELECT /*a*/ 1 / (mark(2) - 2)").statement("SELECT mark(9) FROM ten");
            wire.sync().expect_ready(1);
            wire.statement("SELECT /*a*/ 1 / (mark(3) - 2)").sync().expect_ready(0);
        };
        assert_charges(session, with_a_failure, &["a execute 6"]);
    });
}

#[test]
fn cursors() {
    in_either_order("", |_, session| {
        let declare = "DECLARE /*cursor*/ c CURSOR FOR SELECT mark(1) FROM ten";
        assert_statements(session, &["BEGIN", declare, "FETCH 3 c", "COMMIT"], &["cursor execute 3"]);
        assert_statements(
            session,
            &["DECLARE /*cursor*/ c CURSOR WITH HOLD FOR SELECT mark(x / x) FROM ten", "CLOSE c"],
            &["cursor commit 10"],
        );
    });
}

#[test]
fn functions_and_triggers() {
    in_either_order("", |_, session| {
        assert_statements(
            session,
            &["SELECT /*top*/ branch(), mark(10)"],
            &["branch in top execute 2", "leaf in top execute 3", "top execute 11"],
        );
        assert_statements(session, &["SELECT /*top*/ in_sql()"], &["body in top execute 2"]);
        assert_statements(
            session,
            &["INSERT /*insert*/ INTO watched VALUES (mark(1)), (2)"],
            &["insert execute 1", "trigger in insert execute 10"],
        );
        assert_statements(session, &["INSERT /*insert*/ INTO deferred VALUES (1)"], &["insert commit 5"]);
        assert_statements(
            session,
            &[
                "BEGIN",
                "INSERT INTO deferred VALUES (1)",
                "INSERT /*last*/ INTO watched VALUES (1)",
                "COMMIT",
            ],
            &["last commit 5", "trigger in last execute 5"],
        );
    });
}

#[test]
fn a_function_that_turns_tracking_off_hides_only_itself() {
    in_either_order("", |_, session| {
        session.run("ALTER FUNCTION leaf SET pg_waitaccum.track = none");
        assert_statements(
            session,
            &["SELECT /*top*/ branch(), mark(10)", "SELECT /*next*/ mark(1)"],
            &["branch in top execute 2", "next execute 1", "top execute 11"],
        );
    });
}

#[test]
fn a_procedure_that_commits() {
    in_either_order("", |_, session| {
        session.run(
            "CREATE PROCEDURE twice() LANGUAGE plpgsql AS $$ BEGIN
               INSERT /*first*/ INTO log VALUES (mark(1)); COMMIT;
               INSERT /*second*/ INTO checked VALUES (2); ROLLBACK;
               PERFORM /*third*/ mark(3) FROM one;
             END $$",
        );
        assert_statements(
            session,
            &["CALL /*call*/ twice()"],
            &["first in call execute 1", "second in call execute 2", "third in call execute 3"],
        );
        // The WAL writer sometimes gets there first.
        eventually(|| {
            forget(session);
            session.run("CALL /*call*/ twice()");
            let writes = charges(session, if major() < 17 { "WALWrite" } else { "WalWrite" });
            require!(writes.contains(&"first in call commit 1".into()), "{writes:?}");
            Ok(())
        });
    });
}

#[test]
fn utility_commands_and_copy() {
    in_either_order("", |server, session| {
        assert_statements(
            session,
            &[
                "CREATE /*index*/ INDEX i ON ten (immutable_mark(x))",
                "REINDEX /*again*/ INDEX i",
                "DROP INDEX i",
            ],
            &["again execute 55", "index execute 55"],
        );
        assert_statements(
            session,
            &["DO /*block*/ $$ DECLARE n int := mark(1); BEGIN n := leaf(); END $$"],
            &["block execute 1", "leaf in block execute 3"],
        );

        forget(session);
        let mut copier = server.connect();
        let pid = copier.pid;
        let mut rows = copier.client.copy_in("COPY /*copy*/ checked FROM STDIN").unwrap();
        session.wait_until_waiting(pid, "ClientRead");
        rows.write_all(b"1\n2\n").unwrap();
        rows.finish().unwrap();
        assert_eq!(charges(session, "Extension"), ["copy execute 3"]);
        assert!(
            session.sum("named WHERE (name, phase, wait_event) = ('copy', 'execute', 'ClientRead')").calls
                > 0
        );
    });
}

#[test]
fn parallel_queries_and_index_builds() {
    let settings = "parallel_setup_cost = 0\nparallel_tuple_cost = 0\nparallel_leader_participation = off";
    in_either_order(settings, |_, session| {
        session.run(
            "CREATE TABLE big WITH (parallel_workers = 2) AS SELECT 1 AS x FROM generate_series(1, 50000);
             ANALYZE big;
             CREATE FUNCTION count_big() RETURNS bigint LANGUAGE plpgsql AS
               $$ BEGIN RETURN (SELECT /*inner*/ sum(mark(x)) FROM big); END $$",
        );
        assert_statements(
            session,
            &["SELECT /*a*/ sum(mark(x)) FROM big"],
            &["a execute 50000 parallel worker"],
        );
        assert_statements(
            session,
            &["SELECT /*a*/ count_big()"],
            &["inner in a execute 50000 parallel worker"],
        );
        // The leader of an index build takes part, and can finish before a worker starts.
        eventually(|| {
            forget(session);
            session.run("CREATE /*index*/ INDEX ON big (immutable_mark(x * 20))");
            assert_eq!(
                session.sum("named WHERE name = 'index' AND wait_event = 'Extension'").calls,
                1_000_000
            );
            let lines = charges(session, "Extension");
            require!(lines.iter().any(|line| line.ends_with("parallel worker")), "{lines:?}");
            Ok(())
        });
    });
}

#[test]
fn errors_and_subtransactions() {
    in_either_order("", |_, session| {
        session.run(
            "CREATE FUNCTION divide(n int) RETURNS int LANGUAGE plpgsql AS
               $$ BEGIN PERFORM /*divide*/ 1 / (mark(n) - 2) FROM one; RETURN n; END $$;
             CREATE FUNCTION survive(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
               PERFORM /*try*/ divide(n) FROM one; RETURN 0;
             EXCEPTION WHEN division_by_zero THEN
               PERFORM /*catch*/ mark(7), x FROM one; RETURN mark(1);
             END $$",
        );
        // A statement that has never succeeded has no name.
        assert_statements(
            session,
            &["SELECT /*top*/ survive(3)", "SELECT /*top*/ survive(2)"],
            &["catch in top execute 7", "divide in top execute 5", "top execute 1"],
        );
        let failure_in_a_savepoint = |session: &mut Session| {
            session.run("SELECT /*top*/ divide(3)");
            session.error("BEGIN; SAVEPOINT s; SELECT /*top*/ divide(2)");
            session.run("ROLLBACK TO s; SELECT /*after*/ mark(1) FROM one; COMMIT");
        };
        assert_charges(session, failure_in_a_savepoint, &["after execute 1", "divide in top execute 5"]);
    });
}

#[test]
fn on_a_standby() {
    in_either_order("", |server, _| {
        let mut standby = server.standby();
        standby.launch();
        assert_statements(
            &mut standby.connect(),
            &["SELECT /*top*/ leaf(), mark(1), immutable_mark(2)"],
            &["leaf in top execute 3", "top execute 1", "top plan 2"],
        );
    });
}

#[test]
fn rows_join_to_pg_stat_statements_by_user_database_and_level() {
    in_either_order("", |server, session| {
        session.run(
            "CREATE ROLE alice LOGIN; GRANT SELECT ON one TO alice; ALTER FUNCTION leaf SECURITY DEFINER",
        );
        forget(session);
        server
            .connect_as("alice", "postgres")
            .run("SELECT leaf(), mark(1); SELECT /*leaf*/ mark(3) FROM one");
        let joined: Vec<String> = session.column(
            "SELECT concat_ws(' ', userid::regrole, toplevel, w.calls, s.calls)
             FROM pg_stat_waitaccum_statements w LEFT JOIN pg_stat_statements s USING (userid, dbid, queryid, toplevel)
             WHERE wait_event = 'Extension' ORDER BY 1",
        );
        assert_eq!(joined, ["alice t 1 1", "alice t 3 1", "postgres f 3 1"]);
    });
}

#[test]
fn ids_do_not_depend_on_pg_stat_statements() {
    let server = Server::start("");
    let mut session = server.connect();
    let advertised: i64 =
        session.value("SELECT query_id, mark(1) FROM pg_stat_activity WHERE pid = pg_backend_pid()");
    let ours: i64 =
        session.value("SELECT queryid FROM pg_stat_waitaccum_statements WHERE wait_event = 'Extension'");
    assert_eq!(ours, advertised);
}
