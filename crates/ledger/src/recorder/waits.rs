//! Recording a store: the start of a wait, or with the value 0 its end.

use super::cells::has_doubled_calls;
use super::state::{Attachment, COUNT, IGNORE, NOTHING, Recorder, TIME_WAITS, TRACE};
use crate::model::{Amount, Cause, bounded_bucket_of};
use crate::os::clock::Ticker;
use crate::slot::{HISTOGRAMS, Slot};
use crate::sync::{bump, cold_path};

impl<'memory> Recorder<'memory> {
    /// The slow path, for any store. It may change `errno`.
    pub fn record(&self, value: u32) {
        self.record_with_cause(value, Cause::NONE);
    }

    /// The slow path, for the start of a wait that history is to keep apart from those with another cause.
    #[inline(always)]
    pub fn record_with_cause(&self, value: u32, cause: Cause) {
        let (Some(attachment), mode) = (self.attachment().filter(|_| self.mode().waits), self.mode()) else {
            return;
        };
        let slot = attachment.slot;
        let is_recorded = self.update(
            attachment,
            #[inline(always)]
            || {
                if value == 0 {
                    return;
                }
                let cell = match slot.cells.find_wait(slot.account(), value, cause) {
                    // If the row of a timed wait is gone, its end will notice.
                    Some(cell) if mode.timed => cell,
                    _ => attachment.cell_for(slot.account(), value, cause),
                };
                cell.count();
                if mode.timed {
                    slot.open_wait(cell, attachment.ledger.clock.now());
                    attachment.tracing.note(slot, value);
                } else {
                    self.tally.add_wait(slot, cell, 0);
                }
            },
        );
        if !is_recorded {
            attachment.record_interrupting(mode, value);
        }
    }

    /// Whether the open account has had a wait for that event and cause lately.
    #[inline(always)]
    pub fn knows_cause(&self, event: u32, cause: Cause) -> bool {
        self.attachment().is_some_and(|Attachment { slot, .. }| {
            slot.cells.find_wait(slot.account(), event, cause).is_some()
        })
    }

    /// For history, gives the last `ticks` of the wait that has just ended the cause `other`, as far as they have not been collected.
    #[cold]
    pub fn change_cause_of_last(&self, cause: Cause, ticks: u64, other: Cause) {
        let Some(attachment @ &Attachment { slot, ledger, .. }) = self.attachment() else { return };
        self.update(attachment, || {
            let handle = slot.account().handle();
            let cells = slot.cells.of_handle(handle).filter(|cell| cell.cause() == cause);
            // The collector may have given a second cell that cause.
            let Some(cell) = cells.max_by_key(|cell| cell.uncollected_ticks()) else { return };
            let total = cell.total();
            let before = total.saturating_sub(Amount::of_ticks(0, ticks));
            for (cause, total) in
                [(cause, before), (if cause.is_resumed() { other.resumed() } else { other }, total)]
            {
                ledger.send_to_history(slot.history_key(handle, cell.key(), cause), cell.take_delta(total));
            }
        });
    }

    /// The fast path for the start of a wait. False if it has done nothing. `T` must be the ledger's clock.
    #[inline(always)]
    pub fn start_fast<T: Ticker>(&self, event: u32) -> bool {
        if let Some(&Attachment { slot, .. }) = self.attachment_for::<TIME_WAITS>() {
            return slot.try_update(
                #[inline(always)]
                || start_timed::<T>(slot, event),
            );
        }
        self.reload_fast_path();
        match self.attachment_for::<COUNT>() {
            Some(_) if self.fast_path() == TRACE => self.start_traced::<T>(event),
            Some(attachment @ &Attachment { slot, .. }) => slot.try_update(
                #[inline(always)]
                || {
                    // No time will ever use up the cell's room, so the loss of its row must be noticed here.
                    let cell = slot.cells.find_wait(slot.account(), event, Cause::NONE)?;
                    (!attachment.has_lost_row(cell) && !has_doubled_calls(cell)).then_some(())?;
                    cell.count();
                    self.tally.add_wait(slot, cell, 0);
                    Some(())
                },
            ),
            None => self.fast_path() == IGNORE,
        }
    }

    /// The fast path for a store of 0.
    #[inline(always)]
    pub fn end_fast<T: Ticker>(&self) -> bool {
        let Some(attachment @ &Attachment { slot, .. }) = self.attachment_for::<TIME_WAITS>() else {
            self.reload_fast_path();
            return if self.fast_path() == TRACE {
                self.end_traced::<T>()
            } else {
                self.fast_path() != NOTHING
            };
        };
        slot.prefetch();
        slot.try_update(
            #[inline(always)]
            || self.end_timed::<T>(attachment, slot),
        )
    }

    #[inline(always)]
    fn end_timed<T: Ticker>(&self, attachment: &Attachment, slot: &Slot) -> Option<()> {
        let Some(cell) = slot.wait_cell() else {
            cold_path();
            return Some(());
        };
        let now = T::now();
        // If the clock has gone back, this is too much for any cell.
        let ticks = now.wrapping_sub(slot.since());
        if !cell.has_room(ticks) {
            cold_path();
            return None;
        }
        cell.add(ticks);
        slot.close_wait(now, ticks);
        let bucket = bounded_bucket_of(attachment.ledger.clock.micros(ticks));
        bump(&slot.histograms.get(cell.histogram() % HISTOGRAMS)?[bucket], 1);
        self.tally.add_wait(slot, cell, ticks);
        Some(())
    }

    #[inline(never)]
    fn start_traced<T: Ticker>(&self, event: u32) -> bool {
        let Some(attachment @ &Attachment { slot, .. }) = self.attachment_for::<TRACE>() else {
            return false;
        };
        slot.try_update(
            #[inline(always)]
            || {
                start_timed::<T>(slot, event)?;
                attachment.tracing.note(slot, event);
                Some(())
            },
        )
    }

    #[inline(never)]
    fn end_traced<T: Ticker>(&self) -> bool {
        let Some(attachment @ &Attachment { slot, .. }) = self.attachment_for::<TRACE>() else {
            return false;
        };
        slot.try_update(
            #[inline(always)]
            || {
                if slot.is_waiting() {
                    self.end_timed::<T>(attachment, slot)?;
                    attachment.tracing.note(slot, 0);
                }
                Some(())
            },
        )
    }
}

#[inline(always)]
fn start_timed<T: Ticker>(slot: &Slot, event: u32) -> Option<()> {
    (!slot.is_waiting()).then_some(())?;
    let cell = slot.cells.find_wait(slot.account(), event, Cause::NONE)?;
    cell.count();
    slot.open_wait(cell, T::now());
    Some(())
}
