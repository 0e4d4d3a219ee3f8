//! Taking a slot over, changing what is recorded, and leaving.

use std::cell::Cell;

use super::state::{Attachment, Mode, NOTHING, Recorder, SlowPathReason};
use crate::ledger::Ledger;
use crate::model::{Account, BOUNDED_MICROS, Handle, Phase, Switch, mix};
use crate::slot::{Alert, Owner};

const LEAST_ROOM_MICROS: u64 = 1000;

impl<'memory> Recorder<'memory> {
    /// Takes over a slot that no other recorder writes any more. A second call does nothing.
    /// Events for which `is_idle` holds are charged to the idle phase, whatever the account.
    pub fn attach(
        &self,
        ledger: Ledger<'memory>,
        slot: usize,
        owner: Owner,
        is_idle: fn(Phase, u32) -> bool,
    ) {
        let Some(slot) = ledger.slots.get(slot) else { return };
        let Some(attachment) = self.set_attachment(Attachment {
            slot,
            ledger,
            process_type: owner.process_type,
            is_idle,
            misses: Cell::new(0),
            room_bounds: [LEAST_ROOM_MICROS, BOUNDED_MICROS].map(|micros| ledger.clock.ticks(micros) as u64),
            // History outlives the server, so the numbers must differ from those of any other process ever.
            next_pending: Cell::new(mix(mix(owner.started as u64).rotate_left(32) ^ u64::from(owner.pid))),
            interrupting: Cell::new(None),
            tracing: Default::default(),
        }) else {
            return;
        };
        slot.mark_used();
        slot.vacate();
        self.start_afresh(attachment, || {
            // A cell is for one type of process, and refers to a counter.
            if slot.last_process_type() != owner.process_type || slot.counters.are_crowded() {
                attachment.retire_all();
            }
            if slot.counters.are_crowded() {
                let receive = |key, total| ledger.header.directory.add(key, slot.epoch(), total);
                slot.unless_read(&ledger.header.readers, || slot.counters.spill(receive));
            }
            slot.take_over(owner);
        });
    }

    /// Gives the two most frequent events the histograms that are cheapest to reach, unless the slot's first owner has done
    /// so. Call this right after [`Self::attach`].
    pub fn expect_often(&self, events: [u32; 2]) {
        if let Some(attachment) = self.attachment() {
            self.update(attachment, || _ = events.map(|event| attachment.slot.histograms.find_or_add(event)));
        }
    }

    /// History needs a statement's text for each role that logs in and runs it. Texts are sent only when a handle is
    /// made, so the handles are forgotten if the slot's last owner had another role.
    pub fn log_in(&self, role: u32) {
        if let Some(attachment) = self.attachment().filter(|attachment| attachment.slot.log_in(role)) {
            self.update(attachment, || attachment.slot.handles.forget_all());
        }
    }

    /// Ends what is open under the old mode. The account becomes the background's.
    pub fn set_mode(&self, mode: Mode) {
        let mode = Mode { statements: mode.waits && mode.statements, ..mode };
        match self.attachment() {
            _ if self.is_detached.get() => {}
            Some(attachment) if mode != self.mode() => {
                self.wind_down(attachment);
                self.mode.set(mode);
                self.start_afresh(attachment, || {});
            }
            _ => self.mode.set(mode),
        }
    }

    /// For an exiting process: ends what is open, and leaves the list of live processes.
    /// Later waits still count once they end, but none takes the fast path.
    pub fn leave(&self) {
        if let Some(attachment) = self.attachment() {
            self.wind_down(attachment);
            if self.mode().waits {
                attachment.ledger.read_cpu_of(attachment.slot);
            }
            attachment.slot.vacate();
            self.is_exiting.set(true);
        }
    }

    /// Keeps every store off the fast path while there is any such `reason`, for a caller that must hear of each.
    #[inline(always)]
    pub fn set_slow_path_only(&self, reason: SlowPathReason, is_on: bool) {
        self.slow_path_reasons.update(|bits| bits & !(reason as u8) | if is_on { reason as u8 } else { 0 });
        if let Some(attachment) = self.attachment() {
            self.set_fast_path(self.usual_fast_path(attachment));
        }
    }

    /// Never touches the slot again.
    pub fn detach(&self) {
        self.set_fast_path(NOTHING);
        self.mode.set(Mode::OFF);
        self.want_measures(false);
        self.is_detached.set(true);
    }

    /// Ends the open wait and account. It also repairs the slot if a signal handler interrupted an update and never returned.
    fn wind_down(&self, attachment: &Attachment<'memory>) {
        if !self.update(attachment, || {}) {
            self.start_afresh(attachment, || {});
        }
        self.set_fast_path(NOTHING);
        let handle = Some(attachment.slot.account().handle()).filter(|&handle| handle != Handle::UNNAMED);
        let next = Account::new(handle.unwrap_or(Handle::NONE), Phase::Background);
        self.switch(Switch { unassigned: None, next, counts: false });
        self.assign_id(Handle::UNNAMED);
        self.update(attachment, || attachment.end_trace());
    }

    fn start_afresh(&self, attachment: &Attachment<'memory>, prepare: impl FnOnce()) {
        let (Attachment { slot, ledger, .. }, mode) = (attachment, self.mode());
        self.set_fast_path(NOTHING);
        let was_whole = slot.begin_afresh();
        self.catch_up(attachment);
        if !was_whole {
            attachment.retire_all();
        }
        if slot.handles.pending() != 0 {
            attachment.assign_id(Handle::UNNAMED);
        }
        prepare();
        let account = if mode.statements { Account::BACKGROUND } else { Account::UNTRACKED };
        slot.open_account(account, None, if mode.timed { ledger.clock.now() } else { 0 });
        slot.end_update();
        self.set_fast_path(self.usual_fast_path(attachment));
        slot.alert(Alert::Traces);
    }
}
