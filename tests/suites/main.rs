//! PostgreSQL's own suites, with and without the extension. `scripts/test-suites.sh` fetches them.

use std::path::PathBuf;

use harness::{Server, bindir, unprivileged};

fn folder(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; run make test")).into()
}

/// How many tests passed, and the names of the others.
fn run_suite(suite: &str, driver: &str, schedule: &str, preload: &str) -> (usize, Vec<String>) {
    let mut server = Server::fresh();
    server.configure(&format!(
        "shared_preload_libraries = '{preload}'
         compute_query_id = regress
         shared_buffers = 128MB
         max_connections = 100
         max_prepared_transactions = 10
         pg_waitaccum.blocking_min_wait = 0"
    ));
    server.launch();
    let input = folder("WAITACCUM_SOURCE").join("src/test").join(suite);
    let output = (unprivileged(folder("WAITACCUM_PGXS").join("src/test").join(suite).join(driver)))
        .current_dir(server.folder())
        .args(["--user=postgres", "--port=5432"])
        .arg(format!("--host={}", server.folder().display()))
        .arg(format!("--bindir={}", bindir().display()))
        .arg(format!("--dlpath={}", folder("WAITACCUM_LIBDIR").display()))
        .arg(format!("--inputdir={}", input.display()))
        .arg(format!("--schedule={}", input.join(schedule).display()))
        .env("PGUSER", "postgres")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let results = report.lines().filter_map(|line| line.split_once(" ... "));
    let (passed, failed): (Vec<_>, Vec<_>) = results.partition(|(_, result)| result.starts_with("ok"));
    assert!(passed.len() > 10 * failed.len(), "{report}");

    if !preload.is_empty() {
        let mut session = server.connect();
        session.run("CREATE EXTENSION pg_waitaccum");
        assert!(session.totals().len() > 30);
        let blocked: i64 = session.value("SELECT count(root_pid) FROM pg_waitaccum_blocking('-infinity')");
        assert!(suite != "isolation" || blocked > 500, "{blocked}");
    }
    println!("{suite} with \"{preload}\" preloaded: {} passed, {} failed", passed.len(), failed.len());
    (passed.len(), failed.iter().map(|(name, _)| name.trim().to_owned()).collect())
}

#[test]
fn the_regression_suite_gives_the_same_results() {
    let run = |preload| run_suite("regress", "pg_regress", "parallel_schedule", preload);
    assert_eq!(run("pg_waitaccum"), run(""));
}

#[test]
fn the_isolation_suite_gives_the_same_results() {
    let run = |preload| run_suite("isolation", "pg_isolation_regress", "isolation_schedule", preload);
    assert_eq!(run("pg_waitaccum"), run(""));
}
