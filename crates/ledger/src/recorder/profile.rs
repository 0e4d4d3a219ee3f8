//! The profile of the present execution: its waits by event, for slow statements and for `EXPLAIN`.

use super::state::{Attachment, Recorder};
use crate::model::{Amount, EventKey, Profile, Ticks};
use crate::slot::{Alert, COUNTERS};

/// Has room for every event that a process can tell apart, so that two can be subtracted.
pub type WholeProfile = Profile<{ COUNTERS + 1 }>;

impl Recorder<'_> {
    /// Starts the profile of the next execution.
    #[inline(always)]
    pub fn clear_profile(&self) {
        self.tally.clear();
        if self.has_other_time.get() {
            self.clear_other_time();
        }
    }

    #[cold]
    #[inline(never)]
    fn clear_other_time(&self) {
        self.has_other_time.set(false);
        if let Some(Attachment { slot, .. }) = self.attachment().filter(|it| it.slot.worker_waits.has_any()) {
            slot.worker_waits.clear();
        }
    }

    /// False only if the execution, with its parallel workers, has taken fewer ticks up to its last change of account.
    #[inline(always)]
    pub fn may_have_taken(&self, ticks: u64) -> bool {
        self.tally.active_ticks() >= ticks || self.has_other_time.get()
    }

    /// Makes [`Self::may_have_taken`] true until the profile is cleared.
    pub fn assume_other_time(&self) {
        self.has_other_time.set(true);
    }

    /// The tick at which the open wait began, or else the last one ended.
    #[inline]
    pub fn last_change(&self) -> u64 {
        self.attachment().map_or(0, |attachment| attachment.slot.since())
    }

    /// The time of all waits in [`Self::profile`], and the running time up to the last change of account, without making a profile.
    pub fn waited_and_running_micros(&self) -> (u64, u64) {
        self.attachment().map_or((0, 0), |Attachment { slot, ledger, .. }| {
            let waited = self.tally.waited_ticks() + slot.worker_waits.ticks();
            (ledger.clock.micros(waited), ledger.clock.micros(self.running_ticks()))
        })
    }

    fn running_ticks(&self) -> u64 {
        self.tally.active_ticks().saturating_sub(self.tally.waited_ticks())
    }

    /// The finished waits in active phases since it was cleared. Allocates nothing.
    pub fn profile<const N: usize>(&self) -> Profile<N> {
        let mut profile = Profile::default();
        let Some(Attachment { slot, ledger, .. }) = self.attachment() else { return profile };
        self.each_wait(|event, amount| profile.waits.add(event, ledger.clock.in_micros(amount)));
        for (event, amount) in slot.worker_waits.entries() {
            profile.worker_waits.add(event, ledger.clock.in_micros(amount));
        }
        let is_running = slot.running_cell().is_some();
        let running = if is_running { ledger.clock.now().saturating_sub(slot.start()) } else { 0 };
        profile.elapsed_micros = ledger.clock.micros(self.running_ticks() + running) + profile.waits.micros();
        profile
    }

    /// For a parallel worker that is done: adds its waits to the profile of the process `leader`.
    pub fn add_profile_to_leader(&self, leader: u32) {
        if let Some(leader) = self.attachment().and_then(|attachment| attachment.ledger.slot_of(leader)) {
            self.each_wait(|event, amount| leader.worker_waits.add(event, amount));
            leader.alert(Alert::WorkerWaits);
        }
    }

    fn each_wait(&self, mut visit: impl FnMut(u32, Amount<Ticks>)) {
        let Some(attachment) = self.attachment() else { return };
        for (index, amount) in self.tally.waits() {
            let key = attachment.slot.counters.get(index).map_or(EventKey::OVERFLOW, |counter| counter.key());
            visit(key.event, amount);
        }
    }
}
