//! Handles, and changes of account.

use super::state::{Attachment, Recorder, TIME_BY_COUNTER, TIME_STATEMENTS};
use crate::account::{Account, Handle, Switch};
use crate::amount::Amount;
use crate::clock::{Counter, Ticker};
use crate::key::{NOT_WAITING, Origin, Statement};
use crate::rows::RowKey;
use crate::slot::{Parts, Place, Slot};

impl<'memory> Recorder<'memory> {
    /// The handle of a statement that is routine.
    #[inline(always)]
    pub fn find(&self, statement: &Statement) -> Option<Handle> {
        self.attachment_for::<TIME_STATEMENTS>()?.slot.handles.find(statement)
    }

    /// A handle stays good while it is `in_use`. `None` if all are, or nothing is recorded.
    pub fn intern<I: Iterator<Item = Handle>>(
        &self,
        statement: &Statement,
        in_use: impl FnOnce() -> I,
    ) -> Option<Handle> {
        let attachment = self.attachment()?;
        let mut handle = attachment.slot.handles.find(statement);
        if handle.is_none() {
            let in_use = in_use().chain([attachment.slot.account().handle()]);
            let (handles, taken) =
                (&attachment.slot.handles, in_use.fold(0, |taken, handle| taken | 1 << handle.index()));
            self.update(attachment, || {
                let changed = handles
                    .spare_for(statement, taken)
                    .and_then(|spare| attachment.change_origin(spare, statement.origin));
                handle = changed.or_else(|| handles.add(statement, taken));
            });
        }
        handle
    }

    /// Also ends a wait that an error has jumped out of.
    #[inline(always)]
    pub fn switch(&self, Switch { unclaimed, next, counts }: Switch) {
        self.switch_out_of_line::<Counter>(unclaimed, next, counts);
    }

    /// The same if it is routine, or else false, having done nothing. The open account must have
    /// running time unless that is unclaimed.
    /// `T` must be the ledger's clock, or else the processor's counter, which is then not used.
    #[inline(always)]
    pub fn switch_quickly<T: Ticker>(&self, switch: Switch) -> bool {
        let attachment = match T::IS_COUNTER {
            true => self.attachment_for::<TIME_BY_COUNTER>(),
            false => self.attachment_for::<TIME_STATEMENTS>(),
        };
        let Some(attachment) = attachment else { return false };
        attachment.update_quickly(
            #[inline(always)]
            |slot| {
                let is_running = switch.unclaimed.is_none();
                (slot.account().has_running_time() == is_running).then_some(())?;
                self.change_account_quickly(slot, is_running, switch, T::now)
            },
        )
    }

    /// Generic, so that it is compiled with its callers, and lies beside them.
    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    fn switch_out_of_line<T: Ticker>(&self, unclaimed: Option<Account>, next: Account, counts: bool) {
        match self.attachment_for::<TIME_BY_COUNTER>() {
            Some(attachment) if self.switch_by(attachment, Switch { unclaimed, next, counts }, T::now) => {}
            _ => self.switch_slowly(unclaimed, next, counts),
        }
    }

    #[cold]
    fn switch_slowly(&self, unclaimed: Option<Account>, next: Account, counts: bool) {
        let switch = Switch { unclaimed, next, counts };
        match self.attachment_for::<TIME_STATEMENTS>() {
            Some(attachment) if self.switch_by(attachment, switch, || attachment.ledger.clock.now()) => {}
            _ => self.with_statements(|attachment| self.change_account(attachment, switch)),
        }
    }

    #[inline(always)]
    fn switch_by(&self, attachment: &Attachment, switch: Switch, now: impl Fn() -> u64) -> bool {
        attachment.update_quickly(
            #[inline(always)]
            |slot| self.change_account_quickly(slot, slot.account().has_running_time(), switch, now),
        )
    }

    /// Makes [`Handle::UNNAMED`] stand for a statement that has no id yet.
    pub fn begin_unnamed(&self, statement: &Statement) {
        self.with_statements(|attachment| attachment.slot.handles.begin_unnamed(statement));
    }

    /// Gives it another origin, if it is the client's and its account is open.
    pub fn describe_unnamed(&self, describe: impl FnOnce() -> Option<Origin>) {
        let Some(Attachment { slot, .. }) = self.attachment() else { return };
        if slot.account().handle() == Handle::UNNAMED
            && !slot.handles.statement(Handle::UNNAMED).nested
            && let Some(origin) = describe()
        {
            self.with_statements(|_| slot.handles.set_origin(Handle::UNNAMED, origin));
        }
    }

    /// Gives all that it was charged to `handle`. Its account must be closed.
    pub fn name(&self, handle: Handle) {
        self.with_statements(|attachment| attachment.name(handle));
    }

    /// Names the statement that parallel workers belong to, while that is not the open account's.
    pub fn lead(&self, handle: Option<Handle>) {
        if let Some(attachment) = self.attachment() {
            attachment.slot.lead(handle);
        }
    }

    fn with_statements(&self, change: impl FnOnce(&Attachment<'memory>)) {
        if let Some(attachment) = self.attachment().filter(|_| self.mode().statements) {
            self.update(attachment, || change(attachment));
        }
    }

    fn change_account(&self, attachment: &Attachment, Switch { unclaimed, next, counts }: Switch) {
        let (slot, is_timed) = (attachment.slot, self.mode().timed);
        let ending = match unclaimed {
            _ if !is_timed => None,
            _ if slot.account().has_running_time() => {
                Some((slot.account(), slot.not_waiting(), slot.start()))
            }
            Some(account) => Some((
                account,
                attachment.place(account, NOT_WAITING),
                slot.since().max(slot.epoch().start()),
            )),
            None => None,
        };
        let changes_only_account = ending.is_none() && !next.has_running_time();
        let now = if is_timed && (!changes_only_account || attachment.tracing.is_on()) {
            attachment.ledger.clock.now()
        } else {
            0
        };
        if attachment.tracing.is_on() {
            let claimed = unclaimed.filter(|_| !slot.account().has_running_time());
            attachment.trace_account(claimed.map(|account| (account, slot.since())), next, now);
        }
        if changes_only_account {
            return slot.set_account(next);
        }
        if let Some((account, place, start)) = ending {
            attachment.add_running(account, place, 0, now.saturating_sub(start));
            self.tally.add_not_waiting(now.saturating_sub(start));
        }
        if counts && next.has_running_time() {
            attachment.add_running(next, attachment.place(next, NOT_WAITING), 1, 0);
        }
        let runs = is_timed && next.has_running_time();
        slot.open_account(next, if runs { attachment.place(next, NOT_WAITING) } else { Place::NONE }, now);
    }

    /// The same where each part is at hand. A reset leaves no cell, so this cannot follow one.
    #[inline(always)]
    fn change_account_quickly(
        &self,
        slot: &Slot,
        is_running: bool,
        Switch { unclaimed, next, counts }: Switch,
        now: impl Fn() -> u64,
    ) -> Option<()> {
        (slot.wait() == Place::NONE).then_some(())?;
        let opening = if next.has_running_time() { Some(slot.find_parts(next, NOT_WAITING)?) } else { None };
        let ending = match unclaimed {
            _ if is_running => Some((slot.parts(slot.not_waiting())?, slot.start())),
            Some(account) => Some((slot.find_parts(account, NOT_WAITING)?, slot.since())),
            None if opening.is_some() => None,
            None => {
                slot.set_account(next);
                return Some(());
            }
        };
        let now = now();
        if let Some((Parts { cell, counter, .. }, start)) = ending {
            let ticks = now.wrapping_sub(start);
            cell.has_room(ticks).then_some(())?;
            counter.add(0, ticks);
            self.tally.add_not_waiting(ticks);
            cell.add(0, ticks);
        }
        if let (Some(Parts { cell, counter, .. }), true) = (opening, counts) {
            counter.add(1, 0);
            cell.count(1);
        }
        slot.open_account(
            next,
            match opening {
                Some(parts) => parts.place,
                None => Place::NONE,
            },
            now,
        );
        Some(())
    }
}

impl Attachment<'_> {
    /// Adds executions, or time not waiting, to a counter and to the account's statement.
    fn add_running(&self, account: Account, place: Place, calls: u64, ticks: u64) {
        let slot = self.slot;
        let (key, kept) = (self.key(account.phase(), NOT_WAITING), ticks.saturating_sub(slot.take_erased()));
        match slot.counters.get(place) {
            Some(counter) => counter.add(calls, ticks),
            None => self.ledger.header.directory.add(key, slot.epoch(), Amount::of_ticks(calls, kept)),
        }
        self.charge(account, key, calls, kept);
    }

    pub fn name(&self, handle: Handle) {
        let Attachment { slot, ledger, .. } = self;
        let statement = slot.handles.statement(handle);
        slot.handles.name(&statement);
        slot.card().set_text(0);
        self.trace_name(statement.queryid);
        for (key, cause, charge) in slot.cells.unnamed().filter(|(.., charge)| !charge.total.is_zero()) {
            ledger.charge(&RowKey::new(statement, key, slot.epoch()), (statement.origin, cause), charge);
        }
        slot.cells.drop_unnamed();
    }
}
