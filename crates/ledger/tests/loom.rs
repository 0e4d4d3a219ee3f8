//! The slot protocol under every interleaving and every weak-memory outcome that loom can
//! find, up to a bound on preemptions. Run with `RUSTFLAGS='--cfg loom'`.
#![cfg(loom)]

mod common;

use std::cell::Cell;
use std::collections::BTreeMap;

use loom::thread::{Builder, JoinHandle};
use waitaccum_ledger::clock::{Clock, Ticker};
use waitaccum_ledger::{
    Amount, Capacity, Collector, Counters, Delta, HistoryKey, Label, Ledger, Mode, Owner, Phase, Plan,
    Recorder,
};

// Loom runs all of a model's threads on one real thread.
std::thread_local!(static MICROS: Cell<u64> = const { Cell::new(0) });

/// Every reading is a hundred microseconds after the last, whoever takes it.
struct Stepping;

impl Ticker for Stepping {
    fn now() -> u64 {
        MICROS.set(MICROS.get() + 100);
        MICROS.get() * 2
    }
}

const EVENT: u32 = 1;

type Scenario = fn(Ledger<'static>, Box<Recorder<'static>>);

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(1 << 16).spawn(work).unwrap()
}

/// The longer a scenario, the fewer `preemptions` can be explored in seconds.
fn model(statements: bool, preemptions: usize, scenario: Scenario) {
    model_up_to(None, statements, preemptions, scenario);
}

/// For a scenario whose orders would take hours. The search is depth first, so each bound reaches other ones.
fn model_in_part(statements: bool, scenario: Scenario) {
    [1, 2].into_iter().for_each(|preemptions| model_up_to(Some(10_000), statements, preemptions, scenario));
}

fn model_up_to(most_orders: Option<usize>, statements: bool, preemptions: usize, scenario: Scenario) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 10_000);
    builder.max_permutations = most_orders;
    builder.check(move || {
        let set_up = move || {
            MICROS.set(0);
            let ledger =
                Ledger::leaked(Capacity { slots: 1, statement_rows: 2 }, Clock::new::<Stepping>(2.0));
            scenario(ledger, attach(ledger, statements, 1));
        };
        spawn(set_up).join().unwrap();
    });
}

fn attach(ledger: Ledger<'static>, statements: bool, pid: u32) -> Box<Recorder<'static>> {
    let recorder = Box::new(Recorder::new());
    recorder.set_mode(Mode { waits: true, statements, timed: true });
    recorder.attach(
        ledger,
        0,
        Owner { pid: common::FIRST_PID + pid, started: 0, process_type: Label::NONE },
        |_, _| false,
    );
    recorder
}

fn store(recorder: &Recorder, value: u32) {
    common::store::<Stepping>(recorder, value);
}

fn sum(amounts: impl Iterator<Item = Amount>) -> Amount {
    amounts.fold(Amount::default(), |mut sum, amount| {
        sum += amount;
        sum
    })
}

fn total(ledger: &Ledger) -> Amount {
    sum(ledger.totals().into_iter().map(|(_, amount)| amount))
}

fn by_statement(ledger: &Ledger) -> Amount {
    sum(ledger.all_statements().into_iter().map(|row| row.amount))
}

#[track_caller]
fn assert_ascending(readings: &[Amount]) {
    assert!(readings.is_sorted_by(|a, b| a.calls <= b.calls && a.time <= b.time), "{readings:?}");
}

#[test]
fn a_wait_that_ends_under_a_reader_neither_falls_nor_counts_twice() {
    model(false, 4, |ledger, recorder| {
        store(&recorder, EVENT);
        let start = MICROS.get();
        // Long enough that counting it twice cannot pass for the clock's own steps.
        MICROS.set(start + 10_000);
        let first = total(&ledger);
        let reader = spawn(move || total(&ledger));
        store(&recorder, 0);
        let (second, last) = (reader.join().unwrap(), total(&ledger));
        assert_ascending(&[first, second, last]);
        assert!(last.calls == 1 && (10_000..=MICROS.get() - start).contains(&last.time), "{last:?}");
    });
}

#[test]
fn a_reset_puts_each_wait_on_one_side_in_every_view() {
    model(true, 4, |ledger, recorder| {
        store(&recorder, EVENT);
        MICROS.set(MICROS.get() + 10_000);
        let resetter = spawn(move || assert!(ledger.try_reset(0)));
        for value in [0, EVENT, 0] {
            store(&recorder, value);
        }
        resetter.join().unwrap();
        let total = total(&ledger);
        assert!(total.calls <= 1 && total.time < 10_000, "{total:?}");
        assert_eq!(by_statement(&ledger), total);
        assert_eq!(ledger.histograms().values().flatten().sum::<u64>(), total.calls);
    });
}

#[test]
fn a_writer_catching_up_with_a_reset_does_not_disturb_a_reader() {
    model_in_part(false, |ledger, recorder| {
        for value in [EVENT, 0, EVENT] {
            store(&recorder, value);
            MICROS.set(MICROS.get() + 10_000);
        }
        assert!(ledger.try_reset(0));
        let first = total(&ledger);
        let reader = spawn(move || total(&ledger));
        store(&recorder, 0);
        let (second, last) = (reader.join().unwrap(), total(&ledger));
        assert_ascending(&[first, second, last]);
        assert!(first.time > 0 && last.calls == 0 && last.time < 10_000, "{first:?} {last:?}");
    });
}

#[test]
fn a_new_owner_takes_nothing_from_the_totals() {
    model_in_part(false, |ledger, recorder| {
        // The first owner dies in mid-wait.
        store(&recorder, EVENT);
        let first = total(&ledger);
        let reader = spawn(move || total(&ledger));
        let successor = attach(ledger, false, 2);
        let second = reader.join().unwrap();
        store(&successor, EVENT);
        assert_ascending(&[first, second, total(&ledger)]);
        assert_eq!(
            sum(ledger.processes().into_iter().flat_map(|process| process.events.into_values())).calls,
            1
        );
    });
}

#[test]
fn a_cell_that_is_flushed_to_its_row_is_never_counted_twice() {
    model_in_part(true, |ledger, recorder| {
        common::switch(&recorder, Phase::IdleInTransaction, 1, false);
        // Two waits in a cell, and a long one that moves the cell when it ends.
        for value in [EVENT, 0, EVENT, 0, EVENT] {
            store(&recorder, value);
        }
        MICROS.set(MICROS.get() + 10_000);
        let first = by_statement(&ledger);
        let reader = spawn(move || by_statement(&ledger));
        store(&recorder, 0);
        let (second, last) = (reader.join().unwrap(), by_statement(&ledger));
        assert_ascending(&[first, second, last]);
        assert!(first.calls == 3 && last.calls == 3 && last.time < 12_000, "{first:?} {last:?}");
    });
}

/// The calls that history gets, by key, if it collects once during `hand_over` and once after it.
fn collected_around(
    ledger: Ledger<'static>,
    mut collector: Collector<'static>,
    hand_over: impl FnOnce(),
) -> BTreeMap<(u64, u64), u64> {
    let mut collected = Vec::new();
    let first = spawn(move || {
        collector.collect(|Delta { key, amount, .. }| collected.push((key, amount)));
        (collector, collected)
    });
    hand_over();
    let (mut collector, mut collected) = first.join().unwrap();
    collector.collect(|Delta { key, amount, .. }| collected.push((key, amount)));
    let mut ids = BTreeMap::new();
    collector.take_later_ids(|(pending, id)| _ = ids.insert(pending, id));
    let (mut calls, mut ticks) = (BTreeMap::new(), 0);
    for (HistoryKey { statement, pending, .. }, amount) in collected {
        let id = ids.get(&pending).copied().unwrap_or(statement.queryid);
        *calls.entry((id, statement.origin.0)).or_default() += amount.calls;
        ticks += amount.time;
    }
    assert_eq!(ledger.clock.in_micros(Amount { calls: 0, time: ticks }).time, total(&ledger).time);
    calls.retain(|_, calls| *calls != 0);
    calls
}

fn wait_as(recorder: &Recorder, id: u64, waits: usize) {
    common::switch(recorder, Phase::IdleInTransaction, id, false);
    [EVENT, 0].repeat(waits).into_iter().for_each(|value| store(recorder, value));
}

#[test]
fn a_cell_that_is_given_to_another_statement_gives_history_each_call_once_under_its_own_key() {
    model_in_part(true, |ledger, recorder| {
        let collector = Collector::start(ledger);
        // The model has two handles and three cells, so the last statement takes a handle, and the second event a cell.
        wait_as(&recorder, 1, 2);
        wait_as(&recorder, 2, 1);
        [EVENT + 1, 0].into_iter().for_each(|value| store(&recorder, value));
        let calls = collected_around(ledger, collector, || wait_as(&recorder, 3, 1));
        assert_eq!(calls, BTreeMap::from([((1, 0), 2), ((2, 0), 2), ((3, 0), 1)]));
    });
}

#[test]
fn a_cell_that_is_given_to_another_origin_does_so_too() {
    model_in_part(true, |ledger, recorder| {
        let collector = Collector::start(ledger);
        wait_as(&recorder, 5 << 32 | 1, 2);
        wait_as(&recorder, 6 << 32 | 1, 1);
        let calls = collected_around(ledger, collector, || wait_as(&recorder, 7 << 32 | 1, 1));
        assert_eq!(calls, BTreeMap::from([((1, 5), 2), ((1, 6), 1), ((1, 7), 1)]));
    });
}

#[test]
fn history_learns_the_id_of_a_statement_that_is_named_while_it_collects() {
    model_in_part(true, |ledger, recorder| {
        let collector = Collector::start(ledger);
        common::open_unnamed(&recorder);
        [EVENT, 0].into_iter().for_each(|value| store(&recorder, value));
        wait_as(&recorder, 1, 0);
        let calls = collected_around(ledger, collector, || recorder.assign_id(common::handle(&recorder, 1)));
        assert_eq!(calls, BTreeMap::from([((1, 0), 1)]));
    });
}

#[test]
fn work_goes_to_history_once_and_under_its_own_plan_while_the_plan_changes() {
    model_in_part(true, |ledger, recorder| {
        let (mut collector, handle) = (Collector::start(ledger), common::handle(&recorder, 1));
        recorder.want_measures(true);
        let run = |plan, rows| {
            recorder.set_plan(handle, Plan(plan));
            let measuring = recorder.measuring(handle).unwrap();
            if !measuring.try_add_ordinary_work(rows, 0, 0) {
                measuring.add_work(Counters::RowsAndHitBlocks, rows, 0);
            }
        };
        let collect = |collector: &mut Collector, rows: &mut BTreeMap<u64, u64>| {
            collector.collect_measures(0, |it| *rows.entry(it.key.plan.0).or_default() += it.amount.calls);
        };
        run(2, 1);
        let first = spawn(move || {
            let mut rows = BTreeMap::new();
            collect(&mut collector, &mut rows);
            (collector, rows)
        });
        run(4, 10);
        let (mut collector, mut rows) = first.join().unwrap();
        collect(&mut collector, &mut rows);
        assert_eq!(rows, BTreeMap::from([(2, 1), (4, 10)]));
    });
}
