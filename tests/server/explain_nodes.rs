//! The waits of each plan node. The witnesses are marks in known places, and the server's own count of reads.

use harness::{Server, Session};
use serde_json::Value;

use crate::explain::{explain, field, output};

fn nodes(plan: &Value) -> Vec<&Value> {
    let children = plan["Plans"].as_array().into_iter().flatten().flat_map(nodes);
    [plan].into_iter().chain(children).collect()
}

fn own(node: &Value, event: &str, name: &str) -> f64 {
    node.get("Node Waits").map_or(0.0, |waits| field(waits, event, name))
}

/// Each node that has `event`, by its type and table, with its calls.
#[track_caller]
pub fn calls_by_node(session: &mut Session, statement: &str, event: &str) -> Vec<String> {
    let plan = explain(session, statement);
    let waited = nodes(&plan["Plan"]).into_iter().filter(|node| own(node, event, "Calls") > 0.0);
    let describe = |node: &Value| {
        let table = node["Relation Name"].as_str().map(|name| format!(" {name}")).unwrap_or_default();
        format!("{}{table}: {}", node["Node Type"].as_str().unwrap(), own(node, event, "Calls"))
    };
    waited.map(describe).collect()
}

#[test]
fn a_wait_is_on_the_node_that_makes_it_in_every_kind_of_plan() {
    let server = Server::start("max_parallel_workers_per_gather = 2");
    let mut session = server.connect();
    session.run(
        "CREATE TABLE a AS SELECT generate_series(1, 10) AS x; CREATE TABLE b AS TABLE a; CREATE INDEX ON b (x); ANALYZE;
         CREATE TABLE p (x int) PARTITION BY LIST (x); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p DEFAULT;
         INSERT INTO p TABLE a; CREATE TABLE t (x int);
         CREATE FUNCTION stable_mark(int) RETURNS int AS 'waitlab', 'lab_mark' LANGUAGE C STABLE;
         CREATE FUNCTION inside() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
             PERFORM mark(1) FROM a; EXECUTE 'EXPLAIN (ANALYZE, WAITS) SELECT mark(5)';
             BEGIN EXECUTE 'EXPLAIN (ANALYZE, WAITS) SELECT 1 / (mark(2) - mark(2))'; EXCEPTION WHEN OTHERS THEN END;
             RETURN 0; END $$;
         CREATE FUNCTION marking() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM mark(TG_ARGV[0]::int); RETURN new; END $$;
         CREATE TRIGGER early BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION marking(3);
         CREATE TRIGGER late AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION marking(100);
         PREPARE ready AS SELECT mark(1) FROM a",
    );
    for (settings, statement, expected) in [
        (
            "",
            "SELECT mark(2) FROM (SELECT FROM a WHERE mark(1) >= 0 LIMIT 3) s",
            &["Subquery Scan: 6", "Seq Scan a: 3"][..],
        ),
        (
            "",
            "WITH w AS MATERIALIZED (SELECT mark(1) FROM a) SELECT mark(2) FROM w",
            &["CTE Scan: 20", "Seq Scan a: 10"],
        ),
        ("", "SELECT (SELECT mark(3)), (SELECT mark(1) + a.x) FROM a", &["Result: 3", "Result: 10"]),
        ("", "SELECT FROM p WHERE mark(1) >= 0", &["Seq Scan p1: 1", "Seq Scan p2: 9"]),
        (
            "SET enable_seqscan = off; SET enable_indexscan = off",
            "SELECT mark(1) FROM b WHERE x < stable_mark(7) * 0 + 3",
            &["Bitmap Heap Scan b: 2", "Bitmap Index Scan: 7"],
        ),
        (
            "SET enable_mergejoin = off; SET enable_nestloop = off",
            "SELECT FROM a JOIN (TABLE b LIMIT 2) b ON a.x = b.x + stable_mark(b.x * 0 + 1) * 0",
            &["Hash Join: 2", "Hash: 2"],
        ),
        ("", "INSERT INTO t VALUES (mark(1))", &["ModifyTable t: 3", "Result: 1"]),
        ("", "EXECUTE ready", &["Seq Scan a: 10"]),
        ("", "SELECT inside()", &["Result: 19"]),
        (
            "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off",
            "SELECT sum(mark(2)) FROM a WHERE mark(1) >= 0",
            &["Aggregate: 20", "Seq Scan a: 10"],
        ),
    ] {
        session.run(&format!("RESET ALL; {settings}"));
        assert_eq!(calls_by_node(&mut session, statement, "Extension"), expected, "{statement}");
    }
    session.error("EXPLAIN (ANALYZE, WAITS) SELECT mark(1) / (x - 5) FROM a");
    assert!(!output(&mut session, "EXPLAIN ANALYZE SELECT mark(1)").contains("Waits"));
    assert!(!server.log().contains("WARNING"), "{}", server.log());
}

#[test]
fn reads_spills_and_locks_are_on_their_nodes_and_nodes_add_up() {
    let mut server =
        Server::start("max_parallel_workers_per_gather = 0\nwork_mem = 64kB\nshared_buffers = 32MB");
    server.connect().run(
        "CREATE TABLE cold AS SELECT generate_series(1, 30000) AS x; CREATE TABLE warm AS TABLE cold; CREATE INDEX ON cold (x);
         CREATE TABLE one AS SELECT 1 AS x; ANALYZE",
    );
    if harness::major() >= 18 {
        // Or workers may read ahead so well that the scan never waits.
        server.configure("io_method = sync");
    }
    server.restart();
    let (mut session, mut holder) = (server.connect(), server.connect());
    let join = "SELECT count(*) FROM (SELECT FROM cold JOIN warm ON cold.x + 0 = warm.x ORDER BY random() OFFSET 0) s";
    session.run(&format!("SELECT count(*) FROM warm; SET enable_mergejoin = off; EXPLAIN {join}"));
    let plan = explain(&mut session, join);
    let all = nodes(&plan["Plan"]);
    let with = |events: &[&str]| -> Vec<&str> {
        let has = |node: &&&Value| events.iter().any(|event| own(node, event, "Calls") > 0.0);
        all.iter()
            .filter(has)
            .map(|node| node["Relation Name"].as_str().or(node["Node Type"].as_str()).unwrap())
            .collect()
    };
    assert_eq!(with(&["DataFileRead", "AioIoCompletion"]), ["cold"], "{plan:#}");
    assert_eq!(with(&["BufFileWrite", "BuffileWrite"]), ["Sort", "Hash Join", "Hash"], "{plan:#}");
    for event in ["BufFileRead", "BuffileRead"] {
        let sum = |name| all.iter().map(|node| own(node, event, name)).sum::<f64>();
        assert_eq!(sum("Calls"), field(&plan["Waits"], event, "Calls"));
        assert!((sum("Time") - field(&plan["Waits"], event, "Time")).abs() < 0.005);
    }
    session.run("SET enable_seqscan = off; SET enable_indexscan = off");
    let reads = calls_by_node(&mut session, "SELECT FROM cold WHERE x > 0", "DataFileRead");
    assert!(reads.len() == 1 && reads[0].starts_with("Bitmap Index Scan"), "{reads:?}");

    holder.run("BEGIN; UPDATE one SET x = 2");
    let pid = session.pid;
    let blocked =
        std::thread::spawn(move || calls_by_node(&mut session, "UPDATE one SET x = x + 1", "transactionid"));
    server.connect().wait_until_waiting(pid, "transactionid");
    holder.run("COMMIT");
    let locks = blocked.join().unwrap();
    assert!(locks.len() == 1 && locks[0].starts_with("ModifyTable one"), "{locks:?}");
}

#[test]
fn every_format_has_them_in_the_right_place_whatever_the_plan_quotes() {
    let server = Server::start("");
    let mut session = server.connect();
    session.run(
        "CREATE TABLE \"a\n  ->  (never executed)\" AS SELECT 'x' AS x; CREATE TABLE ruled (x int); CREATE TABLE log (x int);
         CREATE RULE r AS ON INSERT TO ruled DO ALSO INSERT INTO log VALUES (mark(7))",
    );
    let statement = "SELECT mark(2), (SELECT mark(3)) FROM \"a\n  ->  (never executed)\" a WHERE x <> 'it''s\n  ->  Sort (never executed)\nNode Type: ' LIMIT 1";
    let mut run = |format, statement| {
        output(
            &mut session,
            &format!(
                "EXPLAIN (ANALYZE, WAITS, BUFFERS off, COSTS off, TIMING off, FORMAT {format}) {statement}"
            ),
        )
    };
    let text = run("text", statement);
    for lines in [
        "\n          Node Waits:\n            Extension:Extension: calls=3 time=",
        "::text)\n        Node Waits:\n          Extension:Extension: calls=2 time=",
    ] {
        assert!(text.contains(lines), "{text}");
    }
    assert_eq!(
        run("text", "INSERT INTO ruled VALUES (1)")
            .matches("        Node Waits:\n          Extension:Extension: calls=7")
            .count(),
        1
    );
    let marks = |plan: Value| {
        nodes(&plan[0]["Plan"]).iter().map(|node| own(node, "Extension", "Calls")).collect::<Vec<_>>()
    };
    assert_eq!(marks(serde_json::from_str(&run("json", statement)).unwrap()), [0.0, 3.0, 2.0]);
    assert_eq!(marks(serde_norway::from_str(&run("yaml", statement)).unwrap()), [0.0, 3.0, 2.0]);
    let xml = run("xml", statement);
    let xml = roxmltree::Document::parse(&xml).unwrap();
    let is_mark =
        |node: &roxmltree::Node| node.has_tag_name("Wait-Event") && node.text() == Some("Extension");
    let owners = xml
        .descendants()
        .filter(is_mark)
        .map(|event| event.ancestors().nth(3).unwrap().first_element_child().unwrap().text().unwrap());
    assert!(owners.take(2).eq(["Result", "Seq Scan"]));
}
