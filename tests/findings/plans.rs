//! Plans that flip.

use crate::shop::{INCIDENT_SECONDS, Shop, millis_after, pause};

const STOCK: &str = "
    CREATE UNLOGGED TABLE stock AS SELECT id, md5(id::text) AS code FROM generate_series(1, 100000) id;
    CREATE INDEX stock_code ON stock (code); ANALYZE stock;";
const FLIP: &str = "which has Seq Scan on stock in place of Index Scan using stock_code on stock";

#[test]
fn a_dropped_index_inside_a_function() {
    let function = "CREATE FUNCTION find(text) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT id FROM stock WHERE code = $1); END'";
    let mut shop =
        Shop::with("", &format!("{STOCK}{function}"), "till", "-c 2", "SELECT find('sought');\n\\sleep 2 ms");
    let onset = shop.admin.now();
    shop.session("bystander").run("CREATE INDEX ON stores (name)");
    shop.session("migration").run("DROP INDEX stock_code");
    pause(INCIDENT_SECONDS);
    let named = [
        "from application till",
        FLIP,
        "which ran inside `SELECT find($1)`",
        "migration ran `DROP INDEX stock_code`",
    ];
    let finding = shop.expect("plan", &named, "Index Scan using stock_code");
    assert!(
        !finding.to_string().contains("bystander") && finding["culprit"]["relation"] == "stock",
        "{finding}"
    );
    shop.assert_onset(&finding, onset);
}

#[test]
#[ignore = "make test-all stages it"]
fn a_parallel_plan_whose_workers_add_nothing_to_its_latency() {
    let lookup = "SELECT id FROM stock WHERE md5(id::text) = 'sought';";
    let schema = format!(
        "{STOCK} CREATE INDEX stock_hash ON stock (md5(id::text)); ALTER TABLE stock SET (parallel_workers = 2)"
    );
    let mut shop = Shop::prepare("max_parallel_workers_per_gather = 2", &schema);
    let till = shop.start("till", "-R 100", lookup);
    shop.be_calm();
    drop(till);
    shop.session("migration").run("DROP INDEX stock_hash");
    let seen = millis_after(&shop.run("till", "", lookup), "latency average = ");
    let finding = shop.expect("plan", &["from application till", "Parallel Seq Scan on stock"], "Gather");
    let told = millis_after(finding["text"].as_str().unwrap(), "One execution took ");
    // With its two workers' time it would be nearly three times that.
    assert!(told < 1.5 * seen, "the client saw {seen} ms: {finding}");
}

#[test]
fn new_statistics() {
    // The next ANALYZE will say that all rows have one code.
    let schema = format!("{STOCK} ALTER TABLE stock ALTER code SET (n_distinct = 1)");
    let lookup = "SELECT id FROM stock WHERE code = (SELECT 'sought');";
    // With no pause, the clients keep as many sessions busy as before.
    let mut shop = Shop::with("", &schema, "till", "-c 1", lookup);
    shop.session("maintenance").run("ANALYZE stock");
    pause(INCIDENT_SECONDS);
    let finding = shop.expect(
        "plan",
        &["from application till", FLIP, "maintenance ran ANALYZE on public.stock"],
        "Seq Scan on stock",
    );
    assert_eq!(finding["culprit"]["query"], "SELECT id FROM stock WHERE code = (SELECT $1)");
}

#[test]
fn a_generic_plan() {
    let lookup = "\\set code random(1, 1000)\nSELECT id FROM stock WHERE code LIKE :code;\n\\sleep 2 ms";
    let mut shop = Shop::with("", STOCK, "till", "-c 2 -M prepared", lookup);
    shop.change_setting("plan_cache_mode", "force_generic_plan");
    pause(INCIDENT_SECONDS);
    shop.expect(
        "plan",
        &["from application till ran with a slower generic plan", FLIP, "a reload changed plan_cache_mode"],
        "Seq Scan on stock",
    );
}

#[test]
#[ignore = "make test-all stages it"]
fn a_lookup_that_lost_its_index_in_each_of_30_schemas() {
    let for_each_tenant = |commands: &str| {
        format!("DO $$ BEGIN FOR tenant IN 1..30 LOOP EXECUTE format('{commands}', tenant); END LOOP; END $$")
    };
    let schema = for_each_tenant(
        "CREATE SCHEMA s%1$s; CREATE UNLOGGED TABLE s%1$s.stock AS SELECT generate_series(1, 10000) AS id;
         CREATE INDEX code ON s%1$s.stock (md5(repeat(id::text, 200)))",
    );
    let lookup = "SELECT id FROM stock WHERE md5(repeat(id::text, 200)) = 'sought';";
    let steady = format!("\\set tenant random(1, 30)\nSET search_path = s:tenant;\n{lookup}\n\\sleep 5 ms");
    let mut shop = Shop::with("", &schema, "till", "", &steady);
    shop.admin.run(&for_each_tenant("DROP INDEX s%s.code"));
    pause(INCIDENT_SECONDS);
    shop.expect(
        "plan",
        &["from application till", "Seq Scan on stock", "SELECT id FROM stock WHERE md5"],
        "Seq Scan on stock",
    );
}

#[test]
#[ignore = "make test-all stages it"]
fn planning_among_many_more_partitions() {
    let for_each = |numbers: &str, command: &str| {
        format!("DO $$ BEGIN FOR n IN {numbers} LOOP EXECUTE format('{command}', n); END LOOP; END $$;")
    };
    let attach = |numbers| for_each(numbers, "ALTER TABLE log ATTACH PARTITION log%1$s FOR VALUES IN (%1$s)");
    let tables = for_each("1..300", "CREATE UNLOGGED TABLE log%s (day int)");
    let schema = format!("CREATE TABLE log (day int) PARTITION BY LIST (day); {tables} {}", attach("1..2"));
    // The partition is chosen only when the query starts to run.
    let lookup =
        "SELECT count(*) FROM log WHERE day = current_setting('commit_delay')::int + 1;\n\\sleep 2 ms";
    let mut shop = Shop::with("", &schema, "viewer", "-c 2", lookup);
    shop.admin.run(&attach("3..300"));
    pause(INCIDENT_SECONDS);
    shop.expect("load", &["from application viewer spent longer in planning", "FROM log WHERE day"], "plan");
}
