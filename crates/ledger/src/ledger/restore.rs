//! Adds what an earlier ledger held to one that nobody else uses yet.

use super::layout::Ledger;
use crate::model::{Amount, Charge, EventKey, StatementRow, Ticks};
use crate::shared::RowKey;
use crate::sync::Relaxed;

impl Ledger<'_> {
    pub fn restore_total(&self, key: EventKey, amount: Amount) {
        self.header.directory.add(key, self.epoch(), self.in_ticks(amount));
    }

    pub fn restore_histogram(&self, event: u32, counts: &[u64]) {
        let buckets = self.header.directory.buckets(event, self.epoch());
        buckets.iter().zip(counts).for_each(|(bucket, &count)| _ = bucket.fetch_add(count, Relaxed));
    }

    /// A table that is too small keeps the heaviest rows if they come last.
    pub fn restore_row(&self, row: &StatementRow) {
        let (key, epoch) = (row.key, self.epoch());
        let charge =
            Charge { total: self.in_ticks(row.amount), max_ticks: self.clock.ticks(row.max_micros) as u64 };
        match row.statement {
            Some(statement) => {
                if let Some(id) = self.table.add(&RowKey { statement, key, epoch }, charge) {
                    self.table.set_created(id, row.created);
                }
            }
            None => self.header.directory.add_evicted(key, epoch, charge),
        }
    }

    pub fn restore_evictions(&self, evictions: u64) {
        self.table.header.evictions.of(self.epoch()).fetch_add(evictions, Relaxed);
    }

    fn in_ticks(&self, amount: Amount) -> Amount<Ticks> {
        Amount { calls: amount.calls, time: self.clock.ticks(amount.time) }
    }
}
