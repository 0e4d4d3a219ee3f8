//! Random histories of several processes, against a model that keeps every wait in a list.
#![cfg(not(loom))]

mod common;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use common::{handle, statement, store, switch};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use waitaccum_ledger::clock::{Clock, Ticker};
use waitaccum_ledger::{
    Account, Amount, Capacity, Cause, Collector, Delta, Handle, HistoryKey, Interrupted, Label, Ledger, Mode,
    NOT_WAITING, Origin, Owner, Phase, Recorder, Switch, bucket_bounds,
};

thread_local!(static MICROS: Cell<u64> = const { Cell::new(1) });

struct Manual;

impl Ticker for Manual {
    fn now() -> u64 {
        MICROS.get() * 4
    }
}

const PROCESSES: usize = 3;
const IDLE_EVENT: u32 = 4;

#[derive(Clone, Debug)]
enum Action {
    Store(u32),
    Caused(u64),
    Pass(u64),
    Switch(Phase, u64),
    Execute(u64),
    /// The same after planning that is assigned to it afterwards.
    Backdate(u64),
    Unnamed,
    Name(u64),
    Time(bool),
    Reconnect,
    Reset,
}

fn actions(statements: u64, has_resets: bool) -> impl Strategy<Value = Vec<(usize, Action)>> {
    let phase = proptest::sample::select(&Phase::ALL[1..]);
    let id = || {
        (1..=statements, 2..5_u64, 0..3_u64)
            .prop_map(|(id, origin, variant)| variant << 56 | origin << 32 | id)
    };
    let action = prop_oneof![
        5 => (1..4_u64).prop_map(Action::Caused),
        20 => (0..=IDLE_EVENT).prop_map(Action::Store),
        8 => Just(Action::Store(0)),
        20 => prop_oneof![0..5_u64, 0..700_u64, 0..3_000_000_000_u64].prop_map(Action::Pass),
        6 => (phase, id()).prop_map(|(phase, id)| Action::Switch(phase, id)),
        6 => id().prop_map(Action::Execute),
        3 => id().prop_map(Action::Backdate),
        2 => Just(Action::Unnamed),
        3 => id().prop_map(Action::Name),
        1 => any::<bool>().prop_map(Action::Time),
        1 => Just(Action::Reconnect),
        1 => Just(if has_resets { Action::Reset } else { Action::Pass(0) }),
    ];
    vec((0..PROCESSES, action), 0..300)
}

/// A wait, or a stretch of not waiting.
struct Span {
    process: usize,
    pid: u32,
    phase: Phase,
    /// `None` until the statement is known.
    id: Option<u64>,
    event: u32,
    cause: u64,
    calls: u64,
    micros: u64,
    /// What resets have taken from `calls` and `micros`. History keeps it.
    erased: Amount,
    is_open: bool,
    in_histogram: bool,
}

struct Process {
    recorder: Box<Recorder<'static>>,
    pid: u32,
    phase: Phase,
    id: Option<u64>,
    timed: bool,
    /// Since the last wait or running time.
    unassigned: u64,
    /// The part of that from before the last reset.
    unassigned_erased: u64,
}

struct World {
    ledger: Ledger<'static>,
    processes: Vec<Process>,
    spans: Vec<Span>,
    last_pid: u32,
    /// How many stores took the fast path. `None` keeps all from it.
    fast_stores: Option<u32>,
}

fn new_ledger(statement_rows: usize) -> Ledger<'static> {
    Ledger::leaked(Capacity { slots: PROCESSES, statement_rows }, Clock::new::<Manual>(4.0))
}

impl World {
    fn new(statement_rows: usize) -> Self {
        let mut world = Self {
            ledger: new_ledger(statement_rows),
            processes: Vec::new(),
            spans: Vec::new(),
            last_pid: common::FIRST_PID,
            fast_stores: Some(0),
        };
        world.processes = (0..PROCESSES).map(|slot| world.connect(slot)).collect();
        world
    }

    fn connect(&mut self, slot: usize) -> Process {
        self.last_pid += 1;
        let recorder = Box::new(Recorder::new());
        recorder.set_mode(Mode { waits: true, statements: true, timed: true });
        recorder.attach(
            self.ledger,
            slot,
            Owner { pid: self.last_pid, started: 0, process_type: Label::NONE },
            |_, event| event == IDLE_EVENT,
        );
        Process {
            recorder,
            pid: self.last_pid,
            phase: Phase::Background,
            id: Some(0),
            timed: true,
            unassigned: 0,
            unassigned_erased: 0,
        }
    }

    /// Ends what the process has open, and opens `event`.
    fn open(&mut self, index: usize, event: u32, calls: u64) {
        for span in self.spans.iter_mut().filter(|span| span.process == index && span.is_open) {
            span.is_open = false;
            (self.processes[index].unassigned, self.processes[index].unassigned_erased) = (0, 0);
        }
        let Process { pid, phase, id, timed, .. } = self.processes[index];
        let phase = if event == IDLE_EVENT { Phase::Idle } else { phase };
        if event != NOT_WAITING || phase.is_active() {
            let in_histogram = timed && event != NOT_WAITING;
            self.spans.push(Span {
                process: index,
                pid,
                phase,
                id,
                event,
                cause: 0,
                calls,
                micros: 0,
                erased: Amount::default(),
                is_open: timed,
                in_histogram,
            });
        }
    }

    fn resolve(&mut self, index: usize, id: u64) {
        self.spans
            .iter_mut()
            .filter(|span| span.process == index)
            .for_each(|span| _ = span.id.get_or_insert(id));
        self.processes[index].id.get_or_insert(id);
    }

    fn switch(&mut self, index: usize, phase: Phase, id: Option<u64>, executions: u64) {
        (self.processes[index].phase, self.processes[index].id) = (phase, id);
        self.open(index, NOT_WAITING, executions);
    }

    fn apply(&mut self, index: usize, action: &Action) {
        let recorder = &self.processes[index].recorder;
        match *action {
            Action::Store(event) => {
                match &mut self.fast_stores {
                    Some(count) => *count += u32::from(store::<Manual>(recorder, event)),
                    None => recorder.record(event),
                }
                self.open(index, event, (event != 0).into());
            }
            Action::Caused(cause) => {
                recorder.record_with_cause(1, Cause(cause));
                self.open(index, 1, 1);
                self.spans.last_mut().unwrap().cause = cause;
            }
            Action::Pass(micros) => {
                MICROS.set(MICROS.get() + micros);
                self.processes.iter_mut().for_each(|process| process.unassigned += micros);
                self.spans.iter_mut().filter(|span| span.is_open).for_each(|span| span.micros += micros);
            }
            Action::Switch(phase, id) => {
                switch(recorder, phase, id, false);
                self.switch(index, phase, Some(id), 0);
            }
            Action::Execute(id) => {
                switch(recorder, Phase::Execute, id, true);
                self.switch(index, Phase::Execute, Some(id), 1);
            }
            Action::Backdate(id) => {
                let [plan, execute] =
                    [Phase::Plan, Phase::Execute].map(|phase| Account::new(handle(recorder, id), phase));
                recorder.switch(Switch { unassigned: Some(plan), next: execute, counts: true });
                self.open(index, NOT_WAITING, 0);
                let Process { phase, timed, unassigned, unassigned_erased, .. } = self.processes[index];
                self.switch(index, Phase::Plan, Some(id), 0);
                if timed && !phase.is_active() {
                    let span = self.spans.last_mut().unwrap();
                    (span.micros, span.erased.time) = (unassigned - unassigned_erased, unassigned_erased);
                }
                self.switch(index, Phase::Execute, Some(id), 1);
            }
            Action::Unnamed if self.spans.iter().any(|span| span.process == index && span.id.is_none()) => {}
            Action::Unnamed => {
                recorder.begin_unnamed(&statement(0));
                let next = Account::new(Handle::UNNAMED, Phase::Plan);
                recorder.switch(Switch { unassigned: None, next, counts: false });
                self.switch(index, Phase::Plan, None, 0);
            }
            Action::Name(id) => {
                switch(recorder, Phase::Plan, id, false);
                recorder.assign_id(handle(recorder, id));
                self.switch(index, Phase::Plan, Some(id), 0);
                self.resolve(index, id);
            }
            Action::Time(timed) if timed == self.processes[index].timed => {}
            Action::Time(timed) => {
                recorder.set_mode(Mode { timed, ..recorder.mode() });
                let process = &mut self.processes[index];
                (process.timed, process.unassigned, process.unassigned_erased) = (timed, 0, 0);
                self.switch(index, Phase::Background, Some(0), 0);
                self.resolve(index, 0);
            }
            Action::Reconnect => {
                recorder.leave();
                self.switch(index, Phase::Background, Some(0), 0);
                self.resolve(index, 0);
                self.processes[index] = self.connect(index);
            }
            Action::Reset => {
                // An epoch begins at least a tick after the last.
                self.apply(index, &Action::Pass(1));
                assert!(self.ledger.try_reset(0));
                self.processes.iter_mut().for_each(|process| process.unassigned_erased = process.unassigned);
                for span in &mut self.spans {
                    span.erased += Amount { calls: span.calls, time: span.micros };
                    (span.calls, span.micros, span.in_histogram) = (0, 0, false);
                }
            }
        }
    }

    fn expected<K: Ord>(&self, key: impl Fn(&Span) -> Option<K>) -> BTreeMap<K, Amount> {
        sum(self
            .spans
            .iter()
            .filter_map(|span| Some((key(span)?, Amount { calls: span.calls, time: span.micros }))))
    }

    fn expected_in_history<K: Ord>(&self, key: impl Fn(&Span) -> K) -> BTreeMap<K, Amount> {
        let parts = |span: &Span| {
            [span.erased, Amount { calls: span.calls, time: span.micros }].map(|amount| (key(span), amount))
        };
        sum(self.spans.iter().flat_map(parts))
    }

    fn check_all_but_statements(&self) {
        let totals = self.ledger.totals().into_iter().map(|(key, amount)| ((key.phase, key.event), amount));
        assert_eq!(sum(totals), self.expected(|span| Some((span.phase, span.event))));

        let processes = self.ledger.processes().into_iter();
        let by_process = processes.flat_map(|process| {
            process.events.into_iter().map(move |(event, amount)| ((process.owner.pid, event), amount))
        });
        let is_shown =
            |span: &Span| self.processes[span.process].pid == span.pid && span.event != NOT_WAITING;
        assert_eq!(sum(by_process), self.expected(|span| is_shown(span).then_some((span.pid, span.event))));

        let finished = || self.spans.iter().filter(|span| span.in_histogram && !span.is_open);
        let histograms = self.ledger.histograms();
        assert_eq!(histograms.values().flatten().sum::<u64>(), finished().count() as u64);
        for (event, buckets) in histograms {
            for (bucket, calls) in buckets.into_iter().enumerate() {
                let (lower, upper) = bucket_bounds(bucket);
                let within = finished().filter(|span| {
                    span.event == event && (lower..upper.unwrap_or(u64::MAX)).contains(&span.micros)
                });
                assert_eq!(calls, within.count() as u64);
            }
        }
    }
}

fn sum<K: Ord>(amounts: impl Iterator<Item = (K, Amount)>) -> BTreeMap<K, Amount> {
    let mut sums: BTreeMap<K, Amount> = BTreeMap::new();
    amounts
        .filter(|(_, amount)| !amount.is_zero())
        .for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
    sums
}

fn by_statement(ledger: &Ledger) -> BTreeMap<(Option<u64>, Phase, u32), Amount> {
    sum(ledger.all_statements().into_iter().map(|row| {
        ((row.statement.map(|statement| statement.queryid), row.key.phase, row.key.event), row.amount)
    }))
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_view_equals_the_model_after_every_step(actions in actions(6, true), stride in 1..20_usize) {
        let mut world = World::new(500);
        for (step, (index, action)) in actions.iter().enumerate() {
            world.apply(*index, action);
            if step % stride == 0 {
                world.check_all_but_statements();
                let anonymous = |span: &Span| matches!(span.phase, Phase::Idle | Phase::Background);
                let expected = world.expected(|span| span.id.map(|id| (Some(if anonymous(span) { 0 } else { statement(id).queryid }), span.phase, span.event)));
                assert_eq!(by_statement(&world.ledger), expected);
            }
        }
    }

    #[test]
    fn the_fast_path_leaves_what_the_slow_one_does(actions in actions(6, true)) {
        let start = MICROS.get();
        let repeated_waits = [Action::Store(1), Action::Pass(3), Action::Store(0)].into_iter().cycle().take(60);
        let actions: Vec<_> = repeated_waits.map(|action| (0, action)).chain(actions).collect();
        let [fast, slow] = [Some(0), None].map(|fast_stores| {
            MICROS.set(start);
            let mut world = World { fast_stores, ..World::new(500) };
            actions.iter().for_each(|(index, action)| world.apply(*index, action));
            assert!(world.fast_stores.is_none_or(|count| count >= 39));
            let rows = world.ledger.all_statements().into_iter();
            let rows: BTreeMap<_, _> = rows.map(|row| ((row.statement, row.key), (row.amount, row.max_micros))).collect();
            let profiles: Vec<_> = world.processes.iter().map(|process| process.recorder.profile::<40>()).collect();
            (world.ledger.totals(), world.ledger.histograms(), rows, profiles)
        });
        assert_eq!(fast, slow);
    }

    #[test]
    fn eviction_loses_nothing_and_keeps_to_the_limit(actions in actions(1000, false)) {
        let mut world = World::new(16);
        for (index, action) in &actions {
            world.apply(*index, action);
            assert!(world.ledger.all_statements().iter().filter(|row| row.statement.is_some()).count() <= 16);
        }
        (0..PROCESSES).for_each(|index| world.apply(index, &Action::Reconnect));
        world.check_all_but_statements();
        let rows = by_statement(&world.ledger).into_iter().map(|((_, phase, event), amount)| ((phase, event), amount));
        assert_eq!(sum(rows), world.expected(|span| Some((span.phase, span.event))));
    }

    #[test]
    fn history_gets_time_once_and_when_it_passes_through_evictions_and_resets(actions in actions(1000, true), stride in 1..20_usize) {
        let mut world = World::new(16);
        let (mut collector, mut collected) = (Collector::start(world.ledger), Vec::new());
        for chunk in actions.chunks(stride) {
            chunk.iter().for_each(|(index, action)| world.apply(*index, action));
            collector.collect(|Delta { key: HistoryKey { key, .. }, amount, .. }| collected.push(((key.phase, key.event), world.ledger.clock.in_micros(amount))));
            assert_eq!(sum(collected.iter().copied()), world.expected_in_history(|span| (span.phase, span.event)));
        }
    }

    #[test]
    fn history_tells_variants_origins_and_causes_apart_and_learns_ids_that_come_later(actions in actions(40, true), stride in 1..20_usize) {
        let mut world = World::new(16);
        let (mut collector, mut collected, mut ids) = (Collector::start(world.ledger), Vec::new(), BTreeMap::new());
        let ending: Vec<_> = (0..PROCESSES).map(|index| (index, Action::Reconnect)).collect();
        // A statement keeps its origin when it gets its id.
        let actions: Vec<_> = actions.into_iter().map(|(index, action)| match action {
            Action::Name(id) => (index, Action::Name(statement(id).queryid)),
            other => (index, other),
        }).collect();
        for chunk in actions.chunks(stride).chain([ending.as_slice()]) {
            chunk.iter().for_each(|(index, action)| world.apply(*index, action));
            collector.collect(|Delta { key, amount, .. }| collected.push((key, world.ledger.clock.in_micros(amount))));
            collector.take_later_ids(|(pending, id)| assert_eq!(ids.insert(pending, id), None));
        }
        let collected = collected.into_iter().map(|(HistoryKey { key, statement, cause, pending, .. }, amount)| {
            let id = ids.get(&pending).copied().unwrap_or(statement.queryid);
            ((id, statement.variant, statement.origin, cause.0, key.phase, key.event), amount)
        });
        let expected = world.expected_in_history(|span| {
            let statement = statement(span.id.unwrap());
            let has_id = !matches!(span.phase, Phase::Idle | Phase::Background);
            let (id, variant) = if has_id { (statement.queryid, statement.variant) } else { (0, 0) };
            (id, variant, statement.origin, span.cause, span.phase, span.event)
        });
        assert_eq!(sum(collected), expected);
    }

    #[test]
    fn restored_totals_are_those_that_were_read(actions in actions(6, true)) {
        let mut world = World::new(500);
        actions.iter().for_each(|(index, action)| world.apply(*index, action));
        let restored = new_ledger(500);
        world.ledger.totals().into_iter().for_each(|(key, amount)| restored.restore_total(key, amount));
        world.ledger.histograms().iter().for_each(|(&event, counts)| restored.restore_histogram(event, counts));
        world.ledger.all_statements().iter().for_each(|row| restored.restore_row(row));
        let totals = |ledger: &Ledger| sum(ledger.totals().into_iter().map(|(key, amount)| ((key.phase, key.event), amount)));
        assert_eq!(totals(&restored), totals(&world.ledger));
        assert_eq!(restored.histograms(), world.ledger.histograms());
        assert_eq!(by_statement(&restored), by_statement(&world.ledger));
    }
}

#[test]
fn processes_that_add_one_row_at_once_evict_nothing_while_there_is_room() {
    let ledger = Ledger::leaked(Capacity { slots: 2, statement_rows: 100_000 }, Clock::new::<Manual>(4.0));
    let arrivals = std::sync::atomic::AtomicU64::new(0);
    let work = |slot: usize| {
        let recorder = Box::new(Recorder::new());
        recorder.set_mode(Mode { waits: true, statements: true, timed: false });
        recorder.attach(
            ledger,
            slot,
            Owner { pid: common::FIRST_PID + slot as u32, started: 0, process_type: Label::NONE },
            |_, _| false,
        );
        for id in 1..=5000 {
            switch(&recorder, Phase::Execute, id, false);
            arrivals.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
            while arrivals.load(std::sync::atomic::Ordering::SeqCst) < 2 * id {
                std::thread::yield_now();
            }
            recorder.record(1);
        }
    };
    std::thread::scope(|scope| _ = [0, 1].map(|slot| scope.spawn(move || work(slot))));
    assert_eq!(ledger.evictions(), 0);
    assert!(
        by_statement(&ledger)
            .into_iter()
            .eq((1..=5000).map(|id| ((Some(id), Phase::Execute, 1), Amount { calls: 2, time: 0 })))
    );
}

#[test]
fn a_statement_that_is_only_counted_gets_a_new_row_as_soon_as_it_has_lost_one() {
    let mut world = World { fast_stores: Some(0), ..World::new(16) };
    let waits = |count| std::iter::repeat_n((0, Action::Store(1)), count);
    let flood = (2..100).flat_map(|id| [(1, Action::Execute(id)), (1, Action::Pass(5000))]);
    let start = [(0, Action::Time(false)), (0, Action::Execute(1))].into_iter().chain(waits(3));
    for (index, action) in start.chain(flood).chain([(1, Action::Reconnect)]).chain(waits(5)) {
        world.apply(index, &action);
    }
    let rows = by_statement(&world.ledger);
    assert_eq!([Some(1), None].map(|id| rows[&(id, Phase::Execute, 1)].calls), [5, 3]);
}

/// The slowest counter that aarch64 machines have takes 42 ns a tick.
#[test]
fn waits_shorter_than_a_tick_add_up_without_bias() {
    struct Coarse;
    impl Ticker for Coarse {
        fn now() -> u64 {
            NANOS.get() * 24 / 1000
        }
    }
    thread_local!(static NANOS: Cell<u64> = const { Cell::new(0) });
    let ledger = Ledger::leaked(Capacity { slots: 1, statement_rows: 16 }, Clock::new::<Coarse>(24.0));
    let recorder = Box::new(Recorder::new());
    recorder.set_mode(Mode { waits: true, statements: true, timed: true });
    recorder.attach(
        ledger,
        0,
        Owner { pid: common::FIRST_PID, started: 0, process_type: Label::NONE },
        |_, _| false,
    );
    switch(&recorder, Phase::Execute, 1, true);
    for (event, nanos) in [(1, 30), (0, 71)].into_iter().cycle().take(2_000_000) {
        store::<Coarse>(&recorder, event);
        NANOS.set(NANOS.get() + nanos);
    }
    let in_totals = ledger.totals().into_iter().find(|(key, _)| key.event == 1).unwrap().1;
    for amount in [in_totals, by_statement(&ledger)[&(Some(1), Phase::Execute, 1)]] {
        assert!(amount.calls == 1_000_000 && amount.time.abs_diff(30_000) < 150, "{amount:?}");
    }
}

#[test]
fn a_reading_can_be_stopped_among_empty_places_and_tells_of_a_reset() {
    let ledger = new_ledger(100_000);
    let mut visits = 0;
    let stopped = ledger.statements(|batch| {
        visits += 1;
        if batch.is_empty() && visits == 3 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert_eq!((stopped, visits), (Err(Interrupted::Stopped), 3));
    let reset = ledger.statements(|_| {
        assert!(ledger.try_reset(0));
        ControlFlow::Continue(())
    });
    assert_eq!(reset, Err(Interrupted::Reset));
}

/// Runs 200,000 executions of 3 µs with nobody collecting. Gives what history then gets, by id and origin.
fn flood(statement: impl Fn(u64) -> u64) -> (Ledger<'static>, BTreeMap<(u64, Origin), Amount>) {
    let ledger = new_ledger(16);
    let (mut collector, recorder) = (Collector::start(ledger), common::connect(ledger, 0, Label::NONE));
    for turn in 0..200_000 {
        switch(&recorder, Phase::Execute, statement(turn), true);
        MICROS.set(MICROS.get() + 3);
    }
    recorder.leave();
    let mut collected = Vec::new();
    collector.collect(|Delta { key: HistoryKey { statement, .. }, amount, .. }| {
        collected.push(((statement.queryid, statement.origin), ledger.clock.in_micros(amount)))
    });
    assert!(collector.take_overflows() > 0);
    (ledger, sum(collected.into_iter()))
}

#[test]
fn a_flood_of_origins_evicts_no_statement_and_spares_an_origin_with_a_hundredth_of_the_load() {
    let (ledger, by_origin) = flood(|turn| if turn % 100 == 99 { 7 } else { 100 + turn } << 32 | 1);
    assert_eq!(by_origin[&(1, Origin(7))], Amount { calls: 2000, time: 6000 });
    assert!(by_origin[&(1, Origin::FOLDED)].calls > 0 && ledger.evictions() == 0);
    let by_id = sum(by_origin.into_iter().map(|((id, _), amount)| (id, amount)));
    assert_eq!(by_id, BTreeMap::from([(1, Amount { calls: 200_000, time: 600_000 })]));
}

#[test]
fn a_flood_of_statements_leaves_the_total_in_history_whole() {
    let (_, by_id) = flood(|turn| turn + 1);
    assert!(by_id[&(0, Origin::FOLDED)].calls > 0);
    let total = sum(by_id.into_values().map(|amount| ((), amount)));
    assert_eq!(total[&()], Amount { calls: 200_000, time: 600_000 });
}

#[test]
fn a_long_wait_whose_row_is_evicted_gets_a_new_one() {
    let mut world = World::new(16);
    let start = [(0, Action::Switch(Phase::IdleInTransaction, 1)), (0, Action::Store(1))];
    let flood = (2..100).flat_map(|id| [(1, Action::Execute(id)), (1, Action::Pass(5000))]);
    start.into_iter().chain(flood).for_each(|(index, action)| world.apply(index, &action));
    assert!(world.ledger.evictions() > 50);
    for action in [Action::Reconnect, Action::Pass(0)] {
        world.apply(1, &action);
        let wait = by_statement(&world.ledger)[&(Some(1), Phase::IdleInTransaction, 1)];
        assert_eq!(wait, Amount { calls: 1, time: 98 * 5000 });
        world.apply(0, &Action::Store(0));
    }
}

#[test]
fn a_process_with_the_pid_of_a_traced_one_inherits_nothing() {
    let ledger = new_ledger(16);
    let attach = |started| {
        let recorder = Box::new(Recorder::new());
        recorder.set_mode(Mode { waits: true, statements: true, timed: true });
        recorder.attach(
            ledger,
            0,
            Owner { pid: common::FIRST_PID, started, process_type: Label::NONE },
            |_, _| false,
        );
        recorder
    };
    let wait = |recorder: &Recorder| {
        for value in [1, 0] {
            store::<Manual>(recorder, value);
            MICROS.set(MICROS.get() + 5);
        }
    };
    let waits = || {
        ledger
            .trace(common::FIRST_PID)
            .unwrap()
            .iter()
            .filter(|row| row.event == 1)
            .map(|row| row.duration_nanos)
            .collect::<Vec<_>>()
    };
    let first = attach(100);
    ledger.start_trace(common::FIRST_PID, common::FIRST_PID, 0).unwrap();
    (0..3).for_each(|_| wait(&first));
    first.leave();
    assert_eq!(waits(), [5000; 3]);
    let second = attach(200);
    wait(&second);
    assert_eq!(waits(), []);
    second.leave();
    assert_eq!(waits(), [5000; 3]);
}
