//! The life of a cell: it is bound to a key, flushed whenever it has used up its *room*, the time that it may gain between two
//! flushes, and retired when it is needed for another key.
//!
//! All of this runs inside an update of the slot, and never on the cell of an open wait or account.

use super::state::Attachment;
use crate::model::{
    Account, Amount, Cause, Charge, HANDLES, Handle, HistoryKey, NOT_WAITING, Phase, Statement, Ticks,
    bucket_of,
};
use crate::shared::RowKey;
use crate::slot::{Cell, HISTOGRAMS};
use crate::sync::{Relaxed, bump, cold_path};

/// A cell is flushed when it holds 1/8 of the time that its row has. So a busy row is written ever more rarely, and yet
/// eviction, which looks only at rows, knows each row's weight roughly.
const ROW_SHARE: u64 = 8;
/// After this many waits that had no histogram, the slot spills its histograms to the directory and starts over.
const MOST_MISSES: u32 = 64;

/// Waits that are not timed never use up a cell's room. So whenever the unflushed calls have doubled, from 16 on, the
/// slow path compares them with the calls of the row.
#[inline(always)]
pub(super) fn has_doubled_calls(cell: Cell) -> bool {
    let calls = cell.unflushed_calls();
    if !calls.is_multiple_of(16) {
        return false;
    }
    cold_path();
    calls != 0 && calls & (calls - 1) == 0
}

impl<'memory> Attachment<'memory> {
    /// The cell for that key. If there is none, this takes the oldest cell and binds it to the key.
    pub fn cell_for(&self, account: Account, event: u32, cause: Cause) -> Cell<'memory> {
        let found = match event {
            NOT_WAITING => self.slot.cells.find_running(account),
            _ => self.slot.cells.find_wait(account, event, cause),
        };
        let Some(cell) = found else { return self.bind(account, event, cause) };
        let outweighs_row = |id| cell.unflushed_calls() >= self.ledger.table.total(id).calls / ROW_SHARE;
        if self.has_lost_row(cell) || has_doubled_calls(cell) && cell.row().is_some_and(outweighs_row) {
            self.flush(cell, Amount::default());
        }
        cell
    }

    #[inline(always)]
    pub fn has_lost_row(&self, cell: Cell) -> bool {
        cell.row().is_some_and(|id| !self.ledger.table.holds(id))
    }

    /// Adds the time of a wait or of running time that has just ended. Its calls have been counted already.
    pub fn add_ended(&self, cell: Cell, ended: Amount<Ticks>) {
        let ticks = ended.time as u64;
        if cell.has_room(ticks) && !self.has_lost_row(cell) {
            return cell.add(ticks);
        }
        cell.add_beyond_room(ticks);
        self.flush(cell, ended);
    }

    /// Moves what is new in the cell to its counter and its row, and gives the cell room again.
    /// `newest` is the part that has just ended, which is not yet in the cell's `max_ticks`.
    #[cold]
    pub fn flush(&self, cell: Cell, newest: Amount<Ticks>) {
        cell.change(|| {
            match cell.account().handle() {
                // Its row is not known until its statement has an id.
                Handle::UNNAMED => cell.note_length(newest.time as u64),
                handle => self.move_to_totals(cell, self.slot.handles.statement(handle), newest),
            }
            self.prepare(cell);
        });
    }

    /// Frees a cell. What it holds goes to the totals and to history, as that of `statement`.
    pub fn retire_as(&self, cell: Cell, statement: Statement) {
        cell.change(|| {
            self.move_to_totals(cell, statement, Amount::default());
            self.send_delta(cell, statement);
            self.slot.cells.free(cell);
        });
    }

    pub fn retire(&self, cell: Cell) {
        self.retire_as(cell, self.slot.handles.statement(cell.account().handle()));
    }

    /// Nothing may be open.
    pub fn retire_all(&self) {
        self.slot.cells.all().filter(|cell| cell.is_bound()).for_each(|cell| self.retire(cell));
        (0..HANDLES as u32).for_each(|index| self.retire_measures(Handle::nth(index)));
    }

    /// Takes the cell's delta, and leaves it in the delta table. Call this before the cell's key changes in any way.
    pub fn send_delta(&self, cell: Cell, statement: Statement) {
        let (amount, key) = (cell.take_delta(cell.total()), cell.key());
        if key.phase != Phase::Untracked {
            let plan = self.slot.handles.plan(cell.account().handle());
            self.ledger
                .send_to_history(HistoryKey::new(key, statement, cell.cause()).with_plan(plan), amount);
        }
    }

    /// Counts a finished wait in its histogram.
    #[inline(always)]
    pub fn count_length(&self, cell: Cell, ticks: u64) {
        let bucket = bucket_of(self.ledger.clock.micros(ticks));
        match self.slot.histograms.get(cell.histogram()) {
            Some(buckets) => bump(&buckets[bucket], 1),
            None => self.count_length_elsewhere(cell.key().event, bucket),
        }
    }

    #[cold]
    fn count_length_elsewhere(&self, event: u32, bucket: usize) {
        let (Attachment { slot, ledger, .. }, epoch) = (self, self.slot.epoch());
        let add = |event, bucket: usize, count| {
            ledger.header.directory.buckets(event, epoch)[bucket].fetch_add(count, Relaxed);
        };
        add(event, bucket, 1);
        self.misses.set(self.misses.get().saturating_add(1));
        if self.misses.get() >= MOST_MISSES
            && slot.unless_read(&ledger.header.readers, || slot.histograms.spill(add)).is_some()
        {
            self.misses.set(0);
            // Each gets a histogram again at its next flush.
            for cell in slot.cells.all().filter(|cell| cell.is_bound() && cell.key().event != NOT_WAITING) {
                cell.change(|| {
                    cell.set_room(0);
                    cell.set_counter_and_histogram(cell.counter(), HISTOGRAMS);
                });
            }
        }
    }

    #[cold]
    fn bind(&self, account: Account, event: u32, cause: Cause) -> Cell<'memory> {
        let slot = self.slot;
        let is_unnamed = |cell: Cell| cell.is_bound() && cell.account().handle() == Handle::UNNAMED;
        let cell = (slot.cells.choose(|cell| !slot.is_open(cell) && !is_unnamed(cell)))
            .unwrap_or_else(|| slot.cells.choose_any_but(slot.running_cell()));
        if cell.is_bound() {
            self.retire(cell);
        }
        let key = self.key(account.phase(), event);
        cell.change(|| {
            slot.cells.bind(cell, account, key, cause);
            cell.set_counter_and_histogram(slot.counters.find_or_add(key), HISTOGRAMS);
            self.prepare(cell);
        });
        cell
    }

    /// Finds the cell a histogram and a row if it lacks them, and sets its room.
    fn prepare(&self, cell: Cell) {
        let (Attachment { slot, ledger, .. }, key, handle) = (self, cell.key(), cell.account().handle());
        if key.event != NOT_WAITING && cell.histogram() == HISTOGRAMS {
            cell.set_counter_and_histogram(cell.counter(), slot.histograms.find_or_add(key.event));
        }
        let needs_row = key.phase != Phase::Untracked && handle != Handle::UNNAMED;
        if needs_row && !cell.row().is_some_and(|id| ledger.table.holds(id)) {
            cell.set_row(ledger.table.find_or_insert(&RowKey::new(
                slot.handles.statement(handle),
                key,
                slot.epoch(),
            )));
        }
        let [least, most] = self.room_bounds;
        cell.set_room(match cell.row() {
            _ if key.event != NOT_WAITING && cell.histogram() == HISTOGRAMS => 0,
            Some(id) => (ledger.table.total(id).time / Ticks::from(ROW_SHARE))
                .min(most.into())
                .max(least.into()) as u64,
            None if needs_row => 0,
            None => most,
        });
    }

    fn move_to_totals(&self, cell: Cell, statement: Statement, newest: Amount<Ticks>) {
        let (Attachment { slot, ledger, .. }, key, epoch) = (self, cell.key(), self.slot.epoch());
        let (unflushed, newest) = (cell.take_unflushed(), Charge::single(newest.calls, newest.time as u64));
        if unflushed.total.is_zero() {
            return;
        }
        match slot.counters.get(cell.counter()) {
            Some(counter) => counter.add(unflushed.total),
            None => ledger.header.directory.add(key, epoch, unflushed.total),
        }
        let whole = Charge { max_ticks: unflushed.max_ticks.max(newest.max_ticks), ..unflushed };
        let for_new_row = match cell.row() {
            _ if key.phase == Phase::Untracked => return,
            Some(id) if ledger.table.add_to(id, whole) => return,
            // The row has been evicted. Earlier waits count as evicted with it, and only the newest starts a new row.
            Some(_) => {
                let older = Charge { total: unflushed.total.saturating_sub(newest.total), ..unflushed };
                ledger.header.directory.add_evicted(key, epoch, older);
                newest
            }
            None => whole,
        };
        if !for_new_row.total.is_zero() {
            cell.set_row(ledger.table.add(&RowKey::new(statement, key, epoch), for_new_row));
        }
    }
}
