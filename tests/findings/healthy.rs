//! Servers that have no findings.

use std::process::Stdio;

use crate::shop::{INCIDENT_SECONDS, ORDINARY, Shop, pause};

#[test]
fn ordinary_load_and_then_none() {
    let mut shop = Shop::open("");
    pause(INCIDENT_SECONDS);
    shop.expect_nothing();
    shop.stop_loads();
    pause(2);
    let idle: String = shop.admin.value("SELECT pg_waitaccum_report(last => '1 s')");
    assert!(idle.lines().nth(1).unwrap().starts_with("Nothing stands out"), "{idle}");
}

#[test]
fn four_times_the_load_beside_an_old_transaction_and_harmless_ddl() {
    let mut shop = Shop::open("");
    let mut notebook = shop.session("notebook");
    notebook.run("BEGIN; SELECT pg_current_xact_id()");
    shop.session("deploy").run("ANALYZE orders; CREATE TABLE unused (id int)");
    shop.run("shop", "-c 8 -R 150", ORDINARY);
    shop.expect_nothing();
}

#[test]
#[ignore = "make test-all stages it"]
fn a_dump_that_is_slow_to_write_its_file() {
    let mut shop = Shop::open("");
    let dump = shop.server.client("pg_dump").arg("--table=prices").stdout(Stdio::piped()).spawn().unwrap();
    shop.admin.wait_until("(SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'ClientWrite')");
    pause(INCIDENT_SECONDS);
    assert!(dump.wait_with_output().unwrap().status.success());
    shop.expect_nothing();
}
