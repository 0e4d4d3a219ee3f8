//! Taking a slot over, changing what is recorded, and leaving.

use std::cell::Cell;

use super::state::{Attachment, Mode, NOTHING, Recorder};
use crate::account::{Account, Handle, Switch};
use crate::key::{Key, Phase};
use crate::ledger::Ledger;
use crate::slot::{Owner, Place};

impl<'memory> Recorder<'memory> {
    /// Takes over a slot that no other recorder writes any more. Works once.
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
            spilled: Cell::new(Key::OVERFLOW),
            interrupting: Cell::new(None),
            tracing: Default::default(),
        }) else {
            return;
        };
        slot.announce_owner();
        slot.vacate();
        self.start_afresh(attachment, || {
            let hand_in =
                || slot.counters.hand_in(|key, total| ledger.header.directory.add(key, slot.epoch(), total));
            if slot.counters.are_crowded() && slot.unless_read(&ledger.header.readers, hand_in).is_some() {
                slot.cells.retire_all();
            }
            slot.take_over(owner);
        });
    }

    /// A statement's text is sent to history for each role that logs in and runs it, when its handle is made.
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
    /// Later waits still count once they end, but none takes the quick way.
    pub fn retire(&self) {
        if let Some(attachment) = self.attachment() {
            self.wind_down(attachment);
            if self.mode().waits {
                attachment.ledger.read_cpu_of(attachment.slot);
            }
            attachment.slot.vacate();
        }
    }

    /// Keeps every store from the quick way, for a caller that must hear of each.
    pub fn set_thorough(&self, is_thorough: bool) {
        self.is_thorough.set(is_thorough);
        if let Some(attachment) = self.attachment().filter(|attachment| attachment.slot.owner().is_some()) {
            self.set_quick(self.usual_quick(attachment));
        }
    }

    /// Never touches the slot again.
    pub fn detach(&self) {
        self.set_quick(NOTHING);
        self.mode.set(Mode::OFF);
        self.is_detached.set(true);
    }

    /// Also mends the slot if a signal handler interrupted an update and then jumped out.
    fn wind_down(&self, attachment: &Attachment<'memory>) {
        if !self.update(attachment, || {}) {
            self.start_afresh(attachment, || {});
        }
        self.set_quick(NOTHING);
        let handle = Some(attachment.slot.account().handle()).filter(|&handle| handle != Handle::UNNAMED);
        let next = Account::new(handle.unwrap_or(Handle::NONE), Phase::Background);
        self.switch(Switch { unclaimed: None, next, counts: false });
        self.name(Handle::UNNAMED);
        self.update(attachment, || attachment.end_trace());
    }

    fn start_afresh(&self, attachment: &Attachment<'memory>, prepare: impl FnOnce()) {
        let (Attachment { slot, ledger, .. }, mode) = (attachment, self.mode());
        self.set_quick(NOTHING);
        slot.begin_afresh();
        self.settle(attachment);
        if slot.handles.unnamed().is_some() {
            attachment.name(Handle::UNNAMED);
        }
        prepare();
        let account = if mode.statements { Account::BACKGROUND } else { Account::UNTRACKED };
        slot.open_account(account, Place::NONE, if mode.timed { ledger.clock.now() } else { 0 });
        slot.end_update();
        self.set_quick(self.usual_quick(attachment));
        slot.alert_to_traces();
    }
}
