//! What only Debian's server can show: it has JIT, and packages of other extensions, of Prometheus, and of ORMs and a pooler.

mod monitoring;
mod orms;

use harness::{Server, eventually};

#[test]
fn a_reset_works_from_compiled_code() {
    let server =
        Server::start("jit = on\njit_above_cost = 0\njit_inline_above_cost = 0\njit_optimize_above_cost = 0");
    let mut session = server.connect();
    session.run("CREATE TABLE targets AS SELECT 'waitaccum' AS name");
    session.run("SELECT lab_waits(extension_event(), 5)");
    let plan: Vec<String> = session.column("EXPLAIN ANALYZE SELECT pg_stat_reset_shared(name) FROM targets");
    assert!(plan.iter().any(|line| line.contains("Inlining true")), "{plan:?}");
    assert_eq!(session.total("Extension").calls, 0);
    assert!(
        session
            .error("SELECT pg_stat_reset_shared(name || '2') FROM targets")
            .message()
            .contains("unrecognized")
    );
}

#[test]
fn pg_wait_sampling_sees_the_same_wait_on_either_side() {
    let others = "pg_stat_statements, pg_wait_sampling";
    for order in [format!("{others}, pg_waitaccum"), format!("pg_waitaccum, {others}")] {
        let server = Server::start(&format!("shared_preload_libraries = '{order}'"));
        let mut session = server.connect();
        session.run("CREATE EXTENSION pg_wait_sampling");
        // The view raises an error until the collector has started.
        eventually(|| {
            session.client.batch_execute("TABLE pg_wait_sampling_profile").map_err(|error| error.to_string())
        });
        // A new process's latch is set, which would split the sleep in two. Another statement clears it.
        let mut sleeper = server.connect();
        sleeper.run("DO 'BEGIN PERFORM pg_sleep(0.01); END'");
        sleeper.reset();
        let _sleeper = sleeper.spawn("SELECT pg_sleep(600)");
        session.wait_until(
            "EXISTS (SELECT FROM pg_wait_sampling_profile JOIN pg_stat_waitaccum_statements USING (queryid)
                     WHERE event = 'PgSleep' AND wait_event = event AND queryid <> 0 AND calls = 1)",
        );
        assert!(session.value::<bool>("SELECT blind_spots = '{}' FROM pg_stat_waitaccum_info"));
    }
}

#[test]
fn the_time_of_jit_is_that_of_pg_stat_statements_also_for_a_portal_that_runs_in_pieces() {
    let server = Server::start("shared_preload_libraries = 'pg_waitaccum, pg_stat_statements'");
    let mut session = server.connect();
    session.run("CREATE EXTENSION pg_stat_statements; SET jit = on; SET jit_above_cost = 0; SET jit_optimize_above_cost = 0");
    let mut transaction = session.client.transaction().unwrap();
    let portal = transaction.bind("SELECT n * n AS compiled FROM generate_series(1, 9) n", &[]).unwrap();
    (0..4).for_each(|_| _ = transaction.query_portal(&portal, 3).unwrap());
    drop(portal);
    transaction.commit().unwrap();
    let [ours, theirs] = [
        "jit_us::float8 FROM pg_waitaccum_queries() WHERE jit_us < total_us AND",
        "1000 * (jit_generation_time + jit_inlining_time + jit_optimization_time + jit_emission_time) FROM pg_stat_statements WHERE",
    ]
    .map(|source| session.value::<f64>(&format!("SELECT {source} query ~ '^SELECT n'")));
    assert!(ours > 0.0 && (ours - theirs).abs() < 2.0, "{ours} and {theirs}");
}
