//! The one word by which a slot says where the time that is passing goes.

use crate::sync::sized;

pub(super) const CELLS: usize = sized(235, 4);
pub(super) const HISTOGRAMS: usize = sized(32, 1);
/// Keys that one slot can hold. Further ones go to the directory.
pub(crate) const COUNTERS: usize = sized(346, 2);

/// The indexes of a cell, a histogram and a counter, from low to high. One that is out of range
/// is absent. A place has a cell only if it has the others too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place(pub(super) u32);

impl Place {
    pub const NONE: Self = Self(u32::MAX);
    /// A wait that has no counter in the slot.
    pub const SPILLED: Self = Self::new(u16::MAX as usize, Self::SHARED_HISTOGRAM);
    pub const SHARED_HISTOGRAM: u8 = u8::MAX - 1;
    const BEFORE_RESET: u8 = u8::MAX;

    pub const fn new(counter: usize, histogram: u8) -> Self {
        Self((counter as u32) << 16 | (histogram as u32) << 8 | u8::MAX as u32)
    }

    pub(super) fn is_whole(self) -> bool {
        self.counter() < COUNTERS && self.histogram() < HISTOGRAMS
    }

    pub(super) fn with_cell(self, cell: u8) -> Self {
        Self(self.0 & !0xff | u32::from(cell))
    }

    pub fn without_cell(self) -> Self {
        self.with_cell(u8::MAX)
    }

    /// For an open wait that a reset has cut through, and that counts only by its later time.
    pub fn across_reset(self) -> Self {
        match self {
            Self::NONE => self,
            // Kept apart from `NONE` by its counter.
            _ => Self::new(self.counter().min(u16::MAX as usize - 1), Self::BEFORE_RESET),
        }
    }

    pub fn spans_reset(self) -> bool {
        self.histogram() == usize::from(Self::BEFORE_RESET)
    }

    #[inline(always)]
    pub fn cell(self) -> usize {
        usize::from(self.0 as u8)
    }

    #[inline(always)]
    pub fn histogram(self) -> usize {
        usize::from((self.0 >> 8) as u8)
    }

    #[inline(always)]
    pub fn counter(self) -> usize {
        (self.0 >> 16) as usize
    }
}
