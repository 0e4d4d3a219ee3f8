//! The server's figures along the window and the time before it, in bounded memory.

use std::io;
use std::ops::{AddAssign, Range};

use waitaccum_history::{Metric, ServerState, try_push};

use super::keys::{Facet, Id};
use super::pools::{ByPool, Pool};
use super::timeline::Load;

/// How far before the window the series begins, so that trouble that fills the window has something to be compared
/// with.
pub const LOOKBACK: i64 = 15 * 60_000_000;
/// About how many buckets the window has. Gaps in history can make it four times as many.
const BUCKETS: u64 = 1000;
/// Of each metric.
const SUBJECTS: usize = 10;

/// One period, or several in a row.
#[derive(Clone, Default)]
pub struct Bucket {
    pub time: Range<i64>,
    /// Less than `time` if there are gaps in it.
    pub covered: u64,
    pub pools: ByPool,
    pub executions: u64,
    /// Active time that history has not kept by query.
    pub remainder: u64,
    pub load: Load,
    /// By SQLSTATE.
    pub errors: Vec<([u8; 5], u64)>,
    pub state: ServerState,
}

impl Bucket {
    /// For a microsecond of its time. Of microseconds, that is an average number of sessions.
    pub fn rate(&self, amount: u64) -> f64 {
        amount as f64 / self.covered.max(1) as f64
    }

    pub fn per_second(&self, amount: u64) -> f64 {
        1e6 * self.rate(amount)
    }

    pub fn sessions(&self) -> f64 {
        self.rate(self.pools.iter().sum())
    }

    pub fn sessions_in(&self, pool: Pool) -> f64 {
        self.rate(self.pools[pool as usize])
    }

    /// Over all subjects. It is 0 if it was not recorded.
    pub fn total(&self, metric: Metric) -> u64 {
        self.state.total(metric).unwrap_or(0)
    }

    pub fn errors_of(&self, sqlstate: [u8; 5]) -> u64 {
        self.errors.iter().find(|&&(its, _)| its == sqlstate).map_or(0, |&(_, count)| count)
    }

    pub fn add_errors(&mut self, sqlstate: [u8; 5], count: u64) {
        /// A function can raise any SQLSTATE.
        const MOST: usize = 32;
        match self.errors.iter().position(|&(its, _)| its == sqlstate) {
            Some(index) => self.errors[index].1 += count,
            None if self.errors.len() < MOST => self.errors.push((sqlstate, count)),
            None => {}
        }
    }

    fn absorb(&mut self, other: &Self) -> io::Result<()> {
        let start = if self.covered == 0 { other.time.start } else { self.time.start.min(other.time.start) };
        self.time = start..other.time.end.max(if self.covered == 0 { i64::MIN } else { self.time.end });
        self.covered += other.covered;
        self.pools.iter_mut().zip(other.pools).for_each(|(sum, micros)| *sum += micros);
        (self.executions, self.remainder) =
            (self.executions + other.executions, self.remainder + other.remainder);
        self.load += other.load;
        other.errors.iter().for_each(|&(sqlstate, count)| self.add_errors(sqlstate, count));
        self.state.absorb(&other.state)
    }
}

/// What one query, application or tag has done in a bucket.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// In the pools that are a statement's own.
    pub micros: u64,
    pub work_micros: u64,
    pub running_micros: u64,
    pub executions: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.micros += other.micros;
        self.work_micros += other.work_micros;
        self.running_micros += other.running_micros;
        self.executions += other.executions;
    }
}

/// A value that is followed.
pub struct Track {
    pub facet: Facet,
    pub id: Id,
    /// One for each bucket.
    pub usages: Vec<Usage>,
}

impl Track {
    /// Whether it first ran in the last of those buckets, which then say nothing about its usual rate.
    pub fn starts_at_end_of(&self, buckets: &Range<usize>) -> bool {
        self.usages
            .iter()
            .position(|usage| usage.executions > 0)
            .is_some_and(|first| first + 1 == buckets.end)
    }

    /// The microseconds of one execution. It is not finite if none began in those buckets.
    pub fn mean(&self, buckets: &Range<usize>) -> f64 {
        let usage = self.sum(buckets);
        usage.micros as f64 / usage.executions as f64
    }

    pub fn sum(&self, buckets: &Range<usize>) -> Usage {
        let mut sum = Usage::default();
        self.usages[buckets.clone()].iter().for_each(|&usage| sum += usage);
        sum
    }
}

#[derive(Default)]
pub struct Series {
    pub buckets: Vec<Bucket>,
    /// The index of the first bucket in the window.
    pub first: usize,
    pub tracks: Vec<Track>,
    start: i64,
    width: u64,
}

impl Series {
    /// For a window whose first period begins at `start`, and of which history covers so many microseconds.
    pub fn new(start: i64, covered: u64, followed: Vec<(Facet, Id)>) -> Self {
        let tracks =
            followed.into_iter().map(|(facet, id)| Track { facet, id, usages: Vec::new() }).collect();
        Self { tracks, start, width: covered / BUCKETS, ..Self::default() }
    }

    /// Adds the next period, with one usage for each track.
    pub fn add(&mut self, period: &Bucket, usages: &[Usage]) -> io::Result<()> {
        let is_before = period.time.start < self.start && self.first == self.buckets.len();
        // Before the window, buckets get wider with their distance from it.
        let width = self.width.max(if is_before { self.start.abs_diff(period.time.start) / 20 } else { 0 });
        let fits = |last: &Bucket| {
            period.time.end.abs_diff(last.time.start) <= width || self.buckets.len() as u64 >= 4 * BUCKETS
        };
        if !self.buckets[if is_before { 0 } else { self.first }..].last().is_some_and(fits) {
            try_push(&mut self.buckets, Bucket::default())?;
            self.tracks.iter_mut().try_for_each(|track| try_push(&mut track.usages, Usage::default()))?;
            self.first += usize::from(is_before);
        }
        let last = self.buckets.len() - 1;
        self.tracks.iter_mut().zip(usages).for_each(|(track, &usage)| track.usages[last] += usage);
        self.buckets[last].absorb(period)?;
        self.buckets[last].state.keep_greatest(SUBJECTS)
    }

    /// The buckets of the window.
    pub fn window(&self) -> Range<usize> {
        self.first..self.buckets.len()
    }

    /// Without those that come before the window.
    pub fn in_window(&self, buckets: &Range<usize>) -> Range<usize> {
        buckets.start.max(self.first)..buckets.end
    }

    pub fn sum(&self, buckets: &Range<usize>) -> io::Result<Bucket> {
        let mut sum = Bucket::default();
        self.buckets[buckets.clone()].iter().try_for_each(|bucket| sum.absorb(bucket)).map(|()| sum)
    }

    pub fn covered(&self, buckets: &Range<usize>) -> u64 {
        self.buckets[buckets.clone()].iter().map(|bucket| bucket.covered).sum()
    }

    /// It is empty if there are no buckets.
    pub fn time(&self, buckets: &Range<usize>) -> Range<i64> {
        match &self.buckets[buckets.clone()] {
            [] => 0..0,
            all @ [first, ..] => first.time.start..all[all.len() - 1].time.end,
        }
    }

    pub fn track(&self, facet: Facet, id: Id) -> Option<&Track> {
        self.tracks_of(facet).find(|track| track.id == id)
    }

    pub fn tracks_of(&self, facet: Facet) -> impl Iterator<Item = &Track> {
        self.tracks.iter().filter(move |track| track.facet == facet)
    }

    /// The value that this part of the time stays below. Buckets that have none are left out.
    pub fn percentile(
        &self,
        buckets: Range<usize>,
        part: f64,
        value: impl Fn(usize) -> Option<f64>,
    ) -> Option<f64> {
        let mut values =
            Vec::from_iter(buckets.filter_map(|at| Some((value(at)?, self.buckets[at].covered))));
        values.sort_by(|one, other| one.0.total_cmp(&other.0));
        let mut rest = (values.iter().map(|&(_, covered)| covered).sum::<u64>() as f64 * part) as u64;
        let is_reached =
            |(_, covered): &(f64, u64)| rest.checked_sub(*covered).map(|less| rest = less).is_none();
        values.into_iter().find(is_reached).map(|(value, _)| value)
    }

    /// The window's 25th percentile. A median would take trouble that lasts for the calm.
    pub fn usual(&self, value: impl Fn(&Bucket) -> f64) -> f64 {
        self.percentile(self.window(), 0.25, |at| Some(value(&self.buckets[at]))).unwrap_or(0.0)
    }

    /// How many more sessions than usual must be busy to be trouble: half a session, or half of the usual ones on a
    /// quiet server, or a tenth of them on a busy one.
    pub fn least_growth(&self) -> f64 {
        let usual = self.usual(Bucket::sessions);
        (usual / 2.0).clamp(0.02, 0.5).max(usual / 10.0)
    }

    /// The least time that must be lost to be worth a word, in microseconds: 2% of the window, within a second and a
    /// minute.
    pub fn least_loss(&self) -> f64 {
        (self.covered(&self.window()) as f64 / 50.0).clamp(1e6, 60e6)
    }
}
