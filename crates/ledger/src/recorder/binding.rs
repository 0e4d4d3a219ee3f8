//! Finding room for an account's event: a counter, a histogram and a cell. All of it runs in mid-update.

use super::state::Attachment;
use crate::account::{Account, Handle};
use crate::amount::Charge;
use crate::histogram::BOUNDED_MICROS;
use crate::key::{Cause, Key, NOT_WAITING, Origin, Phase};
use crate::rows::{RowId, RowKey};
use crate::slot::{Cell, CellImage, Place, Target};
use crate::sync::Relaxed;

/// A cell may hold this fraction of what its row does. That bounds what eviction cannot see,
/// and a busy row is written ever more rarely.
const ROW_SHARE: u64 = 8;
/// A cell can hold this much time, however light its row.
const LEAST_CELL_MICROS: u64 = 1000;
/// After so many waits that had no histogram, the slot starts over with those that it needs now.
const MOST_MISSES: u32 = 64;

impl Attachment<'_> {
    fn cell(&self, account: Account, event: u32) -> Option<&Cell> {
        self.slot.cells.find(account, event).filter(|cell| cell.is_current(self.ledger.table.tags))
    }

    /// Where that event goes. The place has no counter if the slot is full, and may have no cell.
    pub fn place(&self, account: Account, event: u32) -> Place {
        match self.cell(account, event) {
            Some(cell) => cell.place(),
            None => self.bind(account, self.key(account.phase(), event), Charge::default()),
        }
    }

    /// Adds to the total of the account's statement.
    pub fn charge(&self, account: Account, key: Key, calls: u64, ticks: u64) {
        let (most, cause) = (self.ledger.clock.ticks(BOUNDED_MICROS) as u64, self.slot.cause());
        let cell = match account.handle() {
            _ if cause == Cause::NONE || key.phase == Phase::Untracked => self.cell(account, key.event),
            Handle::UNNAMED => (self.slot.cells.find_unnamed(key, cause))
                .or_else(|| self.fill(account, key, Place::SPILLED, Target::Unnamed(cause), most))
                .or_else(|| self.cell(account, key.event)),
            handle => {
                let statement = self.slot.handles.statement(handle);
                let row = RowKey::new(statement, key, self.slot.epoch());
                self.ledger.charge(&row, (statement.origin, cause), Charge::single(calls, ticks));
                return;
            }
        };
        match cell {
            Some(cell) if cell.has_room(ticks) || cell.stretch(ticks, most.saturating_sub(ticks)) => {
                cell.add(calls, ticks)
            }
            _ => _ = self.bind(account, key, Charge::single(calls, ticks)),
        }
    }

    /// Counts a wait in the directory's histogram, and makes room if that happens often.
    pub fn count_elsewhere(&self, event: u32, bucket: usize) {
        let (Attachment { slot, ledger, .. }, epoch) = (self, self.slot.epoch());
        let add = |event, bucket: usize, count| {
            ledger.header.directory.buckets(event, epoch)[bucket].fetch_add(count, Relaxed);
        };
        add(event, bucket, 1);
        self.misses.set(self.misses.get().saturating_add(1));
        if self.misses.get() >= MOST_MISSES
            && slot.unless_read(&ledger.header.readers, || slot.histograms.hand_in(add)).is_some()
        {
            self.misses.set(0);
            slot.cells.retire_all();
            slot.release_cell(None);
        }
    }

    /// Makes a handle that is not in use stand for `origin`. That costs far less than new cells would. `None` while there is a reader.
    pub fn change_origin(&self, handle: Handle, origin: Origin) -> Option<Handle> {
        self.slot.unless_read(&self.ledger.header.readers, || {
            self.slot
                .cells_of(handle)
                .filter_map(|cell| cell.take(origin))
                .for_each(|old| self.move_to_row(old));
            self.slot.handles.set_origin(handle, origin);
            handle
        })
    }

    fn move_to_row(&self, CellImage { id, key, origin, charge }: CellImage) {
        match self.ledger.table.add_to(id, charge) {
            true => self.ledger.header.breakdown.add(id, (origin, Cause::NONE), charge.total),
            false => self.ledger.header.directory.add_evicted(key, self.slot.epoch(), charge),
        }
    }

    /// Gives `first` to the row, and readies an empty cell for what follows.
    #[cold]
    fn bind(&self, account: Account, key: Key, first: Charge) -> Place {
        let Attachment { slot, ledger, .. } = self;
        let place = match slot.counters.find_or_add(key) {
            Some(counter) if key.event == NOT_WAITING => Place::new(counter, 0),
            Some(counter) => Place::new(counter, slot.histograms.find_or_add(key.event)),
            None => Place::SPILLED,
        };
        let is_first_cell = || slot.cells.find(account, key.event).is_none();
        let rowless = match account.handle() {
            _ if key.phase == Phase::Untracked => Some(Target::Nothing),
            Handle::UNNAMED if is_first_cell() => Some(Target::Unnamed(Cause::NONE)),
            _ => None,
        };
        let most = ledger.clock.ticks(BOUNDED_MICROS) as u64;
        if let Some(target) = rowless {
            match self.fill(account, key, place, target, most) {
                Some(cell) => {
                    let ticks = first.total.time as u64;
                    cell.stretch(ticks, most.saturating_sub(ticks));
                    cell.add(first.total.calls, ticks);
                    return cell.place();
                }
                None if key.phase == Phase::Untracked => return place,
                None => {}
            }
        }
        let statement = slot.handles.statement(account.handle());
        let origin = statement.origin;
        let row = ledger.charge(&RowKey::new(statement, key, slot.epoch()), (origin, Cause::NONE), first);
        let bound = row.filter(|_| account.handle() != Handle::UNNAMED).and_then(|id| {
            let tag = Some(ledger.table.tag(id.index).load(Relaxed));
            let tag = tag.filter(|&tag| RowId::tagged(id.index, tag) == id)?;
            let least = ledger.clock.ticks(LEAST_CELL_MICROS) as u64;
            let limit = (ledger.table.ticks(id) / ROW_SHARE).max(least).min(most);
            self.fill(account, key, place, Target::Row { index: id.index, tag, origin }, limit)
        });
        bound.map_or(place, Cell::place)
    }

    /// `None` if there is no cell, or a reader keeps it from being emptied.
    fn fill(&self, account: Account, key: Key, place: Place, target: Target, limit: u64) -> Option<&Cell> {
        let Attachment { slot, ledger, .. } = self;
        let index = slot.cells.choose(account, key.event, target)?;
        let bind = || {
            let old = slot.cells.contents(index);
            slot.hand_cell_to(index, account);
            let cell = slot.cells.bind(index, (account, key), place, target, limit);
            old.into_iter().for_each(|old| self.move_to_row(old));
            cell
        };
        match target {
            Target::Unnamed(_) => Some(bind()),
            _ => slot.unless_read(&ledger.header.readers, bind),
        }
    }
}
