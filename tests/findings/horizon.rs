//! An xmin horizon that is held back.

use harness::{Server, Session, Shutdown};

use crate::shop::{INCIDENT_SECONDS, Shop, launch, pause};

const JOBS: &str = "CREATE TABLE jobs (id serial PRIMARY KEY)";
/// Each poll passes over all dead jobs that could not be removed.
const WORKER: &str = r"
    INSERT INTO jobs SELECT FROM generate_series(1, 60);
    DELETE FROM jobs WHERE id = ANY (ARRAY(SELECT id FROM jobs ORDER BY id LIMIT 60 FOR UPDATE SKIP LOCKED));
    \sleep 1 ms";
const SETTINGS: &str = "max_prepared_transactions = 1\nenable_seqscan = off\nenable_bitmapscan = off\nwal_receiver_status_interval = 1s";

fn shop_with_queue() -> Shop {
    Shop::with(SETTINGS, JOBS, "worker", "", WORKER)
}

#[track_caller]
fn expect(shop: &mut Shop, holder: &str, subject: &str) -> serde_json::Value {
    pause(INCIDENT_SECONDS + 1);
    let named = [
        holder,
        "held back the xmin horizon",
        "dead rows in jobs",
        "A query from application worker got",
        "DELETE FROM jobs",
    ];
    let finding = shop.expect("horizon", &named, subject);
    assert_eq!(shop.findings().len(), 1, "{}", shop.report("text"));
    finding
}

#[test]
fn a_long_transaction() {
    let mut shop = shop_with_queue();
    let mut notebook = shop.session("bi-notebook");
    notebook.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM stores");
    let since: String = notebook.value("SELECT to_char(now(), 'HH24:MI:SS')");
    let subject = format!("session bi-notebook (pid {})", notebook.pid);
    let finding = expect(&mut shop, &format!("{subject}, in a transaction since {since}"), &subject);
    assert_eq!(
        finding["culprit"],
        serde_json::json!({"application": "bi-notebook", "pid": notebook.pid, "relation": "jobs"})
    );
}

#[test]
fn a_prepared_transaction() {
    let mut shop = shop_with_queue();
    shop.session("coordinator").run("BEGIN; INSERT INTO stores VALUES (3); PREPARE TRANSACTION 'forgotten'");
    expect(&mut shop, "a prepared transaction, since about", "prepared transaction");
}

#[test]
#[ignore = "make test-all stages it"]
fn a_migration_that_holds_the_horizon_only_because_it_is_blocked() {
    let mut shop = shop_with_queue();
    let (mut console, migration) = (shop.session("console"), shop.session("migration"));
    console.run("BEGIN; SELECT count(*) FROM prices");
    let holder = format!("While it waited, session migration (pid {})", migration.pid);
    let migration = migration.spawn("ALTER TABLE prices ADD note text");
    pause(INCIDENT_SECONDS + 1);
    console.run("COMMIT");
    migration.succeed();
    shop.expect("blocking", &["the root of a pile-up was console", &holder, "DELETE FROM jobs"], "console");
    assert_eq!(shop.findings().len(), 1, "{}", shop.report("text"));
}

/// After the calm, a standby with those settings begins to report the xmin of a long transaction.
fn shop_with_standby(schema: &str, settings: &str) -> (Shop, Server, Session) {
    let mut shop = Shop::prepare(SETTINGS, &format!("{JOBS}; {schema}"));
    let mut standby = shop.server.standby();
    // Until the feedback arrives, replay can conflict with the analyst's statements. It must wait for them.
    standby.configure(&format!("cluster_name = 'eu-1'\nmax_standby_streaming_delay = -1\n{settings}"));
    launch(&mut standby);
    shop.add("worker", "", WORKER);
    shop.be_calm();
    let mut analyst = standby.connect();
    analyst.run("ALTER SYSTEM SET hot_standby_feedback = on");
    analyst.run("SELECT pg_reload_conf()");
    shop.admin.wait_until("(SELECT count(backend_xmin) FROM pg_stat_replication) + (SELECT count(xmin) FROM pg_replication_slots) > 0");
    (shop, standby, analyst)
}

#[test]
fn a_standbys_feedback() {
    let (mut shop, _standby, mut analyst) = shop_with_standby("", "");
    analyst.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM stores");
    expect(&mut shop, "standby eu-1, since about", "standby eu-1");
}

#[test]
fn a_slot_whose_standby_is_gone() {
    let slot = "SELECT pg_create_physical_replication_slot('reporting')";
    let (mut shop, mut standby, _) = shop_with_standby(slot, "primary_slot_name = 'reporting'");
    standby.stop(Shutdown::Immediate);
    expect(&mut shop, "slot reporting, since about", "slot reporting");
}

#[test]
fn many_savepoints_beside_an_old_transaction() {
    let schema = "CREATE TABLE balances AS SELECT id, 0 AS amount FROM generate_series(1, 2000) id; CREATE INDEX ON balances (id);
        CREATE PROCEDURE settle() LANGUAGE plpgsql AS $$ BEGIN
            FOR n IN 1..100 LOOP
                BEGIN UPDATE balances SET amount = amount + 1 WHERE id = (SELECT 1 + (random() * 1999)::int);
                EXCEPTION WHEN check_violation THEN END;
            END LOOP;
            PERFORM pg_sleep(0.01);
        END $$";
    let mut shop =
        Shop::with("", schema, "statements", "-c 2", "SELECT sum(amount) FROM balances;\n\\sleep 2 ms");
    let mut notebook = shop.session("bi-notebook");
    notebook.run("BEGIN; SELECT pg_current_xact_id()");
    shop.add("settlement", "", "CALL settle();");
    pause(INCIDENT_SECONDS + 1);
    let holder = format!("session bi-notebook (pid {})", notebook.pid);
    let named = [
        "from application settlement had more than 64 subtransactions",
        &holder,
        "SELECT sum(amount) FROM balances",
    ];
    shop.expect("horizon", &named, "settlement");
}
