//! `pg_waitaccum_metrics()`, and what else history has of the server's state.

mod connections;
mod horizon;
mod server;
mod standbys;

use std::collections::BTreeMap;

use harness::{Server, Session, eventually, require};
use postgres::{Client, Error};

const ALL: &str = "pg_waitaccum_metrics('-infinity')";

/// By subject, with `NULL` for none.
type Values = BTreeMap<String, f64>;

fn values<const N: usize>(pairs: [(&str, f64); N]) -> Values {
    pairs.map(|(subject, value)| (subject.into(), value)).into()
}

/// Returns once history has begun.
fn start(settings: &str) -> (Server, Session) {
    let server = Server::start(&format!("pg_waitaccum.history_interval = 200ms\n{settings}"));
    let mut session = server.connect();
    look(&mut session);
    (server, session)
}

/// Sends the application's name with the request to connect, as drivers do.
fn connect(server: &Server, user: &str, database: &str, application: &str) -> Result<Client, Error> {
    let mut config = postgres::Config::new();
    config.host_path(server.folder()).user(user).dbname(database).application_name(application);
    config.connect(postgres::NoTls)
}

/// Makes the worker look at the server's state, and returns a time after that.
fn look(session: &mut Session) -> i64 {
    session.run("SELECT FROM pg_waitaccum_metrics(last => '1 ms')");
    session.now()
}

fn by_subject(session: &mut Session, value: &str, condition: &str) -> Values {
    let rows = session
        .rows(&format!("SELECT coalesce(subject, 'NULL'), {value} FROM {ALL} WHERE {condition} GROUP BY 1"));
    rows.iter().map(|row| (row.get(0), row.get(1))).collect()
}

/// A count in all of history, without that of the tests' own sessions, which have no name.
fn counted(session: &mut Session, metric: &str) -> Values {
    by_subject(session, "sum(value)", &format!("metric = '{metric}' AND subject IS DISTINCT FROM ''"))
}

/// A level in the first period that begins after this call.
fn level(session: &mut Session, metric: &str) -> Values {
    let now = look(session);
    let first =
        format!("(SELECT min(period_start) FROM {ALL} WHERE extract(epoch FROM period_start) * 1e6 > {now})");
    session.wait_until(&format!("{first} IS NOT NULL"));
    by_subject(session, "max(value)", &format!("metric = '{metric}' AND period_start = {first}"))
}

/// For a level that follows its cause only after a while.
#[track_caller]
fn await_level(session: &mut Session, metric: &str, expected: &Values) {
    eventually(|| {
        let found = level(session, metric);
        require!(found == *expected, "{metric}: {found:?}, and not {expected:?}");
        Ok(())
    });
}

/// Commits that many transactions that have ids.
fn use_ids(session: &mut Session, count: usize) {
    session.run(&"BEGIN; SELECT pg_current_xact_id(); COMMIT;".repeat(count));
}

/// The age of the one id that `query` gives.
fn age(session: &mut Session, query: &str) -> f64 {
    session.value(&format!("SELECT age(({query}))::float8"))
}

fn age_of_snapshot(session: &mut Session, pid: i32) -> f64 {
    age(session, &format!("SELECT backend_xmin FROM pg_stat_activity WHERE pid = {pid}"))
}

/// A session that keeps a snapshot, and has no id. It comes with its subject.
fn with_snapshot(server: &Server, application: &str) -> (Session, String) {
    let mut session = server.connect();
    session.run(&format!("SET application_name = '{application}'"));
    session.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    let subject = format!("session {application} (pid {})", session.pid);
    (session, subject)
}
