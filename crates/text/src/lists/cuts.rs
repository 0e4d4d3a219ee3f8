//! The runs that are to be shortened, as ranges of the statement's bytes.

use core::ops::Range;

/// Further lists stay whole. A list inside an item that is dropped does not count.
const MOST_CUTS: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct Cut {
    start: u32,
    end: u32,
    kept_start: u32,
    kept_end: u32,
    ellipsis: &'static [u8],
}

impl Cut {
    pub(super) fn new(run: Range<usize>, kept: Range<usize>, ellipsis: &'static [u8]) -> Self {
        let [start, end, kept_start, kept_end] =
            [run.start, run.end, kept.start, kept.end].map(|at| at as u32);
        Self { start, end, kept_start, kept_end, ellipsis }
    }

    fn keeps(&self, inner: &Self) -> bool {
        self.kept_start <= inner.start && inner.end <= self.kept_end
    }

    fn is_of_one_item(&self) -> bool {
        self.keeps(self)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Zone {
    Outside,
    /// In the item that stands for its run.
    Kept,
    Dropped,
}

/// They are added while the statement is read, and taken while it is written.
pub struct Cuts {
    /// In the order of their ends, an inner one first.
    cuts: [Cut; MOST_CUTS],
    length: usize,
    taken: usize,
    /// The last zone that was asked for, and where it ends.
    zone: (Zone, u32),
}

impl Default for Cuts {
    fn default() -> Self {
        Self { cuts: [Cut::default(); MOST_CUTS], length: 0, taken: 0, zone: (Zone::Outside, 0) }
    }
}

impl Cuts {
    /// Replaces the cut that was made when the run was shorter, and those inside the items that it drops.
    pub(super) fn add(&mut self, cut: Cut) {
        let inside = self.remaining().iter().rev().take_while(|earlier| earlier.start >= cut.start).count();
        self.retain_from(self.length - inside, |_, inner| cut.keeps(inner));
        if let Some(place) = self.cuts.get_mut(self.length) {
            *place = cut;
            self.length += 1;
        }
    }

    /// A list of one stays as it is, unless it is inside a kept item. There it stands for lists of any length.
    pub(super) fn finish(&mut self) {
        self.retain_from(0, |later, cut| {
            !cut.is_of_one_item() || later.iter().any(|outer| !outer.is_of_one_item() && outer.keeps(cut))
        });
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// What stands for the dropped items of the next run, if that has ended by `position`.
    pub fn take_ellipsis_before(&mut self, position: usize) -> Option<&'static [u8]> {
        let ellipsis = self.remaining().first().filter(|cut| cut.end as usize <= position)?.ellipsis;
        self.taken += 1;
        Some(ellipsis)
    }

    /// `position` must not be less than it was in the last call.
    pub fn zone_at(&mut self, position: usize) -> Zone {
        let position = position as u32;
        if position >= self.zone.1 {
            let zones = self.remaining().iter().map(|cut| match position {
                _ if position < cut.start => (Zone::Outside, cut.start),
                _ if position < cut.kept_start => (Zone::Dropped, cut.kept_start),
                _ if position < cut.kept_end => (Zone::Kept, cut.kept_end),
                _ if position < cut.end => (Zone::Dropped, cut.end),
                _ => (Zone::Outside, u32::MAX),
            });
            self.zone =
                zones.fold((Zone::Outside, u32::MAX), |all, one| (all.0.max(one.0), all.1.min(one.1)));
        }
        self.zone.0
    }

    fn remaining(&self) -> &[Cut] {
        self.cuts.get(self.taken..self.length).unwrap_or_default()
    }

    /// `is_retained` is given the cuts that follow one, and that one.
    fn retain_from(&mut self, first: usize, is_retained: impl Fn(&[Cut], &Cut) -> bool) {
        let mut length = first;
        for index in first..self.length {
            if let Some([cut, later @ ..]) = self.cuts.get(index..self.length)
                && is_retained(later, cut)
            {
                self.cuts.swap(length, index);
                length += 1;
            }
        }
        self.length = length;
    }
}
