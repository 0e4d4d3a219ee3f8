//! What cells hold for a cumulative view, and how to add that to a counter or a row exactly once.
//!
//! A reader cannot read a cell and the total that it is flushed to at the same instant. So it reads the cells first, then the
//! total, and then checks the cells again. A cell that has been flushed meanwhile is left out, and the total is read once more.

use crate::model::{Amount, Charge, Epoch, EventKey, Handle, NOT_WAITING, Ticks};
use crate::shared::RowId;
use crate::slot::{Cell, OpenState, Slot};
use crate::sync::{Acquire, RetryBudget, fence};

/// What one cell has for the present epoch, and has not flushed.
#[derive(Clone, Copy)]
pub(super) struct Unflushed<'a> {
    slot: &'a Slot,
    cell: Cell<'a>,
    flushed: Amount<Ticks>,
    pub key: EventKey,
    pub counter: usize,
    /// `None` if the cell has no row in this epoch.
    pub row: Option<RowId>,
    /// Its statement has no id yet.
    pub is_unnamed: bool,
    pub charge: Charge,
    /// The part of the charge that is a wait or running time in progress.
    pub open: Amount<Ticks>,
}

/// Replaces `parts` with those of the slot's cells, up to `now`. Gives what the slot had open.
pub(super) fn read_unflushed<'a>(
    slot: &'a Slot,
    (epoch, now): (Epoch, u64),
    retries: &mut RetryBudget,
    parts: &mut Vec<Unflushed<'a>>,
) -> Option<OpenState<'a>> {
    loop {
        parts.clear();
        let state = slot.observe(now, retries);
        let is_current = state.map_or_else(|| slot.epoch(), |state| state.epoch) == epoch;
        for cell in slot.cells.all() {
            let time = state.and_then(|state| state.times().find(|time| time.cell.index == cell.index));
            let Some(reading) = (is_current || time.is_some()).then(|| cell.read(retries)).flatten() else {
                continue;
            };
            // A recorder that has not caught up with a reset has recorded nothing since.
            let total = match time.filter(|_| !is_current) {
                Some(time) => {
                    reading.total.saturating_sub(Amount::of_ticks(u64::MAX, time.total_at(epoch.start())))
                }
                None => reading.total.saturating_sub(reading.flushed),
            };
            let open = time.map_or(Amount::default(), |time| {
                let calls = total.calls.min((reading.key.event != NOT_WAITING).into());
                Amount { calls, time: total.time.min(time.ticks(now).into()) }
            });
            if !total.is_zero() {
                parts.push(Unflushed {
                    slot,
                    cell,
                    flushed: reading.flushed,
                    key: reading.key,
                    counter: reading.counter,
                    row: reading.row.filter(|_| is_current),
                    is_unnamed: reading.account.handle() == Handle::UNNAMED,
                    charge: Charge {
                        total,
                        max_ticks: (open.time as u64).max(if is_current { reading.max_ticks } else { 0 }),
                    },
                    open,
                });
            }
        }
        // Otherwise the recorder has begun to catch up meanwhile.
        if is_current || state.is_none_or(|state| state.sequence == slot.sequence() || state.epoch > epoch) {
            return state;
        }
    }
}

impl Unflushed<'_> {
    /// Whether the cell was flushed since it was read. If so, this waits until the amount has reached the counter and the row.
    pub fn has_been_flushed(&self, retries: &mut RetryBudget) -> bool {
        let has_been_flushed = self.cell.flushed() != self.flushed;
        if has_been_flushed {
            fence(Acquire);
            self.slot.await_update(retries);
        }
        has_been_flushed
    }
}

/// Gives a total that, together with the `parts` that are left, includes each of their amounts exactly once.
pub(super) fn read_without<T>(
    parts: &mut Vec<Unflushed>,
    retries: &mut RetryBudget,
    mut read_total: impl FnMut() -> T,
) -> T {
    loop {
        let (total, count) = (read_total(), parts.len());
        fence(Acquire);
        parts.retain(|part| !part.has_been_flushed(retries));
        if parts.len() == count {
            return total;
        }
    }
}
