//! A ledger that has been in use for long costs and shows what a new one does.
#![cfg(not(loom))]

mod common;

use std::cell::Cell;
use std::collections::BTreeMap;

use common::{connect, handle, open_unnamed, statement, store, switch};
use waitaccum_ledger::clock::{Clock, Ticker};
use waitaccum_ledger::{Amount, Capacity, Collector, Delta, Label, Ledger, Mode, Phase, Plan, Recorder};

thread_local! {
    static MICROS: Cell<u64> = const { Cell::new(1) };
    static ON_READING: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// The recorder reads it in mid-update.
struct Manual;

impl Ticker for Manual {
    fn now() -> u64 {
        ON_READING.take().into_iter().for_each(|interrupt| interrupt());
        MICROS.get() * 4
    }
}

fn new_ledger() -> Ledger<'static> {
    Ledger::leaked(Capacity { slots: 2, statement_rows: 5000 }, Clock::new::<Manual>(4.0))
}

/// Whether both stores took the fast path.
fn wait(recorder: &Recorder, event: u32) -> bool {
    let started = store::<Manual>(recorder, event);
    MICROS.set(MICROS.get() + 2);
    store::<Manual>(recorder, 0) && started
}

#[test]
fn after_any_number_of_events_a_further_one_comes_to_take_the_fast_path() {
    let ledger = new_ledger();
    let recorder = connect(ledger, 0, Label::NONE);
    for event in 1..=300 {
        let fast = (0..200).filter(|_| wait(&recorder, event)).count();
        assert!(fast >= 130, "{fast} of event {event}");
    }
    let in_third_bucket = ledger.histograms().into_iter().map(|(event, buckets)| (event, buckets[2]));
    assert!(in_third_bucket.eq((1..=300).map(|event| (event, 200))));
}

#[test]
fn waits_that_are_read_in_progress_count_once_when_the_slot_runs_out_of_histograms() {
    let ledger = new_ledger();
    let (mut collector, recorder) = (Collector::start(ledger), connect(ledger, 0, Label::NONE));
    let mut collected = Amount::default();
    let mut collect = || collector.collect(|delta| collected += ledger.clock.in_micros(delta.amount));
    for turn in 0..1000 {
        store::<Manual>(&recorder, 1 + turn % 50);
        MICROS.set(MICROS.get() + 9);
        collect();
        MICROS.set(MICROS.get() + 1);
        store::<Manual>(&recorder, 0);
    }
    collect();
    assert_eq!(collected, Amount { calls: 1000, time: 10_000 });
    let totals = ledger.totals().into_iter().map(|(key, amount)| (key.event, amount));
    assert!(totals.eq((1..=50).map(|event| (event, Amount { calls: 20, time: 200 }))));
}

#[test]
fn many_cells_with_few_events_come_back_to_the_fast_path_after_histograms_were_spilled() {
    let ledger = new_ledger();
    let recorder = connect(ledger, 0, Label::NONE);
    let fast_waits_in_a_round = || {
        let of_statement = |id| {
            switch(&recorder, Phase::Execute, id, true);
            (1..=4).filter(|&event| wait(&recorder, event)).count()
        };
        (1..=25).map(of_statement).sum::<usize>()
    };
    fast_waits_in_a_round();
    (0..100).for_each(|turn| _ = wait(&recorder, 5 + turn % 30));
    (0..100).for_each(|_| _ = wait(&recorder, 50));
    fast_waits_in_a_round();
    assert_eq!(fast_waits_in_a_round(), 100);
}

#[test]
fn without_timing_a_busy_statement_outlives_a_flood_of_statements_that_run_once() {
    let ledger = Ledger::leaked(Capacity { slots: 2, statement_rows: 64 }, Clock::new::<Manual>(4.0));
    let [busy, flooding] = [0, 1].map(|slot| connect(ledger, slot, Label::NONE));
    for recorder in [&busy, &flooding] {
        recorder.set_mode(Mode { waits: true, statements: true, timed: false });
    }
    for id in 2..2000 {
        for _ in 0..20 {
            switch(&busy, Phase::Execute, 1, true);
            wait(&busy, 1);
        }
        switch(&flooding, Phase::Execute, id, true);
    }
    assert!(ledger.evictions() > 1000);
    let rows = ledger.all_statements().into_iter().filter(|row| row.statement == Some(statement(1)));
    assert_eq!(Vec::from_iter(rows.map(|row| row.amount.calls)), [20 * 1998; 2]);
}

#[test]
fn a_process_has_room_for_its_own_waits_whatever_its_slot_has_seen() {
    let ledger = new_ledger();
    for first in (1..1000).step_by(250) {
        let recorder = connect(ledger, 0, Label::NONE);
        (first..first + 250).for_each(|event| _ = wait(&recorder, event));
        assert!(ledger.processes()[0].events.keys().copied().eq(first..first + 250));
        recorder.leave();
    }
    let totals = ledger.totals().into_iter().map(|(key, amount)| (key.event, amount.calls, amount.time));
    assert!(totals.eq((1..=1000).map(|event| (event, 1, 2))));
}

#[test]
fn a_process_shows_only_its_own_waits_if_a_reader_keeps_it_from_spilling_its_slots_counters() {
    let ledger = new_ledger();
    let first = connect(ledger, 0, Label::NONE);
    (1..=100).for_each(|event| _ = wait(&first, event));
    first.leave();
    ON_READING.set(Some(Box::new(move || {
        let second = connect(ledger, 0, Label::NONE);
        [5, 90, 90, 200].into_iter().for_each(|event| _ = wait(&second, event));
    })));
    ledger.totals();
    let own = ledger.processes().remove(0).events.into_iter().map(|(event, amount)| (event, amount.calls));
    assert_eq!(Vec::from_iter(own), [(5, 1), (90, 2), (200, 1)]);
    assert_eq!(ledger.totals().into_iter().map(|(_, amount)| amount.calls).sum::<u64>(), 104);
}

#[test]
fn ever_new_kinds_of_process_have_their_names_and_old_ones_lose_nothing_else() {
    const KINDS: u64 = 4000;
    let ledger = new_ledger();
    let (mut collector, mut collected) = (Collector::start(ledger), 0);
    let steady = connect(ledger, 1, ledger.evictable_label(1, b"steady"));
    wait(&steady, 1);
    let calls_by_kind = || {
        let mut calls: BTreeMap<String, u64> = BTreeMap::new();
        for (key, amount) in ledger.totals() {
            *calls.entry(ledger.text(key.process_type).unwrap()).or_default() += amount.calls;
        }
        calls
    };
    for number in 0..KINDS {
        let recorder = connect(ledger, 0, ledger.evictable_label(0, format!("job {number}").as_bytes()));
        (0..8).for_each(|event| _ = wait(&recorder, 1 + (number as u32 + event) % 40));
        recorder.leave();
        if number % 333 == 3 {
            assert_eq!(calls_by_kind()[&format!("job {number}")], 8);
            collector.collect(|Delta { amount, .. }| collected += amount.calls);
            assert_eq!(collected, 1 + 8 * (number + 1));
        }
    }
    let calls = calls_by_kind();
    assert_eq!((calls["steady"], calls["job 3000"], calls.len()), (1, 8, 1025));
    assert_eq!(calls["background worker"], 8 * (KINDS - 1023));
    let rows = ledger.all_statements();
    assert_eq!(rows.iter().map(|row| row.amount.calls).sum::<u64>(), 1 + 8 * KINDS);
}

#[test]
fn a_worker_learns_its_statement_from_a_leader_that_is_in_mid_update() {
    let ledger = new_ledger();
    let recorder = connect(ledger, 0, Label::NONE);
    let led_in_mid_update = |expected| {
        ON_READING.set(Some(Box::new(move || {
            assert_eq!(
                ledger.parallel_statement_of(common::FIRST_PID),
                Some((statement(expected), Plan::NONE))
            )
        })));
        wait(&recorder, 1);
        assert!(ON_READING.take().is_none());
    };
    switch(&recorder, Phase::Execute, 7, true);
    led_in_mid_update(7);
    recorder.set_parallel_statement(Some(handle(&recorder, 7)));
    switch(&recorder, Phase::Execute, 8, true);
    led_in_mid_update(7);
}

#[test]
fn query_ids_that_find_no_room_between_two_visits_are_counted() {
    const BLOCKED: u64 = 4000;
    let ledger = new_ledger();
    let (recorder, mut collector) = (connect(ledger, 0, Label::NONE), Collector::start(ledger));
    for _ in 0..BLOCKED {
        open_unnamed(&recorder);
        wait(&recorder, 7);
        collector.collect(|_| {});
        switch(&recorder, Phase::Plan, u32::MAX.into(), false);
        recorder.assign_id(handle(&recorder, u32::MAX.into()));
    }
    let mut delivered = 0;
    let dropped = collector.take_later_ids(|_| delivered += 1);
    assert!(dropped > 0 && delivered + dropped == BLOCKED, "{delivered} and {dropped}");
}
