//! A running cluster of each release moves to this one.

use std::collections::BTreeMap;
use std::fs;

use harness::{PATIENT_READERS, Server, Session};
use postgres::error::SqlState;
use serde_json::Value;

use crate::library::{Library, released};
use crate::shop::{self, FROZEN, RECORDING};

const MEMBERS: &str = "
    (SELECT classid, objid FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
     WHERE refclassid = 'pg_extension'::regclass AND deptype = 'e' AND extname = 'pg_waitaccum') members";

/// Views whose use changes something. In this order, each can be used.
const ACTING: [&str; 6] = [
    "call_pg_waitaccum_trace_start",
    "call_pg_waitaccum_trace_stop",
    "call_pg_waitaccum_trace",
    "call_pg_waitaccum_trace_json",
    "call_pg_waitaccum_mark",
    "call_pg_waitaccum_reset",
];
/// The ends of the names of views that a restart empties, or whose rows are the library's own to choose.
const OF_THIS_RUN: [&str; 6] =
    ["_info", "_backends", "stat_waitaccum_slow", "_sites", "_report", "_report_0_1"];
/// The end of the names of those whose rows change at every moment.
const RESTLESS: &str = "stat_waitaccum_cpu";

/// Sorted rows as text, by the query that gave them.
type Answers = BTreeMap<String, Vec<String>>;

/// Makes a user's view on each view and function of the extension, and gives their names.
fn make_views(session: &mut Session) -> Vec<String> {
    let relations = format!(
        "SELECT relname::text FROM {MEMBERS} JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid)"
    );
    let mut sources = BTreeMap::from_iter(
        session.column::<String>(&relations).into_iter().map(|name| (format!("on_{name}"), name)),
    );
    let functions = format!(
        "SELECT proname::text, 'since' = ANY (proargnames), prorettype = 'void'::regtype
         FROM {MEMBERS} JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)"
    );
    for row in session.rows(&functions) {
        let (name, has_window): (&str, Option<bool>) = (row.get(0), row.get(1));
        let arguments = match name {
            "pg_waitaccum_mark" => "'upgraded'",
            "pg_waitaccum_query" => "(SELECT queryid FROM pg_waitaccum_blocking('-infinity') LIMIT 1)",
            "pg_waitaccum_top" => r#"'-infinity', 'infinity', filter => '{"database": "shop"}'"#,
            "pg_waitaccum_diff" => {
                r#"(SELECT min(started_at) FROM pg_waitaccum_blocking('-infinity')), '1 s', filter => '{"database": "shop"}'"#
            }
            _ if has_window == Some(true) => "'-infinity', 'infinity'",
            _ => "",
        };
        let call = format!("{name}({arguments})");
        // A view cannot have a column of type void.
        let source = if row.get(2) { format!("(SELECT {call}::text)") } else { call };
        sources.insert(format!("call_{name}"), source);
    }
    for (view, source) in &sources {
        session.run(&format!("CREATE VIEW {view} AS SELECT * FROM {source} AS result"));
    }
    sources.into_keys().collect()
}

fn exporter_queries(version: &str) -> Vec<String> {
    let file = fs::read(released(version).join("monitoring/postgres_exporter.yml")).unwrap();
    let metrics: BTreeMap<String, Value> = serde_norway::from_slice(&file).unwrap();
    // Which of several equal rows a limit cuts off is a matter of chance, so all are compared.
    metrics.values().map(|metric| metric["query"].as_str().unwrap().replace("LIMIT 200", "")).collect()
}

#[track_caller]
fn answer(session: &mut Session, query: &str) -> Vec<String> {
    let rows: Vec<String> = session.column(&format!("SELECT r::text FROM ({query}) r ORDER BY 1"));
    assert!(rows.iter().any(|row| row != "()"), "no rows from {query}");
    rows
}

fn answers<'a>(session: &mut Session, queries: impl IntoIterator<Item = &'a String>) -> Answers {
    queries.into_iter().map(|query| (query.clone(), answer(session, query))).collect()
}

#[track_caller]
fn assert_same(before: &Answers, session: &mut Session) {
    for (query, rows) in before {
        assert_eq!(&answer(session, query), rows, "{query}");
    }
}

fn installed_version(session: &mut Session) -> String {
    session.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_waitaccum'")
}

/// Each object of the extension, with its definition, privileges and comments.
fn definitions(session: &mut Session) -> Vec<String> {
    let query = format!(
        "SELECT pg_describe_object(classid, objid, 0), pg_get_functiondef(p.oid), proacl, pg_get_viewdef(c.oid), relacl,
             array(SELECT description FROM pg_description WHERE (classoid, objoid) = (classid, objid) ORDER BY objsubid)
         FROM {MEMBERS} LEFT JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)
         LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid)"
    );
    answer(session, &query)
}

/// `old_report` is the user's view on the report as 0.1.0 declared it.
fn upgrade(version: &str, old_report: &str, work: impl Fn(&Server)) {
    let library = Library::take();
    library.install_release(version);
    let mut server = shop::create(version);
    let connect = |server: &Server| server.connect_as("postgres", "shop");
    let views = make_views(&mut connect(&server));
    let (acting, reading): (Vec<_>, Vec<_>) = views.iter().partition(|view| ACTING.contains(&view.as_str()));
    let queries = reading.iter().map(|view| format!("TABLE {view}")).chain(exporter_queries(version));
    let (restless, steady): (Vec<_>, Vec<_>) = queries.partition(|query| query.contains(RESTLESS));
    server.configure(RECORDING);
    server.restart();
    work(&server);
    shop::await_period(&mut connect(&server));

    server.configure(FROZEN);
    server.restart();
    let lasting = steady.iter().filter(|query| !OF_THIS_RUN.iter().any(|name| query.ends_with(name)));
    let info = "SELECT status, evictions, stats_reset FROM on_pg_stat_waitaccum_info".to_owned();
    let on_old_library = answers(&mut connect(&server), lasting.chain([&info]));
    library.install_ours();
    assert_same(&on_old_library, &mut connect(&server));
    // The release is built without optimisation, and so may have warned that its clock is slow.
    let old_log = server.log().len();
    server.configure(PATIENT_READERS);
    server.restart();
    let mut session = connect(&server);
    assert_same(&on_old_library, &mut session);

    // Fills the views that a restart empties.
    for sql in ["SET pg_waitaccum.track = statements", "SELECT pg_sleep(0.11)", "RESET pg_waitaccum.track"] {
        session.run(sql);
    }
    let on_old_script = answers(&mut session, &steady);
    answers(&mut session, &restless);
    let refusal = session.error("ALTER EXTENSION pg_waitaccum UPDATE");
    assert_eq!(refusal.code(), &SqlState::DEPENDENT_OBJECTS_STILL_EXIST);
    assert!(refusal.message().contains("pg_waitaccum_report_0_1"), "{refusal}");
    assert!(refusal.detail().unwrap().starts_with(&format!("view {old_report} depends on")), "{refusal}");
    assert_eq!(installed_version(&mut session), version);
    assert_same(&on_old_script, &mut session);

    session.run(&format!("DROP VIEW {old_report}"));
    session.run("ALTER EXTENSION pg_waitaccum UPDATE");
    session.run(&format!("CREATE VIEW {old_report} AS SELECT pg_waitaccum_report('-infinity', 'infinity')"));
    assert_eq!(installed_version(&mut session), env!("CARGO_PKG_VERSION"));
    assert_same(&on_old_script, &mut session);
    answers(&mut session, &restless);
    let mut fresh = server.connect();
    fresh.run("CREATE EXTENSION pg_waitaccum");
    assert_eq!(definitions(&mut session), definitions(&mut fresh));

    // History goes on after what was there.
    server.configure(RECORDING);
    server.restart();
    work(&server);
    let mut session = connect(&server);
    shop::await_period(&mut session);
    let histories =
        ["history", "slow", "marks", "blocking", "cpu"].map(|name| format!("TABLE call_pg_waitaccum_{name}"));
    for (query, earlier) in on_old_library.iter().filter(|(query, _)| histories.contains(query)) {
        let rows = answer(&mut session, query);
        assert!(rows.len() > earlier.len(), "nothing was added to {query}");
        assert_eq!(earlier.iter().find(|row| rows.binary_search(row).is_err()), None, "{query}");
    }
    for view in ACTING.iter().filter(|view| acting.iter().any(|made| made == view)) {
        answer(&mut session, &format!("TABLE {view}"));
    }
    assert_eq!(session.total("PgSleep").calls, 0);
    assert!(!server.log()[old_log..].contains("WARNING"), "{}", server.log());
}

#[test]
fn a_cluster_of_0_1_0_shows_the_same_on_the_new_library_and_after_its_update() {
    upgrade("0.1.0", "call_pg_waitaccum_report", shop::run_statements);
}

#[test]
fn a_cluster_of_0_2_0_shows_the_same_on_the_new_library_and_after_its_update() {
    upgrade("0.2.0", "call_pg_waitaccum_report_0_1", |server| {
        shop::run_statements(server);
        shop::run_events(server);
    });
}
