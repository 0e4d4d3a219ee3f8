//! Threads record at random while history collects, views are read and resets happen. Each thread's witness is its own list
//! of what it did, with the readings of the clock that its recorder took.
#![cfg(not(loom))]

mod common;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use common::{connect, statement, store, switch};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use waitaccum_ledger::clock::{Clock, Ticker};
use waitaccum_ledger::{
    Amount, Capacity, Cause, Collector, Delta, EventKey, HistoryKey, Label, Ledger, NOT_WAITING, Phase, Plan,
    Ticks,
};

const THREADS: usize = 4;
/// Each thread repeats its script so often.
const ROUNDS: usize = 60;

static TICKS: AtomicU64 = AtomicU64::new(1);
thread_local!(static READINGS: Cell<Vec<u64>> = const { Cell::new(Vec::new()) });

/// Each reading is later than all before it, whichever thread takes it.
struct Shared;

impl Ticker for Shared {
    fn now() -> u64 {
        let (now, mut readings) = (TICKS.fetch_add(37, SeqCst), READINGS.take());
        readings.push(now);
        READINGS.set(readings);
        now
    }
}

/// One execution: a statement with its origin, and its waits as events and causes.
type Execution = (u64, Vec<(u32, u64)>);
type Sums = BTreeMap<HistoryKey, Amount<Ticks>>;

fn scripts() -> impl Strategy<Value = Vec<Vec<Execution>>> {
    let id = (prop_oneof![1..4_u64, 1..100_u64], 2..12_u64).prop_map(|(id, origin)| origin << 32 | id);
    let wait = prop_oneof![3 => (1..4_u32, Just(0)), 1 => (Just(4), 1..4_u64)];
    vec(vec((id, vec(wait, 0..4)), 50..200), THREADS)
}

/// Gives what the thread has recorded.
fn play(ledger: Ledger<'static>, slot: usize, script: &[Execution]) -> Sums {
    let (recorder, mut sums) = (connect(ledger, slot, Label::NONE), Sums::new());
    for (id, waits) in script.iter().cycle().take(ROUNDS * script.len()) {
        let mut add = |event, cause, calls, ticks: u64| {
            let key = EventKey { process_type: Label::NONE, phase: Phase::Execute, event };
            let key = HistoryKey {
                key,
                statement: statement(*id),
                cause: Cause(cause),
                plan: Plan::NONE,
                pending: 0,
            };
            *sums.entry(key).or_default() += Amount { calls, time: ticks.into() };
        };
        switch(&recorder, Phase::Execute, *id, true);
        let (opened, mut waited) = (READINGS.take().pop().unwrap(), 0);
        for &(event, cause) in waits {
            match cause {
                0 => _ = store::<Shared>(&recorder, event),
                _ => recorder.record_with_cause(event, Cause(cause)),
            }
            let start = READINGS.take().pop().unwrap();
            store::<Shared>(&recorder, 0);
            // A fast path that gives up has read the clock in vain.
            let end = READINGS.take().pop().unwrap();
            add(event, cause, 1, end - start);
            waited += end - start;
        }
        switch(&recorder, Phase::Idle, *id, false);
        add(NOT_WAITING, 0, 1, READINGS.take().pop().unwrap() - opened - waited);
    }
    sums
}

/// Runs the scripts, and `beside` again and again, each in a thread of its own. Gives the witness.
fn race(ledger: Ledger<'static>, scripts: &[Vec<Execution>], beside: Vec<&mut (dyn FnMut() + Send)>) -> Sums {
    let (is_done, mut witness) = (&AtomicBool::new(false), Sums::new());
    thread::scope(|scope| {
        for work in beside {
            scope.spawn(move || {
                while !is_done.load(SeqCst) {
                    work();
                    READINGS.take();
                    thread::yield_now();
                }
            });
        }
        let players =
            scripts.iter().enumerate().map(|(slot, script)| scope.spawn(move || play(ledger, slot, script)));
        let played: Vec<_> = Vec::from_iter(players).into_iter().map(|player| player.join()).collect();
        is_done.store(true, SeqCst);
        played
            .into_iter()
            .flat_map(Result::unwrap)
            .for_each(|(key, amount)| *witness.entry(key).or_default() += amount);
    });
    witness
}

fn new_ledger(statement_rows: usize) -> Ledger<'static> {
    Ledger::leaked(Capacity { slots: THREADS, statement_rows }, Clock::new::<Shared>(2.0))
}

proptest! {
    #![proptest_config(Config { cases: 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Config::default() })]

    #[test]
    fn history_gets_every_key_exactly_while_it_collects_and_resets_and_evictions_happen(scripts in scripts()) {
        let ledger = new_ledger(64);
        let (mut collector, mut collected) = (Collector::start(ledger), Sums::new());
        let mut collect = || collector.collect(|Delta { key, amount, .. }| *collected.entry(key).or_default() += amount);
        let mut reset = || _ = ledger.try_reset(0);
        let witness = race(ledger, &scripts, vec![&mut collect, &mut reset, &mut || _ = ledger.totals()]);
        collect();
        assert_eq!(collected, witness);
    }

    #[test]
    fn the_views_never_fall_and_end_exact_while_nobody_collects(scripts in scripts()) {
        let ledger = new_ledger(5000);
        let by_statement = || {
            let mut rows = BTreeMap::<_, Amount>::new();
            ledger.all_statements().into_iter().for_each(|row| *rows.entry((row.statement, row.key)).or_default() += row.amount);
            rows
        };
        let (mut rows, mut totals) = (by_statement(), ledger.totals());
        let has_risen = |then: Amount, now: Amount| then.saturating_sub(now).is_zero();
        let mut read_rows = || {
            let earlier = std::mem::replace(&mut rows, by_statement());
            assert!(earlier.into_iter().all(|(key, then)| has_risen(then, rows[&key])));
        };
        let mut read_totals = || {
            let earlier = std::mem::replace(&mut totals, ledger.totals());
            assert!(earlier.into_iter().all(|(key, then)| totals.iter().any(|&(same, now)| same == key && has_risen(then, now))));
        };
        let witness = race(ledger, &scripts, vec![&mut read_rows, &mut read_totals]);
        let (mut by_row, mut by_key) = (BTreeMap::<_, Amount<Ticks>>::new(), BTreeMap::<_, Amount<Ticks>>::new());
        for (HistoryKey { key, statement: whole, .. }, amount) in witness {
            *by_row.entry((Some(statement(whole.queryid)), key)).or_default() += amount;
            *by_key.entry(key).or_default() += amount;
        }
        let in_micros = |Amount { calls, time }: Amount<Ticks>| Amount { calls, time: time as u64 / 2 };
        assert_eq!(by_statement(), by_row.into_iter().map(|(key, amount)| (key, in_micros(amount))).collect());
        assert_eq!(ledger.totals(), Vec::from_iter(by_key.into_iter().map(|(key, amount)| (key, in_micros(amount)))));
    }
}
