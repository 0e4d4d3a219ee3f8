//! The view by statement: each row, plus what cells hold for it.
//!
//! All cells are read first, and the rows one by one afterwards. So the caller's code, which may take long or never return,
//! holds nobody up. If a cell's row has been evicted, its finished waits count as evicted too, and what is in progress gets a
//! new row. The recorder does the same when it flushes that cell.

use std::collections::{BTreeMap, BTreeSet, TryReserveError};
use std::ops::ControlFlow;

use super::unflushed::{Unflushed, read_unflushed, read_without};
use crate::ledger::Ledger;
use crate::model::{Amount, Charge, Epoch, EventKey, Phase, StatementRow, Ticks};
use crate::shared::{RowKey, RowReading};
use crate::slot::Alert;
use crate::sync::{Acquire, Relaxed, RetryBudget, SeqCst, fence};

/// The visitor is called at least once for this many positions of the table, whether or not they hold rows.
const POSITIONS_PER_BATCH: usize = 1024;

/// Why a reading ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupted {
    /// The visitor asked for it.
    Stopped,
    /// What was visited is from before the reset.
    Reset,
    OutOfMemory,
}

impl From<TryReserveError> for Interrupted {
    fn from(_: TryReserveError) -> Self {
        Self::OutOfMemory
    }
}

/// One reading of the table.
struct Scan<'a> {
    ledger: &'a Ledger<'a>,
    epoch: Epoch,
    retries: RetryBudget,
    /// In the order of their rows.
    parts: Vec<Unflushed<'a>>,
    evicted: BTreeMap<EventKey, Charge>,
}

impl Ledger<'_> {
    pub fn evictions(&self) -> u64 {
        self.table.header.evictions.of(self.epoch()).load(Relaxed)
    }

    /// Visits everything since the last reset whose statement is known, waits in progress included,
    /// in batches that may be empty. Evicted rows come last. A key comes once, unless it gets a new
    /// row meanwhile; no amount ever comes twice.
    pub fn statements(
        &self,
        mut visit: impl FnMut(&[StatementRow]) -> ControlFlow<()>,
    ) -> Result<(), Interrupted> {
        let mut scan = Scan::begin(self)?;
        let epoch = scan.epoch;
        let mut deliver = |batch: &mut Vec<StatementRow>| {
            fence(Acquire);
            if self.epoch() != epoch {
                return Err(Interrupted::Reset);
            }
            batch.retain(|row| !row.amount.is_zero());
            let flow = visit(batch);
            batch.clear();
            flow.continue_value().ok_or(Interrupted::Stopped)
        };
        // Two processes can make two rows for one key. The later ones are merged into the first.
        let (mut batch, mut merged) = (Vec::new(), BTreeSet::new());
        for index in 0..self.table.rows.len() {
            if let Some(mut row) = (!merged.remove(&index)).then(|| scan.row(index)).flatten() {
                let key = row.key;
                let (mut shown, mut ticks) = self.statement_row(row);
                for other in self.table.find(&key).map(|other| other.id.index).filter(|&other| other > index)
                {
                    if let Some(other) =
                        scan.row(other).filter(|other| other.key == key && merged.insert(other.id.index))
                    {
                        row.charge.merge(other.charge);
                        let (other, other_ticks) = self.statement_row(other);
                        shown.amount += other.amount;
                        // Each row was rounded down, and their fractions may add up to a microsecond.
                        ticks += other_ticks;
                        shown.amount.time = shown.amount.time.max(self.clock.wide_micros(ticks));
                        shown.max_micros = shown.max_micros.max(other.max_micros);
                    }
                }
                match self.header.directory.resolve(key.key) {
                    same if same == key.key => try_extend(&mut batch, [shown])?,
                    _ => scan.add_evicted(key.key, row.charge),
                }
            }
            if (index + 1).is_multiple_of(POSITIONS_PER_BATCH) {
                deliver(&mut batch)?;
            }
        }
        let evicted = scan.evicted.into_iter().map(|(key, charge)| StatementRow {
            statement: None,
            key,
            amount: self.clock.in_micros(charge.total),
            max_micros: self.clock.micros(charge.max_ticks),
            created: 0,
        });
        try_extend(&mut batch, evicted)?;
        deliver(&mut batch)
    }

    /// All of [`Self::statements`] in one list, for tests. It is empty if a reset interrupts it.
    pub fn all_statements(&self) -> Vec<StatementRow> {
        let mut rows = Vec::new();
        let keep = |batch: &[StatementRow]| {
            rows.extend(batch);
            ControlFlow::Continue(())
        };
        self.statements(keep).map(|()| rows).unwrap_or_default()
    }

    /// Converts a row for the view, and also gives its time before rounding. No figure is ever less than an earlier reader has shown.
    fn statement_row(&self, row: RowReading) -> (StatementRow, Ticks) {
        let Amount { calls, time } = self.clock.in_micros(row.charge.total);
        let ticks = row.charge.total.time.try_into().unwrap_or(u64::MAX);
        let found = [calls, time, self.clock.micros(row.charge.max_ticks), ticks];
        let most @ [calls, time, max_micros, ticks] = std::array::from_fn(|at| found[at].max(row.shown[at]));
        if most != row.shown {
            self.table.raise_shown(row.id, most);
        }
        let (statement, key) = (Some(row.key.statement), row.key.key);
        let amount = Amount { calls, time };
        (StatementRow { statement, key, amount, max_micros, created: row.created }, ticks.into())
    }
}

impl<'a> Scan<'a> {
    /// Reads the cells, and then the evicted totals. In this order a row that is evicted meanwhile is missed once, and never counted twice.
    fn begin(ledger: &'a Ledger<'a>) -> Result<Self, TryReserveError> {
        let (epoch, now) = (ledger.epoch(), ledger.clock.now());
        let mut scan =
            Self { ledger, epoch, retries: RetryBudget::new(), parts: Vec::new(), evicted: BTreeMap::new() };
        let (mut in_slot, mut without_row) = (Vec::new(), Vec::new());
        let has_row = |part: &Unflushed| part.row.is_some_and(|id| ledger.table.holds(id));
        let is_tracked = |part: &Unflushed| part.key.phase != Phase::Untracked && !part.is_unnamed;
        for slot in ledger.used_slots() {
            let mut state = read_unflushed(slot, (epoch, now), &mut scan.retries, &mut in_slot);
            let has_orphans =
                in_slot.iter().any(|part| is_tracked(part) && part.row.is_some() && !has_row(part));
            if has_orphans {
                // On the fast path, the recorder would not notice that what is in progress needs a new row.
                slot.alert(Alert::Eviction);
                fence(SeqCst);
                state = read_unflushed(slot, (epoch, now), &mut scan.retries, &mut in_slot);
            }
            for mut part in in_slot.drain(..).filter(is_tracked) {
                // Without the alert, a row that has been evicted just now gets no successor in this reading.
                if has_row(&part) || part.row.is_some() && !has_orphans {
                    try_extend(&mut scan.parts, [part])?;
                    continue;
                }
                let open = if part.row.is_some() { part.open } else { part.charge.total };
                let state = state.filter(|_| !part.open.is_zero());
                let row = state.and_then(|state| {
                    ledger.table.find_or_insert(&RowKey::new(state.statement, part.key, epoch))
                });
                if row.is_some() {
                    let mut in_new_row = part;
                    (in_new_row.row, in_new_row.charge) = (row, Charge::single(open.calls, open.time as u64));
                    try_extend(&mut scan.parts, [in_new_row])?;
                    part.charge.total = part.charge.total.saturating_sub(open);
                    part.charge.max_ticks = part.charge.max_ticks.min(part.charge.total.time as u64);
                }
                try_extend(&mut without_row, [part])?;
            }
        }
        scan.parts.sort_unstable_by_key(|part| part.row.map(|id| id.index));
        let evicted = read_without(&mut without_row, &mut scan.retries, || {
            Vec::from_iter(ledger.header.directory.totals(epoch).map(|(key, _, evicted)| (key, evicted)))
        });
        for (key, charge) in evicted.into_iter().chain(without_row.iter().map(|part| (part.key, part.charge)))
        {
            scan.add_evicted(key, charge);
        }
        Ok(scan)
    }

    /// The row at `index`, with what cells hold for it.
    fn row(&mut self, index: usize) -> Option<RowReading> {
        let position = |part: &Unflushed| part.row.map_or(0, |id| id.index);
        let first = self.parts.partition_point(|part| position(part) < index);
        let mut parts =
            Vec::from_iter(self.parts[first..].iter().copied().take_while(|part| position(part) == index));
        let row = read_without(&mut parts, &mut self.retries, || self.ledger.table.read(index));
        let mut row = row.filter(|row| row.key.epoch == self.epoch)?;
        parts.iter().filter(|part| part.row == Some(row.id)).for_each(|part| row.charge.merge(part.charge));
        Some(row)
    }

    fn add_evicted(&mut self, key: EventKey, charge: Charge) {
        if !charge.total.is_zero() {
            self.evicted.entry(self.ledger.header.directory.resolve(key)).or_default().merge(charge);
        }
    }
}

/// Makes a shortage of memory an error, where `extend` would end the process.
fn try_extend<T>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> Result<(), TryReserveError> {
    items.into_iter().try_for_each(|item| list.try_reserve(1).map(|()| list.push(item)))
}
