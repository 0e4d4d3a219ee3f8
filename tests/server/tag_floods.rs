//! Thousands of distinct tags. The witness is the client's own count of what it ran.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Barrier;

use harness::{Server, Session, eventually, require, signal};

use crate::faults::stop_process;
use crate::history::{self, ALL, await_worker, worker_pid};
use crate::slices::marks_by;

const SESSIONS: usize = 64;
const ROOM_FOR_SESSIONS: &str = "max_connections = 80";
const TENANTS: usize = 5_000;
const MARKS_PER_EXECUTION: i64 = 3;

const FLOOD_STATEMENT: &str = "SELECT lab_start_wait(extension_event()), burn(pause), mark($1 - $2)";
const FLOOD_EXECUTIONS: i64 = 111_111;
const FLOOD_MARKS: i64 = FLOOD_EXECUTIONS * MARKS_PER_EXECUTION;

/// Runs about 20,000 tagged transactions from all sessions at once, and returns how many each tag had.
///
/// A tenant has three, four or five, each from another session. The numbers differ so that a mix-up of two tags shows.
fn run_tenants(server: &Server) -> BTreeMap<String, i64> {
    let mut tags_by_session = vec![Vec::new(); SESSIONS];
    for round in 0..5 {
        for tenant in (0..TENANTS).filter(|tenant| round < 3 + tenant % 3) {
            tags_by_session[(tenant + 13 * round) % SESSIONS].push(format!("tenant {tenant}"));
        }
    }
    let sessions: Vec<Session> = (0..SESSIONS).map(|_| server.connect()).collect();
    let start = &Barrier::new(SESSIONS);
    std::thread::scope(|scope| {
        for (mut session, tags) in sessions.into_iter().zip(&tags_by_session) {
            scope.spawn(move || {
                start.wait();
                for tag in tags {
                    session.run(&format!(
                        "BEGIN; SET LOCAL pg_waitaccum.tag = '{tag}'; SELECT mark({MARKS_PER_EXECUTION}); COMMIT"
                    ));
                }
            });
        }
    });
    let mut transactions = BTreeMap::new();
    tags_by_session.into_iter().flatten().for_each(|tag| *transactions.entry(tag).or_default() += 1);
    assert_eq!(transactions.len(), TENANTS);
    transactions
}

/// Runs [`FLOOD_STATEMENT`] as fast as one session can. Every hundredth execution has the tag `heavy`, and each of the
/// others has a tag of its own.
///
/// A few light tags spend a millisecond in their first mark.
fn flood(session: &mut Session, marks_per_execution: i64) {
    session.run(&format!(
        "DO $$ DECLARE pause int; BEGIN FOR turn IN 1..{FLOOD_EXECUTIONS} LOOP
             PERFORM set_config('pg_waitaccum.tag', CASE WHEN turn % 100 = 0 THEN 'heavy' ELSE 'light ' || turn END, true);
             pause := (turn % 5000 = 1)::int;
             PERFORM lab_start_wait(extension_event()), burn(pause), mark({marks_per_execution} - 1);
         END LOOP; END $$"
    ));
}

/// The marks in history. The remainder's label is `(others)`.
fn marks_by_tag(session: &mut Session) -> BTreeMap<String, i64> {
    let parse = |line: &String| {
        let (tag, marks) = line.rsplit_once(' ').unwrap();
        (tag.to_owned(), marks.parse().unwrap())
    };
    marks_by(session, "tag", "{}").iter().map(parse).collect()
}

/// Returns once the worker is writing history.
fn connect_with_history(server: &Server) -> Session {
    let mut session = server.connect();
    session.wait_until(&format!("EXISTS (SELECT FROM {ALL})"));
    session
}

#[test]
fn each_of_5000_tags_from_64_sessions_has_all_its_executions() {
    let server = Server::start(ROOM_FOR_SESSIONS);
    let mut session = connect_with_history(&server);
    let witness = run_tenants(&server);

    let statement: String =
        session.value("SELECT key FROM pg_waitaccum_top() WHERE label = 'SELECT mark($1)'");
    let rows = session.rows(&format!(
        r#"SELECT label, count FROM pg_waitaccum_top(by => 'tag', filter => '{{"statement": "{statement}"}}')"#
    ));
    let ours: BTreeMap<String, i64> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
    let wrong: Vec<String> = BTreeSet::from_iter(ours.keys().chain(witness.keys()))
        .into_iter()
        .filter(|&tag| ours.get(tag) != witness.get(tag))
        .map(|tag| format!("{tag}: {:?} for {:?}", ours.get(tag), witness.get(tag)))
        .collect();
    assert!(wrong.is_empty(), "{} tags are wrong, such as {:?}", wrong.len(), &wrong[..wrong.len().min(5)]);

    // The transactions' other statements have no remainder either.
    for by in ["tag", "statement"] {
        let remainders: Vec<String> = session
            .column(&format!("SELECT waits::text FROM pg_waitaccum_top(by => '{by}') WHERE key IS NULL"));
        assert_eq!(remainders, [""; 0], "by {by}");
    }
}

/// The flood has far more tags than a period of this small history has room for.
fn assert_a_flood_keeps_the_heavy_tag_and_the_totals(timing: &str, marks_each: i64) {
    let mut server = Server::start(&format!(
        "pg_waitaccum.history_interval = 1d\npg_waitaccum.history_size = 2MB\npg_waitaccum.track_wait_timing = {timing}"
    ));
    let [all_marks, heavy_marks] = [FLOOD_EXECUTIONS, FLOOD_EXECUTIONS / 100].map(|runs| runs * marks_each);
    let check = |session: &mut Session| {
        let mut by_tag = marks_by_tag(session);
        assert_eq!(by_tag.values().sum::<i64>(), all_marks);
        let others = by_tag.remove("(others)").expect("there is no remainder");
        // Some of its marks may go to the remainder before it stands out from the light tags.
        let heavy = by_tag.remove("heavy").expect("the heavy tag has lost its name");
        assert!((heavy_marks / 2..=heavy_marks).contains(&heavy), "{heavy} of {heavy_marks}");
        assert!(!by_tag.is_empty(), "no light tag has kept its name");
        by_tag.retain(|tag, marks| !(tag.starts_with("light ") && *marks == marks_each));
        assert_eq!(by_tag, BTreeMap::new(), "these differ from what the client ran");
        others
    };
    let mut session = connect_with_history(&server);
    flood(&mut session, marks_each);
    check(&mut session);

    // An unfinished period is folded anew for each reading. The restart ends it, so these readings all see the same rows.
    server.restart();
    let mut session = server.connect();
    let others = check(&mut session);
    assert_eq!(marks_by(&mut session, "statement", "{}"), [format!("{FLOOD_STATEMENT} {all_marks}")]);
    assert_eq!(marks_by(&mut session, "tag", r#"{"tag": null}"#), [format!("(others) {others}")]);
    // A tag that history has not kept may have had any of the remainder.
    let kept = marks_by_tag(&mut session);
    let left_out = (1..).map(|turn| format!("light {turn}")).find(|tag| !kept.contains_key(tag)).unwrap();
    let filter = format!(r#"{{"tag": "{left_out}"}}"#);
    assert_eq!(marks_by(&mut session, "statement", &filter), [format!("(others) {others}")]);
    let report: String = session.value(&format!("SELECT pg_waitaccum_report(filter => '{filter}')"));
    assert_eq!(report.contains("more may belong to the filter"), timing == "on", "{report}");
}

/// History keeps the rows with the most calls. Three marks outweigh a row of running time, which has two calls at most.
#[test]
fn a_tag_with_a_hundredth_of_the_load_is_named_among_110_000_with_timing_off() {
    assert_a_flood_keeps_the_heavy_tag_and_the_totals("off", MARKS_PER_EXECUTION);
}

/// History keeps the rows with the most time. Each execution has one mark, because the worker could collect between
/// two, and the flood then leaves the second no room for its tag.
#[test]
fn a_tag_with_a_hundredth_of_the_load_is_named_among_110_000_with_timing_on() {
    assert_a_flood_keeps_the_heavy_tag_and_the_totals("on", 1);
}

/// Runs the tenants' transactions and the flood, and returns the number of transactions.
fn run_both_loads(server: &Server) -> i64 {
    flood(&mut server.connect(), MARKS_PER_EXECUTION);
    run_tenants(server).values().sum()
}

fn marks_of_both_loads(transactions: i64) -> i64 {
    transactions * MARKS_PER_EXECUTION + FLOOD_MARKS
}

#[track_caller]
fn assert_cumulative_views_are_exact(session: &mut Session, transactions: i64) {
    for view in ["", "_summary", "_statements"] {
        let marks = session.sum(&format!("pg_stat_waitaccum{view} WHERE wait_event = 'Extension'")).calls;
        assert_eq!(marks, marks_of_both_loads(transactions), "pg_stat_waitaccum{view}");
    }
    // Tags do not split a statement's row. The calls of `NotWaiting` are its executions.
    let rows: Vec<String> = session.column(
        "SELECT concat_ws(' ', toplevel, marks.calls, executions.calls)
         FROM pg_stat_waitaccum_statements marks
         JOIN pg_stat_waitaccum_statements executions USING (queryid, toplevel, phase)
         WHERE marks.wait_event = 'Extension' AND executions.wait_event = 'NotWaiting' AND queryid <> 0
         ORDER BY toplevel",
    );
    let of_tenants = format!("t {} {transactions}", transactions * MARKS_PER_EXECUTION);
    assert_eq!(rows, [format!("f {FLOOD_MARKS} {FLOOD_EXECUTIONS}"), of_tenants]);
}

#[test]
fn the_cumulative_views_are_exact_with_history_off() {
    let server = Server::start(&format!("{ROOM_FOR_SESSIONS}\npg_waitaccum.history_interval = 0"));
    let transactions = run_both_loads(&server);
    assert_cumulative_views_are_exact(&mut server.connect(), transactions);
}

#[test]
fn the_cumulative_views_are_exact_with_the_worker_stopped_and_history_catches_up() {
    let server = history::start(ROOM_FOR_SESSIONS);
    let (mut session, worker) = (server.connect(), worker_pid(&server));
    stop_process(worker);
    let transactions = run_both_loads(&server);
    assert_cumulative_views_are_exact(&mut session, transactions);

    signal(worker, libc::SIGCONT);
    let total = marks_of_both_loads(transactions);
    eventually(|| {
        let marks = history::marks(&mut session);
        require!(marks >= total, "history has {marks} of {total} marks");
        Ok(())
    });
    // Later periods must not count any of them again.
    await_worker(&mut session);
    assert_eq!(history::marks(&mut session), total);
    assert_eq!(marks_by_tag(&mut session).values().sum::<i64>(), total);
    assert_cumulative_views_are_exact(&mut session, transactions);
}
