//! Storms of errors.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use harness::Session;

use crate::shop::{INCIDENT_SECONDS, Shop};

/// Four clients run `transaction` again and again. Returns the words for how often it failed with `sqlstate`.
fn retry(shop: &Shop, transaction: &str, sqlstate: &str) -> String {
    let start = Instant::now();
    let work = |mut session: Session| {
        let mut failures = 0;
        while start.elapsed().as_secs() < INCIDENT_SECONDS {
            if let Err(error) = session.client.batch_execute(transaction) {
                // A lock timeout that comes just as a lock is granted is reported as a cancel.
                failures += u64::from(error.code().unwrap().code() == sqlstate);
                session.run("ROLLBACK");
            }
        }
        failures
    };
    let failures: u64 = std::thread::scope(|scope| {
        let threads =
            [(); 4].map(|()| shop.session("checkout")).map(|session| scope.spawn(move || work(session)));
        threads.map(|thread| thread.join().unwrap()).iter().sum()
    });
    let count = if failures < 1000 {
        failures.to_string()
    } else {
        format!("{},{:03}", failures / 1000, failures % 1000)
    };
    format!(": {count} executions failed with SQLSTATE {sqlstate}")
}

#[test]
fn serialization_failures() {
    let mut shop = Shop::open("");
    let transaction = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_sleep(0.002);
        UPDATE stores SET name = 'busy' WHERE id = 2; SELECT pg_sleep(0.002); COMMIT";
    let failures = retry(&shop, transaction, "40001");
    shop.expect("errors", &[&failures, "from application checkout", "UPDATE stores SET name"], "40001");
    assert_eq!(shop.findings().len(), 1, "{}", shop.report("text"));
}

#[test]
#[ignore = "make test-all stages it"]
fn a_storm_of_conflicts_that_were_a_trickle_before() {
    let schema = "CREATE FUNCTION charge(fails bool) RETURNS void LANGUAGE plpgsql
        AS $$ BEGIN IF fails THEN RAISE serialization_failure; END IF; END $$";
    let mut shop = Shop::prepare("", schema);
    let mut checkout = shop.session("checkout");
    let is_calm = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for fails in (0..).map(|turn| turn % 30 == 0).take_while(|_| is_calm.load(Relaxed)) {
                assert_eq!(checkout.client.batch_execute(&format!("SELECT charge({fails})")).is_err(), fails);
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        shop.be_calm();
        is_calm.store(false, Relaxed);
    });
    let onset = shop.admin.now();
    retry(&shop, "SELECT pg_sleep(0.002); SELECT charge(true)", "40001");
    let finding = shop.expect("errors", &["a second (before: ", "SELECT charge($1)"], "40001");
    shop.assert_onset(&finding, onset);
}

#[test]
fn lock_timeouts() {
    let mut shop = Shop::open("");
    let mut batch = shop.session("batch");
    batch.run("BEGIN");
    batch.run("UPDATE stores SET name = 'mine' WHERE id = 2");
    let failures = retry(
        &shop,
        "BEGIN; SET LOCAL lock_timeout = 20; UPDATE stores SET name = name WHERE id = 2; COMMIT",
        "55P03",
    );
    batch.run("COMMIT");
    let named = [
        &failures,
        "from application checkout",
        "UPDATE stores SET name = name",
        "on public.stores were mostly held by batch",
    ];
    shop.expect("errors", &named, "55P03");
    assert_eq!(shop.findings().len(), 1, "{}", shop.report("text"));
}
