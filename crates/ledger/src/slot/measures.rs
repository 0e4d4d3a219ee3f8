//! A slot's [`Measure`]s, on one page. Only history reads them, so they are emptied as they are collected.
//!
//! Both numbers of a sum are in one *word*. Each handle has words of its own for what most statements measure. Any other sum has a
//! word in a small hash table, with its key in the high bits. The recorder adds to a word atomically, and whoever takes a word's
//! numbers clears them in the same atomic step. So each amount is taken exactly once: by the collector, or by the recorder when it
//! needs the word for something else.
//!
//! The collector first reads what a handle stands for, and then takes its words. The recorder first takes a handle's words, then
//! changes what the handle stands for, and then sets [`HAS_CHANGED`]. If the collector is at work then, it may have read the old
//! meaning. So until it has left, the recorder adds nothing here, and no amount goes under a wrong key.

use std::ops::Range;

use crate::model::{Amount, Counters, HANDLES, Handle, Measure};
use crate::sync::{AcqRel, Acquire, Array, AtomicU32, AtomicU64, Own, Relaxed, Release, cold_path, sized};

const WORDS: usize = sized(191, 1);
/// A sum is in one of this many words in a row.
const PROBES: usize = sized(6, 1);
const WORDS_IN_BLOCK: usize = 8;

/// From the lowest bit up, a word has the second number and the first. In the table, the measure and the handle follow.
const FIRST_SHIFT: u32 = 32;
const MEASURE_SHIFT: u32 = 46;
const HANDLE_SHIFT: u32 = MEASURE_SHIFT + Measure::BITS;
const KEY: u64 = u64::MAX << MEASURE_SHIFT;
/// The highest bit of each number. Nothing is added to a word that has one of them, so no number overflows.
const HALF_FULL: u64 = 1 << (FIRST_SHIFT - 1) | 1 << (MEASURE_SHIFT - 1);
const GENERIC_SHIFT: u32 = 16;

const IS_COLLECTING: u32 = 1;
const HAS_CHANGED: u32 = 2;

#[derive(Default)]
struct OwnWords {
    /// The high half has the rows.
    rows_and_hits: AtomicU64,
    /// Full-page images are rare enough for the table.
    wal_bytes: AtomicU32,
    /// A bit for each block of the table in which a word may have this handle. Only the recorder uses it.
    blocks: AtomicU32,
    /// In ticks. The first is inverted, so that 0 means none and the greatest is the earliest.
    first_start: AtomicU64,
    last_start: AtomicU64,
    /// The low half counts all starts, and the high half those of a generic plan.
    starts: AtomicU32,
    longest: AtomicU32,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Measures {
    state: AtomicU32,
    /// Whether anything has been added since the collector last came.
    has_news: AtomicU32,
    table: Array<AtomicU64, WORDS>,
    own: Array<OwnWords, HANDLES>,
}

/// A handle, the event of a measure, and its amount.
pub(crate) type Taken = (Handle, u32, Amount);

/// The recorder's side. Each `try_` method returns false, having done nothing, if there is no room.
impl Measures {
    /// While this is false, measures must go to the delta table instead.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.state.load(Acquire) != IS_COLLECTING | HAS_CHANGED
    }

    /// Call this after adding anything.
    #[inline(always)]
    pub fn note_news(&self) {
        // loom lets the collector's swap overwrite a store that it has not read, as no processor does.
        if cfg!(loom) { _ = self.has_news.swap(1, Release) } else { self.has_news.store(1, Release) }
    }

    /// Call this after a handle has got another statement, origin or plan.
    pub fn note_change(&self) {
        self.state.fetch_or(HAS_CHANGED, AcqRel);
    }

    /// For the work of an ordinary statement, which has no other.
    #[inline(always)]
    pub fn try_add_work(&self, handle: Handle, rows: u64, hits: u64, wal: u64) -> bool {
        let OwnWords { rows_and_hits, wal_bytes, .. } = &self.own[handle.index()];
        let known = rows_and_hits.load(Relaxed);
        if (known >> 32 | u64::from(known as u32 | wal_bytes.load(Relaxed)) | rows | hits | wal) >> 31 != 0 {
            return false;
        }
        rows_and_hits.fetch_add(rows << 32 | hits, Release);
        if wal != 0 {
            wal_bytes.fetch_add(wal as u32, Release);
        }
        true
    }

    #[inline(always)]
    pub fn try_add_start(&self, handle: Handle, is_generic: bool, now: u64) -> bool {
        let OwnWords { first_start, last_start, starts, .. } = &self.own[handle.index()];
        if starts.load(Relaxed) as u16 == u16::MAX {
            return false;
        }
        starts.fetch_add(1 | u32::from(is_generic) << GENERIC_SHIFT, Release);
        last_start.store(now, Release);
        if first_start.load(Relaxed) == 0 {
            first_start.store(!now, Release);
        }
        true
    }

    #[inline(always)]
    pub fn raise_longest(&self, handle: Handle, units: u32) {
        let longest = &self.own[handle.index()].longest;
        if units > longest.load(Relaxed) {
            cold_path();
            longest.store(units, Release);
        }
    }

    /// Adds to a sum in the table. The amount must be one that [`fits`].
    #[inline(always)]
    pub fn try_add(&self, handle: Handle, event: u32, amount: Amount) -> bool {
        let key = key_of(handle, event);
        for index in probes(key) {
            match self.table[index].load(Relaxed) {
                known if known & (KEY | HALF_FULL) == key => {
                    self.table[index].fetch_add(numbers_of(amount), Release);
                }
                // The collector changes no word that is empty.
                known if known & !KEY == 0 => {
                    self.claim(index, handle).store(key | numbers_of(amount), Release)
                }
                _ => continue,
            }
            return true;
        }
        false
    }

    /// For when [`Self::try_add`] has found no room. Returns what had to make way: a word that is half full, or else the least.
    #[inline(always)]
    pub fn add_by_force(&self, handle: Handle, event: u32, amount: Amount) -> Taken {
        let weight = |&index: &usize| {
            Some(self.table[index].load(Relaxed))
                .filter(|word| word & HALF_FULL == 0)
                .map_or(0, |word| word as u32)
        };
        let key = key_of(handle, event);
        let word = self.claim(probes(key).min_by_key(weight).unwrap_or(0), handle);
        unpack(word.swap(key | numbers_of(amount), AcqRel))
    }

    /// The word at `index`, which is about to get a key with `handle`.
    #[inline(always)]
    fn claim(&self, index: usize, handle: Handle) -> &AtomicU64 {
        let blocks = &self.own[handle.index()].blocks;
        blocks.store(blocks.own() | 1 << (index / WORDS_IN_BLOCK), Relaxed);
        &self.table[index]
    }

    /// Takes all that a handle has.
    pub fn retire(&self, handle: Handle, mut receive: impl FnMut(Taken)) {
        self.take_own(handle, &mut receive);
        let blocks = &self.own[handle.index()].blocks;
        while let Some(block) = self.table.chunks(WORDS_IN_BLOCK).nth(blocks.own().trailing_zeros() as usize)
        {
            for word in block.iter().filter(|word| unpack(word.load(Relaxed)).0 == handle) {
                receive(unpack(word.swap(0, AcqRel)));
            }
            blocks.store(blocks.own() & (blocks.own() - 1), Relaxed);
        }
    }

    #[inline(always)]
    pub fn take_own(&self, handle: Handle, mut receive: impl FnMut(Taken)) {
        let OwnWords { rows_and_hits, wal_bytes, first_start, last_start, starts, longest, .. } =
            &self.own[handle.index()];
        let wide = |word: &AtomicU64| if word.load(Relaxed) == 0 { 0 } else { word.swap(0, AcqRel) };
        let narrow = |word: &AtomicU32| if word.load(Relaxed) == 0 { 0 } else { word.swap(0, AcqRel).into() };
        let mut pass = |measure: Measure, word: u64, amount: fn(u64) -> Amount| {
            if word != 0 {
                receive((handle, measure.event(), amount(word)));
            }
        };
        let halves = |word: u64| Amount { calls: word >> 32, time: (word as u32).into() };
        pass(Measure::Work(Counters::RowsAndHitBlocks), wide(rows_and_hits), halves);
        pass(Measure::Work(Counters::WalImagesAndBytes), narrow(wal_bytes), halves);
        pass(Measure::PlanStarts, narrow(starts), |word| Amount {
            calls: (word as u16).into(),
            time: word >> GENERIC_SHIFT,
        });
        pass(Measure::FirstStart, wide(first_start), Amount::greatest);
        pass(Measure::LastStart, wide(last_start), Amount::greatest);
        pass(Measure::Longest, narrow(longest), Amount::greatest);
    }
}

/// The collector's side.
impl Measures {
    /// Takes everything. `meaning` must read what a handle stands for, and `receive` gets that with each of its amounts.
    pub fn collect<M>(&self, meaning: impl Fn(Handle) -> M, mut receive: impl FnMut(&M, u32, Amount)) {
        if self.has_news.load(Relaxed) == 0 {
            return;
        }
        self.has_news.swap(0, AcqRel);
        self.state.swap(IS_COLLECTING, AcqRel);
        for handle in (0..HANDLES as u32).map(Handle::nth) {
            let meaning = meaning(handle);
            self.take_own(handle, |(_, event, amount)| receive(&meaning, event, amount));
        }
        for word in self.table.iter() {
            // If the recorder gives the word to another handle meanwhile, it has taken these numbers itself.
            if let Some(handle) = handle_with_numbers(word.load(Relaxed)) {
                let meaning = meaning(handle);
                take_word(word, handle)
                    .into_iter()
                    .for_each(|(_, event, amount)| receive(&meaning, event, amount));
            }
        }
        self.state.store(0, Release);
    }
}

/// The indexes of the words that may have a sum.
#[inline(always)]
fn probes(key: u64) -> Range<usize> {
    let hash = ((key >> MEASURE_SHIFT) as u32).wrapping_mul(0x9e37_79b9);
    let first = (hash as usize * (WORDS - PROBES + 1)) >> 32;
    first..first + PROBES
}

#[inline(always)]
fn key_of(handle: Handle, event: u32) -> u64 {
    u64::from(((handle.index() as u32) << Measure::BITS) + event) << MEASURE_SHIFT
}

/// Whether an amount is small enough to be added to a word.
#[inline(always)]
pub(crate) fn fits(Amount { calls, time }: Amount) -> bool {
    calls >> (MEASURE_SHIFT - FIRST_SHIFT - 1) | time >> (FIRST_SHIFT - 1) == 0
}

#[inline(always)]
fn numbers_of(Amount { calls, time }: Amount) -> u64 {
    calls << FIRST_SHIFT | time
}

#[inline(always)]
fn handle_with_numbers(word: u64) -> Option<Handle> {
    (word & !KEY != 0).then(|| unpack(word).0)
}

/// Leaves the key, since the same sum is likely to grow again.
fn take_word(word: &AtomicU64, handle: Handle) -> Option<Taken> {
    let clear = |word| (handle_with_numbers(word) == Some(handle)).then_some(word & KEY);
    word.fetch_update(AcqRel, Relaxed, clear).ok().map(unpack)
}

#[inline(always)]
fn unpack(word: u64) -> Taken {
    let amount = Amount { calls: (word & !KEY) >> FIRST_SHIFT, time: u64::from(word as u32) };
    let event = (word >> MEASURE_SHIFT) as u32 % (1 << Measure::BITS);
    (Handle::nth((word >> HANDLE_SHIFT) as u32), event, amount)
}
