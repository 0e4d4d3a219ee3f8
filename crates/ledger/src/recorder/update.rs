//! How every update on the slow path begins: it answers alerts, catches up with a reset, and ends the open wait.

use super::state::{Attachment, Recorder};
use crate::model::{Amount, Epoch, Handle};
use crate::slot::{Alert, Cell, Slot};

impl<'memory> Recorder<'memory> {
    /// Runs `change` inside an update, after those steps. Returns false, having done nothing, in a signal handler that has
    /// interrupted an update.
    #[inline(always)]
    pub(super) fn update(&self, attachment: &Attachment<'memory>, change: impl FnOnce()) -> bool {
        let is_free = attachment.slot.begin_update();
        if is_free {
            self.catch_up(attachment);
            change();
            attachment.slot.end_update();
        }
        is_free
    }

    #[inline(always)]
    pub(super) fn catch_up(&self, attachment: &Attachment<'memory>) {
        let (slot, was_waiting) = (attachment.slot, attachment.slot.is_waiting());
        if slot.is_alerted() {
            self.answer_alerts(attachment);
        }
        self.close_wait(attachment, false);
        if was_waiting {
            attachment.tracing.note(slot, 0);
        }
    }

    #[inline(always)]
    fn close_wait(&self, attachment: &Attachment, may_have_lost_row: bool) {
        let Some(cell) = attachment.slot.wait_cell() else { return };
        let now = attachment.ledger.clock.now();
        let ticks = self.stop_waiting(attachment.slot, cell, now);
        // As on the fast path, only an alert makes it check whether the cell's row is still there.
        match cell.has_room(ticks) && !may_have_lost_row {
            true => cell.add(ticks),
            false => attachment.add_ended(cell, Amount::of_ticks(1, ticks)),
        }
        // This can change every cell, and so must come after the cell has the wait's time.
        attachment.count_length(cell, ticks);
    }

    /// Gives the wait's length, which the caller must add to the cell.
    #[inline(always)]
    fn stop_waiting(&self, slot: &Slot, cell: Cell, now: u64) -> u64 {
        let ticks = now.saturating_sub(slot.since());
        slot.close_wait(now, ticks);
        self.tally.add_wait(slot, cell, ticks);
        ticks
    }

    #[cold]
    fn answer_alerts(&self, attachment: &Attachment<'memory>) {
        let Attachment { slot, ledger, .. } = attachment;
        let alerts = slot.take_alerts();
        // A reset alerts before it changes the epoch.
        if ledger.is_resetting() {
            slot.alert(Alert::Reset);
        }
        if alerts.has(Alert::ForgetHandles) {
            slot.handles.forget_all();
        }
        if alerts.has(Alert::WorkerWaits) {
            self.assume_other_time();
        }
        if alerts.has(Alert::Work) {
            self.is_asked_for_work.set(true);
        }
        if alerts.has(Alert::Traces) {
            self.follow_traces(attachment);
        }
        let epoch = ledger.epoch();
        if slot.epoch() != epoch {
            self.begin_epoch(attachment, epoch);
        }
        if alerts.has(Alert::Eviction) {
            self.leave_evicted_rows(attachment);
        }
    }

    /// Ends the open wait. Of that and of the running time, the cumulative views keep only what came after the reset.
    fn begin_epoch(&self, attachment: &Attachment, epoch: Epoch) {
        let Attachment { slot, ledger, .. } = attachment;
        let (wait, running) = (slot.wait_cell(), slot.running_cell());
        let now = if wait.or(running).is_some() { ledger.clock.now() } else { slot.since() };
        let (since, start) = (slot.since(), slot.start());
        let paused = if wait.is_some() { since } else { now };
        let keep_only_later = |cell: Cell, from: u64, until: u64| {
            cell.add_beyond_room(until.saturating_sub(from));
            let before_reset = cell.ticks() - until.saturating_sub(from.max(epoch.start()));
            cell.change(|| cell.discard_up_to(before_reset));
        };
        for cell in slot.cells.all().filter(|&cell| cell.is_bound() && !slot.is_open(cell)) {
            cell.change(|| cell.discard_up_to(cell.ticks()));
            if cell.account().handle() != Handle::UNNAMED {
                attachment.retire(cell);
            }
        }
        if let Some(cell) = wait {
            keep_only_later(cell, since, now);
            self.stop_waiting(slot, cell, now);
        }
        if let Some(cell) = running {
            keep_only_later(cell, start, paused);
            self.tally.add_active(paused.saturating_sub(start));
            slot.open_account(slot.account(), running, now);
        }
        slot.begin_epoch(epoch);
        wait.into_iter().chain(running).for_each(|cell| attachment.flush(cell, Amount::default()));
    }

    /// Ends the open wait. That and the running time so far get new rows if theirs are gone, as readers have shown them.
    fn leave_evicted_rows(&self, attachment: &Attachment) {
        let Attachment { slot, ledger, .. } = attachment;
        self.close_wait(attachment, true);
        if let Some(cell) = slot.running_cell().filter(|&cell| attachment.has_lost_row(cell)) {
            let now = ledger.clock.now();
            self.add_running_time(attachment, cell, now.saturating_sub(slot.start()));
            slot.open_account(slot.account(), Some(cell), now);
        }
        let is_orphan =
            |&cell: &Cell| cell.is_bound() && !slot.is_open(cell) && attachment.has_lost_row(cell);
        slot.cells.all().filter(is_orphan).for_each(|cell| attachment.retire(cell));
    }

    pub(super) fn add_running_time(&self, attachment: &Attachment, cell: Cell, ticks: u64) {
        attachment.add_ended(cell, Amount::of_ticks(0, ticks));
        self.tally.add_active(ticks);
    }
}
