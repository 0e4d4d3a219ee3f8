//! The traced process's side. All of it runs in mid-update.

use super::state::{Attachment, NOTHING, Recorder};
use crate::account::{Account, Handle};
use crate::key::NOT_WAITING;
use crate::sync::Relaxed;
use crate::trace::{Change, Whose};

/// A statement gets its id within so many changes of its last one without.
const NAMING_DELAY: usize = 16;

impl<'memory> Recorder<'memory> {
    /// Makes this a parallel worker, which is traced along with the process `leader`.
    pub fn work_for(&self, leader: u32) {
        if let Some(attachment) = self.attachment() {
            attachment.tracing.leader.set(leader);
            attachment.slot.alert_to_traces();
        }
    }

    /// Due after such an alert, before the open wait ends.
    pub(super) fn follow_traces(&self, attachment: &Attachment<'memory>) {
        let Attachment { slot, ledger, tracing, .. } = attachment;
        let Some(owner) = slot.owner().filter(|_| self.mode().timed && self.mode().statements) else {
            return;
        };
        let is_ours = |(pid, started)| {
            (pid, started) == (owner.pid, owner.started)
                || pid == tracing.leader.get() && ledger.process(pid) == Some((pid, started))
        };
        match ledger.traces().find(|(trace, _)| trace.is_on() && is_ours(trace.traced.get())) {
            Some((trace, ring)) => {
                let first = trace.first.load(Relaxed);
                let is_known =
                    tracing.ring.replace(Some(ring)).is_some_and(|known| std::ptr::eq(known, ring));
                if tracing.first.replace(first) != first || !is_known {
                    tracing.whose.set(attachment.whose(slot.account()));
                    let event =
                        slot.counters.get(slot.wait()).map_or(NOT_WAITING, |counter| counter.key().event);
                    ring.add(|| Change {
                        tick: slot.since().max(trace.start.load(Relaxed)),
                        event,
                        whose: tracing.whose.get(),
                    });
                }
            }
            None => tracing.ring.set(None),
        }
        if self.quick() != NOTHING {
            self.set_quick(self.usual_quick(attachment));
        }
    }
}

impl Attachment<'_> {
    /// Notes a change of account at `tick`. The time since `claimed` began was that account's.
    pub fn trace_account(&self, claimed: Option<(Account, u64)>, next: Account, tick: u64) {
        let (tracing, whose) = (&self.tracing, self.whose(next));
        if let Some((account, since)) = claimed {
            tracing.whose.set(self.whose(account));
            for (ticket, change) in tracing
                .own_changes()
                .take_while(|(_, change)| change.tick >= since && change.event == NOT_WAITING)
            {
                tracing.rewrite(ticket, Change { whose: tracing.whose.get(), ..change });
            }
        }
        if let (Some(ring), true) = (tracing.ring.get(), tracing.whose.replace(whose) != whose) {
            ring.add(|| Change { tick, event: NOT_WAITING, whose });
        }
    }

    /// Gives `id` to the changes of the statement that had none.
    pub fn trace_name(&self, id: u64) {
        let is_unnamed = |(_, change): &(u64, Change)| change.whose.has(Whose::UNNAMED);
        let Some(latest) =
            self.tracing.own_changes().take(NAMING_DELAY).position(|change| is_unnamed(&change))
        else {
            return;
        };
        for (ticket, change @ Change { whose, .. }) in
            self.tracing.own_changes().skip(latest).take_while(is_unnamed)
        {
            self.tracing
                .rewrite(ticket, Change { whose: Whose::new(whose.pid(), whose.phase(), 0, id), ..change });
        }
    }

    /// For a process that exits or stops timing.
    pub fn end_trace(&self) {
        if let Some(ring) = self.tracing.ring.take() {
            let whose = self.tracing.whose.get();
            let whose = Whose::new(whose.pid(), whose.phase(), Whose::END, 0);
            ring.add(|| Change { tick: self.ledger.clock.now(), event: NOT_WAITING, whose });
        }
    }

    fn whose(&self, account: Account) -> Whose {
        let (pid, phase) = (self.slot.owner().map_or(0, |owner| owner.pid), account.phase());
        let flags = if account.handle() == Handle::UNNAMED { Whose::UNNAMED } else { 0 };
        Whose::new(pid, phase, flags, self.slot.handles.statement(account.handle()).in_row(phase).queryid)
    }
}
