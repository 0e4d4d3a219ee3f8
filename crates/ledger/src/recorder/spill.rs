//! The waits of a signal handler that has interrupted an update. They go to the directory, so
//! they count everywhere but under their process, and their time appears when they end.

use super::state::{Attachment, Mode};
use crate::amount::Charge;
use crate::histogram::bucket_of;
use crate::key::{Phase, Statement};
use crate::rows::RowKey;
use crate::sync::Relaxed;

impl Attachment<'_> {
    /// Ends such a wait, if there is one, and begins another unless `value` is 0.
    pub fn spill(&self, mode: Mode, value: u32) {
        let ledger = &self.ledger;
        let (directory, epoch) = (&ledger.header.directory, ledger.epoch());
        let now = if mode.timed { ledger.clock.now() } else { 0 };
        let add = |key: &RowKey, charge: Charge| {
            directory.add(key.key, epoch, charge.total);
            if mode.statements {
                ledger.charge(key, Default::default(), charge);
            }
        };
        if let Some((key, since)) = self.interrupting.take() {
            let ticks = now.saturating_sub(since.max(epoch.start()));
            add(&RowKey { epoch, ..key }, Charge::single(0, ticks));
            if key.epoch == epoch {
                let bucket = bucket_of(ledger.clock.micros(ticks));
                directory.buckets(key.key.event, epoch)[bucket].fetch_add(1, Relaxed);
            }
        }
        if value != 0 {
            let phase = if mode.statements { Phase::Background } else { Phase::Untracked };
            let key = RowKey::new(Statement::NONE, self.key(phase, value), epoch);
            add(&key, Charge::single(1, 0));
            self.interrupting.set(mode.timed.then_some((key, now)));
        }
    }
}
