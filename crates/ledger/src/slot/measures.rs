//! A slot's [`Measure`]s, on one page. Only history reads them, so they are emptied as they are collected.
//!
//! A sum is one *word*, which has its handle, its measure and both of its numbers. The recorder adds to a word atomically, and
//! whoever takes a word's numbers clears them in the same atomic step. So each amount is taken exactly once: by the collector, or
//! by the recorder when it needs the word for something else.
//!
//! The collector first reads what a handle stands for, and then takes its words. The recorder first takes a handle's words, then
//! changes what the handle stands for, and then sets [`HAS_CHANGED`]. If the collector is at work then, it may have read the old
//! meaning. So until it has left, the recorder adds nothing here, and no amount goes under a wrong key.

use crate::model::{Amount, HANDLES, Handle, Measure};
use crate::sync::{AcqRel, Acquire, Array, AtomicU64, Relaxed, Release, cold_path, sized};

/// A handle's words lie among this many positions, so that one mask can list them.
const WINDOW: usize = sized(64, 2);
/// The windows of two handles begin at least this far apart.
const STRIDE: usize = sized(2, 0);
const WORDS: usize = STRIDE * (HANDLES - 1) + WINDOW;
/// A word is in one of this many positions.
const PROBES: usize = sized(4, 1);

/// From the lowest bit up, a word has the second number, the first, the measure and the handle.
const FIRST_SHIFT: u32 = 32;
const MEASURE_SHIFT: u32 = 46;
const HANDLE_SHIFT: u32 = MEASURE_SHIFT + Measure::BITS;
const KEY: u64 = u64::MAX << MEASURE_SHIFT;
/// The highest bit of each number. Nothing is added to a word that has one of them, so no number overflows.
const HALF_FULL: u64 = 1 << (FIRST_SHIFT - 1) | 1 << (MEASURE_SHIFT - 1);

const IS_COLLECTING: u64 = 1;
const HAS_CHANGED: u64 = 2;

/// The measures of which the greatest is kept.
const GREATEST: [Measure; 3] = [Measure::Longest, Measure::FirstStart, Measure::LastStart];

#[derive(Default)]
struct OfHandle {
    /// A bit for each position in its window that may have a word of it.
    positions: AtomicU64,
    greatest: Array<AtomicU64, { GREATEST.len() }>,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Measures {
    state: AtomicU64,
    words: Array<AtomicU64, WORDS>,
    of_handles: Array<OfHandle, HANDLES>,
}

/// What has been taken from a handle.
pub(crate) type Taken = (Handle, u32, Amount);

/// The recorder's side.
impl Measures {
    /// While this is false, measures must go to the delta table instead.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.state.load(Acquire) != IS_COLLECTING | HAS_CHANGED
    }

    /// Call this after a handle has got another statement, origin or plan.
    pub fn note_change(&self) {
        self.state.fetch_or(HAS_CHANGED, AcqRel);
    }

    /// The fast path. False, having done nothing, unless the measure has a word with room for the amount.
    #[inline(always)]
    pub fn try_add(&self, handle: Handle, event: u32, amount: Amount) -> bool {
        let (key, Some(numbers)) = (key_of(handle, event), numbers_of(amount)) else { return false };
        for word in self.probes(handle, event).1 {
            if word.load(Relaxed) & (KEY | HALF_FULL) == key {
                word.fetch_add(numbers, Release);
                return true;
            }
        }
        false
    }

    /// Gives the measure a word. Returns what has to go to the delta table: what that word had, or an amount that is too large.
    pub fn add(&self, handle: Handle, event: u32, amount: Amount) -> Option<Taken> {
        let (key, Some(numbers)) = (key_of(handle, event), numbers_of(amount)) else {
            return Some((handle, event, amount));
        };
        let (offset, probes) = self.probes(handle, event);
        let loss = |&(_, word): &(usize, &AtomicU64)| match word.load(Relaxed) {
            word if word & KEY == key => 0,
            0 => 1,
            word => 2 + (word & !KEY),
        };
        let (step, word) = probes.iter().enumerate().min_by_key(loss)?;
        let positions = &self.of_handles[handle.index()].positions;
        positions.store(positions.load(Relaxed) | 1 << (offset + step), Relaxed);
        Some(unpack(word.swap(key | numbers, AcqRel))).filter(|(.., amount)| !amount.is_zero())
    }

    /// `measure` must be one of which the greatest is kept.
    #[inline(always)]
    pub fn raise(&self, handle: Handle, measure: Measure, value: u64) {
        let index = GREATEST.iter().position(|&known| known == measure).unwrap_or(0);
        let greatest = &self.of_handles[handle.index()].greatest[index];
        if measure == Measure::LastStart {
            greatest.store(value, Release);
        } else if value > greatest.load(Relaxed) {
            cold_path();
            greatest.store(value, Release);
        }
    }

    /// Takes all that a handle has, and frees its words.
    pub fn retire(&self, handle: Handle, receive: impl FnMut(Taken)) {
        self.take_leaving(0, handle, receive);
        self.of_handles[handle.index()].positions.store(0, Relaxed);
    }

    /// The first position for a measure within its handle's window, and the words from there on.
    #[inline(always)]
    fn probes(&self, handle: Handle, event: u32) -> (usize, &[AtomicU64]) {
        let offset = (event.wrapping_mul(0x9e37_79b9) >> 16) as usize * (WINDOW - PROBES + 1) >> 16;
        (
            offset,
            self.words.get(window_of(handle) + offset..).and_then(|rest| rest.get(..PROBES)).unwrap_or(&[]),
        )
    }
}

/// The collector's side.
impl Measures {
    /// Calls `take` with each handle that may have something. That must read what the handle stands for, and then call [`Self::take`].
    pub fn collect(&self, take: impl FnMut(Handle)) {
        self.state.swap(IS_COLLECTING, AcqRel);
        let is_used = |&index: &usize| {
            let OfHandle { positions, greatest } = &self.of_handles[index];
            greatest.iter().chain([positions]).any(|word| word.load(Relaxed) != 0)
        };
        (0..HANDLES).filter(is_used).map(|index| Handle::nth(index as u32)).for_each(take);
        self.state.store(0, Release);
    }

    pub fn take(&self, handle: Handle, receive: impl FnMut(Taken)) {
        self.take_leaving(KEY, handle, receive);
    }

    /// Of each word, it leaves the bits in `kept`.
    fn take_leaving(&self, kept: u64, handle: Handle, mut receive: impl FnMut(Taken)) {
        let OfHandle { positions, greatest } = &self.of_handles[handle.index()];
        let mut positions = positions.load(Relaxed);
        while positions != 0 {
            let word = &self.words[window_of(handle) + positions.trailing_zeros() as usize % WINDOW];
            let clear = |word| (unpack(word).0 == handle && word & !kept != 0).then_some(word & kept);
            let taken = word.fetch_update(AcqRel, Relaxed, clear).map(unpack);
            taken.into_iter().filter(|(.., amount)| !amount.is_zero()).for_each(&mut receive);
            positions &= positions - 1;
        }
        for (measure, word) in GREATEST.into_iter().zip(greatest.iter()) {
            if let Ok(value) = word.fetch_update(AcqRel, Relaxed, |value| (value != 0).then_some(0)) {
                receive((handle, measure.event(), Amount::greatest(value)));
            }
        }
    }
}

/// Handles are given out in turn, so this spreads consecutive ones.
#[inline(always)]
fn window_of(handle: Handle) -> usize {
    handle.index() * 39 % HANDLES * STRIDE
}

#[inline(always)]
fn key_of(handle: Handle, event: u32) -> u64 {
    (handle.index() as u64) << HANDLE_SHIFT | u64::from(event) << MEASURE_SHIFT
}

#[inline(always)]
fn numbers_of(Amount { calls, time }: Amount) -> Option<u64> {
    let fits = calls >> (MEASURE_SHIFT - FIRST_SHIFT - 1) | time >> (FIRST_SHIFT - 1) == 0;
    fits.then_some(calls << FIRST_SHIFT | time)
}

fn unpack(word: u64) -> Taken {
    let amount = Amount { calls: (word & !KEY) >> FIRST_SHIFT, time: u64::from(word as u32) };
    let event = (word >> MEASURE_SHIFT) as u32 % (1 << Measure::BITS);
    (Handle::nth((word >> HANDLE_SHIFT) as u32), event, amount)
}
