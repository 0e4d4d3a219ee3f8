//! Adding up rows, cells and what is running.
//!
//! Rows that a cell or something running belongs to are *busy*. They are read first, at once,
//! under an announcement. Any other row is whole by itself, and is read when its turn comes.
//! So the caller's code, which may take long or never return, runs with nothing announced.

use std::collections::{BTreeMap, BTreeSet, TryReserveError};
use std::ops::ControlFlow;

use foldhash::HashSet;

use crate::account::Handle;
use crate::amount::{Amount, Charge, Ticks};
use crate::epoch::Epoch;
use crate::key::{Cause, Detail, Key, NOT_WAITING, Phase, Statement};
use crate::ledger::Ledger;
use crate::rows::{RowId, RowImage, RowKey};
use crate::shares::Part;
use crate::slot::{CellImage, Running};
use crate::sync::{Acquire, Patience, Relaxed, fence};

/// A visitor is called at least once for this many places, whether or not they hold rows.
const PLACES_PER_BATCH: usize = 1024;

/// Why a reading ended early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The visitor asked for it.
    Stopped,
    /// What was visited is from before the reset.
    Reset,
    OutOfMemory,
}

impl From<TryReserveError> for Cut {
    fn from(_: TryReserveError) -> Self {
        Self::OutOfMemory
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatementRow {
    /// `None` for the sum of evicted rows.
    pub statement: Option<Statement>,
    pub key: Key,
    pub amount: Amount,
    /// The part of `amount` that has not ended.
    pub running: Amount,
    pub max_micros: u64,
    /// Microseconds since 1970; 0 for evicted rows.
    pub created: u64,
}

/// A wait, or a stretch of not waiting, that no cell or row holds yet.
pub(crate) struct Unsettled {
    slot: usize,
    opened: u64,
    since: u64,
    pub key: RowKey,
    pub detail: Detail,
    pub charge: Charge,
}

impl Unsettled {
    fn persists(&self, now: &Running) -> bool {
        match self.key.key.event {
            NOT_WAITING => {
                now.opened == self.opened && now.not_waiting.is_some_and(|open| open.key == self.key.key)
            }
            _ => now.since == self.since && now.wait.is_some_and(|open| open.key == self.key.key),
        }
    }
}

/// A row with all that belongs to it.
#[derive(Clone, Copy)]
struct WholeRow {
    image: RowImage,
    running: Amount<Ticks>,
}

impl WholeRow {
    fn of(image: RowImage) -> Self {
        Self { image, running: Amount::default() }
    }

    /// Takes in another row for the same key.
    fn merge(&mut self, other: Self) {
        self.image.charge.merge(other.image.charge);
        self.image.floors = std::array::from_fn(|at| self.image.floors[at].max(other.image.floors[at]));
        self.running += other.running;
    }
}

/// All that cannot be read row by row.
#[derive(Default)]
struct Snapshot {
    /// In the order of their places.
    busy: Vec<WholeRow>,
    /// The keys of what was running.
    running: HashSet<RowKey>,
    evicted: BTreeMap<Key, Charge>,
}

impl Snapshot {
    fn search(&self, index: usize) -> Option<usize> {
        self.busy.binary_search_by_key(&index, |row| row.image.id.index).ok()
    }

    fn at(&self, index: usize) -> Option<WholeRow> {
        self.search(index).map(|position| self.busy[position])
    }

    fn position(&self, id: RowId) -> Option<usize> {
        self.search(id.index).filter(|&position| self.busy[position].image.id == id)
    }
}

/// Makes a shortage of memory an error, where `extend` would end the process.
fn try_extend<T>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> Result<(), TryReserveError> {
    items.into_iter().try_for_each(|item| list.try_reserve(1).map(|()| list.push(item)))
}

impl Ledger<'_> {
    pub fn evictions(&self) -> u64 {
        self.table.header.evictions.of(self.epoch()).load(Relaxed)
    }

    /// Visits everything since the last reset whose statement is known, waits in progress included,
    /// in batches that may be empty. Evicted rows come last. A key comes once, unless it gets a new
    /// row meanwhile; no amount ever comes twice.
    pub fn statements(&self, visit: impl FnMut(&[StatementRow]) -> ControlFlow<()>) -> Result<(), Cut> {
        self.read_rows(None, visit)
    }

    /// The same as a list, for which there may not be memory.
    pub fn all_statements(&self) -> Result<Vec<StatementRow>, Cut> {
        self.list_rows(None, |_| true)
    }

    /// For one reader only, `parts` gets what slots hold for those rows, and empties the breakdown.
    pub(crate) fn list_rows(
        &self,
        parts: Option<&mut Vec<Part>>,
        mut is_wanted: impl FnMut(&StatementRow) -> bool,
    ) -> Result<Vec<StatementRow>, Cut> {
        let mut rows = Vec::new();
        let read = self.read_rows(parts, |batch| {
            match try_extend(&mut rows, batch.iter().copied().filter(&mut is_wanted)) {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            }
        });
        read.map(|()| rows).map_err(|cut| if cut == Cut::Stopped { Cut::OutOfMemory } else { cut })
    }

    fn read_rows(
        &self,
        parts: Option<&mut Vec<Part>>,
        mut visit: impl FnMut(&[StatementRow]) -> ControlFlow<()>,
    ) -> Result<(), Cut> {
        let (table, epoch) = (&self.table, self.epoch());
        let mut deliver = |batch: &mut Vec<StatementRow>| {
            fence(Acquire);
            if self.epoch() != epoch {
                return Err(Cut::Reset);
            }
            batch.retain(|row| !row.amount.is_zero());
            let flow = visit(batch);
            batch.clear();
            flow.continue_value().ok_or(Cut::Stopped)
        };
        let mut snapshot = self.snapshot(epoch, parts)?;
        let mut evicted = std::mem::take(&mut snapshot.evicted);
        let mut busy = snapshot.busy.iter().peekable();
        // A row that came after the snapshot may hold what that has as running.
        let quiet = |image: RowImage| {
            (image.key.epoch == epoch && !snapshot.running.contains(&image.key)).then(|| WholeRow::of(image))
        };
        // Further rows for a key that has been visited.
        let (mut batch, mut merged) = (Vec::new(), BTreeSet::new());
        for index in 0..table.rows.len() {
            let row = (busy.next_if(|row| row.image.id.index == index).copied())
                .or_else(|| table.image(index).and_then(quiet));
            let is_merged = merged.remove(&index);
            if let Some(mut row) = row.filter(|_| !is_merged) {
                let key = row.image.key;
                for other in table.find(&key).filter(|other| other.id.index > index) {
                    let other = snapshot.at(other.id.index).or_else(|| quiet(other));
                    if let Some(other) = other.filter(|other| other.image.key == key)
                        && merged.insert(other.image.id.index)
                    {
                        row.merge(other);
                    }
                }
                match self.header.directory.resolve(key.key) {
                    same if same == key.key => try_extend(&mut batch, [self.statement_row(row)])?,
                    forgotten => evicted.entry(forgotten).or_default().merge(row.image.charge),
                }
            }
            if (index + 1).is_multiple_of(PLACES_PER_BATCH) {
                deliver(&mut batch)?;
            }
        }
        let evicted = evicted.into_iter().map(|(key, charge)| StatementRow {
            statement: None,
            key,
            amount: self.amount(charge.total),
            running: Amount::default(),
            max_micros: self.clock.micros(charge.max_ticks),
            created: 0,
        });
        try_extend(&mut batch, evicted)?;
        deliver(&mut batch)
    }

    fn snapshot(&self, epoch: Epoch, mut parts: Option<&mut Vec<Part>>) -> Result<Snapshot, TryReserveError> {
        let (table, directory) = (&self.table, &self.header.directory);
        let mut patience = Patience::new();
        let (_announcement, now) = (self.announce(&mut patience), self.clock.now());
        let (mut slots, mut unsettled) = (Vec::new(), Vec::new());
        for (index, slot) in self.slots.iter().enumerate().filter(|(_, slot)| !slot.is_unused()) {
            if patience.retry(|| (!slot.is_moving()).then_some(())).is_some() {
                try_extend(&mut slots, [index])?;
                if let Some(running) =
                    slot.running(&mut patience).filter(|running| running.handle != Handle::UNNAMED)
                {
                    try_extend(&mut unsettled, self.unsettled(index, running, epoch, now))?;
                }
            }
        }
        // The row is where the floor goes, and what counts against the limit.
        unsettled.iter().for_each(|part| _ = table.find_or_insert(&part.key));

        // In this order, a row that is evicted meanwhile is missed once, and never counted twice.
        let mut snapshot = Snapshot::default();
        for (key, _, charge) in directory.totals(epoch).filter(|(.., charge)| !charge.total.is_zero()) {
            snapshot.evicted.entry(key).or_default().merge(charge);
        }
        fence(Acquire);

        // Of several looks at one place or one slot, the last counts.
        let (mut looks, mut cells) = (Vec::new(), BTreeMap::<usize, Vec<CellImage>>::new());
        let look = |looks: &mut Vec<(usize, RowImage)>, image| try_extend(looks, [(looks.len(), image)]);
        let mut look_at_slot = |looks: &mut Vec<(usize, RowImage)>, slot: usize| {
            let images = cells.entry(slot).or_default();
            images.clear();
            if self.slots[slot].epoch() == epoch {
                self.slots[slot].alert_to_evictions(table.tags);
                try_extend(images, self.slots[slot].cells.images())?;
            }
            images.iter().filter_map(|cell| table.image(cell.id.index)).try_for_each(|row| look(looks, row))
        };
        unsettled.iter().flat_map(|part| table.find(&part.key)).try_for_each(|row| look(&mut looks, row))?;
        slots.into_iter().try_for_each(|slot| look_at_slot(&mut looks, slot))?;
        // What ended meanwhile may or may not have been seen where it went, so look there again.
        let mut drained = Vec::new();
        loop {
            if parts.is_some() {
                self.header.breakdown.drain(&mut drained, &mut patience)?;
            }
            fence(Acquire);
            let (mut ended, has_ended) = (Vec::new(), |part: &mut Unsettled| {
                !self.slots[part.slot].running(&mut patience).is_some_and(|now| part.persists(&now))
            });
            try_extend(&mut ended, unsettled.extract_if(.., has_ended))?;
            if ended.is_empty() {
                break;
            }
            for part in ended {
                table.find(&part.key).try_for_each(|row| look(&mut looks, row))?;
                look_at_slot(&mut looks, part.slot)?;
            }
        }
        looks.sort_unstable_by_key(|&(turn, row)| (row.id.index, usize::MAX - turn));
        looks.dedup_by_key(|(_, row)| row.id.index);
        let current = looks.into_iter().filter(|(_, row)| row.key.epoch == epoch);
        try_extend(&mut snapshot.busy, current.map(|(_, row)| WholeRow::of(row)))?;

        let mut note = |key: RowKey, detail, total, is_settled| {
            let part = Part { row: (key.statement, key.key), detail, total, is_settled };
            parts.as_mut().map_or(Ok(()), |parts| try_extend(parts, [part]))
        };
        for (id, detail, total) in drained {
            if let Some(row) = table.image(id.index).filter(|row| row.id == id && row.key.epoch == epoch) {
                note(row.key, detail, total, true)?;
            }
        }
        for cell in cells.into_values().flatten() {
            match snapshot.position(cell.id) {
                Some(position) => {
                    let row = &mut snapshot.busy[position].image;
                    row.charge.merge(cell.charge);
                    note(row.key, (cell.origin, Cause::NONE), cell.charge.total, false)?;
                }
                None => snapshot.evicted.entry(directory.resolve(cell.key)).or_default().merge(cell.charge),
            }
        }
        snapshot.running.try_reserve(unsettled.len())?;
        for part in unsettled {
            snapshot.running.insert(part.key);
            if let Some(position) = table.find(&part.key).find_map(|row| snapshot.position(row.id)) {
                snapshot.busy[position].image.charge.merge(part.charge);
                snapshot.busy[position].running += part.charge.total;
                note(part.key, part.detail, part.charge.total, false)?;
            }
        }
        Ok(snapshot)
    }

    fn statement_row(&self, WholeRow { image, running }: WholeRow) -> StatementRow {
        let [calls, micros, max_micros] = self.shown(image.id, image.charge, image.floors);
        StatementRow {
            statement: Some(image.key.statement),
            key: image.key.key,
            amount: Amount { calls, time: micros },
            running: self.amount(running),
            max_micros,
            created: image.created,
        }
    }

    /// Never less than any reader has shown for the row.
    fn shown(&self, id: RowId, charge: Charge, floors: [u64; 3]) -> [u64; 3] {
        let Amount { calls, time: micros } = self.amount(charge.total);
        let sums = [calls, micros, self.clock.micros(charge.max_ticks)];
        let shown = std::array::from_fn(|index| sums[index].max(floors[index]));
        if shown != floors {
            self.table.raise_floors(id, shown);
        }
        shown
    }

    pub(crate) fn unsettled(
        &self,
        slot: usize,
        running: Running,
        epoch: Epoch,
        now: u64,
    ) -> impl Iterator<Item = Unsettled> {
        let Running { opened, since, statement, .. } = running;
        let is_current = running.epoch == epoch;
        let wait = running.wait.map(|wait| {
            let counts = is_current && !wait.place.spans_reset();
            (wait, counts, wait.ticks(epoch.start()))
        });
        let not_waiting = (running.not_waiting)
            .map(|open| (open, false, if is_current { running.erased } else { open.ticks(epoch.start()) }));
        let tracked =
            wait.into_iter().chain(not_waiting).filter(|(open, ..)| open.key.phase != Phase::Untracked);
        tracked.map(move |(open, counts, erased)| {
            let charge = Charge::single(counts.into(), open.ticks(now).saturating_sub(erased));
            let cause = if open.key.event == NOT_WAITING { Cause::NONE } else { running.cause };
            let (key, detail) = (RowKey::new(statement, open.key, epoch), (statement.origin, cause));
            Unsettled { slot, opened, since, key, detail, charge }
        })
    }
}
