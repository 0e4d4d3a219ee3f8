//! What history keeps of a real application, and what it costs to read that the next morning.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::time::Instant;

use harness::{Server, Session, hand_over};
use waitaccum_ledger::Amount;

use crate::application::Application;
use crate::processes::peak_megabytes;
use crate::ratio::{Series, Target, interleave, report};
use crate::simulation::{BLOCKS, HOUR, SECOND, SLOWED, Simulation, Witness};

/// The simulated history ends at the server's time 0.
const END: &str = "timestamptz '2000-01-01 00:00+00'";
const READINGS: [(&str, &str); 8] = [
    ("The report as text", "length(pg_waitaccum_report(WINDOW))"),
    ("The report as a page", "length(pg_waitaccum_report(WINDOW, format => 'html'))"),
    ("top", "count(label) FROM pg_waitaccum_top(WINDOW)"),
    ("top by tag", "count(label) FROM pg_waitaccum_top(WINDOW, by => 'tag')"),
    (
        "top by query of one application",
        r#"count(label) FROM pg_waitaccum_top(WINDOW, by => 'query', filter => '{"application": "application 7"}')"#,
    ),
    ("queries", "count(query) FROM pg_waitaccum_queries(WINDOW)"),
    ("latency", "count(*) FROM pg_waitaccum_latency(WINDOW)"),
    ("plans", "count(query) FROM pg_waitaccum_plans(WINDOW)"),
];

pub fn run(length: usize) {
    let usual = measure(&Application::new(1), length, true);
    for ((name, _), [seconds, megabytes]) in READINGS.iter().zip(&usual) {
        let is_report = name.contains("report");
        report(
            &format!("{name} over 8 hours, s"),
            seconds,
            if name.contains("top") { Target::AtMost(0.5) } else { Target::AtMost(2.0) },
            "",
        );
        report(
            "Its peak memory, MB",
            megabytes,
            if is_report { Target::AtMost(100.0) } else { Target::None },
            "",
        );
    }
    let tenfold = measure(&Application::new(10), length, false);
    for (((name, _), usual), tenfold) in READINGS.iter().zip(usual).zip(tenfold) {
        let [time, memory] = [0, 1].map(|figure| tenfold[figure].over(&usual[figure]));
        let medians = [format!("{:.2} s", tenfold[0].median()), format!("{:.0} MB", tenfold[1].median())];
        report(&format!("{name}, ten times the size ÷ once"), &time, Target::AtMost(10.0), &medians[0]);
        report("Its peak memory", &memory, Target::AtMost(2.0), &medians[1]);
    }
}

/// For each of [`READINGS`], its seconds and its megabytes. With `has_week`, it also reports what history has kept.
fn measure(application: &Application, length: usize, has_week: bool) -> Vec<[Series; 2]> {
    let mut server = Server::create("pg_waitaccum.history_interval = 0");
    let folder = server.data().join("pg_stat_tmp/pg_waitaccum");
    let mut simulation = Simulation::new(application, &folder);
    simulation.incident = -7 * HOUR..-7 * HOUR + 600 * SECOND;
    if has_week {
        let hours = [8, 24, 7 * 24].map(|age| (-age * HOUR..(1 - age) * HOUR, Witness::default()));
        simulation.witnesses = hours.into();
        // To save time, older periods arrive as those that they would be merged into.
        simulation.run(-8 * 24 * HOUR..-30 * HOUR, HOUR);
        simulation.run(-30 * HOUR..-8 * HOUR, 600 * SECOND);
    }
    simulation.run(-8 * HOUR..0, 10 * SECOND);
    let (witnesses, queries) =
        (std::mem::take(&mut simulation.witnesses), std::mem::take(&mut simulation.queries));
    drop(simulation);
    hand_over(&folder);
    server.launch();

    let (mut session, window) = (server.connect(), format!("until => {END}, last => '8 hours'"));
    for ((hour, witness), least) in witnesses.iter().zip([0.0005, 0.0005, 0.005]) {
        check(&mut session, hour, witness, &queries, least);
    }
    let finding: String = session.value(&format!(
        "SELECT coalesce(pg_waitaccum_report({window}, format => 'json')::jsonb #>> '{{findings, 0, query}}', '')"
    ));
    assert!(finding.contains(&format!("{:016x}", queries[SLOWED])), "the finding names another: {finding}");

    let mut peaks: [Vec<f64>; READINGS.len()] = Default::default();
    let seconds: [Series; READINGS.len()] = interleave(5 * length, |reading| {
        let (mut session, start) = (server.connect(), Instant::now());
        let size: i64 =
            session.value(&format!("SELECT 0::int8 + {}", READINGS[reading].1.replace("WINDOW", &window)));
        let seconds = start.elapsed().as_secs_f64();
        assert!((10..2_000_000).contains(&size), "{size} from {}", READINGS[reading].0);
        peaks[reading].push(peak_megabytes(session.pid));
        seconds
    });
    seconds.into_iter().zip(peaks).map(|(seconds, peaks)| [seconds, Series(peaks)]).collect()
}

/// Compares one hour with what was written. Tags and queries with the share `least` must be exact, and applications and
/// tags with ten or twenty times that must have their ten heaviest queries. Those queries must have their work and their plans too.
fn check(session: &mut Session, hour: &Range<i64>, witness: &Witness, queries: &[u64], least: f64) {
    let [since, until] = [hour.start, hour.end].map(|time| format!("{END} + '{time} us'"));
    let mut top = |by: &str, filter: &str| -> HashMap<String, u64> {
        let sql = format!(
            "SELECT key, times FROM pg_waitaccum_top({since}, {until}, by => '{by}', filter => '{filter}')"
        );
        let rows = session.rows(&(sql + " WHERE key IS NOT NULL"));
        rows.iter().map(|row| (row.get(0), row.get::<_, i64>(1) as u64)).collect()
    };
    let key = |facet: usize, number: usize| match (facet, number) {
        (0, _) => format!("application {number}"),
        (1, usize::MAX) => String::new(),
        (1, _) => format!("tenant {number}"),
        _ => format!("{:016x}", queries[number]),
    };
    let (all, mut outcomes) = (witness.values().map(|amount| amount.time).sum::<u64>() as f64, Vec::new());
    for (facet, by) in ["application", "tag", "query"].into_iter().enumerate() {
        let ours = top(by, "{}");
        for (number, micros) in
            heaviest(witness.iter().map(|(numbers, amount)| (numbers[facet], amount.time)))
        {
            let share = micros as f64 / all;
            if by == "application" || share >= least {
                outcomes.push(ours.get(&key(facet, number)) == Some(&micros));
            }
            if by != "query" && share >= (20.0 * least).min(0.05) {
                let ours = top("query", &format!(r#"{{"{by}": "{}"}}"#, key(facet, number)));
                let its = witness.iter().filter(|(numbers, _)| numbers[facet] == number);
                let ten =
                    heaviest(its.map(|(numbers, amount)| (numbers[2], amount.time))).into_iter().take(10);
                outcomes.extend(ten.map(|(query, micros)| ours.get(&key(2, query)) == Some(&micros)));
            }
        }
    }
    let measures = measures_by_query(session, &format!("{since}, {until}"));
    let by_query = |part: fn(&Amount) -> u64| {
        heaviest(witness.iter().map(|(numbers, amount)| (numbers[2], part(amount))))
    };
    let counts: HashMap<usize, u64> = by_query(|amount| amount.calls).into_iter().collect();
    for (number, _) in
        by_query(|amount| amount.time).into_iter().filter(|&(_, micros)| micros as f64 / all >= least)
    {
        // The last three are commands.
        let planned = if number + 3 < queries.len() { counts[&number] } else { 0 };
        outcomes.push(measures.get(&key(2, number)) == Some(&vec![planned, BLOCKS * planned, planned, 1]));
    }
    let exact = outcomes.iter().filter(|&&is_exact| is_exact).count();
    report(
        &format!("Promised totals that are exact after {} hours, %", -hour.start / HOUR),
        &Series(vec![100.0 * exact as f64 / outcomes.len() as f64]),
        Target::AtLeast(100.0),
        &format!("{exact} of {}", outcomes.len()),
    );
}

/// Each query's rows, its blocks, the executions of its plans, and 1 if it has percentiles.
fn measures_by_query(session: &mut Session, window: &str) -> HashMap<String, Vec<u64>> {
    let rows = session.rows(&format!(
        "SELECT key, ARRAY[rows, shared_blks_hit + shared_blks_read, coalesce(p.executions, 0), (p99_us <= max_us)::int]
         FROM pg_waitaccum_queries({window}) LEFT JOIN pg_waitaccum_plans({window}) p USING (key) WHERE key IS NOT NULL"
    ));
    let known = |figures: Vec<Option<i64>>| figures.into_iter().flatten().map(|it| it as u64).collect();
    rows.iter().map(|row| (row.get(0), known(row.get(1)))).collect()
}

fn heaviest<K: Hash + Eq>(amounts: impl Iterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut sums = HashMap::<K, u64>::new();
    amounts.for_each(|(key, micros)| *sums.entry(key).or_default() += micros);
    let mut ranked = Vec::from_iter(sums);
    ranked.sort_unstable_by_key(|&(_, micros)| std::cmp::Reverse(micros));
    ranked
}
