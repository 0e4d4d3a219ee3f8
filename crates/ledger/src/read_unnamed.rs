//! The waits of statements that have no id yet, as history sees them.

use std::collections::BTreeMap;

use crate::account::Handle;
use crate::amount::{Amount, Ticks};
use crate::key::{Cause, Key, Statement};
use crate::ledger::Ledger;
use crate::slot::{Running, Slot};
use crate::sync::Patience;

pub(crate) struct Unnamed {
    pub serial: u64,
    /// Has no id of its own.
    pub statement: Statement,
    pub amounts: Vec<((Key, Cause), Amount)>,
}

impl Ledger<'_> {
    /// For one reader only. Each slot's index, the name that its last watched statement got, and its present one.
    pub(crate) fn unnamed(&self) -> impl Iterator<Item = (usize, Option<(u64, Statement)>, Option<Unnamed>)> {
        let mut patience = Patience::new();
        self.slots.iter().enumerate().filter(|(_, slot)| !slot.is_unused()).map(move |(index, slot)| {
            let before = slot.running(&mut patience);
            // In between: an earlier one has been named by now, and this one is not yet watched.
            let named = slot.handles.last_named();
            (index, named, before.and_then(|before| self.watch(index, slot, before, &mut patience)))
        })
    }

    fn watch(&self, index: usize, slot: &Slot, before: Running, patience: &mut Patience) -> Option<Unnamed> {
        let (serial, statement) = before.unnamed?;
        let (epoch, now) = (self.epoch(), self.clock.now());
        let cells = slot.cells.unnamed().filter(|_| before.epoch == epoch);
        let mut totals: BTreeMap<(Key, Cause), Amount<Ticks>> = BTreeMap::new();
        cells.for_each(|(key, cause, charge)| *totals.entry((key, cause)).or_default() += charge.total);
        slot.handles.watch(serial);
        let moment = |running: &Running| (running.unnamed, running.since, running.opened, running.epoch);
        slot.running(patience).filter(|after| moment(after) == moment(&before))?;
        for part in self.unsettled(index, before, epoch, now).filter(|_| before.handle == Handle::UNNAMED) {
            *totals.entry((part.key.key, part.detail.1)).or_default() += part.charge.total;
        }
        let amounts = totals.into_iter().map(|(key, total)| (key, self.amount(total)));
        Some(Unnamed { serial, statement, amounts: amounts.collect() })
    }
}
