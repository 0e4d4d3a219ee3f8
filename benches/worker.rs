//! Runs a real application's load on a server, and measures the history worker. It then compares history with the
//! clients' own counts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::{Server, Session, hand_over};

use crate::application::{Application, COLUMNS, TRANSACTIONS_PER_SECOND, text};
use crate::processes::{cpu_time, peak_megabytes, worker};
use crate::ratio::{Series, Target, report};
use crate::simulation::{HOUR, SECOND, Simulation};

const CLIENTS: u32 = 20;
const ROWS: usize = 1000;

/// Executions by dimension and label.
type Counts = HashMap<(&'static str, String), i64>;

pub fn run(length: usize) {
    let (application, mut server) = (&Application::new(1), Server::create("shared_buffers = 128MB"));
    // So that the worker is merging old periods from the start.
    let folder = server.data().join("pg_stat_tmp/pg_waitaccum");
    Simulation::new(application, &folder).run(-HOUR / 4..0, 10 * SECOND);
    hand_over(&folder);
    server.launch();
    let mut session = server.connect();
    let columns = Vec::from_iter((0..COLUMNS).map(|column| format!("id AS column_{column}"))).join(", ");
    for table in 0..application.statements / COLUMNS {
        session.run(&format!(
            "CREATE TABLE table_{table} AS SELECT id, {columns} FROM generate_series(1, {ROWS}) id;
             CREATE UNIQUE INDEX ON table_{table} (id)"
        ));
    }
    let worker = worker(&server, "pg_waitaccum", "pg_waitaccum history").unwrap();
    let since: String = session.value("SELECT clock_timestamp()::text");

    let (start, cpu_before, duration) =
        (Instant::now(), cpu_time(worker), Duration::from_secs(180 * length as u64));
    let (mut counts, mut transactions) = (Counts::new(), 0);
    std::thread::scope(|scope| {
        let sessions = Vec::from_iter((0..CLIENTS).map(|_| server.connect()));
        let spawn = |(client, session)| {
            scope.spawn(move || run_client(application, session, client, start + duration))
        };
        for client in Vec::from_iter(sessions.into_iter().enumerate().map(spawn)) {
            let (more, count) = client.join().unwrap();
            more.into_iter().for_each(|(name, count)| *counts.entry(name).or_default() += count);
            transactions += count;
        }
    });
    let seconds = start.elapsed().as_secs_f64();
    let load = format!("{:.0} transactions a second for {seconds:.0} s", transactions as f64 / seconds);
    let percent = 100.0 * (cpu_time(worker) - cpu_before).as_secs_f64() / seconds;
    report("The worker's part of a core, %", &Series(vec![percent]), Target::AtMost(2.0), &load);
    report("The worker's peak memory, MB", &Series(vec![peak_megabytes(worker)]), Target::AtMost(64.0), "");

    for by in ["application", "tag", "query"] {
        let rows = session
            .rows(&format!("SELECT label, count, share FROM pg_waitaccum_top('{since}', by => '{by}')"));
        let ours: HashMap<String, (i64, f64)> = rows
            .iter()
            .map(|row| (row.get::<_, Option<_>>(0).unwrap_or_default(), (row.get(1), row.get(2))))
            .collect();
        let theirs = Vec::from_iter(counts.iter().filter(|((dimension, _), _)| *dimension == by));
        let all: i64 = theirs.iter().map(|&(_, count)| count).sum();
        let is_exact =
            |&&((_, label), &count): &&(&(_, String), &i64)| ours.get(label).map(|row| row.0) == Some(count);
        // The clients cannot know the server's times, so their counts stand in for a share that history lacks.
        let is_promised = |&&((_, label), &count): &&(&(_, String), &i64)| {
            by == "application"
                || ours.get(label).map_or(0.0, |row| row.1).max(count as f64 / all as f64) >= 0.0005
        };
        let [promised, kept] = [false, true].map(|must_be_exact| {
            theirs.iter().filter(is_promised).filter(|one| !must_be_exact || is_exact(one)).count()
        });
        report(
            &format!("Promised counts by {by} that equal the clients', %"),
            &Series(vec![100.0 * kept as f64 / promised as f64]),
            Target::AtLeast(100.0),
            &format!(
                "{kept} of {promised}; of all, {} of {}",
                theirs.iter().filter(is_exact).count(),
                theirs.len()
            ),
        );
    }
    let rows = session.rows(&format!(
        "SELECT q.query, q.executions FROM pg_waitaccum_queries('{since}') q JOIN pg_waitaccum_plans('{since}') p USING (key)
         WHERE q.executions = ALL (ARRAY[rows, p.executions]) AND p99_us <= max_us AND plan ~ 'Index Scan'"
    ));
    let exact = rows.iter().filter(|row| counts.get(&("query", row.get(0))) == Some(&row.get(1))).count();
    report(
        "Queries whose rows and plans equal the clients' counts",
        &Series(vec![exact as f64]),
        Target::None,
        "",
    );
}

/// Each client is one application. Also returns the number of its transactions.
fn run_client(application: &Application, mut session: Session, client: usize, end: Instant) -> (Counts, u64) {
    let (mut random, mut counts, mut transactions) = (Rng::with_seed(client as u64), Counts::new(), 0);
    let (name, pause) = (
        format!("application {client}"),
        Duration::from_secs(CLIENTS.into()) / TRANSACTIONS_PER_SECOND as u32,
    );
    session.run(&format!("SET application_name = '{name}'"));
    let mut due = Instant::now() + pause.mul_f64(random.f64());
    while due < end {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let transaction = application.transaction(&mut random);
        let tag = format!("tenant {}", transaction.tenant);
        session.run("BEGIN");
        session.run(&format!("SET LOCAL pg_waitaccum.tag = '{tag}'"));
        for statement in transaction.statements {
            // Each client has rows of its own, so that none can deadlock.
            let id = 1 + client + CLIENTS as usize * random.usize(..ROWS / CLIENTS as usize);
            session.run(&text(statement, &id.to_string()));
            *counts.entry(("query", text(statement, "$1"))).or_default() += 1;
        }
        session.run("COMMIT");
        *counts.entry(("application", name.clone())).or_default() += 5;
        *counts.entry(("tag", tag)).or_default() += 3;
        (due, transactions) = (due + pause, transactions + 1);
    }
    (counts, transactions)
}
