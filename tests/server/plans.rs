//! `pg_waitaccum_plans()`. The witness is `EXPLAIN`.

use std::collections::BTreeMap;

use harness::{Server, Session};

use crate::blocking::{crash, named};
use crate::history;
use crate::texts::is_on_disk;
use crate::work::QUERIES;

const PLANS: &str = "pg_waitaccum_plans('-infinity')";

fn start(settings: &str) -> Server {
    let server = history::start(settings);
    server.connect().run(
        "CREATE TABLE orders AS SELECT id, CASE WHEN id % 500 = 0 THEN id ELSE 0 END AS customer FROM generate_series(1, 10000) id;
         ALTER TABLE orders ADD PRIMARY KEY (id); CREATE INDEX by_customer ON orders (customer);
         CREATE TABLE \"Customers\" AS SELECT id, 'name' AS name FROM generate_series(0, 99) id;
         ANALYZE orders, \"Customers\"",
    );
    server
}

/// Those columns of the plans of the queries that match `pattern`, oldest first.
#[track_caller]
fn plans(session: &mut Session, pattern: &str, columns: &str) -> Vec<String> {
    session.column(&format!(
        "SELECT concat_ws(' | ', {columns}) FROM {PLANS} WHERE query ~ '{pattern}' ORDER BY first_seen"
    ))
}

/// The lines of `EXPLAIN` that name a node or a subplan. Those of expressions have a colon.
#[track_caller]
fn explained(session: &mut Session, sql: &str) -> String {
    let lines = session.column::<String>(&format!("EXPLAIN (COSTS OFF) {sql}"));
    let nodes = lines.iter().filter(|line| !line.contains(": ")).map(|line| {
        let label =
            ["InitPlan", "SubPlan"].into_iter().find_map(|word| line.find(word).map(|at| at + word.len()));
        &line[..label.unwrap_or(line.len())]
    });
    Vec::from_iter(nodes).join("\n")
}

#[test]
fn a_plan_has_the_nodes_of_explain_and_no_literal() {
    let server = start("parallel_setup_cost = 0\nparallel_tuple_cost = 0\nmin_parallel_table_scan_size = 0");
    let mut session = server.connect();
    let statements = [
        ("", "SELECT id FROM orders WHERE id = 73313373"),
        ("", "SELECT * FROM orders o ORDER BY id DESC LIMIT 3"),
        ("", "SELECT * FROM orders WHERE customer = 500 OR id = 7"),
        (
            "",
            r#"SELECT name, count(*) FROM orders o LEFT JOIN "Customers" c ON c.id = customer WHERE name IS DISTINCT FROM 's3cret' GROUP BY 1"#,
        ),
        ("max_parallel_workers_per_gather = 2", "SELECT sum(id) FROM orders"),
        (
            "enable_hashjoin = off",
            r#"SELECT id FROM "Customers" c WHERE NOT EXISTS (SELECT FROM orders WHERE orders.id = c.id)"#,
        ),
        ("", r#"SELECT customer FROM orders EXCEPT SELECT id FROM "Customers""#),
        ("", r#"SELECT id FROM orders WHERE id < 5 UNION ALL SELECT id FROM "Customers""#),
        (
            "",
            "WITH few AS MATERIALIZED (SELECT * FROM orders LIMIT 5) SELECT rank() OVER (ORDER BY id) FROM few f",
        ),
        (
            "",
            "WITH RECURSIVE r (n) AS (VALUES (1) UNION SELECT n + 1 FROM r again WHERE n < 5) SELECT n FROM r",
        ),
        ("", r#"SELECT (SELECT name FROM "Customers" LIMIT 1) FROM generate_series(1, 3) n"#),
        ("", "SELECT (SELECT customer FROM orders WHERE id = n) FROM (VALUES (1), (2)) v (n)"),
        ("", "SELECT id FROM orders WHERE id = 5 FOR UPDATE"),
        ("", "UPDATE orders SET customer = 0 WHERE id = 5"),
        ("", r#"INSERT INTO "Customers" AS c SELECT generate_series(200, 201), 's3cret'"#),
    ];
    for (setting, sql) in statements {
        session.run("RESET ALL; SET max_parallel_workers_per_gather = 0");
        if !setting.is_empty() {
            session.run(&format!("SET {setting}"));
        }
        let expected = explained(&mut session, sql);
        session.run(&format!("SET pg_waitaccum.tag = $${}$$", sql.len()));
        session.run(sql);
        session.run("RESET pg_waitaccum.tag");
        let filter = format!(r#"'{{"tag": "{}"}}'"#, sql.len());
        let found: String = session.value(&format!(
            "SELECT plan FROM pg_waitaccum_plans(filter => {filter}) ORDER BY first_seen DESC LIMIT 1"
        ));
        assert_eq!(found, expected, "{sql}");
    }
    assert!(is_on_disk(&server, "Index Only Scan using orders_pkey on orders"));
    assert!(!is_on_disk(&server, "s3cret") && !is_on_disk(&server, "73313373"));
}

#[test]
fn plans_that_differ_in_one_node_or_index_are_told_apart() {
    const METHODS: [&str; 7] =
        ["seqscan", "indexscan", "indexonlyscan", "bitmapscan", "hashjoin", "nestloop", "hashagg"];
    let server = start("jit = off");
    let (mut session, mut expected) = (server.connect(), BTreeMap::<String, i64>::new());
    let sql = "SELECT max(a.id) AS varied FROM orders a JOIN orders b ON b.id = a.customer WHERE a.id < 300 GROUP BY b.id";
    for choice in (0..1 << METHODS.len()).step_by(3) {
        for (bit, method) in METHODS.iter().enumerate() {
            session.run(&format!("SET enable_{method} = {}", choice >> bit & 1));
        }
        let plan = explained(&mut session, sql);
        // Any further ones would be left out.
        if expected.len() < 20 || expected.contains_key(&plan) {
            *expected.entry(plan).or_default() += 1;
            session.run(sql);
        }
    }
    let rows =
        session.rows(&format!("SELECT plan, executions FROM {PLANS} WHERE query ~ '^SELECT max.*AS varied'"));
    assert!(expected.len() >= 10, "{expected:#?}");
    assert_eq!(BTreeMap::from_iter(rows.iter().map(|row| (row.get(0), row.get(1)))), expected);
}

#[test]
fn a_dropped_index_shows_as_two_plans_around_its_mark_though_the_bad_one_always_timed_out() {
    let mut server = start("");
    let (mut shop, mut migration) = (named(&server, "shop"), named(&server, "migrate"));
    // A scan of the table comes across a row that sleeps.
    shop.run(
        "CREATE FUNCTION stall(id int) RETURNS bool COST 0.01 LANGUAGE plpgsql AS $$ BEGIN
                  PERFORM pg_sleep(100) WHERE id = 1; RETURN true; END $$",
    );
    let sql = "SELECT id AS flips FROM orders WHERE stall(id) AND customer = 500";
    let good = explained(&mut shop, sql);
    (0..5).for_each(|_| shop.run(sql));
    migration.run("DROP INDEX by_customer");
    let bad = explained(&mut shop, sql);
    for _ in 0..2 {
        let running = shop.spawn(sql);
        migration.wait_until_waiting(running.pid, "PgSleep");
        shop = migration.cancel(running);
    }
    let mut session = crash(&mut server);
    assert_eq!(
        plans(
            &mut session,
            "AS flips",
            "plan, executions, is_generic, shared_blks > 0, mean_us = round(total_us::numeric / executions)"
        ),
        [format!("{good} | 5 | f | t | t"), format!("{bad} | 2 | f | t | t")]
    );
    let order: Vec<String> = session.column(&format!(
        "SELECT what FROM (
             SELECT unnest(ARRAY[first_seen, last_seen]) AS at, executions::text AS what FROM {PLANS} WHERE query ~ 'AS flips'
             UNION ALL SELECT at, detail FROM pg_waitaccum_marks() WHERE detail ~ '^DROP') events ORDER BY at"
    ));
    assert_eq!(order, ["5", "5", "DROP INDEX by_customer (application migrate)", "2", "2"]);
    assert_eq!(
        session.value::<i32>(&format!("SELECT plans FROM {QUERIES} WHERE query ~ '^SELECT id AS flips'")),
        2
    );
}

#[test]
fn a_generic_plan_is_another_only_if_its_shape_is() {
    let server = start("");
    let mut session = server.connect();
    let [by_key, by_customer] = ["id AS same FROM orders WHERE id", "id AS other FROM orders WHERE customer"]
        .map(|rest| session.client.prepare(&format!("SELECT {rest} = $1")).unwrap());
    for mode in ["force_custom_plan", "force_generic_plan"] {
        session.run(&format!("SET plan_cache_mode = {mode}"));
        for _ in 0..3 {
            for statement in [&by_key, &by_customer] {
                session.client.execute(statement, &[&0]).unwrap();
            }
        }
        if mode == "force_custom_plan" {
            assert_eq!(plans(&mut session, "AS same", "executions, is_generic"), ["3 | f"]);
        }
    }
    assert_eq!(plans(&mut session, "AS same", "executions, is_generic"), ["6 | t"]);
    assert_eq!(
        plans(&mut session, "AS other", "executions, is_generic, plan"),
        ["3 | f | Seq Scan on orders", "3 | t | Index Scan using by_customer on orders"]
    );
}

#[test]
fn partitions_workers_and_a_rebuilt_index_make_no_other_plan() {
    let server = start("max_locks_per_transaction = 256\nenable_seqscan = off\nenable_bitmapscan = off");
    let mut session = server.connect();
    session.run(
        "CREATE TABLE events (day int, id int, own int) PARTITION BY RANGE (day);
         DO $$ BEGIN FOR day IN 1..100 LOOP
             EXECUTE format('CREATE TABLE day_%s PARTITION OF events FOR VALUES FROM (%1$s) TO (%s)', day, day + 1);
             EXECUTE format('CREATE INDEX ON day_%s (own)', day);
         END LOOP; END $$;
         CREATE INDEX by_id ON events (id)",
    );
    for day in 1..=100 {
        session
            .run(&format!("SELECT * FROM events e WHERE day BETWEEN {day} AND {} AND id = 1", day + day % 3));
        session.run(&format!("UPDATE events SET id = 0 WHERE day = {day} AND own = 1"));
    }
    assert_eq!(
        plans(&mut session, "events e", "executions, plan"),
        ["100 | Index Scan using by_id on events e"]
    );
    assert_eq!(
        plans(&mut session, "^UPDATE", "executions, plan"),
        ["100 | Update on events\n  ->  Index Scan using (own) on events"]
    );

    session.run("SELECT id AS rebuilt FROM orders WHERE customer = 500");
    session.run("REINDEX INDEX CONCURRENTLY by_customer");
    session.run("SELECT id AS rebuilt FROM orders WHERE customer = 1000");
    assert_eq!(plans(&mut session, "AS rebuilt", "executions"), ["2"]);

    session.run("RESET ALL; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0");
    for workers in [2, 3] {
        session.run(&format!("SET enable_seqscan = on; SET max_parallel_workers_per_gather = {workers}"));
        session.run("SELECT sum(mark(1)) AS shared FROM orders");
    }
    assert_eq!(
        plans(
            &mut session,
            "AS shared",
            "executions, plan ~ 'Gather', waits #> '{Extension:Extension, calls}'"
        ),
        ["2 | t | 20000"]
    );
}

#[test]
fn a_plan_on_partitions_keeps_its_init_plans_and_branches_and_follows_only_the_names_of_its_indexes() {
    let server = start("enable_seqscan = off\nenable_bitmapscan = off\njit = off");
    let mut session = server.connect();
    session.run(
        "CREATE TABLE events (day int, id int) PARTITION BY LIST (day);
         CREATE TABLE one PARTITION OF events FOR VALUES IN (1); CREATE TABLE two PARTITION OF events FOR VALUES IN (2);
         CREATE INDEX by_id ON ONLY events (id); CREATE INDEX of_one ON one (id); CREATE INDEX of_two ON two (id)",
    );
    for change in
        ["SELECT", "ALTER INDEX by_id ATTACH PARTITION of_one; ALTER INDEX by_id ATTACH PARTITION of_two"]
    {
        session.run(change);
        session.run("SELECT day AS attached FROM events WHERE id = 1");
    }
    assert_eq!(
        plans(&mut session, "AS attached", "plan"),
        ["Index Scan using (id) on events", "Index Scan using by_id on events"]
    );

    session.run("SELECT day AS initial FROM events WHERE id = (SELECT 1)");
    assert_eq!(
        plans(&mut session, "AS initial", "plan"),
        ["Index Scan using by_id on events\n  InitPlan\n    ->  Result"]
    );

    let branches =
        (0..20).map(|it| format!("SELECT day AS branch FROM events e{it} WHERE day = 1 AND id = 1"));
    session.run(&Vec::from_iter(branches).join(" UNION ALL "));
    assert_eq!(
        plans(&mut session, "AS branch", r"cardinality(regexp_split_to_array(plan, 'by_id')) - 1"),
        ["20"]
    );

    // One partition has no index, so there are two ways. Each round gives the index another OID.
    session.run("DROP INDEX by_id; CREATE INDEX of_one ON one (id)");
    for _ in 0..20 {
        session.run("CREATE INDEX by_id ON ONLY events (id); ALTER INDEX by_id ATTACH PARTITION of_one");
        session.run("SELECT day, id AS mixed FROM events WHERE id = 1");
        session.run("DROP INDEX by_id; CREATE INDEX of_one ON one (id)");
    }
    assert_eq!(
        plans(&mut session, "AS mixed", "executions, plan ~ 'by_id' AND plan ~ 'Seq Scan'"),
        ["20 | t"]
    );
}

#[test]
fn nested_statements_cursors_and_commands_keep_their_plans_and_each_its_own_time() {
    let server = start("");
    let mut session = server.connect();
    session.run(
        "CREATE FUNCTION descend(depth int) RETURNS int LANGUAGE plpgsql AS $$
         BEGIN
             PERFORM set_config('enable_' || it, (depth = 2)::text, true) FROM unnest('{indexscan,bitmapscan}'::text[]) it;
             EXECUTE 'SELECT CASE WHEN $1 > 1 THEN descend($1 - 1) END, mark($1) AS recursive FROM orders WHERE id = 5' USING depth;
             RETURN 0;
         END $$",
    );
    session.run("SELECT descend(2)");
    let columns = "plan, executions, waits #> '{Extension:Extension, calls}'";
    assert_eq!(
        plans(&mut session, "AS recursive", columns),
        ["Index Only Scan using orders_pkey on orders | 1 | 2", "Seq Scan on orders | 1 | 1"]
    );

    session.run("BEGIN");
    for (cursor, most) in [("few", 2), ("all_rows", 20_000)] {
        session.run(&format!(
            "DECLARE {cursor} CURSOR FOR SELECT customer, mark(1) AS fetched FROM orders WHERE id <= {most}"
        ));
    }
    ["FETCH 1 few", "FETCH 7 all_rows", "FETCH 1 few", "COMMIT"].into_iter().for_each(|sql| session.run(sql));
    assert_eq!(
        plans(&mut session, "AS fetched", columns),
        ["Index Scan using orders_pkey on orders | 1 | 2", "Seq Scan on orders | 1 | 7"]
    );

    session.run(
        "CREATE FUNCTION first_name() RETURNS text BEGIN ATOMIC SELECT name FROM \"Customers\" LIMIT 1; END",
    );
    session.run("CREATE TABLE copied AS SELECT first_name() AS made, mark(3) FROM orders WHERE id = 1");
    assert_eq!(
        plans(&mut session, "AS made", columns),
        ["Index Only Scan using orders_pkey on orders | 1 | 3"]
    );
}

#[test]
fn a_role_sees_only_its_own_and_the_settings_keep_plans_or_their_texts_out() {
    let server = start("");
    let mut session = server.connect();
    session.run("CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN; GRANT SELECT ON orders TO ann, bob");
    let [mut ann, mut bob] = ["ann", "bob"].map(|role| server.connect_as(role, "postgres"));
    ann.run("SELECT id AS private FROM orders WHERE id = 1");
    (0..2).for_each(|_| bob.run("SELECT id AS private FROM orders WHERE id = 1"));
    ann.run("SELECT count(*) AS private FROM orders");
    assert_eq!(
        plans(&mut bob, "private", "executions, plan"),
        ["2 | Index Only Scan using orders_pkey on orders"]
    );
    assert_eq!(bob.column::<i64>(&format!("SELECT rows FROM {QUERIES} WHERE query ~ 'AS private'")), [2]);
    assert_eq!(plans(&mut session, "AS private", "executions"), ["3", "1"]);

    let sql = "SELECT customer AS switched FROM orders WHERE id = 1";
    for setting in ["on", "off", "on"] {
        session.run(&format!("SET pg_waitaccum.track_plans = {setting}"));
        session.run(sql);
    }
    assert_eq!(plans(&mut session, "AS switched", "executions"), ["2"]);
    assert_eq!(session.value::<i64>(&format!("SELECT rows FROM {QUERIES} WHERE query ~ 'AS switched'")), 3);

    session.run("SET pg_waitaccum.save_text = off; SET application_name = discreet");
    session.run(r#"SELECT FROM "Customers" unsaved_alias"#);
    session.run("RESET application_name");
    let discreet = r#"pg_waitaccum_plans(filter => '{"application": "discreet"}')"#;
    assert!(session.value::<bool>(&format!("SELECT planid IS NOT NULL AND plan IS NULL FROM {discreet}")));
    assert!(!is_on_disk(&server, "unsaved_alias"));
}

#[test]
fn a_flood_of_plans_is_bounded_and_pushes_out_nothing_else() {
    let server = Server::start("pg_waitaccum.history_size = 2MB\npg_waitaccum.history_interval = 1h");
    let mut session = server.connect();
    let columns = Vec::from_iter((0..10).map(|column| format!("c{column}")));
    session.run(&format!("CREATE TABLE wide ({} int)", columns.join(" int, ")));
    columns.iter().for_each(|column| session.run(&format!("CREATE INDEX ON wide ({column})")));
    session.run("SELECT pg_sleep(0.5) AS heavy FROM generate_series(1, 1)");
    session.run("SET enable_seqscan = off");
    // The planner leaves out the conditions that are false.
    for flags in 1..1024 {
        let conditions =
            columns.iter().enumerate().map(|(bit, it)| format!("({} = 1 AND {it} = 1)", flags >> bit & 1));
        session
            .run(&format!("SELECT 1 AS flood FROM wide WHERE {}", Vec::from_iter(conditions).join(" OR ")));
    }
    session.alter_system("history_interval", "200ms");
    history::await_worker(&mut session);
    let figures: Vec<i64> = session.value(&format!(
        "SELECT ARRAY[count(planid), sum(executions), count(*) - count(planid)]::int8[] FROM {PLANS} WHERE query ~ 'AS flood'"
    ));
    // The hour may have ended meanwhile.
    assert!((20..=40).contains(&figures[0]) && figures[1..] == [1023, 1], "{figures:?}");
    assert_eq!(plans(&mut session, "AS heavy", "plan"), ["Function Scan on generate_series"]);
    let files = std::fs::read_dir(history::folder(&server)).unwrap().map(Result::unwrap);
    let of_plans = files.filter(|file| file.file_name().to_string_lossy().starts_with("plans"));
    assert!(
        of_plans.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>()
            <= (2 << 20) / 32
    );
}
