//! Percentiles, and `pg_waitaccum_latency()`.

use std::time::Instant;

use harness::Session;
use postgres::error::SqlState;

use crate::blocking::named;
use crate::history::start;
use crate::wire::Wire;
use crate::work::QUERIES;

/// The ranges of the query that matches `pattern`.
fn ranges(pattern: &str) -> String {
    format!(
        "pg_waitaccum_latency('-infinity', filter => (SELECT jsonb_build_object('query', key) FROM {QUERIES} WHERE query ~ '{pattern}'))"
    )
}

fn executions_in_ranges(session: &mut Session, pattern: &str) -> i64 {
    session.value(&format!("SELECT coalesce(sum(executions), 0)::int8 FROM {}", ranges(pattern)))
}

#[test]
fn percentiles_lie_between_what_the_statements_slept_and_what_the_client_timed() {
    let server = start("");
    let mut session = server.connect();
    let (mut slept, mut timed) = (Vec::new(), Vec::new());
    for turn in 0..100 {
        let (milliseconds, start) = (if turn % 50 == 7 { 300 + turn } else { 2 + turn % 5 }, Instant::now());
        session.run(&format!("SELECT pg_sleep({}) AS timed", milliseconds as f64 / 1000.0 + 1e-9));
        timed.push(start.elapsed().as_micros() as f64);
        slept.push(1000.0 * milliseconds as f64);
    }
    let [least, most] = [slept, timed].map(|mut all| {
        all.sort_by(f64::total_cmp);
        [all.iter().sum::<f64>() / 100.0, all[49], all[98], all[99]]
    });
    let ours: Vec<f64> = session.value(&format!(
        "SELECT ARRAY[mean_us, p50_us, p99_us, max_us]::float8[] FROM {QUERIES} WHERE query ~ 'AS timed'"
    ));
    for (index, error) in [0.0, 0.2, 0.2, 0.0].into_iter().enumerate() {
        let bounds = least[index] * (1.0 - error)..=most[index] * (1.0 + error);
        assert!(bounds.contains(&ours[index]), "{ours:?} is not from {least:?} to {most:?}");
    }
}

#[test]
fn each_range_tells_what_its_executions_did() {
    let server = start("");
    let (mut session, mut client, mut holder) = (server.connect(), named(&server, "shop"), server.connect());
    let sql =
        |burnt, slept| format!("SELECT burn({burnt}), pg_sleep({slept}), pg_advisory_xact_lock(1) AS mixed");
    (0..20).for_each(|_| client.run(&sql(0, "0.0")));
    holder.run("SELECT pg_advisory_lock(1)");
    let blocked = client.spawn(&sql(0, "0.0"));
    session.wait_until_waiting(blocked.pid, "advisory");
    holder.run("SELECT pg_sleep(0.4), pg_advisory_unlock(1)");
    client = blocked.succeed();
    [sql(40, "0.0"), sql(0, "0.1")].iter().for_each(|sql| client.run(sql));
    let ranges = ranges("AS mixed");
    let faults: Vec<String> = session.column(&format!(
        "WITH ranges AS (SELECT * FROM {ranges}),
              parts AS (SELECT ranges.*, type, (part ->> 'times')::int8 AS micros FROM ranges, jsonb_each(waits) p (type, part))
         SELECT r::text FROM ranges r WHERE times NOT BETWEEN lower_us * executions AND upper_us * executions
             OR upper_us > 1.25 * lower_us OR abs(times - (SELECT sum(micros) FROM parts WHERE lower_us = r.lower_us)) > executions
         UNION ALL SELECT type FROM (VALUES ('Lock', 400000), ('Timeout', 100000), ('None', 40000)) expected (type, least)
             WHERE NOT EXISTS (SELECT FROM parts p WHERE p.type = expected.type AND micros >= least AND upper_us > least)
         UNION ALL SELECT type || ' in several' FROM parts WHERE type IN ('Lock', 'Timeout') GROUP BY type HAVING count(*) > 1"
    ));
    assert!(faults.is_empty(), "{faults:?}");
    assert_eq!(executions_in_ranges(&mut session, "AS mixed"), 23);

    for (filter, expected) in
        [(r#""application": "shop""#, 23), (r#""application": "shop", "user": "pg_monitor""#, 0)]
    {
        let sql = format!(
            "SELECT coalesce(sum(executions), 0)::int8 FROM pg_waitaccum_latency(filter => '{{{filter}}}')"
        );
        assert_eq!(session.value::<i64>(&sql), expected, "{filter}");
    }
    let error = session.error(r#"SELECT pg_waitaccum_latency(filter => '{"event_type": "Lock"}')"#);
    assert_eq!(error.code(), &SqlState::INVALID_PARAMETER_VALUE);
}

#[test]
fn an_execution_is_one_however_many_messages_it_takes() {
    let server = start("");
    let (mut session, mut wire) = (server.connect(), Wire::connect(&server));
    wire.parse("only", "SELECT 1, 2, 3 AS never_run").describe("only").sync().expect_ready(0);
    wire.query("BEGIN").expect_ready(0);
    wire.parse("p", "SELECT pg_sleep(0.02) AS in_pieces FROM generate_series(1, 3)").bind("portal", "p");
    for rows in [1, 1, 0] {
        wire.execute("portal", rows).sync().expect_ready(0);
        wire.statement("SELECT 1 AS between").sync().expect_ready(0);
    }
    wire.query("COMMIT").expect_ready(0);
    (0..5).for_each(|_| _ = wire.statement("SELECT 1, 2 AS pipelined"));
    wire.sync().expect_ready(0);
    let counts = ["never_run", "in_pieces", "AS between", "pipelined"]
        .map(|it| executions_in_ranges(&mut session, it));
    assert_eq!(counts, [0, 1, 3, 5]);
    assert!(session.value::<bool>(&format!(
        "SELECT rows = 3 AND p50_us = max_us AND max_us >= 60000 FROM {QUERIES} WHERE query ~ 'in_pieces'"
    )));
}
