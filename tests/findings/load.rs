//! Queries and clients that bring more work.

use crate::shop::{INCIDENT_SECONDS, Shop, pause, sessions};

#[test]
#[ignore = "make test-all stages it"]
fn a_statement_that_reads_too_much() {
    let mut shop = Shop::open("");
    shop.admin.run("CREATE UNLOGGED TABLE archive WITH (fillfactor = 10) AS SELECT repeat('x', 900) FROM generate_series(1, 12000)");
    shop.run("reports", "-c 1", "SELECT count(*) FROM archive;");
    shop.expect(
        "io",
        &["from application reports", "read from outside shared_buffers", "SELECT count(*) FROM archive"],
        "IO:",
    );
}

#[test]
fn a_statement_that_spills() {
    let mut shop = Shop::open("work_mem = 64kB");
    shop.run("reports", "-c 1", "SELECT name FROM prices ORDER BY reverse(name) OFFSET 150000;");
    shop.expect(
        "io",
        &["from application reports", "spilled to temporary files", "ORDER BY reverse(name)"],
        "IO:Buf",
    );
}

#[test]
#[ignore = "make test-all stages it"]
fn one_tenant_that_floods() {
    let mut shop = Shop::open("");
    // In one message. With a message for each, the backends would mostly wait for pgbench, and the server would cope.
    let reads = ["SELECT * FROM orders WHERE id = 7"; 200].join("\\;");
    shop.run("shop", "-c 6", &format!("SET pg_waitaccum.tag = 'tenant 7';\n{reads};"));
    shop.expect("load", &["tag tenant 7 sent", "SELECT * FROM orders WHERE id = $1"], "FROM orders");
}

#[test]
#[ignore = "make test-all stages it"]
fn one_application_that_floods() {
    let mut shop = Shop::open("");
    shop.run("crawler", "-c 10", "SELECT pg_sleep(0.02);");
    assert!((8.0..=10.5).contains(&sessions(&shop.expect(
        "load",
        &["from application crawler", "pg_sleep"],
        "PgSleep"
    ))));
}

#[test]
#[ignore = "make test-all stages it"]
fn a_statement_that_got_slower() {
    // One steady client. The shop's random arrivals would keep a session busy in some periods and not in others.
    let steady = "INSERT INTO receipts VALUES (1);\n\\sleep 5 ms";
    let mut shop = Shop::with("", "CREATE TABLE receipts (store int)", "till", "", steady);
    shop.session("deploy").run("ALTER TABLE receipts ADD CHECK (burn(store * 40) > 0) NOT VALID");
    pause(INCIDENT_SECONDS);
    let named = [
        "from application till got",
        "times slower, in CPU",
        "INSERT INTO receipts VALUES ($1)",
        "deploy ran `ALTER TABLE receipts",
    ];
    shop.expect("load", &named, "None:NotWaiting");
}

#[test]
#[ignore = "make test-all stages it"]
fn a_page_size_that_grew() {
    let schema = "CREATE TABLE paging AS SELECT 10 AS size";
    let steady =
        "SELECT size FROM paging \\gset\nSELECT name FROM prices ORDER BY name LIMIT :size;\n\\sleep 2 ms";
    let mut shop = Shop::with("enable_sort = off", schema, "catalogue", "-c 2", steady);
    shop.admin.run("UPDATE paging SET size = 50000");
    pause(INCIDENT_SECONDS);
    shop.expect(
        "load",
        &[
            "from application catalogue handled more rows",
            "ORDER BY name LIMIT $1",
            "50,000 rows (before: 10)",
        ],
        "ORDER BY name",
    );
}

#[test]
fn a_deploy_that_runs_a_cheap_query_50_times_as_often() {
    let lookup = "SELECT name FROM stores WHERE id = 1;";
    let mut shop = Shop::with("", "", "shop", "-R 40", lookup);
    shop.admin.run("SELECT pg_waitaccum_mark('release 42')");
    shop.run("shop", "-c 2 -R 1960", lookup);
    let named = [
        "SELECT name FROM stores WHERE id = $1",
        "the other queries kept their rates",
        "the note \"release 42\"",
    ];
    let finding = shop.expect("load", &named, "shop");
    let text = finding["text"].as_str().unwrap().replace(',', "");
    let rates =
        text.split("It ran ").nth(1).unwrap().split([' ', ')']).filter_map(|word| word.parse::<f64>().ok());
    // Arrivals are random, and the calm has only about a hundred.
    assert!(matches!(Vec::from_iter(rates)[..], [1600.0..2400.0, 20.0..60.0, ..]), "{text}");
}

#[test]
fn only_the_slowest_executions_of_a_query() {
    let schema = "CREATE TABLE gateways AS SELECT id, 0::float8 AS delay FROM generate_series(1, 25) id";
    let steady = "\\set id random(1, 25)\nSELECT pg_sleep(delay) FROM gateways WHERE id = :id;\n\\sleep 1 ms";
    let mut shop = Shop::with("", schema, "payments", "-c 2", steady);
    shop.admin.run("UPDATE gateways SET delay = 0.05 WHERE id = 7");
    pause(INCIDENT_SECONDS);
    let named = [
        "from application payments",
        "FROM gateways",
        "Its p99 was 5",
        "and its p50",
        "waiting for Timeout:PgSleep",
    ];
    shop.expect("latency", &named, "None");
}

#[test]
#[ignore = "make test-all stages it"]
fn a_runaway_cross_join() {
    let mut shop = Shop::open("work_mem = 64kB");
    let join = "SELECT count(*) FROM prices a, prices b WHERE md5(a.name || b.name) = 'sought'";
    let runaway = shop.session("notebook").spawn(join);
    pause(INCIDENT_SECONDS);
    let findings = shop.findings();
    assert!(
        findings[0]["text"].as_str().unwrap().contains(&format!("still going on (pid {})", runaway.pid)),
        "{findings:#?}"
    );
    assert_eq!(findings[0]["culprit"]["pid"], runaway.pid);
    shop.admin.cancel(runaway);
    let finding = shop.expect(
        "load",
        &["a new query from application notebook", "FROM prices a, prices b WHERE", "in CPU time"],
        "None",
    );
    assert!(
        ["spill", "temporary", "going on"].iter().all(|word| !finding.to_string().contains(word)),
        "{finding}"
    );
}

#[test]
#[ignore = "make test-all stages it"]
fn a_foreign_key_that_has_no_index() {
    let schema = "CREATE UNLOGGED TABLE drafts (id serial PRIMARY KEY);
        INSERT INTO drafts SELECT FROM generate_series(1, 100000);
        CREATE UNLOGGED TABLE parts AS SELECT id AS draft, md5(id::text) FROM drafts;
        ALTER TABLE parts ADD FOREIGN KEY (draft) REFERENCES drafts ON DELETE CASCADE; ANALYZE";
    let mut shop = Shop::prepare("", schema);
    shop.be_calm();
    shop.run("janitor", "", "\\set id random(1, 100000)\nDELETE FROM drafts WHERE id = :id;");
    let named = ["from application janitor", "which ran inside `DELETE FROM drafts"];
    let finding = shop.expect("load", &named, "None");
    assert!(finding["advice"].as_str().unwrap().contains("foreign key, so create an index"), "{finding}");
}

#[test]
#[ignore = "make test-all stages it"]
fn a_slow_trigger() {
    let schema = "CREATE TABLE receipts (store int);
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM count(*) FROM prices; RETURN NULL; END'";
    let mut shop = Shop::with("", schema, "till", "", "INSERT INTO receipts VALUES (1);\n\\sleep 2 ms");
    shop.session("deploy").run("CREATE TRIGGER audit AFTER INSERT ON receipts EXECUTE FUNCTION audit()");
    pause(INCIDENT_SECONDS);
    let named = [
        "a new query from application till",
        "FROM prices`, which ran inside `INSERT INTO receipts",
        "deploy ran `CREATE TRIGGER",
    ];
    shop.expect("load", &named, "None");
}

#[test]
#[ignore = "make test-all stages it"]
fn jit_compilation() {
    let lookup = "SELECT sum(total * 2 + id) FROM orders WHERE id < 200;\n\\sleep 2 ms";
    let mut shop = Shop::with("jit = on", "", "reports", "-c 2", lookup);
    // Its cost is a little above that of any of the shop's own statements.
    shop.change_setting("jit_above_cost", "11");
    pause(INCIDENT_SECONDS);
    let named =
        ["from application reports spent longer in JIT compilation", "a reload changed jit_above_cost"];
    shop.expect("load", &named, "FROM orders");
}
