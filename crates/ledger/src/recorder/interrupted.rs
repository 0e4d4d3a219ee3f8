//! The waits of a signal handler that has interrupted an update. The slot cannot be written then, so they go straight to the
//! shared totals and to history. They count everywhere but under their process, and their time appears when they end.

use super::state::{Attachment, Mode};
use crate::model::{Amount, Cause, Charge, EventKey, HistoryKey, Phase, Statement, Ticks, bucket_of};
use crate::shared::RowKey;
use crate::sync::Relaxed;

impl Attachment<'_> {
    /// Ends such a wait, if there is one, and begins another unless `value` is 0.
    #[cold]
    pub fn record_interrupting(&self, mode: Mode, value: u32) {
        let ledger = &self.ledger;
        let (directory, epoch) = (&ledger.header.directory, ledger.epoch());
        let now = if mode.timed { ledger.clock.now() } else { 0 };
        let add = |key: EventKey, since_reset: Charge, whole: Amount<Ticks>| {
            directory.add(key, epoch, since_reset.total);
            if mode.statements {
                ledger.table.add(&RowKey::new(Statement::NONE, key, epoch), since_reset);
                ledger.send_to_history(HistoryKey::new(key, Statement::NONE, Cause::NONE), whole);
            }
        };
        if let Some((key, since)) = self.interrupting.take() {
            let ticks = now.saturating_sub(since.max(epoch.start()));
            add(key, Charge::single(0, ticks), Amount::of_ticks(0, now.saturating_sub(since)));
            if since >= epoch.start() {
                directory.buckets(key.event, epoch)[bucket_of(ledger.clock.micros(ticks))]
                    .fetch_add(1, Relaxed);
            }
        }
        if value != 0 {
            let key = self.key(if mode.statements { Phase::Background } else { Phase::Untracked }, value);
            add(key, Charge::single(1, 0), Amount::of_ticks(1, 0));
            self.interrupting.set(mode.timed.then_some((key, now)));
        }
    }
}
