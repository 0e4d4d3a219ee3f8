//! Reading the views, by the server's own timing and without sending the rows.

use std::time::Instant;

use harness::{Server, Session};

use crate::ratio::{Series, Target, interleave, report};
use crate::setups::on_server_core;

pub fn run(length: usize) {
    totals(length);
    statements(length);
    cancel(length);
}

fn milliseconds(session: &mut Session, view: &str) -> f64 {
    let plan: Vec<String> = session.column(&format!("EXPLAIN (ANALYZE, TIMING off) SELECT * FROM {view}"));
    plan.iter()
        .find_map(|line| line.strip_prefix("Execution Time: ")?.split(' ').next()?.parse().ok())
        .unwrap()
}

fn report_pair(measure: &str, [ours, theirs]: [&Series; 2], limit: f64, unit: &str) {
    let medians = format!("{:.3}, {:.3} {unit}", ours.median(), theirs.median());
    report(measure, &ours.over(theirs), Target::AtMost(limit), &medians);
}

fn totals(length: usize) {
    let mut crowds = [100, 1000].map(|connections| {
        let server = on_server_core(|| Server::start(&format!("max_connections = {}", connections + 5)));
        server.connect().run("CREATE TABLE t (x int)");
        let mut sessions: Vec<Session> = (0..connections).map(|_| server.connect()).collect();
        for session in &mut sessions {
            session.run("BEGIN; INSERT INTO t VALUES (mark(1)); SELECT pg_sleep(0.001)");
            session.run("COMMIT");
        }
        (sessions, server)
    });
    let [few, many, activity] = interleave(60 * length, |contender| {
        let (crowd, view) =
            [(0, "pg_stat_waitaccum"), (1, "pg_stat_waitaccum"), (1, "pg_stat_activity")][contender];
        milliseconds(&mut crowds[crowd].0[0], view)
    });
    report_pair(
        "Reading pg_stat_waitaccum ÷ pg_stat_activity, 1,000 connections",
        [&many, &activity],
        1.0,
        "ms",
    );
    report_pair("The same at 1,000 connections ÷ at 100", [&many, &few], 10.0, "ms");

    // Over three periods.
    let session = &mut crowds[1].0[0];
    let used = "SELECT cpu_us::float8 FROM pg_stat_waitaccum_cpu WHERE backend_type = 'pg_waitaccum history'";
    let (start, before) = (Instant::now(), session.value::<f64>(used));
    std::thread::sleep(std::time::Duration::from_secs(30));
    let percent = (session.value::<f64>(used) - before) / start.elapsed().as_micros() as f64 * 100.0;
    report(
        "The history worker at 1,000 connections, % of a core",
        &Series(vec![percent]),
        Target::AtMost(1.0),
        "",
    );
}

fn statements(length: usize) {
    let server = on_server_core(|| {
        Server::start("shared_preload_libraries = 'pg_waitaccum, waitlab, pg_stat_statements'")
    });
    let mut session = server.connect();
    session.run("CREATE EXTENSION pg_stat_statements");
    for number in 0..8000 {
        let columns: String =
            (0..13).map(|bit| if number >> bit & 1 == 0 { ", 0" } else { ", true" }).collect();
        session.run(&format!("SELECT mark(1){columns}"));
    }
    let views = ["pg_stat_waitaccum_statements", "pg_stat_statements"];
    let rows = views.map(|view| session.value::<i64>(&format!("SELECT count(*) FROM {view}")));
    assert!(rows[0] >= 19_000 && rows[1] >= 4500, "not full: {rows:?}");
    let [ours, theirs] =
        interleave(30 * length, |view| 1e3 * milliseconds(&mut session, views[view]) / rows[view] as f64);
    report_pair("A row of a full _statements ÷ one of pg_stat_statements", [&ours, &theirs], 1.0, "us");
}

/// A cancel is seen between places, whether or not they hold rows.
fn cancel(length: usize) {
    let server =
        on_server_core(|| Server::start("pg_waitaccum.max = 5000000\npg_waitaccum.history_interval = 0"));
    let mut session = server.connect();
    let [seconds] = interleave(5 * length, |_| {
        let start = Instant::now();
        session.error("SET statement_timeout = 1; SELECT count(*) FROM pg_stat_waitaccum_statements");
        start.elapsed().as_secs_f64()
    });
    report("Canceling _statements at the greatest max ÷ one second", &seconds, Target::AtMost(1.0), "");
}
