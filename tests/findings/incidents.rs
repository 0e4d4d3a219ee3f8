use std::fs;
use std::io::Read;

use harness::{eventually, signal, write_file};

use crate::shop::{INCIDENT_SECONDS, Shop, pause};

#[test]
fn a_healthy_server_is_told_so_and_so_is_an_idle_one() {
    let mut shop = Shop::open("");
    pause(INCIDENT_SECONDS);
    assert!(shop.findings().is_empty(), "{}", shop.report("text"));
    assert!(shop.report("text").lines().nth(1).unwrap().starts_with("Nothing stands out"));
    shop.admin.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'shop'");
    pause(2);
    let idle: String = shop.admin.value("SELECT pg_waitaccum_report(last => '1 s')");
    assert!(idle.lines().nth(1).unwrap().starts_with("Nothing stands out"), "{idle}");
}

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
        "behind ALTER TABLE orders ALTER total SET DEFAULT $1 from migration (pid {})",
        migration.succeed().pid
    );
    let root = format!("The root was billing-cron (pid {}), idle in a transaction since", cron.pid);
    let named = [
        "up to 9 sessions were blocked on table public.orders",
        &behind,
        &root,
        "It took the lock in SELECT count(*) FROM orders.",
    ];
    assert!((6.0..=9.0).contains(&shop.expect("blocking", &named, "billing-cron")));
}

#[test]
fn a_hot_row() {
    let mut shop = Shop::open("");
    shop.run("counter", 12, "BEGIN;\nUPDATE stores SET name = 'busy' WHERE id = 2;\n\\sleep 2 ms\nCOMMIT;");
    let named = ["hot rows of public.stores", "UPDATE stores SET name = $1 WHERE id = $2", "counter"];
    assert!((8.0..=12.0).contains(&shop.expect("blocking", &named, "UPDATE stores")));
}

#[test]
fn a_foreign_key_convoy() {
    let mut shop = Shop::open("");
    let mut batch = shop.session("batch");
    batch.run("BEGIN");
    batch.run("SELECT count(*) FROM stores");
    batch.run("SELECT FROM stores WHERE id = 1 FOR UPDATE");
    (0..INCIDENT_SECONDS).for_each(|_| batch.run("SELECT pg_sleep(1)"));
    batch.run("COMMIT");
    let root = format!("The root was batch (pid {})", batch.pid);
    let named = [
        "row (0,1) of public.stores",
        "INSERT INTO visits",
        &root,
        "SELECT FROM stores WHERE id = $1 FOR UPDATE",
    ];
    shop.expect("blocking", &named, "batch");
}

#[test]
fn a_lack_of_cpu() {
    let mut shop = Shop::open("");
    // Whatever the machine, the server has one core. New backends get it from the postmaster.
    harness::pin(shop.server.pid());
    shop.run("crunch", 20, "SELECT sum(total) FROM orders WHERE md5(id::text) < 'f';");
    let named = ["short of CPU", "1 core", "from crunch", "SELECT sum(total) FROM orders"];
    assert!(shop.expect("cpu", &named, "SELECT sum(total)") > 15.0);
    assert!(shop.findings().iter().all(|finding| finding["kind"] != "lwlock"));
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
fn a_synchronous_standby_that_stalls() {
    let mut shop = Shop::open("");
    let mut standby = shop.server.standby();
    standby.launch();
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
fn a_statement_that_reads_too_much() {
    let mut shop = Shop::open("");
    shop.admin.run("CREATE UNLOGGED TABLE archive WITH (fillfactor = 10) AS SELECT repeat('x', 900) FROM generate_series(1, 12000)");
    shop.run("reports", 1, "SELECT count(*) FROM archive;");
    shop.expect(
        "io",
        &["from reports", "read from outside shared_buffers", "SELECT count(*) FROM archive"],
        "IO:",
    );
}

#[test]
fn a_statement_that_spills() {
    let mut shop = Shop::open("work_mem = 64kB");
    shop.run("reports", 1, "SELECT name FROM prices ORDER BY reverse(name) OFFSET 150000;");
    shop.expect("io", &["from reports", "spilled to temporary files", "ORDER BY reverse(name)"], "IO:Buf");
}

#[test]
fn a_client_that_reads_slowly() {
    let mut shop = Shop::open("");
    let mut export = shop.session("export");
    let mut rows = export.client.copy_out("COPY prices TO STDOUT").unwrap();
    pause(INCIDENT_SECONDS);
    rows.read_to_end(&mut Vec::new()).unwrap();
    let sessions = shop.expect(
        "client",
        &["from export", "slow to read its results", "COPY prices TO STDOUT"],
        "COPY prices",
    );
    assert!((0.7..=1.01).contains(&sessions), "{sessions}");
}

#[test]
fn one_tenant_that_floods() {
    let mut shop = Shop::open("");
    // In one message. With a message for each, the backends would mostly wait for pgbench, and the server would cope.
    let reads = ["SELECT * FROM orders WHERE id = 7"; 200].join("\\;");
    shop.run("shop", 6, &format!("SET pg_waitaccum.tag = 'tenant 7';\n{reads};"));
    shop.expect("load", &["tag tenant 7 kept", "SELECT * FROM orders WHERE id = $1"], "FROM orders");
}

#[test]
fn one_application_that_floods() {
    let mut shop = Shop::open("");
    shop.run("crawler", 10, "SELECT pg_sleep(0.02);");
    assert!((8.0..=10.5).contains(&shop.expect("load", &["application crawler kept"], "pg_sleep")));
}

#[test]
fn a_statement_that_got_slower() {
    let mut shop = Shop::open("");
    // One steady client. The shop's random arrivals would keep a session busy in some periods and not in others.
    let steady = "INSERT INTO receipts VALUES (1);\n\\sleep 5 ms";
    shop.admin.run("CREATE TABLE receipts (store int)");
    shop.run("till", 1, steady);
    shop.admin.run("ALTER TABLE receipts ADD CHECK (burn(store * 40) > 0) NOT VALID");
    shop.run("till", 1, steady);
    shop.expect(
        "load",
        &["from till got", "times slower", "in CPU", "INSERT INTO receipts VALUES ($1)"],
        "None:NotWaiting",
    );
}

#[test]
fn a_lookup_that_lost_its_index_in_each_of_30_schemas() {
    let mut shop = Shop::open("");
    let for_each_tenant = |commands: &str| {
        format!("DO $$ BEGIN FOR tenant IN 1..30 LOOP EXECUTE format('{commands}', tenant); END LOOP; END $$")
    };
    shop.admin.run(&for_each_tenant(
        "CREATE SCHEMA s%1$s; CREATE UNLOGGED TABLE s%1$s.stock AS SELECT generate_series(1, 10000) AS id;
         CREATE INDEX code ON s%1$s.stock (md5(repeat(id::text, 200)))",
    ));
    shop.begin_window();
    let lookup = "SELECT id FROM stock WHERE md5(repeat(id::text, 200)) = 'sought';";
    let steady = format!("\\set tenant random(1, 30)\nSET search_path = s:tenant;\n{lookup}\n\\sleep 5 ms");
    shop.run("till", 1, &steady);
    shop.admin.run(&for_each_tenant("DROP INDEX s%s.code"));
    shop.run("till", 1, &steady);
    shop.expect(
        "load",
        &["from till got", "times slower", "SELECT id FROM stock WHERE md5"],
        "None:NotWaiting",
    );
}

#[test]
fn a_crash() {
    let mut shop = Shop::open("");
    shop.server.expect_crash();
    let _bystander = shop.session("hog").spawn("SELECT pg_sleep(60), 1");
    let victim = shop.session("billing").spawn("SELECT pg_sleep(60)");
    shop.admin.wait_until_waiting(victim.pid, "PgSleep");
    signal(victim.pid, libc::SIGKILL);
    eventually(|| shop.server.log().contains("reinitializing").then_some(()).ok_or("no restart".into()));
    shop.admin = shop.server.connect();
    shop.expect("crash", &["the server crashed", "billing", "SIGKILL", "SELECT pg_sleep($1)"], "billing");
}
