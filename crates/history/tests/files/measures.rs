//! Work, durations and plans in periods that are merged and summarised, against a list of all that was appended.

use std::path::Path;

use waitaccum_history::{
    Dimension, Filter, Latency, Name, NamedOrigin, Plans, Queries, Row, Store, Sums, Value, Window,
    measure_name, measured_key,
};
use waitaccum_ledger::{Amount, Counters, DurationRange, Measure, NamedKey, Phase, Statement};

use crate::origins::Anyone;
use crate::periods::{SECOND, keys, scan, statement};

#[derive(Clone, Copy)]
struct Execution {
    query: u64,
    application: u64,
    plan: u64,
    at: i64,
    micros: u64,
}

fn sums_of(executions: &[Execution], length: i64) -> Sums {
    let (measured, [_, mut running, ..]) = (Amount { calls: 0, time: length as u64 }, keys());
    running.event.kind = "None".into();
    let mut sums = Sums::of([Row::plain(Statement::NONE, &measured_key(), measured)]);
    for &Execution { query, application, plan, at, micros } in executions {
        let origin = NamedOrigin {
            application: Name { encoding: 0, bytes: application.to_string().bytes().collect() },
            ..NamedOrigin::NONE
        };
        let (once, start) =
            (Amount { calls: 1, time: micros }, (Measure::LATEST / 2).saturating_add_signed(at));
        let row = Row::plain(statement(query), &running, once);
        let row = Row { query: Some(query + 1), plan: Some(plan), origin: Some(&origin), ..row };
        sums.add(&row);
        for (measure, amount) in [
            (Measure::Work(Counters::RowsAndHitBlocks), Amount { calls: 2, time: 3 }),
            (Measure::Durations(DurationRange::of(micros)), once),
            (Measure::Longest, Amount::greatest(micros)),
            (Measure::PlanStarts, Amount { calls: 1, time: 0 }),
            (Measure::FirstStart, Amount::greatest(Measure::LATEST - start)),
            (Measure::LastStart, Amount::greatest(start)),
        ] {
            let event = measure_name(measure, |_| unreachable!());
            let key = &NamedKey { phase: Phase::Untracked, event, ..running.clone() };
            sums.add(&Row { key, amount, plan: row.plan.filter(|_| measure.is_by_plan()), ..row });
        }
    }
    sums
}

/// Twenty minutes of 2,000 queries, the n-th of which is about n times rarer than the first. The first changes its plan halfway,
/// and the second has another plan each time.
fn write(folder: &Path) -> Vec<Execution> {
    let (mut store, mut random, mut all) =
        (Store::open(folder, 6 << 20).unwrap(), fastrand::Rng::with_seed(1), Vec::new());
    for start in (0..120).map(|period| period * 10 * SECOND) {
        let executions = Vec::from_iter((0..600).map(|_| {
            let (query, at) = (2001.0_f64.powf(random.f64()) as u64 - 1, start + random.i64(0..10 * SECOND));
            let plan = match query {
                0 => 1 + u64::from(at > 605 * SECOND),
                1 => random.u64(..),
                _ => query + 10,
            };
            let micros = random.u64(100..900) * if query < 3 && random.u8(..50) == 0 { 100 } else { 1 };
            Execution { query, application: random.u64(..2), plan, at, micros }
        }));
        store.append(start, start + 10 * SECOND, sums_of(&executions, 10 * SECOND)).unwrap();
        all.extend(executions);
    }
    all
}

#[test]
fn a_heavy_query_keeps_all_its_measures_and_the_others_are_in_the_remainder() {
    let folder = tempfile::tempdir().unwrap();
    let all = write(folder.path());
    let (mut queries, mut plans) = (Queries::new(Filter::default()), Plans::new(Filter::default()));
    let of_application = Filter(vec![(Dimension::Application, vec![Dimension::Application.parse("1")])]);
    let (mut filtered, mut latency) = (Queries::new(of_application), Latency::new(Filter::default()));
    let mut is_merged = false;
    scan(folder.path(), Window::ALL, |segment| {
        is_merged |= segment
            .periods
            .iter()
            .any(|period| period.span.first != period.span.last && !period.has_detail());
        queries.add(segment, &Anyone).and(filtered.add(segment, &Anyone)).unwrap();
        plans.add(segment, &Anyone).and(latency.add(segment, &Anyone)).unwrap();
    });
    let (ranked, plans) = (queries.ranked().unwrap(), plans.ranked().unwrap());
    assert!(is_merged && ranked.iter().any(|(key, totals)| key.is_none() && totals.work.rows != 0));
    assert_eq!(ranked.iter().map(|(_, totals)| totals.work.rows).sum::<u64>(), 2 * all.len() as u64);
    assert_eq!(latency.ranges.values().map(|range| range.executions.calls).sum::<u64>(), all.len() as u64);
    assert!(
        ranked.iter().all(|(_, totals)| totals.work.rows == 2 * totals.time.count && !totals.lacks_measures)
    );

    for query in 0..3 {
        let (key, its) = (Some(Value::Query(query + 1)), all.iter().filter(|it| it.query == query));
        let (totals, mut durations) = (
            ranked.iter().find(|row| *row.0 == key).unwrap().1,
            Vec::from_iter(its.clone().map(|it| it.micros)),
        );
        durations.sort_unstable();
        assert_eq!(
            (totals.work.hit_blocks, totals.durations.longest()),
            (3 * durations.len() as u64, durations.last().copied())
        );
        for part in [0.5, 0.99] {
            let expected = durations[(part * durations.len() as f64).ceil() as usize - 1] as f64;
            assert!((totals.durations.percentile(part).unwrap() as f64 / expected - 1.0).abs() <= 0.2);
        }
        let its_plans = || plans.iter().filter(|((known, _), _)| *known == key);
        assert_eq!(its_plans().map(|(_, totals)| totals.time.count).sum::<u64>(), durations.len() as u64);
        assert_eq!(its_plans().any(|((_, id), _)| id.is_none()), query == 1);
        for &(&(_, id), totals) in its_plans().filter(|((_, id), _)| id.is_some() && query != 1) {
            let times = || its.clone().filter(|it| Some(it.plan) == id).map(|it| it.at);
            assert_eq!((totals.first_seen(), totals.last_seen()), (times().min(), times().max()));
        }
    }

    // By application, such periods have the work of the heaviest queries, and no durations.
    let executions = all.iter().filter(|it| (it.query, it.application) == (0, 1)).count() as u64;
    let ranked = filtered.ranked().unwrap();
    assert_eq!(
        ranked.iter().find(|row| *row.0 == Some(Value::Query(1))).unwrap().1.work.rows,
        2 * executions
    );
    assert!(filtered.lacks_origins && !queries.lacks_origins);
}
