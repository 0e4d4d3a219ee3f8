//! Each measure reaches history once, under its own statement, origin and plan. The witness is the test's own sum.
#![cfg(not(loom))]

mod common;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use common::{connect, handle, statement, switch};
use waitaccum_ledger::clock::{Clock, Ticker};
use waitaccum_ledger::{
    Amount, Capacity, Collector, Counters, Delta, DurationRange, Label, Ledger, Measure, Phase, Plan,
    Profile, Recorder, Statement,
};

struct Ticking;

impl Ticker for Ticking {
    fn now() -> u64 {
        static TICKS: AtomicU64 = AtomicU64::new(1);
        TICKS.fetch_add(4, SeqCst)
    }
}

/// By statement, plan and the measure's name. The times of starts are left out.
#[derive(Debug, Default, PartialEq)]
struct Sums(BTreeMap<(Statement, Plan, String), Amount>);

impl Sums {
    fn add(&mut self, statement: Statement, plan: Plan, measure: Measure, amount: Amount) {
        if !amount.is_zero() && !matches!(measure, Measure::FirstStart | Measure::LastStart) {
            let plan = if measure.is_by_plan() { plan } else { Plan::NONE };
            *self.0.entry((statement, plan, format!("{measure:?}"))).or_default() += amount;
        }
    }

    fn add_delta(&mut self, Delta { key, amount, .. }: Delta<u64>) {
        self.add(key.statement, key.plan, Measure::of(key.key).unwrap(), amount);
    }
}

fn new_ledger() -> Ledger<'static> {
    Ledger::leaked(Capacity { slots: 2, statement_rows: 5000 }, Clock::new::<Ticking>(4.0))
}

/// Records an execution whose figures all follow from `size`.
fn execute(recorder: &Recorder, id: u64, plan: Plan, size: u64, witness: &mut Sums) {
    recorder.want_measures(true);
    switch(recorder, Phase::Execute, id, true);
    let measuring = recorder.measuring(handle(recorder, id)).unwrap();
    if measuring.plan() != plan {
        recorder.set_plan(measuring.handle, plan);
    }
    measuring.add_plan_start(size % 2 == 1);
    if !measuring.try_add_ordinary_work(size / 9, size, 0) {
        measuring.make_room();
        measuring.add_work(Counters::RowsAndHitBlocks, size / 9, size);
    }
    measuring.add_work(Counters::DirtiedAndReadBlocks, size % 3, size % 5);
    measuring.add_execution(&Profile { elapsed_micros: size, ..Profile::default() });
    let mut expect = |measure, calls, time| witness.add(statement(id), plan, measure, Amount { calls, time });
    expect(Measure::PlanStarts, 1, size % 2);
    expect(Measure::Work(Counters::RowsAndHitBlocks), size / 9, size);
    expect(Measure::Work(Counters::DirtiedAndReadBlocks), size % 3, size % 5);
    expect(Measure::Durations(DurationRange::of(size)), 1, size);
    expect(Measure::Longest, u64::MAX, size);
}

#[test]
fn sums_of_any_size_stay_whole_however_long_nobody_collects() {
    let (ledger, mut witness, mut collected) = (new_ledger(), Sums::default(), Sums::default());
    let (mut collector, recorder) = (Collector::start(ledger), connect(ledger, 0, Label::NONE));
    for size in (0..70_000).map(|turn| 1 + turn % 40_000).chain((0..40).map(|bits| 1 << bits)) {
        execute(&recorder, 1, Plan(2), size, &mut witness);
    }
    collector.collect_measures(0, |delta| collected.add_delta(delta));
    assert_eq!(collected, witness);
}

#[test]
fn a_handle_may_change_its_meaning_in_the_middle_of_a_collection() {
    for change in [(1 << 32 | 1, Plan(4)), (3 << 32 | 1, Plan(2))] {
        let (ledger, mut witness, mut collected) = (new_ledger(), Sums::default(), Sums::default());
        let (mut collector, recorder) = (Collector::start(ledger), connect(ledger, 0, Label::NONE));
        [1 << 32 | 1, 2 << 32 | 1]
            .into_iter()
            .for_each(|id| execute(&recorder, id, Plan(2), 100, &mut witness));
        let mut change = Some(change);
        collector.collect_measures(0, |delta| {
            collected.add_delta(delta);
            change.take().into_iter().for_each(|(id, plan)| execute(&recorder, id, plan, 7, &mut witness));
        });
        collector.collect_measures(0, |delta| collected.add_delta(delta));
        assert_eq!(collected, witness);
    }
}

#[test]
fn so_it_may_at_any_moment_on_other_threads() {
    let (ledger, mut collected) = (new_ledger(), Sums::default());
    let mut collector = Collector::start(ledger);
    let record = move |slot: usize| {
        let (recorder, mut witness) = (connect(ledger, slot, Label::NONE), Sums::default());
        for turn in 0..30_000_u64 {
            let random = turn.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            // A few statements are common, and there are more in all than a slot has handles.
            let number = if random % 4 == 0 { random / 4 % 90 } else { random / 4 % 3 };
            let id = (1 + random / 512 % 3) << 32 | (1 + number + 100 * slot as u64);
            execute(&recorder, id, Plan(2 + random / 4096 % 8 / 7), 1 << (random / 65_536 % 8), &mut witness);
        }
        witness
    };
    let threads = [0, 1].map(|slot| thread::spawn(move || record(slot)));
    while !threads.iter().all(|thread| thread.is_finished()) {
        collector.collect_measures(0, |delta| collected.add_delta(delta));
    }
    collector.collect_measures(0, |delta| collected.add_delta(delta));
    let witness = Sums(threads.into_iter().flat_map(|thread| thread.join().unwrap().0).collect());
    assert!(collected == witness && collector.take_overflows() == 0);
}
