//! A wait's cause changes while it goes on. The test sets the clock, and so knows each cause's time.
#![cfg(not(loom))]

mod common;

use std::cell::Cell;
use std::collections::BTreeMap;

use common::{connect, switch};
use waitaccum_ledger::clock::{Clock, Ticker};
use waitaccum_ledger::{Capacity, Cause, Collector, Delta, Label, Ledger, Phase};

const LOCK: u32 = 4;

thread_local!(static NOW: Cell<u64> = const { Cell::new(1) });

struct Set;

impl Ticker for Set {
    fn now() -> u64 {
        NOW.get()
    }
}

/// Calls and ticks, by cause.
#[derive(Default)]
struct Sums(BTreeMap<u64, (u64, u128)>);

impl Sums {
    fn add(&mut self, Delta { key, amount, .. }: Delta) {
        if key.key.event == LOCK && !amount.is_zero() {
            let sum = self.0.entry(key.cause.0).or_default();
            *sum = (sum.0 + amount.calls, sum.1 + amount.time);
        }
    }
}

#[test]
fn each_cause_gets_its_own_time_and_the_cell_serves_other_keys_afterwards() {
    let ledger = Ledger::leaked(Capacity { slots: 1, statement_rows: 100 }, Clock::new::<Set>(1.0));
    let (recorder, mut collector, mut sums) =
        (connect(ledger, 0, Label::NONE), Collector::start(ledger), Sums::default());
    let mut expected = BTreeMap::new();
    // More rounds than there are cells, so that each is freed from the place that its first cause gave it.
    for round in 1..=500 {
        let (start, [first, second, unknown]) = (round * 1000, [2, 4, 6].map(|cause| cause + 6 * round));
        switch(&recorder, Phase::Execute, 1, true);
        NOW.set(start);
        recorder.record_with_cause(LOCK, Cause(first));
        NOW.set(start + 100);
        collector.collect(|delta| sums.add(delta));
        NOW.set(start + 400);
        let change = (start + 300, Cause(second));
        assert!(!collector.change_cause(0, change, || false, |delta| sums.add(delta)));
        assert!(collector.change_cause(0, change, || true, |delta| sums.add(delta)));
        NOW.set(start + 900);
        recorder.record(0);
        assert!(!collector.change_cause(0, change, || true, |delta| sums.add(delta)));
        recorder.change_cause_of_last(Cause(second), 50, Cause(unknown));
        // Another wait with the first cause must not find the cell.
        recorder.record_with_cause(LOCK, Cause(first));
        NOW.set(start + 907);
        recorder.record(0);
        expected.extend([(first, (2, 307)), (second, (0, 550)), (unknown, (0, 50))]);
    }
    collector.collect(|delta| sums.add(delta));
    assert_eq!(sums.0, expected);
}
