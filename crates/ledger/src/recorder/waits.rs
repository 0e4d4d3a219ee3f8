//! Recording a store.

use super::state::{Attachment, COUNT, IGNORE, NOTHING, Recorder, TIME_WAITS, TRACE};
use crate::amount::Amount;
use crate::clock::Ticker;
use crate::histogram::{bounded_bucket_of, bucket_of};
use crate::key::Cause;
use crate::slot::{Parts, Place, Slot};
use crate::sync::{bump, cold_path};

impl<'memory> Recorder<'memory> {
    /// Records any store. It may change `errno`.
    pub fn record(&self, value: u32) {
        self.record_with_cause(value, Cause::NONE);
    }

    /// The same for the start of a wait that history is to keep apart from those with another cause.
    pub fn record_with_cause(&self, value: u32, cause: Cause) {
        let (Some(attachment), mode) = (self.attachment(), self.mode()) else { return };
        let (slot, now) = (attachment.slot, || attachment.ledger.clock.now());
        let is_recorded = !mode.waits
            || self.update(attachment, || {
                slot.set_cause(cause);
                match value {
                    0 => {}
                    event if mode.timed => {
                        self.open_wait::<false>(attachment, slot, event, now);
                        attachment.tracing.note(slot, event);
                    }
                    event => {
                        self.count_wait::<false>(attachment, slot, event);
                        slot.set_cause(Cause::NONE);
                    }
                }
            });
        if !is_recorded {
            attachment.spill(mode, value);
        }
    }

    /// The same for a routine start of a wait, or else false, having done nothing. `T` must be the ledger's clock.
    #[inline(always)]
    pub fn start_quickly<T: Ticker>(&self, event: u32) -> bool {
        if let Some(attachment) = self.attachment_for::<TIME_WAITS>() {
            return attachment.update_quickly(
                #[inline(always)]
                |slot| {
                    (slot.wait() == Place::NONE).then_some(())?;
                    self.open_wait::<true>(attachment, slot, event, T::now)
                },
            );
        }
        self.look_again();
        match self.attachment_for::<COUNT>() {
            Some(_) if self.quick() == TRACE => self.start_traced::<T>(event),
            Some(attachment) => attachment.update_quickly(
                #[inline(always)]
                |slot| self.count_wait::<true>(attachment, slot, event),
            ),
            None => self.quick() == IGNORE,
        }
    }

    /// The same for a store of 0.
    #[inline(always)]
    pub fn end_quickly<T: Ticker>(&self) -> bool {
        let Some(attachment) = self.attachment_for::<TIME_WAITS>() else {
            self.look_again();
            return if self.quick() == TRACE { self.end_traced::<T>() } else { self.quick() != NOTHING };
        };
        attachment.update_quickly(
            #[inline(always)]
            |slot| self.close_wait::<true>(attachment, slot, T::now),
        )
    }

    #[inline(never)]
    fn start_traced<T: Ticker>(&self, event: u32) -> bool {
        let Some(attachment) = self.attachment_for::<TRACE>() else { return false };
        attachment.update_quickly(
            #[inline(always)]
            |slot| {
                (slot.wait() == Place::NONE).then_some(())?;
                self.open_wait::<true>(attachment, slot, event, T::now)?;
                attachment.tracing.note(slot, event);
                Some(())
            },
        )
    }

    #[inline(never)]
    fn end_traced<T: Ticker>(&self) -> bool {
        let Some(attachment) = self.attachment_for::<TRACE>() else { return false };
        attachment.update_quickly(
            #[inline(always)]
            |slot| {
                if slot.wait() != Place::NONE {
                    self.close_wait::<true>(attachment, slot, T::now)?;
                    attachment.tracing.note(slot, 0);
                }
                Some(())
            },
        )
    }

    /// Catches up with a reset, ends the open wait, and runs `change`. False, having
    /// done nothing, for a signal handler that has interrupted an update.
    pub(super) fn update(&self, attachment: &Attachment<'memory>, change: impl FnOnce()) -> bool {
        let is_free = attachment.slot.begin_update();
        if is_free {
            self.settle(attachment);
            change();
            attachment.slot.end_update();
        }
        is_free
    }

    #[inline(never)]
    pub(super) fn settle(&self, attachment: &Attachment<'memory>) {
        let Attachment { slot, ledger, .. } = attachment;
        if slot.is_alerted() && slot.answer_alert(ledger.table.tags, || ledger.is_resetting()) {
            self.follow_traces(attachment);
        }
        let was_waiting = slot.wait() != Place::NONE;
        let epoch = attachment.ledger.epoch();
        if attachment.slot.epoch() != epoch {
            attachment.slot.begin_epoch(epoch);
        }
        self.close_wait::<false>(attachment, attachment.slot, || attachment.ledger.clock.now());
        slot.set_cause(Cause::NONE);
        if was_waiting {
            attachment.tracing.note(slot, 0);
        }
    }

    #[inline(always)]
    fn open_wait<const QUICK: bool>(
        &self,
        attachment: &Attachment,
        slot: &Slot,
        event: u32,
        now: impl Fn() -> u64,
    ) -> Option<()> {
        let (place, _) = attachment.count_start::<QUICK>(slot, event)?;
        slot.open_wait(place, now());
        Some(())
    }

    /// While waits are not timed, one ends as it starts.
    #[inline(always)]
    fn count_wait<const QUICK: bool>(&self, attachment: &Attachment, slot: &Slot, event: u32) -> Option<()> {
        // No time will fill the cell of a row that has been evicted, so it must be noticed here.
        if QUICK && !slot.find_parts(slot.account(), event)?.cell.is_current(attachment.ledger.table.tags) {
            return None;
        }
        let ((place, parts), account) = (attachment.count_start::<QUICK>(slot, event)?, slot.account());
        match parts {
            Some(parts) => parts.cell.count(1),
            None => attachment.charge(account, attachment.key(account.phase(), event), 1, 0),
        }
        if account.is_active() {
            self.tally.add_wait(slot, place, 0);
        }
        Some(())
    }

    #[inline(always)]
    fn close_wait<const QUICK: bool>(
        &self,
        attachment: &Attachment,
        slot: &Slot,
        now: impl Fn() -> u64,
    ) -> Option<()> {
        let place = slot.wait();
        let parts = slot.parts(place);
        if parts.is_none() && (QUICK || place == Place::NONE) {
            cold_path();
            return (place == Place::NONE).then_some(());
        }
        let (now, since) = (now(), slot.since());
        // A clock that went back leaves no cell enough room.
        let ticks = if QUICK { now.wrapping_sub(since) } else { now.saturating_sub(since) };
        let parts = parts.filter(|parts| {
            parts.cell.has_room(ticks) && (QUICK || parts.cell.is_current(attachment.ledger.table.tags))
        });
        if QUICK && parts.is_none() {
            return None;
        }
        if let Some(counter) = if QUICK { Some(parts?.counter) } else { slot.counters.get(place) } {
            bump(counter.ticks, ticks);
        }
        slot.close_wait(now, ticks);
        match parts {
            Some(Parts { cell, buckets, .. }) => {
                bump(&buckets[bounded_bucket_of(attachment.ledger.clock.micros(ticks))], 1);
                cell.add(1, ticks);
            }
            None => attachment.finish_without_cell(place, since, now),
        }
        // A reset takes nothing from the execution's own profile.
        if slot.account().is_active() {
            self.tally.add_wait(slot, place, ticks);
        }
        Some(())
    }
}

impl Attachment<'_> {
    /// The summary has a wait from its start. Its statement's readers add it until it ends.
    #[inline(always)]
    fn count_start<'a, const QUICK: bool>(
        &self,
        slot: &'a Slot,
        event: u32,
    ) -> Option<(Place, Option<Parts<'a>>)> {
        if QUICK {
            let parts = slot.find_parts(slot.account(), event)?;
            bump(parts.counter.calls, 1);
            return Some((parts.place, Some(parts)));
        }
        let place = self.place(slot.account(), event);
        let place = if slot.cause() == Cause::NONE { place } else { place.without_cell() };
        match slot.counters.get(place) {
            Some(counter) => bump(counter.calls, 1),
            None => {
                let key = self.key(slot.account().phase(), event);
                self.ledger.header.directory.add(key, slot.epoch(), Amount::of_ticks(1, 0));
                self.spilled.set(key);
            }
        }
        Some((place, slot.parts(place)))
    }

    fn finish_without_cell(&self, place: Place, since: u64, now: u64) {
        let (Attachment { slot, ledger, .. }, epoch) = (self, self.slot.epoch());
        let ticks = now.saturating_sub(if place.spans_reset() { since.max(epoch.start()) } else { since });
        let key = slot.counters.get(place).map_or(self.spilled.get(), |counter| counter.key());
        if slot.counters.get(place).is_none() {
            ledger.header.directory.add(key, epoch, Amount::of_ticks(0, ticks));
        }
        let bucket = bucket_of(ledger.clock.micros(ticks));
        match slot.histograms.get(place) {
            _ if place.spans_reset() => {}
            Some(buckets) => bump(&buckets[bucket], 1),
            None => self.count_elsewhere(key.event, bucket),
        }
        self.charge(slot.account(), key, (!place.spans_reset()).into(), ticks);
    }
}
