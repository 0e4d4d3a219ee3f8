//! Connections, WAL, replication and crashes.

use harness::{eventually, signal, write_file};

use crate::shop::{INCIDENT_SECONDS, Shop, launch, pause};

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

#[test]
fn an_application_that_connects_for_each_request() {
    let mut shop = Shop::open("");
    let output = shop.run("php", "-C -c 2", "SELECT name FROM stores WHERE id = 1;");
    let requests =
        output.split("actually processed: ").nth(1).unwrap().lines().next().unwrap().parse::<u64>().unwrap();
    let finding = shop.expect("connections", &["application php opened", "connections a second"], "php");
    let text = finding["text"].as_str().unwrap().replace(',', "");
    let told: u64 = text.split(" or ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    // The first and the last period may have too few to belong to it.
    assert!(told.abs_diff(requests) <= 5, "{requests}: {text}");
    assert_eq!(finding["culprit"]["application"], "php");
}

#[test]
fn an_application_that_leaks_connections() {
    let mut shop = Shop::with("max_connections = 60", "", "api", "-c 20 -R 20", "SELECT 1;");
    let taken: i64 =
        shop.admin.value("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'");
    let leaked = Vec::from_iter((taken..60).map(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        shop.session("importer")
    }));
    for application in ["checkout", "importer"].into_iter().cycle().take(7) {
        let refused =
            shop.server.client("psql").env("PGAPPNAME", application).args(["-c", ""]).output().unwrap();
        assert!(String::from_utf8_lossy(&refused.stderr).contains("too many clients"));
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    let held = format!("application importer held {0} connections, up from 0", leaked.len());
    let named = [
        &held,
        "refused 7 connections, among them 4 of application checkout and 3 of application importer",
        "max_connections, which is 60",
    ];
    assert_eq!(shop.expect("connections", &named, "importer")["culprit"]["application"], "importer");
}

#[test]
fn a_backfill_that_floods_the_wal() {
    let schema =
        "CREATE TABLE archive AS SELECT id, repeat('x', 1000) AS note FROM generate_series(1, 5000) id";
    let mut shop = Shop::prepare("max_wal_size = 32MB\nmin_wal_size = 32MB", schema);
    write_file(&shop.server.data().join("narrow_disk"), "");
    shop.be_calm();
    let position = "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint";
    let (before, mut backfill) = (shop.admin.value::<i64>(position), shop.session("backfill"));

    let start = std::time::Instant::now();
    while start.elapsed().as_secs() < INCIDENT_SECONDS {
        backfill.run("UPDATE archive SET note = reverse(note)");
    }

    let megabytes = (shop.admin.value::<i64>(position) - before) as f64 / 1048576.0;
    let named = [
        "from application backfill wrote",
        "UPDATE archive SET note",
        "checkpoints",
        "commits of other queries waited",
    ];
    let finding = shop.expect("wal", &named, "UPDATE archive");
    let mut told = finding["text"].as_str().unwrap().split("wrote ").nth(1).unwrap().split(' ');
    let size = told.next().unwrap().replace(',', "").parse::<f64>().unwrap()
        * if told.next() == Some("GB") { 1024.0 } else { 1.0 };
    assert!(
        (0.9..1.05).contains(&(size / megabytes)) && shop.findings().len() == 1,
        "{megabytes} MB: {}",
        shop.report("text")
    );
}

#[test]
fn a_standby_behind_a_long_query() {
    let mut shop = Shop::prepare("max_standby_streaming_delay = -1", "");
    let mut standby = shop.server.standby();
    standby.configure("cluster_name = 'eu-1'");
    launch(&mut standby);
    shop.be_calm();
    let mut analyst = standby.connect();
    analyst.run("SET application_name = 'analyst'");
    let (mut watcher, query) = (standby.connect(), analyst.spawn("SELECT pg_sleep(60) FROM visits"));
    watcher.wait_until_waiting(query.pid, "PgSleep");
    shop.admin.run("DELETE FROM visits");
    shop.admin.run("VACUUM (TRUNCATE false) visits");
    watcher.wait_until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'RecoveryConflictSnapshot')");
    pause(INCIDENT_SECONDS);
    watcher.cancel(query);
    let on_primary = shop.findings();
    assert!(
        on_primary[0]["text"].as_str().unwrap().contains("standby eu-1 lagged by up to"),
        "{on_primary:#?}"
    );
    shop.admin = watcher;
    let finding = shop.expect(
        "replication",
        &["was analyst", "SELECT pg_sleep($1) FROM visits", "lagged by up to 3."],
        "analyst",
    );
    assert_eq!(finding["culprit"]["query"], "SELECT pg_sleep($1) FROM visits");
}
