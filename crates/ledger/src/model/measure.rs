//! What history keeps of a statement beside its time: its work, its errors, its durations, and when its plans ran.
//!
//! A *measure* travels as a wait does, as an [`Amount`](super::Amount) under a key. Its event is a number that
//! [`Measure::event`] makes, in the phase `Untracked`, which no real wait in history has.

use super::key::{EventKey, Phase};

/// Two counters that are kept in one amount: the first as its calls, and the second as its time. Counters that
/// mostly grow together are paired, so that an ordinary statement needs few amounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counters {
    RowsAndHitBlocks,
    DirtiedAndReadBlocks,
    WrittenAndTemporaryBlocks,
    WalImagesAndBytes,
    /// Only the second is used.
    JitMicros,
}

impl Counters {
    pub const ALL: [Self; 5] = [
        Self::RowsAndHitBlocks,
        Self::DirtiedAndReadBlocks,
        Self::WrittenAndTemporaryBlocks,
        Self::WalImagesAndBytes,
        Self::JitMicros,
    ];
}

/// In shared memory, a `WaitType` is the highest byte of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure<WaitType = u8> {
    Work(Counters),
    /// Executions that have failed with this SQLSTATE, and how many of those failed before they were counted as executions.
    Errors([u8; 5]),
    /// The executions whose durations are in a [`DurationRange`], and the sum of those durations.
    Durations(DurationRange),
    /// The part of that sum that was spent in one type of wait. It has no calls.
    Waited(DurationRange, WaitType),
    /// The greatest duration.
    Longest,
    /// How often a plan has started, and how often as a generic plan.
    PlanStarts,
    /// When a plan first started, as [`Measure::LATEST`] less that time, so that the greatest is kept.
    FirstStart,
    LastStart,
}

/// In shared memory, durations are in fractions of a microsecond, so that rounding does not distort short ones.
pub(crate) const UNITS_PER_MICRO: u64 = 8;
/// An event's lowest byte is one more than a range, and the next is a type of wait or 0. Other measures come after all ranges.
const OTHERS: u32 = 0xc0;
const WAIT_TYPE_SHIFT: u32 = 8;
const IS_ERROR: u32 = 1 << 31;

impl Measure {
    /// The event of any measure but an error has this many bits, and is not 0.
    pub(crate) const BITS: u32 = 12;
    /// Times are in microseconds since `-LATEST / 2`, which is over a century before the server's time 0.
    pub const LATEST: u64 = 1 << 53;

    #[inline(always)]
    pub(crate) fn event(self) -> u32 {
        match self {
            Self::Durations(range) => u32::from(range.0) + 1,
            Self::Waited(range, kind) => {
                u32::from(range.0) + 1 + (u32::from(kind.clamp(1, 15)) << WAIT_TYPE_SHIFT)
            }
            Self::Longest => OTHERS,
            Self::PlanStarts => OTHERS + 1,
            Self::FirstStart => OTHERS + 2,
            Self::LastStart => OTHERS + 3,
            Self::Work(counters) => OTHERS + 4 + counters as u32,
            // As in the server, each character takes six bits.
            Self::Errors(code) => {
                IS_ERROR
                    | code.iter().fold(0, |bits, &digit| bits << 6 | u32::from(digit.wrapping_sub(b'0') % 64))
            }
        }
    }

    /// `None` for a wait, or for CPU time.
    #[inline]
    pub fn of(key: EventKey) -> Option<Self> {
        (key.phase == Phase::Untracked && !key.is_cpu()).then(|| Self::of_event(key.event))?
    }

    #[inline]
    pub(crate) fn of_event(event: u32) -> Option<Self> {
        if event & IS_ERROR != 0 {
            return Some(Self::Errors([24, 18, 12, 6, 0].map(|shift| b'0' + (event >> shift) as u8 % 64)));
        }
        let (range, kind) =
            ((event as u8).checked_sub(1).map(DurationRange), (event >> WAIT_TYPE_SHIFT) as u8);
        match event.checked_sub(OTHERS) {
            _ if kind != 0 => Some(Self::Waited(range?, kind)),
            None => range.map(Self::Durations),
            Some(other @ 0..4) => {
                Some([Self::Longest, Self::PlanStarts, Self::FirstStart, Self::LastStart][other as usize])
            }
            Some(other) => Counters::ALL.get(other as usize - 4).copied().map(Self::Work),
        }
    }
}

impl<WaitType> Measure<WaitType> {
    /// Whether it is kept for each of a statement's plans.
    pub fn is_by_plan(&self) -> bool {
        matches!(self, Self::Work(_) | Self::PlanStarts | Self::FirstStart | Self::LastStart)
    }

    /// Whether history keeps it for each application and tag as well, however many of those there are.
    pub fn is_by_origin(&self) -> bool {
        matches!(self, Self::Work(_) | Self::Errors(_))
    }
}

impl EventKey {
    /// Whether its amounts are kept for each of a statement's plans.
    pub fn is_by_plan(self) -> bool {
        self.phase == Phase::Execute || Measure::of(self).is_some_and(|measure| measure.is_by_plan())
    }
}

/// A range of durations. There are four to each doubling, so none is wider than a quarter of its lower bound from 4 µs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DurationRange(pub u8);

impl DurationRange {
    /// Anything longer, which is over 4 years, is in the last range.
    const MOST_MICROS: u64 = (1 << 47) - 1;

    #[inline(always)]
    pub fn of(micros: u64) -> Self {
        let micros = micros.min(Self::MOST_MICROS);
        let shift = (micros | 4).ilog2() - 2;
        Self((u64::from(4 * shift) + (micros >> shift)) as u8)
    }

    /// In microseconds. The upper bound is not part of it.
    pub fn bounds(self) -> [u64; 2] {
        let shift = u32::from(self.0 / 4).saturating_sub(1).min(60);
        let steps = u64::from(self.0) - 4 * u64::from(shift);
        [steps << shift, (steps + 1) << shift]
    }
}

/// A hash of the shape of a statement's plan. Like an origin, it is only for history, and its text travels separately.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Plan(pub u64);

impl Plan {
    pub const NONE: Self = Self(0);

    /// `shape` has at most 63 bits. The highest bit says whether its text is sent.
    pub fn new(shape: u64, has_text: bool) -> Self {
        Self(shape | u64::from(has_text) << 63)
    }

    #[inline(always)]
    pub fn shape(self) -> u64 {
        self.0 << 1 >> 1
    }

    pub fn has_text(self) -> bool {
        self.0 >> 63 != 0
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn ranges_leave_no_gap_and_are_narrow() {
        let mut next = 0;
        for range in (0..=DurationRange::of(u64::MAX).0).map(DurationRange) {
            let [lower, upper] = range.bounds();
            assert!(lower == next && (upper - lower == 1 || 4 * upper <= 5 * lower), "{lower} to {upper}");
            assert_eq!([lower, upper - 1].map(DurationRange::of), [range; 2]);
            next = upper;
        }
    }

    #[test]
    fn every_measure_is_found_again_by_its_event() {
        let ranges = [0, 77, u64::MAX].map(DurationRange::of);
        let all =
            (ranges.into_iter().flat_map(|range| (1..16).map(move |kind| Measure::Waited(range, kind))))
                .chain(ranges.map(Measure::Durations))
                .chain(Counters::ALL.map(Measure::Work))
                .chain([*b"00000", *b"40P01", *b"ZZZZZ", *b"ooooo"].map(Measure::Errors))
                .chain([Measure::Longest, Measure::PlanStarts, Measure::FirstStart, Measure::LastStart]);
        for measure in all {
            let key = EventKey { phase: Phase::Untracked, event: measure.event(), ..EventKey::OVERFLOW };
            assert_eq!(Measure::of(key), Some(measure));
            assert!(matches!(measure, Measure::Errors(_)) || (1..1 << Measure::BITS).contains(&key.event));
        }
    }
}
