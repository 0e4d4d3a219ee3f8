//! `EXPLAIN (ANALYZE, WAITS)`. The server's own parsers judge JSON, and libraries the other formats.

use harness::{Server, Session, eventually, major, require};
use postgres::SimpleQueryMessage;
use postgres::error::SqlState;
use serde_json::{Value, json};

use crate::checks::is_close;

pub fn output(session: &mut Session, sql: &str) -> String {
    let messages = session.client.simple_query(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    let line = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    };
    messages.iter().filter_map(line).collect::<Vec<_>>().join("\n")
}

/// The last item of the JSON output.
pub fn explain(session: &mut Session, statement: &str) -> Value {
    let output = output(session, &format!("EXPLAIN (ANALYZE, WAITS, FORMAT JSON) {statement}"));
    serde_json::from_str::<Vec<Value>>(&output)
        .unwrap_or_else(|error| panic!("{error}: {output}"))
        .pop()
        .unwrap()
}

pub fn field(waits: &Value, event: &str, name: &str) -> f64 {
    let wait = waits.as_array().unwrap().iter().find(|wait| wait["Wait Event"] == event);
    wait.map_or(0.0, |wait| wait[name].as_f64().unwrap())
}

#[test]
fn every_format_is_valid_and_has_the_waits_beside_the_plan() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run(
        "CREATE TABLE t (x int); CREATE TABLE ignored (x int); CREATE TABLE doubled (x int);
         CREATE RULE r AS ON INSERT TO ignored DO INSTEAD NOTHING;
         CREATE RULE r AS ON INSERT TO doubled DO ALSO INSERT INTO t VALUES (mark(7));
         CREATE RULE d AS ON DELETE TO doubled DO ALSO NOTIFY gone",
    );
    for (statement, marks, has_plan) in [
        ("SELECT mark(7)", 7, true),
        ("INSERT INTO doubled VALUES (1)", 7, true),
        ("INSERT INTO ignored VALUES (1)", 0, false),
        ("DELETE FROM doubled", 0, true),
        ("CREATE TABLE IF NOT EXISTS t AS SELECT 1", 0, false),
    ] {
        for others in ["", ", VERBOSE, BUFFERS, WAL, SETTINGS", ", TIMING off, SUMMARY off, COSTS off"] {
            let mut run = |format| {
                output(
                    &mut session,
                    &format!("EXPLAIN (WAITS, FORMAT {format}, ANALYZE{others}) {statement}"),
                )
            };
            let text = run("text");
            assert_eq!(text.contains("\n  Extension:Extension: calls=7 time="), marks == 7, "{text}");
            assert!(text.lines().last().unwrap().starts_with("Not Waiting Time: "), "{text}");

            let from_json: Vec<Value> = serde_json::from_str(&run("json")).unwrap();
            let from_yaml: Vec<Value> = serde_norway::from_str(&run("yaml")).unwrap();
            for items in [from_json, from_yaml] {
                let last = items.last().unwrap();
                // YAML has no way to tell an empty list.
                let waits = if last["Waits"].is_null() { json!([]) } else { last["Waits"].clone() };
                assert_eq!(field(&waits, "Extension", "Calls"), f64::from(marks), "{items:?}");
                assert_eq!(last.get("Plan").is_some(), has_plan, "{items:?}");
                assert!(last["Not Waiting Time"].is_f64() && last.get("Worker Waits").is_some(), "{items:?}");
            }

            let xml = run("xml");
            let document = roxmltree::Document::parse(&xml).unwrap_or_else(|error| panic!("{error}: {xml}"));
            let query = document.root_element().last_element_child().unwrap();
            let has = |name| query.children().any(|child| child.has_tag_name(name));
            assert!(has("Waits") && has("Not-Waiting-Time") && has("Plan") == has_plan, "{xml}");
            assert_eq!(
                query.descendants().any(|node| node.has_tag_name("Calls") && node.text() == Some("7")),
                marks == 7
            );
        }
    }
}

#[test]
fn times_agree_with_the_servers_own_and_include_the_lock_that_parsing_waited_for() {
    let server = Server::start("deadlock_timeout = 1h");
    let (mut session, mut holder) = (server.connect(), server.connect());
    eventually(|| {
        let plan = explain(
            &mut session,
            "SELECT pg_sleep(0.2), count(*) FROM (SELECT generate_series(1, 2000000)) g",
        );
        let waited: f64 =
            plan["Waits"].as_array().unwrap().iter().map(|wait| wait["Time"].as_f64().unwrap()).sum();
        let [ours, theirs] =
            [waited + plan["Not Waiting Time"].as_f64().unwrap(), plan["Execution Time"].as_f64().unwrap()];
        let slept = field(&plan["Waits"], "PgSleep", "Time");
        require!(
            is_close((ours * 1e3) as i64, (theirs * 1e3) as i64, 2) && (199.0..204.0).contains(&slept),
            "{plan}"
        );
        Ok(())
    });

    session.run("CREATE TABLE t ()");
    holder.run("BEGIN; LOCK t");
    let pid = session.pid;
    let blocked = std::thread::spawn(move || explain(&mut session, "TABLE t"));
    server.connect().wait_until_waiting(pid, "relation");
    holder.run("SELECT pg_sleep(0.1); COMMIT");
    assert!(field(&blocked.join().unwrap()["Waits"], "relation", "Time") >= 100.0);
}

#[test]
fn each_execution_shows_only_its_own_waits() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run(
        "PREPARE p(int) AS SELECT mark($1);
         CREATE FUNCTION inside() RETURNS json LANGUAGE plpgsql AS $$
         DECLARE plan json;
         BEGIN PERFORM mark(100); EXPLAIN (ANALYZE, WAITS, FORMAT JSON) SELECT mark(4) INTO plan; RETURN plan->0; END $$",
    );
    let marks = |plan: &Value| field(&plan["Waits"], "Extension", "Calls");
    let cached = session.client.prepare("EXPLAIN (ANALYZE, WAITS) SELECT mark(5)").unwrap();
    for round in 1..=7 {
        assert_eq!(marks(&explain(&mut session, &format!("EXECUTE p({round})"))), f64::from(round));
        assert_eq!(marks(&serde_json::from_str(&output(&mut session, "SELECT inside()")).unwrap()), 4.0);
        let lines = session.client.query(&cached, &[]).unwrap();
        assert!(
            lines.iter().any(|line| line.get::<_, &str>(0).starts_with("  Extension:Extension: calls=5 "))
        );
    }
    let text = output(&mut session, "SELECT mark(9); EXPLAIN (ANALYZE, WAITS) SELECT mark(2)");
    assert!(text.contains("Extension:Extension: calls=2 "), "{text}");
}

#[test]
fn workers_waits_stand_apart() {
    let server =
        Server::start("parallel_setup_cost = 0\nparallel_tuple_cost = 0\nmin_parallel_table_scan_size = 0");
    let mut session = server.connect();
    session.run("CREATE TABLE t WITH (parallel_workers = 2) AS SELECT generate_series(1, 3000) AS x");
    for leader_helps in [false, true, false] {
        session.run(&format!("SET parallel_leader_participation = {leader_helps}"));
        eventually(|| {
            let plan = explain(&mut session, "SELECT count(*) FROM t WHERE mark(1) + x > 0");
            let [own, workers] =
                ["Waits", "Worker Waits"].map(|list| field(&plan[list], "Extension", "Calls"));
            assert_eq!(own + workers, 3000.0, "{plan}");
            require!(leader_helps || own == 0.0, "no worker was free: {plan}");
            Ok(())
        });
    }
}

#[test]
fn without_the_option_output_is_that_of_a_stock_server() {
    let servers = ["shared_preload_libraries = ''", ""].map(Server::start);
    let [mut stock, mut ours] = servers.each_ref().map(Server::connect);
    for format in ["text", "json", "xml", "yaml"] {
        let sql = |more| {
            format!("EXPLAIN (ANALYZE, TIMING off, SUMMARY off, BUFFERS off, FORMAT {format}{more}) SELECT 1")
        };
        let expected = output(&mut stock, &sql(""));
        for more in ["", ", WAITS false", ", WAITS, waits off"] {
            assert_eq!(output(&mut ours, &sql(more)), expected);
        }
    }
    let verbose = output(&mut ours, "EXPLAIN VERBOSE SELECT 1");
    assert_eq!(
        verbose.rsplit_once("\nQuery Identifier: ").unwrap().0,
        output(&mut stock, "EXPLAIN VERBOSE SELECT 1")
    );
    for sql in ["EXPLAIN (ANALYZE, bogus) SELECT 1", "EXPLAIN (ANALYZE) SELECT 1 / (random() * 0)::int"] {
        let [theirs, mine] = [stock.error(sql), ours.error(&sql.replace("ANALYZE", "ANALYZE, WAITS"))];
        assert_eq!(
            (mine.code(), mine.message(), mine.routine()),
            (theirs.code(), theirs.message(), theirs.routine()),
            "on {}",
            major()
        );
    }
}

#[test]
fn what_cannot_be_answered_is_refused() {
    let server = Server::start("");
    let mut session = server.connect();
    for sql in ["EXPLAIN (WAITS) SELECT 1", "EXPLAIN (ANALYZE off, WAITS) SELECT 1"] {
        assert_eq!(session.error(sql).message(), "EXPLAIN option WAITS requires ANALYZE");
    }
    assert_eq!(
        session.error("EXPLAIN (ANALYZE, WAITS maybe) SELECT 1").message(),
        "waits requires a Boolean value"
    );

    session.run("SET track_wait_timing = off");
    let plan = explain(&mut session, "SELECT mark(3)");
    let marked = json!({"Wait Event Type": "Extension", "Wait Event": "Extension", "Calls": 3});
    assert!(
        plan["Waits"].as_array().unwrap().contains(&marked) && plan.get("Not Waiting Time").is_none(),
        "{plan}"
    );

    session.run("SET pg_waitaccum.track = waits");
    let refusal = session.error("EXPLAIN (ANALYZE, WAITS) SELECT 1");
    assert_eq!(refusal.code(), &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE);
}
