//! Collects for history what has been recorded since the last time.
//!
//! Every amount is taken from its cell exactly once, as `slot/cell.rs` explains: either here, or by the recorder, which
//! leaves it in the delta table. The collector remembers no totals, and neither resets nor evictions concern it.

use crate::ledger::Ledger;
use crate::model::{Amount, Cause, EventKey, Handle, HistoryKey, Measure, Phase, Ticks, UNITS_PER_MICRO};
use crate::slot::{Alert, Cell, CellReading, OpenState, Slot};
use crate::sync::{RetryBudget, SeqCst};

/// An account that has been running for this long is asked for its work so far. Shorter ones tell it when they end.
const LONG_RUNNING_MICROS: u64 = 20_000;

/// What a key has gained.
#[derive(Clone, Copy, Debug)]
pub struct Delta<Time = Ticks> {
    pub key: HistoryKey,
    pub amount: Amount<Time>,
    /// The key still has its cell, so more may come.
    pub has_cell: bool,
}

/// Takes the deltas of all cells, for the history worker. There must be only one collector at a time.
pub struct Collector<'memory> {
    ledger: Ledger<'memory>,
    /// By slot, its sequence number at the last visit. While that stays the same, only its open cells can have grown.
    sequences: Vec<Option<u64>>,
}

impl<'memory> Collector<'memory> {
    /// Starts from the present. What was recorded while there was no collector is left out of history, which has a gap there,
    /// because nothing tells in which period it passed.
    pub fn start(ledger: Ledger<'memory>) -> Self {
        ledger.header.wants_deltas.store(1, SeqCst);
        let mut collector = Self { ledger, sequences: vec![None; ledger.slots.len()] };
        collector.collect(|_| {});
        collector.collect_measures(0, |_| {});
        collector.take_overflows();
        collector.take_dropped_measures();
        collector
    }

    /// Passes on all that was recorded since the last call, and the time that has passed in what is still open. A key
    /// may come more than once. Only a process that has been stopped in the middle of an update is caught up with later.
    pub fn collect(&mut self, mut add: impl FnMut(Delta)) {
        let (now, mut retries) = (self.ledger.clock.now(), RetryBudget::new());
        for (slot, last_sequence) in self.ledger.slots.iter().zip(&mut self.sequences) {
            if slot.is_unused() {
                continue;
            }
            let state = slot.observe(now, &mut retries);
            let open_cells = state.iter().flat_map(OpenState::times).map(|time| time.cell);
            let sequence = state.map(|state| state.sequence);
            let has_changed = sequence.is_none() || sequence != *last_sequence;
            let others = has_changed.then(|| slot.cells.all()).into_iter().flatten();
            for cell in open_cells.chain(others) {
                if let Some((key, amount)) = take_delta(slot, cell, &mut retries) {
                    add(Delta { key, amount, has_cell: true });
                }
            }
            let running = state.and_then(|state| state.running);
            if running.is_some_and(|time| self.ledger.clock.micros(time.ticks(now)) >= LONG_RUNNING_MICROS) {
                slot.alert(Alert::Work);
            }
            // The recorder may have taken a delta that is not in the delta table yet.
            slot.await_update(&mut retries);
            *last_sequence = sequence;
        }
        self.ledger
            .header
            .deltas
            .drain(&mut retries, |key, amount| add(Delta { key, amount, has_cell: false }));
        for (key, amount) in self.ledger.header.directory.take_for_history(|_| true) {
            add(Delta { key: HistoryKey::remainder(key), amount, has_cell: false });
        }
    }

    /// Passes on the measures that were recorded since the last call, with their times in microseconds. `wall_clock` is the present
    /// time on the server's clock, for [`Measure::FirstStart`] and [`Measure::LastStart`].
    pub fn collect_measures(&mut self, wall_clock: i64, mut add: impl FnMut(Delta<u64>)) {
        let (Ledger { header, clock, .. }, mut retries) = (self.ledger, RetryBudget::new());
        let (now, wall_clock) = (clock.now(), (Measure::LATEST / 2).saturating_add_signed(wall_clock));
        let on_wall_clock = |ticks: u64| match ticks {
            // Waits are not timed.
            0 => wall_clock,
            _ => {
                wall_clock + clock.micros(ticks.saturating_sub(now))
                    - clock.micros(now.saturating_sub(ticks)).min(wall_clock)
            }
        };
        let mut convert = |key: HistoryKey, Amount { calls, time }: Amount| {
            let time = match Measure::of(key.key) {
                Some(Measure::Durations(_) | Measure::Waited(..) | Measure::Longest) => {
                    (time + UNITS_PER_MICRO / 2) / UNITS_PER_MICRO
                }
                Some(Measure::FirstStart) => Measure::LATEST.saturating_sub(on_wall_clock(!time)),
                Some(Measure::LastStart) => on_wall_clock(time),
                _ => time,
            };
            add(Delta { key, amount: Amount { calls, time }, has_cell: false });
        };
        for slot in self.ledger.used_slots() {
            slot.measures
                .collect(|handle| slot.measure_key(handle), |key, event, amount| convert(key(event), amount));
            // The recorder may have taken some that are not in the delta table yet.
            slot.await_update(&mut retries);
        }
        header.measures.drain(&mut retries, |key, Amount { calls, time }| {
            convert(key, Amount { calls, time: time as u64 })
        });
    }

    /// Gives the open wait of the slot `index` another cause from the tick `from` on, as far as its time has not been collected
    /// yet. What it has had until then is passed on under its old cause. `is_same` must say whether the slot still has the
    /// wait that the caller means. False if that has ended, or is between two sleeps.
    pub fn change_cause(
        &mut self,
        index: usize,
        (from, cause): (u64, Cause),
        is_same: impl FnOnce() -> bool,
        add: impl FnOnce(Delta),
    ) -> bool {
        let (slot, retries) = (&self.ledger.slots[index], &mut RetryBudget::none());
        let Some(state @ OpenState { wait: Some(wait), .. }) = slot.observe(from, retries) else {
            return false;
        };
        let reading = wait.cell.read(retries).filter(|reading| reading.cause != Cause::NONE);
        let Some(reading) = reading.filter(|_| slot.sequence() == state.sequence && is_same()) else {
            return false;
        };
        let key = history_key(slot, &reading);
        let amount = wait.cell.take_delta(Amount::of_ticks(reading.total.calls, wait.total_at(from)));
        add(Delta { key, amount, has_cell: false });
        wait.cell.replace_cause(&reading, if reading.cause.is_resumed() { cause.resumed() } else { cause })
    }

    /// Passes on the processes' times that [`Ledger::read_cpu`] has added since the last call.
    pub fn collect_cpu(&mut self, mut add: impl FnMut(Delta)) {
        for (key, amount) in self.ledger.header.directory.take_for_history(EventKey::is_cpu) {
            add(Delta { key: HistoryKey::remainder(key), amount, has_cell: false });
        }
    }

    /// The keys that have cells at present, and so may grow without their names being sent again.
    pub fn keys_of_cells(&self) -> impl Iterator<Item = HistoryKey> {
        self.ledger.used_slots().flat_map(|slot| {
            let cells = slot.cells.all().filter(|cell| cell.is_bound());
            cells.map(|cell| {
                HistoryKey::new(cell.key(), slot.handles.statement(cell.account().handle()), cell.cause())
            })
        })
    }

    /// Whether [`Self::collect`] should be called soon, because the delta table is filling up.
    pub fn is_due(&self) -> bool {
        self.ledger.header.deltas.is_filling(8) || self.ledger.header.measures.is_filling(4)
    }

    /// How many amounts have lost part of their key since the last call, because the delta table was full.
    pub fn take_overflows(&mut self) -> u64 {
        self.ledger.header.deltas.take_overflows() + self.ledger.header.measures.take_overflows()
    }

    /// How many measures have found no room at all since the last call.
    pub fn take_dropped_measures(&mut self) -> u64 {
        self.ledger.header.measures.take_dropped()
    }

    /// Passes on each [`HistoryKey::pending`] number whose statement has got an id since the last call, and that id.
    /// Returns how many more there was no room for. History has those executions without an id.
    pub fn take_later_ids(&mut self, mut add: impl FnMut((u64, u64))) -> u64 {
        self.ledger
            .header
            .later_ids
            .drain(|message| postcard::from_bytes(message).into_iter().for_each(&mut add))
    }

    /// For when history is turned off: recorders stop filling the delta table.
    pub fn stop(self) {
        self.ledger.header.wants_deltas.store(0, SeqCst);
    }
}

/// The order matters: it reads the totals first, then the key, and then raises the mark.
fn take_delta(slot: &Slot, cell: Cell, retries: &mut RetryBudget) -> Option<(HistoryKey, Amount<Ticks>)> {
    let reading = cell.read(retries)?;
    (reading.key.phase != Phase::Untracked && cell.has_delta(reading.total)).then_some(())?;
    let key = history_key(slot, &reading);
    Some((key, cell.take_delta(reading.total))).filter(|(_, amount)| !amount.is_zero())
}

fn history_key(slot: &Slot, reading: &CellReading) -> HistoryKey {
    let handle = reading.account.handle();
    let mut key = slot.history_key(handle, reading.key, reading.cause);
    if handle == Handle::UNNAMED && reading.key.phase.is_active() {
        key.pending = slot.handles.pending();
        slot.handles.note_collected(key.pending);
    }
    key
}
