//! `pg_waitaccum_report()`, as text and as JSON.

use harness::{Server, Session, major};
use postgres::error::SqlState;
use serde_json::Value;

use crate::history::await_worker;
use crate::named::{self, PRELOAD_ORDERS};

const HOSTILE: &str = "</code></td><script>document.title='owned'</script><img src=x>";

/// Three readers queue behind a transaction that sits on its lock for a second.
fn after_a_pile_up(preload: &str) -> (Server, Session) {
    let server = named::start(preload, "pg_waitaccum.history_interval = 200ms\ndeadlock_timeout = 50ms");
    let (mut session, mut holder) = (server.connect(), server.connect());
    await_worker(&mut session);
    holder.run("BEGIN; SELECT /*culprit*/ pg_advisory_xact_lock(1, 1)");
    let victims = [(); 3].map(|()| {
        let mut victim = server.connect();
        victim.run("SET application_name = '<b onclick=x>shop</b>'");
        victim.spawn(&format!(
            "SELECT /*victim {HOSTILE}\x1b[2J\n*/ pg_advisory_xact_lock(1, 1){}",
            ", 0 AS 幅幅幅, 0 AS 幅幅".repeat(20)
        ))
    });
    victims.iter().for_each(|victim| session.wait_until_waiting(victim.pid, "advisory"));
    std::thread::sleep(std::time::Duration::from_secs(1));
    holder.run("COMMIT");
    victims.into_iter().for_each(|victim| _ = victim.succeed());
    session.run("CHECKPOINT");
    (server, session)
}

/// The lines of the section whose title starts so, without its column headings.
fn section<'a>(report: &'a str, title: &str) -> Vec<&'a str> {
    let found = report.split("\n\n").find(|section| section.starts_with(title));
    found.unwrap_or_else(|| panic!("no {title} in {report}")).lines().skip(3).collect()
}

#[test]
fn the_text_names_a_pile_up_its_victims_and_its_cause() {
    let (_server, mut session) = after_a_pile_up(PRELOAD_ORDERS[0]);
    let report: String = session.value("SELECT pg_waitaccum_report()");
    let waited = session.total("advisory");
    let events = section(&report, "Top events");
    let top: Vec<&str> = events[0].split_whitespace().collect();
    assert!(waited.calls >= 6, "each woke to look for a deadlock");
    assert_eq!((top[0], top[4], top[5]), ("Lock:advisory", "s", "3"), "{report}");
    assert!((top[3].parse::<f64>().unwrap() - waited.times as f64 / 1e6).abs() < 0.06, "{report}");
    assert!(events[1].contains("pg_locks"), "{report}");

    let victim: i64 =
        session.value("SELECT queryid FROM pg_stat_statements WHERE query LIKE 'SELECT /*victim%'");
    let statements = section(&report, "Top statements");
    let top: Vec<&str> = statements[0].split_whitespace().collect();
    assert_eq!(
        (top[0], [top[4], top[5], top[7]]),
        (victim.to_string().as_str(), ["3", "Lock:advisory", "execute"]),
        "{report}"
    );
    assert!(
        statements[1].starts_with("    SELECT pg_advisory_xact_lock($1, $2), $3 AS 幅")
            && !report.contains("victim"),
        "{report}"
    );
    let call =
        statements[4].strip_prefix("    ... ").and_then(|rest| rest.strip_suffix(" has the rest")).unwrap();
    assert!(session.value::<bool>(&format!("SELECT {call} = pg_waitaccum_query({victim})")), "{report}");
    assert!(
        section(&report, "Timeline").iter().any(|line| line.contains("LLLLLLLLLLLLLLLLLLLL")),
        "{report}"
    );
    assert!(
        section(&report, "Idle in a transaction")[1].contains("SELECT pg_advisory_xact_lock($1, $2)"),
        "{report}"
    );
    assert!(
        section(&report, "Background processes").iter().any(|line| line.starts_with("checkpointer")),
        "{report}"
    );
    assert_eq!(
        section(&report, "Slow statements").iter().filter(|line| line.contains("Lock:advisory")).count(),
        3
    );

    let columns = |line: &str| line.chars().count() + line.matches('幅').count();
    assert!(report.lines().all(|line| columns(line) <= 98 && !line.contains(char::is_control)), "{report}");
    assert!(!report.contains("Activity:"), "{report}");
    let with_idle: String = session.value("SELECT pg_waitaccum_report(include_idle => true)");
    assert!(
        section(&with_idle, "Idle waits").iter().any(|line| line.starts_with("Activity:")),
        "{with_idle}"
    );
}

fn json(session: &mut Session, arguments: &str) -> Value {
    serde_json::from_str(
        &session.value::<String>(&format!("SELECT pg_waitaccum_report(format => 'Json '{arguments})")),
    )
    .unwrap()
}

fn column(report: &Value, section: &str, name: &str) -> Vec<String> {
    let rows = report[section].as_array().unwrap().iter();
    rows.map(|row| row[name].as_str().map_or(row[name].to_string(), String::from)).collect()
}

#[test]
fn cpu_and_workers_are_named_as_such_and_a_filter_narrows_all() {
    let server = Server::start("");
    let (mut session, mut other) = (server.connect(), server.connect());
    session.run("SET application_name = mine; CREATE TABLE t ()");
    session.run("SELECT burn(300), pg_sleep(0.11)");
    other.run(&format!(
        "SET {} = on",
        if major() < 16 { "force_parallel_mode" } else { "debug_parallel_query" }
    ));
    other.run("SELECT pg_sleep(0.2)");
    let all = json(&mut session, ", last => '1 min'");
    assert!(column(&all, "events", "event").contains(&"Timeout:PgSleep (workers)".into()), "{all}");
    assert_eq!(column(&all, "slow", "mostly").len(), 2, "{all}");

    let mine = json(&mut session, r#", filter => '{"application": "mine"}'"#);
    assert_eq!(
        [&column(&mine, "statements", "mostly")[0], &column(&mine, "slow", "mostly").concat()],
        ["CPU"; 2],
        "{mine}"
    );
    assert_eq!(column(&mine, "applications", "name"), ["mine"]);
    let sleeps = json(&mut session, r#", filter => '{"event": "pgsleep", "application": "mine"}'"#);
    assert_eq!(
        [column(&sleeps, "events", "waits"), column(&sleeps, "statements", "runs")],
        [["1"]; 2],
        "{sleeps}"
    );
    assert!(column(&json(&mut session, r#", filter => '{"relation": "t"}'"#), "events", "event").is_empty());
}

#[test]
fn bad_arguments_and_empty_windows_get_a_plain_message() {
    let server = Server::start("max_worker_processes = 0");
    let mut session = server.connect();
    for format in ["text", "Html"] {
        let report: String = session
            .value(&format!("SELECT pg_waitaccum_report('2001-01-01', '2001-01-02', NULL, '{format}')"));
        assert!(
            report.contains("There is no history in this window.") && report.contains("max_worker_processes"),
            "{report}"
        );
    }
    for window in ["'-infinity', 'infinity'", "NULL, '-infinity'", "'4713-01-01 BC', '294276-01-01'"] {
        assert!(
            session.value::<String>(&format!("SELECT pg_waitaccum_report({window})")).contains("no history")
        );
    }
    for (arguments, message) in [
        ("now(), now() - interval '1 s'", "\"since\" is after \"until\""),
        ("now(), last => '1 h'", "\"since\" and \"last\" cannot be used together"),
        ("filter => '{\"colour\": 1}'", "unrecognized filter key \"colour\""),
        ("format => 'pdf'", "unrecognized report format \"pdf\""),
    ] {
        let error = session.error(&format!("SELECT pg_waitaccum_report({arguments})"));
        assert_eq!((error.code(), error.message()), (&SqlState::INVALID_PARAMETER_VALUE, message));
    }
    session.run("CREATE ROLE plain; CREATE ROLE monitor IN ROLE pg_monitor; SET ROLE monitor; SELECT pg_waitaccum_report()");
    assert_eq!(
        session.error("SET ROLE plain; SELECT pg_waitaccum_report()").code(),
        &SqlState::INSUFFICIENT_PRIVILEGE
    );
}
