//! What a server does outside the hooks, or between them.

use harness::{Server, Session, major, output_of, write_file};
use postgres::fallible_iterator::FallibleIterator;

use crate::checks::assert_views_add_up;
use crate::named::{self, PRELOAD_ORDERS, charges, forget};
use crate::wire::Wire;

const ROUTINES: &str = "
    CREATE FUNCTION on_change() RETURNS trigger LANGUAGE plpgsql AS
      $$ BEGIN PERFORM /*trigger*/ mark(5) FROM one; RETURN NULL; END $$;
    CREATE TABLE deferred (x int);
    CREATE CONSTRAINT TRIGGER later AFTER INSERT ON deferred INITIALLY DEFERRED
      FOR EACH ROW EXECUTE FUNCTION on_change()";

fn in_either_order(test: impl Fn(&Server, &mut Session)) {
    for order in PRELOAD_ORDERS {
        let server = named::start(order, "pg_waitaccum.slow_min_wait = 0");
        let mut session = server.connect();
        session.run(ROUTINES);
        forget(&mut session);
        test(&server, &mut session);
        assert_views_add_up(&mut session);
    }
}

/// Each listed execution of `pid` that made a mark: its text, and how many.
fn listed(session: &mut Session, pid: i32) -> Vec<String> {
    session.column(&format!(
        "SELECT concat_ws(' | ', query, waits->'Extension:Extension'->>'calls') FROM pg_stat_waitaccum_slow
         WHERE pid = {pid} AND waits ? 'Extension:Extension'"
    ))
}

fn executions(session: &mut Session, name: &str) -> i64 {
    session.sum(&format!("named WHERE name = '{name}' AND wait_event = 'NotWaiting'")).calls
}

#[test]
fn a_check_of_a_parameter_is_nested_in_its_statement_also_when_it_catches_an_error() {
    in_either_order(|server, session| {
        session.run(
            "CREATE FUNCTION survives(n int) RETURNS bool LANGUAGE plpgsql AS $$ DECLARE r record; BEGIN
               FOR r IN SELECT /*loop*/ mark(2), 1 / (n * x) FROM one LOOP END LOOP;
               RETURN true;
             EXCEPTION WHEN division_by_zero THEN RETURN true;
             END $$;
             CREATE DOMAIN guarded AS int CHECK (survives(VALUE))",
        );
        let mut wire = Wire::connect(server);
        wire.parse("s", "SELECT /*bound*/ mark(1), $1::guarded").sync().expect_ready(0);
        for value in ["1", "0", "0"] {
            wire.bind_with("", "s", &[value]).execute("", 0).sync().expect_ready(0);
        }
        wire.statement("SELECT /*later*/ mark(3) FROM ten").sync().expect_ready(0);
        let expected = ["bound execute 3", "later execute 30", "loop in bound execute 6"];
        assert_eq!(charges(session, "Extension"), expected);
    });
}

#[test]
fn a_call_by_the_fast_path_is_executed() {
    in_either_order(|server, session| {
        let mark: u32 = session.value("SELECT 'mark'::regproc::oid");
        let mut wire = Wire::connect(server);
        wire.call(mark, "4").expect_ready(0);
        wire.statement("SELECT /*after*/ mark(1)").sync().expect_ready(0);
        assert_eq!(charges(session, "Extension"), ["after execute 1", "unknown execute 4"]);

        // More than the buffers hold, so that the calls themselves must write.
        let file = server.folder().join("large");
        let noise = (0..6_000_000_u64)
            .flat_map(|n| (n.wrapping_pow(3) % 4_294_967_291).to_le_bytes().into_iter().take(4));
        write_file(&file, noise.collect::<Vec<u8>>());
        forget(session);
        output_of(server.client("psql").args(["-c", &format!("\\lo_import {}", file.display())]));
        let phases: Vec<String> = session.column(
            "SELECT phase FROM pg_stat_waitaccum_summary
             WHERE (backend_type, wait_event) = ('client backend', 'DataFileExtend')",
        );
        assert_eq!(phases, ["execute"]);
    });
}

#[test]
fn a_portal_that_is_read_in_batches_is_one_execution() {
    in_either_order(|server, session| {
        let read = "SELECT /*read*/ mark(1) FROM ten";
        // The rows of this one are stored at the first Execute, and handed out with no hook.
        let write = "INSERT /*write*/ INTO log SELECT x FROM ten RETURNING mark(2)";
        let mut wire = Wire::connect(server);
        wire.statement("BEGIN").parse("r", read).bind("r", "r").parse("w", write).bind("w", "w");
        for _ in 0..4 {
            wire.execute("r", 3).sync().expect_ready(0);
            wire.statement("SELECT 'between'").execute("w", 3).sync().expect_ready(0);
        }
        wire.statement("COMMIT").sync().expect_ready(0);
        assert_eq!(
            listed(session, wire.pid),
            ["SELECT mark($1) FROM ten | 10", "INSERT INTO log SELECT x FROM ten RETURNING mark($1) | 20"]
        );
        assert_eq!([executions(session, "read"), executions(session, "write")], [1, 1]);
    });
}

#[test]
fn batches_that_are_slow_only_together_are_listed_also_if_the_portal_is_left_unfinished() {
    let server = Server::start("pg_waitaccum.slow_min_wait = 100");
    let (mut session, mut wire) = (server.connect(), Wire::connect(&server));
    let read = "SELECT pg_sleep(0.03), mark(1) FROM generate_series(1, 10)";
    wire.statement("BEGIN").parse("", read).bind("portal", "");
    for _ in 0..4 {
        wire.execute("portal", 1).sync().expect_ready(0);
    }
    wire.statement("COMMIT").sync().expect_ready(0);
    assert_eq!(
        listed(&mut session, wire.pid),
        ["SELECT pg_sleep($1), mark($2) FROM generate_series($3, $4) | 4"]
    );
}

#[test]
fn a_statement_and_the_actions_of_its_rules_are_one_execution() {
    in_either_order(|server, session| {
        session.run(
            "CREATE TABLE ruled (x int);
             CREATE RULE first AS ON INSERT TO ruled DO ALSO INSERT INTO log VALUES (mark(2));
             CREATE RULE second AS ON INSERT TO ruled DO ALSO INSERT INTO log VALUES (mark(3))",
        );
        let (insert, mut client) = ("INSERT /*ruled*/ INTO ruled VALUES (mark(1))", server.connect());
        client.run(insert);
        client.rows(insert);
        assert_eq!(executions(session, "ruled"), 2);
        assert_eq!(charges(session, "Extension"), ["ruled execute 12"]);
        assert_eq!(listed(session, client.pid), ["INSERT INTO ruled VALUES (mark($1)) | 6"; 2]);

        client.run(&format!("DO /*block*/ $$ BEGIN {}; END $$", insert.replace("(mark(1))", "(1)")));
        assert_eq!(session.sum("named WHERE NOT toplevel AND wait_event = 'NotWaiting'").calls, 1);
    });
}

#[test]
fn a_pipeline_that_ends_in_parse_commits_for_its_last_execution() {
    in_either_order(|server, session| {
        let (insert, mut wire) = ("INSERT /*insert*/ INTO deferred VALUES (1)", Wire::connect(server));
        wire.statement(insert).parse("next", "SELECT 'only parsed'").sync().expect_ready(0);
        wire.statement(insert).parse("", "SELECT 'described'").describe("").sync().expect_ready(0);
        assert_eq!(listed(session, wire.pid), ["INSERT INTO deferred VALUES ($1) | 5"; 2]);
        assert_eq!(charges(session, "Extension"), ["insert commit 10"]);
    });
}

#[test]
fn triggers_that_a_command_fires_are_nested_in_it() {
    in_either_order(|_, session| {
        session.run(
            "CREATE FUNCTION on_command() RETURNS event_trigger LANGUAGE plpgsql AS
               $$ BEGIN PERFORM /*event*/ mark(7), x FROM one; END $$;
             CREATE EVENT TRIGGER watch ON ddl_command_end EXECUTE FUNCTION on_command()",
        );
        forget(session);
        session.run("CREATE /*create*/ TABLE made ()");
        session.run("BEGIN; INSERT INTO deferred VALUES (1); SET /*now*/ CONSTRAINTS ALL IMMEDIATE; COMMIT");
        assert_eq!(charges(session, "Extension"), ["event in create execute 7", "trigger in now execute 5"]);
    });
}

#[test]
fn what_a_session_does_before_its_first_statement_and_after_its_last_is_no_clients_statement() {
    in_either_order(|server, session| {
        let mut client = server.connect();
        client.run("CREATE TEMP TABLE scratch (x int)");
        let (pid, schema): (_, String) =
            (client.pid, client.value("SELECT pg_my_temp_schema()::regnamespace::text"));
        session.run(&format!("BEGIN; LOCK {schema}.scratch"));
        drop(client);
        server.connect().wait_until_waiting(pid, "relation");
        session.run("COMMIT");
        session.wait_until(&format!("NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {pid})"));
        session.wait_until("EXISTS (SELECT FROM named WHERE wait_event = 'relation')");
        let owners: Vec<String> =
            session.column("SELECT concat_ws(' ', name, phase) FROM named WHERE wait_event = 'relation'");
        assert_eq!(owners, ["unknown background"]);

        if major() >= 17 {
            session.run(
                "CREATE FUNCTION on_login() RETURNS event_trigger LANGUAGE plpgsql AS
                   $$ BEGIN PERFORM /*login*/ mark(7), x FROM public.one; END $$;
                 CREATE EVENT TRIGGER greet ON login EXECUTE FUNCTION on_login()",
            );
            server.connect().run("SELECT /*first*/ mark(1)");
            assert_eq!(charges(session, "Extension"), ["first execute 1", "login execute 7"]);
        }
    });
}

#[test]
fn an_idle_session_that_passes_on_notifications_stays_idle() {
    in_either_order(|server, session| {
        let mut listener = server.connect();
        listener.run("LISTEN /*listen*/ news");
        session.wait_until_waiting(listener.pid, "ClientRead");
        let active = "named WHERE name = 'listen' AND phase IN ('plan', 'execute', 'commit')";
        let before = session.sum(active);
        for _ in 0..3 {
            session.run("NOTIFY news");
            listener.client.notifications().blocking_iter().next().unwrap();
        }
        assert_eq!(
            (session.sum(&format!("{active} AND wait_event = 'NotWaiting'")).calls, session.sum(active)),
            (1, before)
        );
        listener.run("SELECT /*next*/ mark(1)");
        assert_eq!(charges(session, "Extension"), ["next execute 1"]);
    });
}

#[test]
fn a_slow_commit_of_a_pipeline_has_the_text_of_its_last_execution() {
    in_either_order(|server, session| {
        let (insert, mut wire) = ("INSERT /*insert*/ INTO deferred VALUES (1)", Wire::connect(server));
        session.run(
            "CREATE OR REPLACE FUNCTION on_change() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN PERFORM mark(5), pg_sleep(0.03); RETURN NULL; END $$",
        );
        for track_activities in ["on", "off"] {
            let set = format!(
                "SELECT set_config('track_activities', '{track_activities}', false), set_config('pg_waitaccum.slow_min_wait', '20', false)"
            );
            wire.statement(&set).sync().expect_ready(0);
            forget(session);
            wire.statement("INSERT INTO log VALUES (1)").statement(insert).sync().expect_ready(0);
            wire.statement(insert).statement("TABLE one").sync().expect_ready(0);
            assert_eq!(listed(session, wire.pid), ["INSERT INTO deferred VALUES ($1) | 5", "TABLE one | 5"]);
        }
    });
}

#[test]
fn repeated_reads_are_each_counted_and_idle_time_follows_the_role() {
    in_either_order(|server, session| {
        session.run("CREATE ROLE other");
        let mut wire = Wire::connect(server);
        wire.statement("SET pg_waitaccum.slow_min_wait = 100").sync().expect_ready(0);
        wire.parse("s", "SELECT /*read*/ set_config('role', $1, false)").sync().expect_ready(0);
        for block in ["BEGIN", "COMMIT"] {
            wire.statement(block).sync().expect_ready(0);
            for _ in 0..20 {
                wire.bind_with("", "s", &["postgres"]).execute("", 0).sync().expect_ready(0);
            }
        }
        wire.bind_with("", "s", &["other"]).execute("", 0).sync().expect_ready(0);
        assert_eq!(executions(session, "read"), 41);
        session.wait_until("EXISTS (SELECT FROM named WHERE userid = 'other'::regrole AND phase = 'idle')");
    });
}

#[test]
fn a_prepared_statement_that_times_out_has_its_id_whether_or_not_activities_are_tracked() {
    in_either_order(|server, session| {
        let mut holder = server.connect();
        for (track_activities, sql) in [
            ("on", "SELECT /*late*/ x FROM one"),
            ("off", "SELECT /*late*/ x FROM one"),
            ("off", "DELETE /*late*/ FROM one WHERE x = 5"),
        ] {
            let mut wire = Wire::connect(server);
            wire.query(&format!("SET track_activities = {track_activities}; SET lock_timeout = '200ms'"))
                .expect_ready(0);
            forget(session);
            wire.parse("s", sql)
                .bind("", "s")
                .execute("", 0)
                .statement("SELECT 'another'")
                .sync()
                .expect_ready(0);
            holder.run("BEGIN; LOCK one");
            wire.bind("", "s").execute("", 0).sync().expect_ready(1);
            holder.run("COMMIT");
            // Anything that sets the process's latch adds a sleep, so the number of calls is not known.
            let charged: Vec<String> =
                session.column("SELECT concat_ws(' ', name, phase) FROM named WHERE wait_event = 'relation'");
            assert_eq!(charged, ["late plan"], "{track_activities}: {sql}");
        }
    });
}
