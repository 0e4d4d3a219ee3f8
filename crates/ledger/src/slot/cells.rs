//! A slot's cells, and the indexes by which its recorder finds them. Cells pass from one owner of the slot to the next.

use super::cell::{Cell, ColdPart, HotPart};
use super::hash_index::HashIndex;
use crate::model::{Account, Cause, EventKey, HANDLES, Handle, NOT_WAITING};
use crate::sync::{Acquire, Array, AtomicU8, AtomicU64, Own, Relaxed, Release, sized};

/// The cell at index 0 is never used.
const CELLS: usize = sized(204, 4);

#[derive(Default)]
#[repr(C)]
pub(crate) struct Cells {
    /// The cells for running time, by their account, or 0.
    running: Array<AtomicU8, { 4 * HANDLES }>,
    /// The cells for waits.
    by_key: HashIndex<CELLS>,
    /// Counts the cells that were considered for a new key. Cells are reused round-robin, so the oldest goes first.
    turns: AtomicU64,
    hot: Array<HotPart, CELLS>,
    cold: Array<ColdPart, CELLS>,
    by_handle: HashIndex<CELLS>,
    /// Under which hash each cell is in `by_key`. The collector may have changed its cause since.
    hashes: Array<AtomicU8, CELLS>,
}

impl Cells {
    /// The cell whose index the recorder has stored, unless that is 0.
    #[inline(always)]
    pub(super) fn at(&self, index: &AtomicU8) -> Option<Cell<'_>> {
        let index = index.own();
        // SAFETY: the slot stores only 0 and the indexes of cells.
        unsafe { std::hint::assert_unchecked(usize::from(index) < CELLS) };
        (index != 0).then(|| self.nth(index.into()))
    }

    /// For readers. It checks the index, which may come from a torn read.
    pub fn get(&self, index: u8) -> Option<Cell<'_>> {
        (1..CELLS).contains(&index.into()).then(|| self.nth(index.into()))
    }

    /// The cell for an account's running time. The account must be one that has running time.
    #[inline(always)]
    pub fn find_running(&self, account: Account) -> Option<Cell<'_>> {
        self.at(&self.running[account.running_index()])
    }

    #[inline(always)]
    pub fn find_wait(&self, account: Account, event: u32, cause: Cause) -> Option<Cell<'_>> {
        let index = self.by_key.find(
            hash(account, event, cause),
            #[inline(always)]
            |index| self.nth(index).is_for(account, event, cause),
        )?;
        Some(self.nth(index))
    }

    /// The cells of a handle. The caller may free the cell that it was just given.
    pub fn of_handle(&self, handle: Handle) -> impl Iterator<Item = Cell<'_>> {
        self.by_handle.all(handle.index() as u8).map(|index| self.nth(index))
    }

    /// All cells that have ever been used. Some of them may be free.
    pub fn all(&self) -> impl Iterator<Item = Cell<'_>> {
        (1..CELLS).take(self.turns.load(Acquire) as usize).map(|index| self.nth(index))
    }

    /// The oldest cell that `may_take`, for a new key.
    pub fn choose(&self, may_take: impl Fn(Cell) -> bool) -> Option<Cell<'_>> {
        let next = |_| {
            let turn = self.turns.own();
            self.turns.store(turn + 1, Release);
            self.nth(1 + turn as usize % (CELLS - 1))
        };
        (1..CELLS).map(next).find(|&cell| may_take(cell))
    }

    pub fn choose_any_but(&self, spared: Option<Cell>) -> Cell<'_> {
        self.nth(if spared.is_some_and(|cell| cell.index == 1) { 2 } else { 1 })
    }

    /// Gives a free cell its key. Call this inside [`Cell::change`].
    pub fn bind(&self, cell: Cell, account: Account, key: EventKey, cause: Cause) {
        cell.set_key(account, key, cause);
        match key.event {
            NOT_WAITING => self.running[account.running_index()].store(cell.index as u8, Relaxed),
            event => {
                let hash = hash(account, event, cause);
                self.hashes[cell.index].store(hash, Relaxed);
                self.by_key.link(hash, cell.index);
            }
        }
        self.by_handle.link(account.handle().index() as u8, cell.index);
    }

    /// Call this inside [`Cell::change`].
    pub fn free(&self, cell: Cell) {
        match cell.key().event {
            NOT_WAITING => self.running[cell.account().running_index()].store(0, Relaxed),
            _ => self.by_key.unlink(self.hashes[cell.index].own(), cell.index),
        }
        self.by_handle.unlink(cell.account().handle().index() as u8, cell.index);
        cell.clear_key();
    }

    /// For after an update that never ended. No cell is found again, so the caller must retire them all.
    pub fn repair(&self) {
        self.running.iter().for_each(|index| index.store(0, Relaxed));
        self.by_key.clear();
        self.by_handle.clear();
        self.all().for_each(Cell::repair);
    }

    #[inline(always)]
    fn nth(&self, index: usize) -> Cell<'_> {
        Cell { index, hot: &self.hot[index], cold: &self.cold[index] }
    }
}

#[inline(always)]
fn hash(account: Account, event: u32, cause: Cause) -> u8 {
    (event.wrapping_add(account.0).wrapping_add(cause.0 as u32).wrapping_mul(0x9e37_79b9) >> 24) as u8
}
