//! Executions by their durations, for `pg_waitaccum_latency()` and for percentiles.

use std::collections::BTreeMap;
use std::io;

use waitaccum_ledger::{Amount, DurationRange, Measure};

use super::selection::Selection;
use super::values::Reader;
use crate::model::dimension::Filter;
use crate::model::key::Columns;
use crate::periods::segment::Segment;

/// How many executions each range has, and the sum of their durations. The shortest range comes first.
#[derive(Clone, Default)]
pub struct Durations {
    ranges: Vec<(DurationRange, Amount)>,
    longest: u64,
}

impl Durations {
    pub fn ranges(&self) -> impl Iterator<Item = (DurationRange, Amount)> {
        self.ranges.iter().copied()
    }

    pub fn add(&mut self, range: DurationRange, amount: Amount) -> io::Result<()> {
        match self.ranges.binary_search_by_key(&range, |&(known, _)| known) {
            Ok(index) => self.ranges[index].1 += amount,
            Err(index) => self.ranges.try_reserve(1).map(|()| self.ranges.insert(index, (range, amount)))?,
        }
        Ok(())
    }

    pub(super) fn add_longest(&mut self, micros: u64) {
        self.longest = self.longest.max(micros);
    }

    /// All of these are in microseconds, and `None` if there was no execution.
    pub fn mean(&self) -> Option<u64> {
        mean(self.total())
    }

    /// The duration that this part of the executions did not exceed. It is wrong by at most 20% from 4 µs on.
    pub fn percentile(&self, part: f64) -> Option<u64> {
        let (rank, mut count) = ((part * self.total().calls as f64).ceil().max(1.0) as u64, 0);
        let &(range, amount) = self.ranges.iter().find(|(_, amount)| {
            count += amount.calls;
            count >= rank
        })?;
        // The range's mean is exact if its executions are alike. The true value is between `lower` and 1.25 × `lower`.
        let [lower, _] = range.bounds();
        Some(if amount.calls == 1 { amount.time } else { mean(amount)?.clamp(lower, lower + lower / 5) })
    }

    pub fn longest(&self) -> Option<u64> {
        // An execution that ends just as a period does can have its count in one and this measure in the other.
        self.ranges.last().and_then(|&(_, amount)| mean(amount)).map(|least| least.max(self.longest))
    }

    pub fn total(&self) -> Amount {
        self.ranges.iter().fold(Amount::default(), |mut sum, &(_, amount)| {
            sum += amount;
            sum
        })
    }
}

pub(super) fn mean(Amount { calls, time }: Amount) -> Option<u64> {
    time.saturating_add(calls / 2).checked_div(calls)
}

/// The executions of one range.
#[derive(Default)]
pub struct RangeTotals {
    pub executions: Amount,
    /// Microseconds by type of wait.
    pub waited: BTreeMap<String, u64>,
}

impl RangeTotals {
    pub fn not_waiting_micros(&self) -> u64 {
        self.executions.time.saturating_sub(self.waited.values().sum())
    }
}

/// The executions that a filter selects.
pub struct Latency {
    filter: Filter,
    pub ranges: BTreeMap<DurationRange, RangeTotals>,
    /// Those that may belong to the filter, whatever their range.
    pub remainder: RangeTotals,
}

impl Latency {
    pub fn new(filter: Filter) -> Self {
        Self { filter, ranges: BTreeMap::new(), remainder: RangeTotals::default() }
    }

    pub fn add(&mut self, segment: &Segment, reader: &dyn Reader) -> io::Result<()> {
        let is_wanted = |measure: &_| matches!(measure, Measure::Durations(_) | Measure::Waited(..));
        let mut selection = Selection::new(segment, &self.filter, false, reader)?;
        for (found, amount) in selection.measures(&segment.periods, Columns::NONE, is_wanted)? {
            let (range, kind) = match &segment.activity(found.key).measure {
                Some(Measure::Durations(range)) => (range, None),
                Some(Measure::Waited(range, kind)) => (range, Some(kind)),
                _ => continue,
            };
            let totals =
                if found.is_remainder { &mut self.remainder } else { self.ranges.entry(*range).or_default() };
            match kind {
                Some(kind) => *totals.waited.entry(kind.clone()).or_default() += amount.time,
                None => totals.executions += amount,
            }
        }
        Ok(())
    }
}
