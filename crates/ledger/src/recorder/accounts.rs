//! Handles, and changes of account.

use super::state::{Attachment, Recorder, TIME_BY_COUNTER, TIME_STATEMENTS};
use crate::model::{Account, Amount, Cause, Handle, NOT_WAITING, Origin, Statement, Switch};
use crate::os::clock::{Counter, Ticker};
use crate::slot::{Cell, Slot};

impl<'memory> Recorder<'memory> {
    /// The fast path of [`Self::intern`]: the handle of a statement that has one.
    #[inline(always)]
    pub fn find(&self, statement: &Statement) -> Option<Handle> {
        self.attachment_for::<TIME_STATEMENTS>()?.slot.handles.find(statement)
    }

    /// Gives a statement a handle, which stays valid while it is `in_use`. `None` if all are in use, or nothing is recorded.
    pub fn intern<I: Iterator<Item = Handle>>(
        &self,
        statement: &Statement,
        in_use: impl FnOnce() -> I,
    ) -> Option<Handle> {
        let attachment = self.attachment()?;
        let mut handle = attachment.slot.handles.find(statement);
        if handle.is_none() {
            let in_use = in_use().chain([attachment.slot.account().handle()]);
            let in_use = in_use.fold(0, |bits, handle| bits | 1 << handle.index());
            self.update(attachment, || handle = attachment.make_handle(statement, in_use));
        }
        handle
    }

    /// Closes the open account and opens the next. It also ends a wait that an error has jumped out of.
    #[inline(never)]
    pub fn switch(&self, switch: Switch) {
        match self.attachment_for::<TIME_STATEMENTS>() {
            Some(attachment)
                if self.try_switch(attachment.slot, switch, switch.next.has_running_time(), || {
                    attachment.ledger.clock.now()
                }) => {}
            _ => self.with_statements(|attachment| self.switch_slowly(attachment, switch)),
        }
    }

    /// The fast path of [`Self::switch`], where the clock is the processor's counter. False if it has done nothing.
    /// `RUNS` must say whether the next account has running time.
    #[inline(always)]
    pub fn switch_fast<const RUNS: bool>(&self, switch: Switch) -> bool {
        self.attachment_for::<TIME_BY_COUNTER>().is_some_and(
            #[inline(always)]
            |attachment| self.try_switch(attachment.slot, switch, RUNS, Counter::now),
        )
    }

    /// The fast path for a [`Switch`] whose next account is also the one that gets the unassigned time. That account is
    /// opened as of the start of that time, which needs no clock.
    #[inline(always)]
    pub fn backdate_fast(&self, next: Account) -> bool {
        let Some(&Attachment { slot, .. }) = self.attachment_for::<TIME_STATEMENTS>() else { return false };
        slot.try_update(
            #[inline(always)]
            || {
                (!slot.is_waiting() && slot.running_cell().is_none()).then_some(())?;
                slot.open_account(next, Some(slot.cells.find_running(next)?), slot.since());
                Some(())
            },
        )
    }

    /// Makes [`Handle::UNNAMED`] stand for a statement that has no id yet.
    pub fn begin_unnamed(&self, statement: &Statement) {
        self.with_statements(|attachment| {
            let pending = attachment.next_pending.replace(attachment.next_pending.get().wrapping_add(1));
            attachment.slot.handles.begin_unnamed(statement, pending.max(1));
        });
    }

    /// Whether the open account is that of the client's own statement, which has no id yet.
    #[inline(always)]
    pub fn is_clients_unnamed(&self) -> bool {
        self.attachment().is_some_and(|Attachment { slot, .. }| {
            slot.account().handle() == Handle::UNNAMED && !slot.handles.statement(Handle::UNNAMED).nested
        })
    }

    /// Gives the statement that has no id another origin. That also goes for its time so far, unless history has collected that.
    pub fn describe_unnamed(&self, origin: Origin) {
        self.with_statements(|attachment| attachment.slot.handles.set_origin(Handle::UNNAMED, origin));
    }

    pub fn unnamed_origin(&self) -> Origin {
        self.attachment().map_or(Origin::NONE, |it| it.slot.handles.statement(Handle::UNNAMED).origin)
    }

    /// Moves everything that was charged to the statement without an id to the statement of `handle`. The account
    /// of the statement without an id must be closed.
    pub fn assign_id(&self, handle: Handle) {
        self.with_statements(|attachment| attachment.assign_id(handle));
    }

    /// Tells parallel workers which statement they work for. With `None`, it is the statement of the open account.
    pub fn set_parallel_statement(&self, handle: Option<Handle>) {
        if let Some(attachment) = self.attachment() {
            attachment.slot.set_parallel_statement(handle);
        }
    }

    fn with_statements(&self, change: impl FnOnce(&Attachment<'memory>)) {
        if let Some(attachment) = self.attachment().filter(|_| self.mode().statements) {
            self.update(attachment, || change(attachment));
        }
    }

    fn switch_slowly(&self, attachment: &Attachment, Switch { unassigned, next, counts }: Switch) {
        let (Attachment { slot, ledger, tracing, .. }, is_timed) = (attachment, self.mode().timed);
        let unassigned = unassigned.filter(|_| is_timed && !slot.account().has_running_time());
        let changes_only_account =
            slot.running_cell().is_none() && unassigned.is_none() && !next.has_running_time();
        let now = if is_timed && (!changes_only_account || tracing.is_on()) { ledger.clock.now() } else { 0 };
        if tracing.is_on() {
            attachment.trace_account(unassigned.map(|account| (account, slot.since())), next, now);
        }
        if changes_only_account {
            return slot.set_account(next);
        }
        if let Some(cell) = slot.running_cell() {
            self.add_running_time(attachment, cell, now.saturating_sub(slot.start()));
        } else if let Some(account) = unassigned {
            // Only history keeps the part from before a reset.
            let (cell, from) = (
                attachment.cell_for(account, NOT_WAITING, Cause::NONE),
                slot.since().max(slot.epoch().start()),
            );
            let key = slot.history_key(account.handle(), cell.key(), Cause::NONE);
            ledger.send_to_history(key, Amount::of_ticks(0, from.min(now).saturating_sub(slot.since())));
            self.add_running_time(attachment, cell, now.saturating_sub(from));
        }
        let is_needed = next.has_running_time() && (is_timed || counts);
        let cell = is_needed.then(|| attachment.cell_for(next, NOT_WAITING, Cause::NONE));
        cell.filter(|_| counts).into_iter().for_each(Cell::count);
        slot.open_account(next, cell.filter(|_| is_timed), now);
    }

    #[inline(always)]
    fn try_switch(
        &self,
        slot: &Slot,
        Switch { unassigned, next, counts }: Switch,
        runs: bool,
        now: impl Fn() -> u64,
    ) -> bool {
        let find = |account| slot.cells.find_running(account);
        slot.try_update(
            #[inline(always)]
            || {
                (!slot.is_waiting()).then_some(())?;
                let opening = if runs { Some(find(next)?) } else { None };
                let ending = match (slot.running_cell(), unassigned) {
                    (Some(cell), _) => Some((cell, slot.start())),
                    (None, Some(account)) => Some((find(account)?, slot.since())),
                    (None, None) if opening.is_some() => None,
                    (None, None) => {
                        slot.set_account(next);
                        return Some(());
                    }
                };
                let now = now();
                if let Some((cell, start)) = ending {
                    let ticks = now.wrapping_sub(start);
                    cell.has_room(ticks).then_some(())?;
                    cell.add(ticks);
                    self.tally.add_active(ticks);
                }
                if let (Some(cell), true) = (opening, counts) {
                    cell.count();
                }
                slot.open_account(next, opening, now);
                Some(())
            },
        )
    }
}

impl Attachment<'_> {
    /// `in_use` has a bit for each handle that must stay as it is.
    fn make_handle(&self, statement: &Statement, in_use: u64) -> Option<Handle> {
        let (handles, cells) = (&self.slot.handles, &self.slot.cells);
        // Rows have no origin. So where only the tag keeps changing, the cells can stay once history has their amounts.
        if let Some(handle) = handles.reusable_for(statement, in_use) {
            let before = handles.statement(handle);
            cells.of_handle(handle).for_each(|cell| self.send_delta(cell, before));
            self.retire_measures(handle);
            handles.set_origin(handle, statement.origin);
            self.slot.measures.note_change();
            return Some(handle);
        }
        let handle = handles.choose(in_use)?;
        cells.of_handle(handle).for_each(|cell| self.retire(cell));
        self.retire_measures(handle);
        handles.assign(handle, statement);
        self.slot.measures.note_change();
        Some(handle)
    }

    pub fn assign_id(&self, handle: Handle) {
        let Attachment { slot, ledger, .. } = self;
        let statement = slot.handles.statement(handle);
        slot.session.set_text(0);
        self.trace_id(statement.queryid);
        let cells = slot.cells.of_handle(Handle::UNNAMED);
        cells.filter(|&cell| !slot.is_open(cell)).for_each(|cell| self.retire_as(cell, statement));
        if let Some(pending) = slot.handles.end_unnamed().filter(|_| statement.queryid != 0) {
            ledger.header.later_ids.push(&(pending, statement.queryid));
        }
    }
}
