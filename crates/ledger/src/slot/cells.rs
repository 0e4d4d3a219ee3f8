//! A slot's share of the rows. A *cell* collects one event of one account, and knows the
//! counter and the histogram that go with it, so one search finds all that a wait needs.
//!
//! Short waits collect in a cell, which costs no shared cache line. When it is full, or its place
//! is needed, it moves to its row. Cells pass from one owner of the slot to the next.

use super::chains::Chains;
use super::place::{CELLS, Place};
use crate::account::Account;
use crate::amount::{Amount, Charge};
use crate::key::{Cause, Key, Origin};
use crate::rows::RowId;
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Own, Relaxed, Release, bump, cold_path, sized};

/// The last so many are for the statement that has no id yet. Its further events go to id 0.
const UNNAMED_CELLS: usize = sized(24, 1);
const FIRST_UNNAMED: usize = CELLS - UNNAMED_CELLS;

/// What a cell collects for.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    Row {
        index: usize,
        tag: u32,
        origin: Origin,
    },
    Unnamed(Cause),
    /// Statements are not tracked.
    Nothing,
}

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Cell {
    /// Masked, so that the quick way does not find it, if the place has no cell or the row is known to be gone.
    account: AtomicU32,
    event: AtomicU32,
    place: AtomicU32,
    /// The row's index and its tag, or else an index beyond all rows and 0.
    row: AtomicU32,
    tag: AtomicU32,
    /// The key's kind of process and phase.
    kind: AtomicU32,
    calls: AtomicU64,
    /// Counts ticks down from `limit`.
    room: AtomicU64,
    limit: AtomicU64,
    max_ticks: AtomicU64,
    /// The origin, or the cause if its statement has no id yet.
    detail: AtomicU64,
}

/// A cell at one moment.
pub(crate) struct CellImage {
    pub id: RowId,
    pub key: Key,
    pub origin: Origin,
    pub charge: Charge,
}

impl Cell {
    #[inline(always)]
    pub fn place(&self) -> Place {
        Place(self.place.own())
    }

    /// Whether its row is still there.
    #[inline(always)]
    pub fn is_current(&self, tags: &[AtomicU32]) -> bool {
        tags.get(self.row.load(Relaxed) as usize)
            .is_none_or(|tag| tag.load(Relaxed) == self.tag.load(Relaxed))
    }

    #[inline(always)]
    pub fn has_room(&self, ticks: u64) -> bool {
        ticks <= self.room.own()
    }

    /// It must have room.
    #[inline(always)]
    pub fn add(&self, calls: u64, ticks: u64) {
        self.count(calls);
        self.room.store(self.room.load(Relaxed).wrapping_sub(ticks), Relaxed);
        self.lengthen(ticks);
    }

    #[inline(always)]
    pub fn count(&self, calls: u64) {
        if calls != 0 {
            bump(&self.calls, calls);
        }
    }

    /// Makes room, unless it has a row to move to instead.
    pub fn stretch(&self, ticks: u64, room: u64) -> bool {
        let has_no_row = self.tag.load(Relaxed) == 0;
        if has_no_row {
            let held = self.limit.load(Relaxed).wrapping_sub(self.room.load(Relaxed));
            self.limit.store(held.wrapping_add(ticks).wrapping_add(room), Relaxed);
            self.room.store(room.wrapping_add(ticks), Relaxed);
        }
        has_no_row
    }

    #[inline(always)]
    fn lengthen(&self, ticks: u64) {
        if ticks > self.max_ticks.own() {
            cold_path();
            self.max_ticks.store(ticks, Relaxed);
        }
    }

    pub fn account(&self) -> Account {
        Account::unmasked(self.account.load(Relaxed))
    }

    /// Empties it for the same account and event with another origin, and gives what must move to its row.
    pub fn take(&self, origin: Origin) -> Option<CellImage> {
        let contents = self.image();
        [&self.calls, &self.max_ticks].into_iter().for_each(|word| word.store(0, Relaxed));
        self.room.store(self.limit.load(Relaxed), Relaxed);
        self.detail.store(origin.0, Relaxed);
        contents
    }

    fn hash(&self) -> u8 {
        hash(self.account().0, self.event.own())
    }

    fn read(&self) -> (Key, Charge) {
        let ticks = self.limit.load(Relaxed).saturating_sub(self.room.load(Relaxed));
        let total = Amount::of_ticks(self.calls.load(Relaxed), ticks);
        let key = u64::from(self.kind.load(Relaxed)) << 32 | u64::from(self.event.load(Relaxed));
        (Key::unpack(key), Charge { total, max_ticks: self.max_ticks.load(Relaxed) })
    }

    /// `None` if it has no row, or nothing for it.
    fn image(&self) -> Option<CellImage> {
        let tag = Some(self.tag.load(Acquire)).filter(|&tag| tag != 0)?;
        let (id, (key, charge)) = (RowId::tagged(self.row.load(Relaxed) as usize, tag), self.read());
        let origin = Origin(self.detail.load(Relaxed));
        (!charge.total.is_zero()).then_some(CellImage { id, key, origin, charge })
    }
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Cells {
    cells: Array<Cell, CELLS>,
    chains: Chains<CELLS>,
    unnamed_count: AtomicU32,
    /// How many cells have been given out since the last reset. They are taken in turn.
    turns: AtomicU64,
}

impl Cells {
    pub fn find(&self, account: Account, event: u32) -> Option<&Cell> {
        self.chains.find(hash(account.0, event), &self.cells, |cell| {
            cell.account() == account && cell.event.own() == event
        })
    }

    /// One whose place has a cell.
    #[inline(always)]
    pub(super) fn find_ready(&self, account: Account, event: u32) -> Option<&Cell> {
        self.chains.find(hash(account.0, event), &self.cells, |cell| {
            cell.account.own() == account.0 && cell.event.own() == event
        })
    }

    /// The indexes of those that are ready, although their rows are gone.
    pub(super) fn orphans(&self, tags: &[AtomicU32]) -> impl Iterator<Item = usize> {
        let is_orphan =
            move |cell: &Cell| cell.account.load(Relaxed) == cell.account().0 && !cell.is_current(tags);
        (1..).zip(self.with_rows()).filter_map(move |(index, cell)| is_orphan(cell).then_some(index))
    }

    pub(super) fn make_unready(&self, index: usize) {
        self.cells[index].account.store(self.cells[index].account().masked(), Relaxed);
    }

    #[inline(always)]
    pub(super) fn get(&self, place: Place) -> Option<&Cell> {
        self.cells.get(place.cell())
    }

    /// The index of the cell that they have, or else of the one to give them.
    pub fn choose(&self, account: Account, event: u32, target: Target) -> Option<usize> {
        match (self.find(account, event), target) {
            (_, Target::Unnamed(_)) => {
                let count = self.unnamed_count.load(Relaxed);
                ((count as usize) < UNNAMED_CELLS).then_some(())?;
                self.unnamed_count.store(count + 1, Release);
                Some(FIRST_UNNAMED + count as usize)
            }
            (Some(cell), _) => self.cells.element_offset(cell),
            (None, _) => {
                bump(&self.turns, 1);
                Some(1 + (self.turns.load(Relaxed) - 1) as usize % (FIRST_UNNAMED - 1))
            }
        }
    }

    pub fn nth(&self, index: usize) -> &Cell {
        &self.cells[index]
    }

    /// What must move to its row before the cell is bound anew.
    pub fn contents(&self, index: usize) -> Option<CellImage> {
        self.cells[index].image()
    }

    /// Empties a cell for another use, in which it holds up to `limit` ticks. One for a cause is not found by its event.
    pub fn bind(
        &self,
        index: usize,
        (account, key): (Account, Key),
        place: Place,
        target: Target,
        limit: u64,
    ) -> &Cell {
        let place = if place.is_whole() { place.with_cell(index as u8) } else { place };
        let cell = &self.cells[index];
        self.chains.unlink(cell.hash(), index);
        let (row, tag, detail) = match target {
            Target::Row { index, tag, origin } => (index as u32, tag, origin.0),
            Target::Unnamed(cause) => (u32::MAX, 0, cause.0),
            Target::Nothing => (u32::MAX, 0, 0),
        };
        [&cell.calls, &cell.max_ticks].into_iter().for_each(|word| word.store(0, Relaxed));
        [&cell.room, &cell.limit].into_iter().for_each(|word| word.store(limit, Relaxed));
        cell.kind.store((key.pack() >> 32) as u32, Relaxed);
        cell.event.store(key.event, Relaxed);
        cell.detail.store(detail, Relaxed);
        cell.place.store(place.0, Relaxed);
        cell.row.store(row, Relaxed);
        cell.account.store(if place.is_whole() { account.0 } else { account.masked() }, Relaxed);
        cell.tag.store(tag, Release);
        if !matches!(target, Target::Unnamed(cause) if cause != Cause::NONE) {
            self.chains.link(cell.hash(), index);
        }
        cell
    }

    /// Leaves each what it holds, but none will be found again.
    pub fn retire_all(&self) {
        self.chains.clear();
    }

    /// Drops what they hold too.
    pub fn clear(&self) {
        self.retire_all();
        self.with_rows().for_each(|cell| cell.tag.store(0, Relaxed));
        self.turns.store(0, Relaxed);
        self.unnamed_count.store(0, Relaxed);
    }

    pub fn images(&self) -> impl Iterator<Item = CellImage> {
        self.with_rows().filter_map(Cell::image)
    }

    pub fn unnamed(&self) -> impl Iterator<Item = (Key, Cause, Charge)> {
        self.without_rows().map(|cell| (cell.read().0, Cause(cell.detail.load(Relaxed)), cell.read().1))
    }

    pub fn find_unnamed(&self, key: Key, cause: Cause) -> Option<&Cell> {
        self.without_rows().find(|cell| cell.read().0 == key && cell.detail.load(Relaxed) == cause.0)
    }

    pub fn drop_unnamed(&self) {
        for index in (FIRST_UNNAMED..CELLS).take(self.unnamed_count.swap(0, Relaxed) as usize) {
            self.chains.unlink(self.cells[index].hash(), index);
        }
    }

    fn without_rows(&self) -> impl Iterator<Item = &Cell> {
        self.cells[FIRST_UNNAMED..].iter().take(self.unnamed_count.load(Acquire) as usize)
    }

    fn with_rows(&self) -> impl Iterator<Item = &Cell> {
        self.cells[1..FIRST_UNNAMED].iter().take(self.turns.load(Relaxed) as usize)
    }
}

/// The high byte of an event is its class, and the low bits of both tell the most.
#[inline(always)]
fn hash(account: u32, event: u32) -> u8 {
    (event.wrapping_add(account).wrapping_mul(0x9e37_79b9) >> 24) as u8
}
