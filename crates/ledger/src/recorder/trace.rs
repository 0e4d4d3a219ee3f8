//! How a traced process finds its ring, and writes changes of account to it. Apart from `work_for`, this runs inside an update.

use super::state::{Attachment, NOTHING, Recorder};
use crate::model::{Account, Handle, NOT_WAITING};
use crate::shared::{Change, Context};
use crate::slot::Alert;
use crate::sync::Relaxed;

/// When a statement gets its id, its last change without an id is at most this many entries back.
const NAMING_DELAY: usize = 16;

impl<'memory> Recorder<'memory> {
    /// Makes this a parallel worker, which is traced along with the process `leader`.
    pub fn work_for(&self, leader: u32) {
        if let Some(attachment) = self.attachment() {
            attachment.tracing.leader.set(leader);
            attachment.slot.alert(Alert::Traces);
        }
    }

    /// Call this after an alert about traces, before the open wait ends.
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
                    tracing.context.set(attachment.context(slot.account()));
                    let event = slot.wait_cell().map_or(NOT_WAITING, |cell| cell.key().event);
                    ring.add(|| Change {
                        tick: slot.since().max(trace.start.load(Relaxed)),
                        event,
                        context: tracing.context.get(),
                    });
                }
            }
            None => tracing.ring.set(None),
        }
        if self.fast_path() != NOTHING {
            self.set_fast_path(self.usual_fast_path(attachment));
        }
    }
}

impl Attachment<'_> {
    /// Writes a change of account at `tick`. If there is `unassigned` time, the entries since it began are given its account.
    pub fn trace_account(&self, unassigned: Option<(Account, u64)>, next: Account, tick: u64) {
        let (tracing, context) = (&self.tracing, self.context(next));
        if let Some((account, since)) = unassigned {
            tracing.context.set(self.context(account));
            for (ticket, change) in tracing
                .own_changes()
                .take_while(|(_, change)| change.tick >= since && change.event == NOT_WAITING)
            {
                tracing.rewrite(ticket, Change { context: tracing.context.get(), ..change });
            }
        }
        if let (Some(ring), true) = (tracing.ring.get(), tracing.context.replace(context) != context) {
            ring.add(|| Change { tick, event: NOT_WAITING, context });
        }
    }

    /// Gives `id` to the changes of the statement that had none.
    pub fn trace_id(&self, id: u64) {
        let is_unnamed = |(_, change): &(u64, Change)| change.context.has(Context::UNNAMED);
        let Some(latest) =
            self.tracing.own_changes().take(NAMING_DELAY).position(|change| is_unnamed(&change))
        else {
            return;
        };
        for (ticket, change @ Change { context, .. }) in
            self.tracing.own_changes().skip(latest).take_while(is_unnamed)
        {
            self.tracing.rewrite(
                ticket,
                Change { context: Context::new(context.pid(), context.phase(), 0, id), ..change },
            );
        }
    }

    /// For a process that exits or stops timing.
    pub fn end_trace(&self) {
        if let Some(ring) = self.tracing.ring.take() {
            let context = self.tracing.context.get();
            let context = Context::new(context.pid(), context.phase(), Context::END, 0);
            ring.add(|| Change { tick: self.ledger.clock.now(), event: NOT_WAITING, context });
        }
    }

    fn context(&self, account: Account) -> Context {
        let (pid, phase) = (self.slot.owner().map_or(0, |owner| owner.pid), account.phase());
        let flags = if account.handle() == Handle::UNNAMED { Context::UNNAMED } else { 0 };
        Context::new(pid, phase, flags, self.slot.handles.statement(account.handle()).in_row(phase).queryid)
    }
}
