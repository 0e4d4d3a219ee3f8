//! Waits for locks, commits and clients.

use std::fs;
use std::io::Read;

use harness::{signal, write_file};
use serde_json::json;

use crate::shop::{INCIDENT_SECONDS, Shop, launch, millis_after, pause, sessions};

#[test]
fn a_migration_behind_an_idle_transaction() {
    let mut shop = Shop::open("");
    let mut cron = shop.session("billing-cron");
    cron.run("BEGIN");
    cron.run("SELECT count(*) FROM orders");
    cron.run("SELECT 'and something else'");
    let migration = shop.session("migration").spawn("ALTER TABLE orders ALTER total SET DEFAULT 1");
    shop.admin.wait_until("(SELECT count(*) = 9 FROM pg_stat_activity WHERE wait_event_type = 'Lock')");
    pause(INCIDENT_SECONDS);
    cron.run("COMMIT");
    let behind = format!(
        "behind `ALTER TABLE orders ALTER total SET DEFAULT $1` from migration (pid {})",
        migration.succeed().pid
    );
    let root = format!("root of a pile-up was billing-cron (pid {}), idle in a transaction since", cron.pid);
    let named = [
        "up to 9 sessions were blocked on table public.orders",
        &behind,
        &root,
        "It took the lock in `SELECT count(*) FROM orders`.",
    ];
    let finding = shop.expect("blocking", &named, "billing-cron");
    assert!((6.0..=9.0).contains(&sessions(&finding)));
    let key: String = shop
        .admin
        .value("SELECT key FROM pg_waitaccum_queries() WHERE query = 'SELECT count(*) FROM orders'");
    let culprit = json!({
        "application": "billing-cron", "pid": cron.pid, "query": "SELECT count(*) FROM orders", "query_key": key, "relation": "public.orders"
    });
    assert_eq!(finding["culprit"], culprit);
}

#[test]
#[ignore = "make test-all stages it"]
fn a_hot_row() {
    let mut shop = Shop::open("");
    let output = shop.run(
        "counter",
        "-c 12",
        "BEGIN;\nUPDATE stores SET name = 'busy' WHERE id = 2;\n\\sleep 2 ms\nCOMMIT;",
    );
    let named = ["hot rows of public.stores", "UPDATE stores SET name = $1 WHERE id = $2", "counter"];
    let finding = shop.expect("blocking", &named, "UPDATE stores");
    assert!((8.0..=12.0).contains(&sessions(&finding)));
    // A transaction waits several times, and for eleven twelfths of its time in all.
    let told = millis_after(finding["text"].as_str().unwrap(), "public.stores, for ");
    assert!(
        (0.6..1.2).contains(&(told / millis_after(&output, "latency average = "))),
        "{finding}\n{output}"
    );
}

#[test]
#[ignore = "make test-all stages it"]
fn a_batch_that_holds_a_row_again_and_again() {
    let mut shop = Shop::open("");
    shop.run("invoicer", "", "BEGIN;\nSELECT FROM stores WHERE id = 1 FOR UPDATE;\n\\sleep 500 ms\nCOMMIT;");
    let named = ["queued for rows of public.stores", "INSERT INTO visits", "waited for invoicer"];
    let finding = shop.expect("blocking", &named, "FOR UPDATE");
    assert!(finding["advice"].as_str().unwrap().starts_with("Shorten the transactions"), "{finding}");
}

#[test]
#[ignore = "make test-all stages it"]
fn a_foreign_key_convoy() {
    let mut shop = Shop::open("");
    let mut batch = shop.session("batch");
    batch.run("BEGIN");
    batch.run("SELECT count(*) FROM stores");
    batch.run("SELECT FROM stores WHERE id = 1 FOR UPDATE");
    (0..INCIDENT_SECONDS).for_each(|_| batch.run("SELECT pg_sleep(1)"));
    batch.run("COMMIT");
    let root = format!("root of a pile-up was batch (pid {})", batch.pid);
    let named = [
        "row (0,1) of public.stores",
        "INSERT INTO visits",
        &root,
        "SELECT FROM stores WHERE id = $1 FOR UPDATE",
    ];
    shop.expect("blocking", &named, "batch");
}

#[test]
fn a_slow_disk() {
    let mut shop = Shop::open("");
    let switch = shop.server.data().join("slow_disk");
    write_file(&switch, "");
    pause(INCIDENT_SECONDS);
    fs::remove_file(switch).unwrap();
    shop.expect("commit", &["commits were slow", "the WAL's disk"], "LWLock:WALWrite");
}

#[test]
#[ignore = "make test-all stages it"]
fn a_synchronous_standby_that_stalls() {
    let mut shop = Shop::open("");
    let mut standby = shop.server.standby();
    launch(&mut standby);
    shop.admin.run("ALTER SYSTEM SET synchronous_standby_names = '*'");
    shop.admin.run("SELECT pg_reload_conf()");
    shop.admin.wait_until("EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')");
    let receiver = standby.connect().value("SELECT pid FROM pg_stat_wal_receiver");
    pause(1);
    signal(receiver, libc::SIGSTOP);
    pause(INCIDENT_SECONDS);
    signal(receiver, libc::SIGCONT);
    shop.expect("commit", &["commits were slow", "a synchronous standby"], "IPC:SyncRep");
}

#[test]
fn a_client_that_reads_slowly() {
    let mut shop = Shop::open("");
    let mut export = shop.session("export");
    let mut rows = export.client.copy_out("COPY prices TO STDOUT").unwrap();
    pause(INCIDENT_SECONDS);
    rows.read_to_end(&mut Vec::new()).unwrap();
    let finding = shop.expect(
        "client",
        &["from application export", "slow to read its results", "COPY prices TO STDOUT"],
        "COPY prices",
    );
    assert!((0.7..=1.01).contains(&sessions(&finding)), "{finding}");
}

#[test]
fn a_trigger_that_notifies() {
    // A commit keeps the queue's lock for as long as it takes to flush, which this makes 2 ms.
    let schema = "CREATE TABLE events (id int);
        CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NOTIFY events; RETURN NULL; END'";
    let settings = "commit_delay = 2000\ncommit_siblings = 0";
    let mut shop = Shop::with(settings, schema, "feed", "-c 8", "INSERT INTO events VALUES (1);");
    let onset = shop.admin.now();
    shop.session("deploy").run("CREATE TRIGGER announce AFTER INSERT ON events EXECUTE FUNCTION announce()");
    pause(INCIDENT_SECONDS);
    let finding = shop.expect(
        "blocking",
        &["had run NOTIFY", "INSERT INTO events", "deploy ran `CREATE TRIGGER"],
        "events",
    );
    shop.assert_onset(&finding, onset);
}

#[test]
#[ignore = "make test-all stages it"]
fn a_hot_row_that_a_larger_pile_up_joins() {
    let mut shop = Shop::open("");
    shop.add(
        "counter",
        "-c 3",
        "BEGIN;\nUPDATE stores SET name = 'busy' WHERE id = 2;\n\\sleep 2 ms\nCOMMIT;",
    );
    pause(2);
    let mut cron = shop.session("billing-cron");
    cron.run("BEGIN; LOCK orders");
    shop.add("api", "-c 20", "SELECT total FROM orders WHERE id = 1;");
    pause(INCIDENT_SECONDS);
    let going_on = format!("still going on (pid {})", cron.pid);
    let findings = shop.findings();
    assert!(findings[0]["text"].as_str().unwrap().contains(&going_on), "{findings:#?}");
    shop.expect("blocking", &["billing-cron", "table public.orders"], "billing-cron");
    let findings = shop.findings();
    assert!(findings.len() == 2 && findings[1]["culprit"]["relation"] == "public.stores", "{findings:#?}");
}

#[test]
#[ignore = "make test-all stages it"]
fn many_tiny_commits() {
    // Each flush takes a millisecond.
    let mut shop =
        Shop::prepare("commit_delay = 1000\ncommit_siblings = 0", "CREATE TABLE clicks (page int)");
    shop.be_calm();
    shop.run("tracker", "-c 12", "INSERT INTO clicks VALUES (1);");
    shop.expect(
        "commit",
        &["from application tracker ended a transaction", "INSERT INTO clicks"],
        "INSERT INTO clicks",
    );
    assert_eq!(shop.findings().len(), 1, "{}", shop.report("text"));
}
