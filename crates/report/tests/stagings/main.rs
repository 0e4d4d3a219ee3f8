//! Replays histories that real servers wrote during the incidents of `tests/findings`, at other scales.
//!
//! To record them again:
//! `WAITACCUM_STAGINGS=$PWD/crates/report/tests/stagings/histories scripts/test-server.sh findings --include-ignored`.

mod recording;
mod scaling;

use recording::Recording;
use scaling::Scale;

/// Each history, the kind of its first finding, and what that names. The kind is empty if there must be none.
#[rustfmt::skip]
const EXPECTED: &[(&str, &str, &[&str])] = &[
    ("ordinary_load_and_then_none", "", &[]),
    ("four_times_the_load_beside_an_old_transaction_and_harmless_ddl", "", &[]),
    ("a_dump_that_is_slow_to_write_its_file", "", &[]),
    ("a_dropped_index_inside_a_function", "plan", &["from application till", "Seq Scan on stock in place of Index Scan", "inside `SELECT find($1)`", "migration ran `DROP INDEX"]),
    ("new_statistics", "plan", &["from application till", "Seq Scan on stock in place of Index Scan", "maintenance ran ANALYZE"]),
    ("a_generic_plan", "plan", &["from application till", "generic plan", "changed plan_cache_mode"]),
    ("a_parallel_plan_whose_workers_add_nothing_to_its_latency", "plan", &["from application till", "Parallel Seq Scan on stock"]),
    ("a_lookup_that_lost_its_index_in_each_of_30_schemas", "plan", &["from application till", "Seq Scan on stock"]),
    ("planning_among_many_more_partitions", "load", &["from application viewer spent longer in planning"]),
    ("a_long_transaction", "horizon", &["session bi-notebook (pid", "DELETE FROM jobs"]),
    ("a_prepared_transaction", "horizon", &["a prepared transaction", "DELETE FROM jobs"]),
    ("a_migration_that_holds_the_horizon_only_because_it_is_blocked", "blocking", &["was console", "While it waited, session migration"]),
    ("a_standbys_feedback", "horizon", &["standby eu-1", "DELETE FROM jobs"]),
    ("a_slot_whose_standby_is_gone", "horizon", &["slot reporting", "DELETE FROM jobs"]),
    ("many_savepoints_beside_an_old_transaction", "horizon", &["from application settlement had more than 64", "session bi-notebook", "FROM balances"]),
    ("an_application_that_connects_for_each_request", "connections", &["application php opened"]),
    ("an_application_that_leaks_connections", "connections", &["application importer held", "mostly of application checkout"]),
    ("a_backfill_that_floods_the_wal", "wal", &["from application backfill wrote", "UPDATE archive", "commits of other queries waited"]),
    ("a_standby_behind_a_long_query", "replication", &["was analyst", "FROM visits", "lagged by up to"]),
    ("a_crash", "crash", &["billing", "SIGKILL"]),
    ("serialization_failures", "errors", &["SQLSTATE 40001", "from application checkout", "UPDATE stores"]),
    ("a_storm_of_conflicts_that_were_a_trickle_before", "errors", &["SQLSTATE 40001", "a second (before: "]),
    ("lock_timeouts", "errors", &["SQLSTATE 55P03", "from application checkout", "held by batch"]),
    ("a_deploy_that_runs_a_cheap_query_50_times_as_often", "load", &["times as often", "SELECT name FROM stores", "release 42"]),
    ("only_the_slowest_executions_of_a_query", "latency", &["from application payments", "Its p99 was 5", "Timeout:PgSleep"]),
    ("a_statement_that_got_slower", "load", &["from application till got", "INSERT INTO receipts", "deploy ran `ALTER TABLE"]),
    ("a_page_size_that_grew", "load", &["from application catalogue handled more rows"]),
    ("a_runaway_cross_join", "load", &["from application notebook", "in CPU time", "prices a, prices b"]),
    ("a_statement_that_reads_too_much", "io", &["from application reports", "read from outside shared_buffers"]),
    ("a_statement_that_spills", "io", &["a new query from application reports", "spilled to temporary files"]),
    ("one_tenant_that_floods", "load", &["tag tenant 7 sent", "SELECT * FROM orders"]),
    ("one_application_that_floods", "load", &["from application crawler"]),
    ("a_new_query_that_uses_up_the_cpu", "load", &["from application crunch", "short of CPU"]),
    ("a_query_that_got_slower_and_uses_up_the_cpu", "load", &["from application till got", "INSERT INTO receipts", "short of CPU"]),
    ("a_quota_of_a_control_group", "cpu", &["CPU quota", "throttled"]),
    ("other_programs_that_take_the_cores", "cpu", &["other programs took the cores"]),
    ("a_slow_trigger", "load", &["a new query from application till", "inside `INSERT INTO receipts", "deploy ran `CREATE TRIGGER"]),
    ("a_foreign_key_that_has_no_index", "load", &["from application janitor", "inside `DELETE FROM drafts"]),
    ("many_tiny_commits", "commit", &["from application tracker ended a transaction"]),
    ("jit_compilation", "load", &["spent longer in JIT compilation", "a reload changed jit_above_cost"]),
    ("a_hypervisor_that_steals_time", "cpu", &["the hypervisor stole"]),
    ("a_migration_behind_an_idle_transaction", "blocking", &["was billing-cron", "table public.orders"]),
    ("a_foreign_key_convoy", "blocking", &["was batch", "INSERT INTO visits"]),
    ("a_hot_row", "blocking", &["hot rows of public.stores", "counter"]),
    ("a_batch_that_holds_a_row_again_and_again", "blocking", &["public.stores", "invoicer"]),
    ("a_hot_row_that_a_larger_pile_up_joins", "blocking", &["public."]),
    ("a_trigger_that_notifies", "blocking", &["had run NOTIFY", "deploy ran `CREATE TRIGGER"]),
    ("a_slow_disk", "commit", &["the WAL's disk"]),
    ("a_synchronous_standby_that_stalls", "commit", &["a synchronous standby"]),
    ("a_client_that_reads_slowly", "client", &["from application export", "COPY prices"]),
];

/// The recorded incidents take three seconds. These take five minutes, in periods of 20 s.
const USUAL: Scale = Scale { duration: 100, load: 1.0, period_seconds: None, other_queries: 0 };

fn check(scale: Scale) {
    let wrong = Vec::from_iter(EXPECTED.iter().filter_map(|&(name, kind, named)| {
        let findings = scaling::scaled(Recording::open(name), scale).findings();
        let is_right = match findings.first() {
            None => kind.is_empty(),
            Some((its, text)) => its == kind && named.iter().all(|name| text.contains(name)),
        };
        // One trouble is one finding. But a thousandfold, a moment's hiccup in the recording is an incident of its own.
        let is_magnified = scale.load * scale.duration as f64 >= 1000.0;
        let most = if is_magnified {
            usize::MAX
        } else {
            1 + usize::from(name == "a_hot_row_that_a_larger_pile_up_joins")
        };
        (!is_right || findings.len() > most).then(|| format!("{name}: {findings:#?}"))
    }));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_history_is_expected() {
    assert_eq!(std::fs::read_dir(recording::FOLDER).unwrap().count(), EXPECTED.len());
}

#[test]
fn as_recorded() {
    check(Scale { duration: 1, ..USUAL });
}

#[test]
fn lasting_minutes() {
    check(USUAL);
}

#[test]
fn a_tenth_as_long() {
    check(Scale { duration: 10, ..USUAL });
}

#[test]
fn ten_times_as_long() {
    check(Scale { duration: 1000, ..USUAL });
}

#[test]
fn with_a_tenth_of_the_load() {
    check(Scale { load: 0.1, ..USUAL });
}

#[test]
fn with_ten_times_the_load() {
    check(Scale { load: 10.0, ..USUAL });
}

#[test]
fn in_three_or_four_periods_of_ten_seconds() {
    check(Scale { duration: 10, period_seconds: Some(10), ..USUAL });
}

#[test]
fn among_a_thousand_other_queries() {
    check(Scale { other_queries: 1000, ..USUAL });
}
