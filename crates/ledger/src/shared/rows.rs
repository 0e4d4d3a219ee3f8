//! Totals by statement: a fixed, lock-free hash table that evicts its lightest rows.
//!
//! A key may lie in either of two buckets. There are twice as many positions as the limit on
//! rows, so a bucket does not fill before the table does. Two processes that add one key
//! at once can make two rows for it, which readers merge.
//!
//! A row's `state` holds its incarnation, a lock bit and a count of pins. Whoever adds to a
//! row pins it. Replacing one takes the lock bit, which succeeds only without pins, and
//! whoever finds the bit set goes elsewhere. Readers check `state` before and after.

use super::directory::Directory;
use crate::model::{Amount, Charge, DoubleBuffered, Epoch, EventKey, SharedAmount, Statement, Ticks, mix};
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Relaxed, Release, fence, sized};

const WAYS: usize = sized(16, 1);
const PINS: u64 = (1 << 31) - 1;
const LOCKED: u64 = 1 << 31;
const INCARNATIONS: u32 = (1 << 24) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RowKey {
    pub statement: Statement,
    pub key: EventKey,
    /// A reset removes no row. Rows of an earlier epoch count as vacant.
    pub epoch: Epoch,
}

impl RowKey {
    pub fn new(statement: Statement, key: EventKey, epoch: Epoch) -> Self {
        Self { statement: statement.in_row(key.phase), key, epoch }
    }

    fn words(&self) -> [u64; 5] {
        let [id, top, owner, ..] = self.statement.words();
        [self.epoch.0, u64::from(self.statement.nested) << 63 | self.key.pack(), id, top, owner]
    }

    fn from_words([epoch, key, id, top, owner]: [u64; 5]) -> Self {
        let statement = Statement::from_words([id, top, owner, 0, key >> 63]);
        Self { statement, key: EventKey::unpack(key), epoch: Epoch(epoch) }
    }
}

/// A position in the table, and a count that tells its row from the earlier ones there. That count is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowId {
    pub index: usize,
    pub incarnation: u32,
}

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Row {
    state: AtomicU64,
    total: SharedAmount,
    max_ticks: AtomicU64,
    /// The weight of the row that this one replaced, which is added to its own. Otherwise a new row would
    /// always be the lightest, and be evicted before it could gain weight.
    credit: AtomicU64,
    /// The most that a reader has shown: calls, microseconds, the longest wait, and the time in ticks as far as that fits.
    /// With these, a row does not fall even if a writer is stopped while an amount is on its way here.
    shown: Array<AtomicU64, 4>,
    /// Microseconds since 1970.
    created: AtomicU64,
    key: Array<AtomicU64, 5>,
}

/// A row at one moment.
#[derive(Clone, Copy)]
pub(crate) struct RowReading {
    pub id: RowId,
    pub key: RowKey,
    pub charge: Charge,
    pub shown: [u64; 4],
    pub created: u64,
    credit: u64,
}

impl RowReading {
    /// Mostly the row's time. Calls add a little, so that they decide when waits are not timed.
    fn weight(&self) -> u64 {
        // A wait in progress is only in `shown`. That is in microseconds, so it is scaled down less.
        let own = (self.charge.total.time >> 6).max(u128::from(self.shown[1]) >> 2)
            + u128::from(self.charge.total.calls);
        self.credit.saturating_add(own.try_into().unwrap_or(u64::MAX))
    }
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct TableHeader {
    /// Rows added without evicting one. It may pass the limit, as a count of attempts.
    admitted: DoubleBuffered<AtomicU64>,
    pub evictions: DoubleBuffered<AtomicU64>,
}

impl TableHeader {
    pub fn clear(&self, epoch: Epoch) {
        self.admitted.of(epoch).store(0, Relaxed);
        self.evictions.of(epoch).store(0, Relaxed);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Table<'memory> {
    pub header: &'memory TableHeader,
    /// For each position, eight bits of its key's hash above its incarnation, or 0. They change
    /// only when a row is replaced, so lookups stay within clean cache lines.
    pub fingerprints: &'memory [AtomicU32],
    pub directory: &'memory Directory,
    pub rows: &'memory [Row],
    pub limit: usize,
}

impl<'memory> Table<'memory> {
    pub fn positions_for(limit: usize) -> usize {
        (2 * limit).div_ceil(WAYS).max(2) * WAYS
    }

    /// Adds to the row for `key`, which it creates if necessary. If it cannot, it adds to the total of evicted rows.
    pub fn add(&self, key: &RowKey, charge: Charge) -> Option<RowId> {
        let added = (0..3).find_map(|_| self.find_or_insert(key).filter(|&id| self.add_to(id, charge)));
        if added.is_none() {
            self.directory.add_evicted(key.key, key.epoch, charge);
        }
        added
    }

    /// False if that row is gone.
    pub fn add_to(&self, id: RowId, charge: Charge) -> bool {
        self.pinned(id, |row| {
            row.total.add(charge.total);
            if charge.max_ticks > row.max_ticks.load(Relaxed) {
                row.max_ticks.fetch_max(charge.max_ticks, Relaxed);
            }
        })
    }

    pub fn raise_shown(&self, id: RowId, shown: [u64; 4]) {
        self.pinned(id, |row| {
            row.shown.iter().zip(shown).for_each(|(word, value)| _ = word.fetch_max(value, Relaxed))
        });
    }

    pub fn set_created(&self, id: RowId, created: u64) {
        self.pinned(id, |row| row.created.store(created, Relaxed));
    }

    pub fn total(&self, id: RowId) -> Amount<Ticks> {
        self.rows.get(id.index).map(|row| row.total.read()).unwrap_or_default()
    }

    /// Whether that row has not been evicted.
    #[inline(always)]
    pub fn holds(&self, id: RowId) -> bool {
        self.fingerprints
            .get(id.index)
            .is_some_and(|word| word.load(Relaxed) & INCARNATIONS == id.incarnation)
    }

    fn fingerprint(&self, index: usize) -> &'memory AtomicU32 {
        &self.fingerprints[index]
    }

    pub fn read(&self, index: usize) -> Option<RowReading> {
        let row = self.rows.get(index).filter(|_| self.fingerprint(index).load(Relaxed) != 0)?;
        let state = row.state.load(Acquire) & !PINS;
        let reading = RowReading {
            id: RowId { index, incarnation: (state >> 32) as u32 & INCARNATIONS },
            key: RowKey::from_words(row.key.each_ref().map(|word| word.load(Relaxed))),
            charge: Charge { total: row.total.read(), max_ticks: row.max_ticks.load(Relaxed) },
            shown: row.shown.each_ref().map(|word| word.load(Relaxed)),
            created: row.created.load(Relaxed),
            credit: row.credit.load(Relaxed),
        };
        fence(Acquire);
        (state != 0 && state & LOCKED == 0 && row.state.load(Relaxed) & !PINS == state).then_some(reading)
    }

    /// Every row for `key`. There is usually at most one.
    pub fn find(&self, key: &RowKey) -> impl Iterator<Item = RowReading> {
        let (fingerprint, homes) = self.hash(key);
        (homes.into_iter().flat_map(move |home| self.positions_with(home, fingerprint)))
            .filter_map(|index| self.read(index))
            .filter(move |reading| reading.key == *key)
    }

    pub fn find_or_insert(&self, key: &RowKey) -> Option<RowId> {
        if let Some(found) = self.find(key).next() {
            return Some(found.id);
        }
        let (fingerprint, homes) = self.hash(key);
        let admitted = self.header.admitted.of(key.epoch);
        let has_room =
            admitted.load(Relaxed) < self.limit as u64 && admitted.fetch_add(1, Relaxed) < self.limit as u64;
        (0..3).find_map(|attempt| {
            // The process that took the position first may have had the same key.
            if let Some(found) = (attempt != 0).then(|| self.find(key).next()).flatten() {
                return Some(found.id);
            }
            let (index, occupant) = match has_room.then(|| self.vacancy(homes, key.epoch)).flatten() {
                // If another process has just taken the position, try again, and do not evict its row.
                Some(index) => Some((index, self.read(index)))
                    .filter(|(_, taken)| taken.is_none_or(|row| row.key.epoch < key.epoch))?,
                None => self.lightest(homes, key.epoch)?,
            };
            self.replace(index, occupant, key, fingerprint)
        })
    }

    /// A position without a current row, in the emptier bucket.
    fn vacancy(&self, homes: [usize; 2], epoch: Epoch) -> Option<usize> {
        let is_vacant = |&index: &usize| {
            self.fingerprint(index).load(Relaxed) == 0 || self.rows[index].key[0].load(Relaxed) < epoch.0
        };
        let home = homes.into_iter().max_by_key(|&home| Self::positions(home).filter(is_vacant).count())?;
        let vacant = Self::positions(home).filter(is_vacant).filter(|&index| self.is_free(index));
        vacant.min_by_key(|&index| self.fingerprint(index).load(Relaxed) != 0)
    }

    fn lightest(&self, homes: [usize; 2], epoch: Epoch) -> Option<(usize, Option<RowReading>)> {
        let positions = homes.into_iter().flat_map(Self::positions).filter(|&index| self.is_free(index));
        let current =
            positions.filter_map(|index| self.read(index)).filter(|reading| reading.key.epoch == epoch);
        current.min_by_key(RowReading::weight).map(|reading| (reading.id.index, Some(reading)))
    }

    /// Puts an empty row for `key` at `index`, if that still holds `occupant`.
    fn replace(
        &self,
        index: usize,
        occupant: Option<RowReading>,
        key: &RowKey,
        fingerprint: u32,
    ) -> Option<RowId> {
        let row = &self.rows[index];
        let before = occupant.map_or(0, |reading| reading.id.incarnation);
        let incarnation = before % INCARNATIONS + 1;
        row.state
            .compare_exchange(
                u64::from(before) << 32,
                u64::from(incarnation) << 32 | LOCKED,
                Acquire,
                Relaxed,
            )
            .ok()?;
        self.fingerprint(index).store(fingerprint << 24 | incarnation, Relaxed);
        fence(Release);

        let evicted = occupant.filter(|reading| reading.key.epoch == key.epoch);
        if let Some(reading) = evicted {
            let charge = Charge { total: row.total.read(), max_ticks: row.max_ticks.load(Relaxed) };
            self.directory.add_evicted(reading.key.key, key.epoch, charge);
            self.header.evictions.of(key.epoch).fetch_add(1, Relaxed);
        }
        row.total.clear();
        row.shown.iter().chain([&row.max_ticks]).for_each(|word| word.store(0, Relaxed));
        row.credit.store(evicted.map_or(0, |reading| reading.weight()), Relaxed);
        let since_1970 = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        row.created.store(since_1970.as_micros() as u64, Relaxed);
        row.key.iter().zip(key.words()).for_each(|(word, value)| word.store(value, Relaxed));
        row.state.fetch_sub(LOCKED, Release);
        Some(RowId { index, incarnation })
    }

    fn pinned(&self, id: RowId, change: impl FnOnce(&Row)) -> bool {
        let Some(row) = self.rows.get(id.index) else { return false };
        let is_there = row.state.fetch_add(1, Acquire) & !PINS == u64::from(id.incarnation) << 32;
        if is_there {
            change(row);
        }
        row.state.fetch_sub(1, Release);
        is_there
    }

    fn is_free(&self, index: usize) -> bool {
        self.rows[index].state.load(Relaxed) & (LOCKED | PINS) == 0
    }

    /// A non-zero fingerprint, and two different buckets.
    fn hash(&self, key: &RowKey) -> (u32, [usize; 2]) {
        let hash = key.words().into_iter().fold(0, |hash: u64, word| mix(hash.rotate_left(29) ^ word));
        let count = self.rows.len() / WAYS;
        let first = (hash >> 32) as usize % count;
        let second = (first + 1 + (mix(hash.rotate_left(32)) >> 32) as usize % (count - 1)) % count;
        ((hash >> 24) as u32 % 255 + 1, [first, second])
    }

    /// All fingerprints are compared at once, which takes a fraction of the instructions.
    fn positions_with(&self, bucket: usize, fingerprint: u32) -> impl Iterator<Item = usize> + use<> {
        let matches = self.fingerprints[bucket * WAYS..][..WAYS]
            .iter()
            .map(|word| word.load(Relaxed) >> 24 == fingerprint);
        let mut ways = matches.rev().fold(0_u32, |ways, is_match| ways << 1 | u32::from(is_match));
        std::iter::from_fn(move || {
            let way = (ways != 0).then(|| ways.trailing_zeros())?;
            ways &= ways - 1;
            Some(bucket * WAYS + way as usize)
        })
    }

    fn positions(bucket: usize) -> std::ops::Range<usize> {
        bucket * WAYS..(bucket + 1) * WAYS
    }
}
