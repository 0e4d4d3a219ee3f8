//! A cluster of release 0.1.0 moves to this one. `scripts/released.sh` builds the former, and
//! `WAITACCUM_RELEASED` names its folder. The test changes the staged library, so it runs alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use harness::{Server, Session, Shutdown};
use serde_json::Value;

const HISTORY: &str = "pg_waitaccum_history('-infinity', 'infinity')";
const VIEWS: [&str; 7] = ["", "_info", "_backends", "_histogram", "_summary", "_statements", "_slow"];

/// Sorted rows as text, by the query that gave them.
type Answers = BTreeMap<String, Vec<String>>;

fn folder(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; run make test")).into()
}

fn install(library: &[u8]) {
    let path = folder("WAITACCUM_LIBDIR").join("pg_waitaccum.so");
    let permissions = path.metadata().unwrap().permissions();
    fs::remove_file(&path).unwrap();
    fs::write(&path, library).unwrap();
    fs::set_permissions(path, permissions).unwrap();
}

/// Makes a user's view on each of our views and functions, and gives a query of each but the reset's.
fn make_views(session: &mut Session) -> Vec<String> {
    let views = VIEWS.iter().flat_map(|view| ["", "()"].map(|call| format!("pg_stat_waitaccum{view}{call}")));
    let functions = [HISTORY, "pg_waitaccum_report('-infinity', 'infinity')", "pg_waitaccum_sites()"];
    session.run("CREATE VIEW resetting AS SELECT pg_waitaccum_reset()");
    (views.chain(functions.map(String::from)))
        .map(|source| {
            let name =
                source.split_once('(').map_or(format!("on_{source}"), |(name, _)| format!("call_{name}"));
            session.run(&format!("CREATE VIEW {name} AS SELECT * FROM {source}"));
            format!("TABLE {name}")
        })
        .collect()
}

fn exporter_queries(released: &Path) -> Vec<String> {
    let file = fs::read(released.join("monitoring/postgres_exporter.yml")).unwrap();
    let metrics: BTreeMap<String, Value> = serde_norway::from_slice(&file).unwrap();
    // Which of several equal rows a limit cuts off is a matter of chance, so all are compared.
    metrics.values().map(|metric| metric["query"].as_str().unwrap().replace("LIMIT 200", "")).collect()
}

fn answers<'a>(session: &mut Session, queries: impl IntoIterator<Item = &'a String>) -> Answers {
    let answer = |query: &String| {
        let rows: Vec<String> = session.column(&format!("SELECT r::text FROM ({query}) r ORDER BY 1"));
        assert!(!rows.is_empty(), "no rows from {query}");
        (query.clone(), rows)
    };
    queries.into_iter().map(answer).collect()
}

#[track_caller]
fn assert_same(before: &Answers, session: &mut Session) {
    for (query, rows) in answers(session, before.keys()) {
        assert_eq!(rows, before[&query], "{query}");
    }
}

fn version(session: &mut Session) -> String {
    session.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_waitaccum'")
}

#[test]
fn a_cluster_of_0_1_0_shows_the_same_on_the_new_library_and_after_its_update() {
    let released = folder("WAITACCUM_RELEASED");
    let ours = fs::read(folder("WAITACCUM_LIBDIR").join("pg_waitaccum.so")).unwrap();
    install(&fs::read(released.join("pg_waitaccum.so")).unwrap());
    let mut server = Server::fresh();
    server.configure("pg_waitaccum.history_interval = 100ms\npg_waitaccum.slow_min_wait = 1ms");
    server.launch();
    let mut session = server.connect();
    session.run("CREATE EXTENSION pg_waitaccum VERSION '0.1.0'");
    let queries = [make_views(&mut session), exporter_queries(&released)].concat();
    server.pgbench("-i -q");
    server.pgbench("-c 2 -t 50");
    session.wait_until(&format!("(SELECT count(DISTINCT period_start) > 3 FROM {HISTORY})"));

    // From here on the totals and history stand still.
    server.configure("pg_waitaccum.track = none\npg_waitaccum.history_interval = 0");
    server.restart();
    let passing = ["_info", "_backends", "_slow", "_sites", "_report"];
    let lasting = queries.iter().filter(|query| !passing.iter().any(|name| query.ends_with(name)));
    let info = "SELECT status, evictions, stats_reset FROM on_pg_stat_waitaccum_info".to_owned();
    let on_old_library = answers(&mut server.connect(), lasting.chain([&info]));
    assert!(server.stop(Shutdown::Fast).success());
    install(&ours);
    server.launch();
    let mut session = server.connect();
    assert_same(&on_old_library, &mut session);

    // Fills the views that a restart empties.
    for sql in ["SET pg_waitaccum.track = statements", "SELECT pg_sleep(0.01)", "RESET pg_waitaccum.track"] {
        session.run(sql);
    }
    let on_old_script = answers(&mut session, &queries);
    assert_eq!(version(&mut session), "0.1.0");
    session.run("ALTER EXTENSION pg_waitaccum UPDATE");
    assert_eq!(version(&mut session), env!("CARGO_PKG_VERSION"));
    assert_same(&on_old_script, &mut session);

    session.run("TABLE resetting");
    assert_eq!(session.sum("pg_stat_waitaccum").calls, 0);
    assert!(!server.log().contains("WARNING"), "{}", server.log());
}
