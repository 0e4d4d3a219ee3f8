//! Finds the stretches of time in which a figure was far above its baseline.
//!
//! The baseline is the figure's 25th percentile in the window. So that trouble which fills most of the window is found
//! too, the search is repeated with the level at the series' start, and with the level since the figure was first above
//! 0. A long episode, such as a busy morning, is searched again with its own baseline.

use std::io;
use std::ops::Range;

use super::series::{Bucket, Series};

const MINUTE: u64 = 60_000_000;
/// An episode that lasts this long is searched for episodes of its own. A calm is at least this long, if there is so
/// much.
const LONG: u64 = 15 * MINUTE;
const DEEPEST: usize = 3;
/// Beside an episode, what has less than this part of its excess counts as calm.
const FAINT: f64 = 0.1;
/// The end of the series that shows whether an episode is going on, in microseconds.
const PRESENT: u64 = 500_000;

/// A figure, by the index of its bucket.
pub struct Signal<'a> {
    /// `None` if the bucket says nothing about what is usual.
    pub level: &'a dyn Fn(usize) -> Option<f64>,
    /// By how much the bucket exceeds that baseline, for a microsecond of its time. 0 if it is ordinary.
    pub excess: &'a dyn Fn(usize, f64) -> f64,
    /// Of an episode's excess, times its microseconds.
    pub least: f64,
}

#[derive(Clone)]
pub struct Episode {
    pub buckets: Range<usize>,
    /// Without the first and the last bucket, if those are only partly troubled.
    pub core: Range<usize>,
    /// The buckets to compare with: those before it if there are enough, or else those after it. There may be none.
    pub calm: Range<usize>,
    /// The part that is in the window.
    pub time: Range<i64>,
    /// Its excess in the window, times its microseconds.
    pub size: f64,
    /// Whether it is unabated at the series' end.
    pub reaches_end: bool,
}

impl Episode {
    /// For trouble that has no calm.
    pub fn of_window(series: &Series) -> Self {
        let (buckets, time) = (series.window(), series.time(&series.window()));
        Self { core: buckets.clone(), buckets, calm: 0..0, time, size: 0.0, reaches_end: true }
    }

    /// Whether the two have most of their time in common.
    pub fn is_like(&self, other: &Self) -> bool {
        let both = self.time.end.min(other.time.end) - self.time.start.max(other.time.start);
        let either = self.time.end.max(other.time.end) - self.time.start.min(other.time.start);
        both as f64 >= 0.7 * either as f64
    }

    /// Whether its calm is long enough to say that something was not there: a tenth of its own length, or a minute.
    pub fn has_long_calm(&self, series: &Series) -> bool {
        series.covered(&self.calm) >= (series.covered(&self.buckets) / 10).clamp(1, MINUTE)
    }

    /// The whole server's figures in its core, and in its calm.
    pub fn sums(&self, series: &Series) -> io::Result<[Bucket; 2]> {
        Ok([series.sum(&self.core)?, series.sum(&self.calm)?])
    }

    pub fn is_after_calm(&self) -> bool {
        !self.calm.is_empty() && self.calm.end <= self.buckets.start
    }
}

/// The largest first.
pub fn episodes(series: &Series, signal: &Signal) -> Vec<Episode> {
    let (all, mut found) = (0..series.buckets.len(), Vec::new());
    let start = 0..if series.first > 0 { series.first } else { all.end.div_ceil(10) };
    let since_seen =
        all.clone().find(|&at| (signal.level)(at) > Some(0.0)).unwrap_or(0).max(series.first)..all.end;
    let mut baselines: Vec<f64> = Vec::new();
    for usual in [series.window(), since_seen, start]
        .into_iter()
        .filter_map(|it| series.percentile(it, 0.25, signal.level))
    {
        if baselines.iter().all(|&known| usual > 1.25 * known || known > 1.25 * usual) {
            baselines.push(usual);
            Search::new(series, signal, all.clone(), usual).add_to(&mut found, 0);
        }
    }
    found.sort_by(|one, other| other.size.total_cmp(&one.size));
    found
}

/// Of some buckets, with one baseline.
struct Search<'a> {
    series: &'a Series,
    signal: &'a Signal<'a>,
    within: Range<usize>,
    /// By bucket.
    excess: Vec<f64>,
}

impl<'a> Search<'a> {
    fn new(series: &'a Series, signal: &'a Signal, within: Range<usize>, usual: f64) -> Self {
        let excess =
            (0..within.end).map(|at| if within.contains(&at) { (signal.excess)(at, usual) } else { 0.0 });
        Self { series, signal, excess: excess.collect(), within }
    }

    fn add_to(&self, found: &mut Vec<Episode>, depth: usize) {
        let whole_runs = self.runs(self.within.clone(), 0.0);
        let mut runs = whole_runs.clone();
        while let Some(run) = runs.pop() {
            if self.size(&run) < self.signal.least {
                continue;
            }
            // A large incident must not swallow a small one beside it, nor be drawn out by noise.
            let faint = FAINT * self.level(&run);
            let strong = self.runs(run.clone(), faint);
            if strong != [run.clone()] {
                let starts = [run.start].into_iter().chain(strong.iter().map(|it| it.end));
                let ends = strong.iter().map(|it| it.start).chain([run.end]);
                runs.extend(starts.zip(ends).flat_map(|(start, end)| self.runs(start..end, 0.0)));
                runs.extend(strong);
                continue;
            }
            let whole = whole_runs.iter().find(|whole| whole.contains(&run.start)).unwrap_or(&run);
            let episode = self.episode(run.clone(), self.calm(whole, 0.0), faint);
            if !found.iter().any(|known| known.is_like(&episode)) {
                found.push(episode);
            }
            if self.series.covered(&run) >= LONG
                && depth < DEEPEST
                && let Some(usual) = self.series.percentile(run.clone(), 0.25, self.signal.level)
            {
                Self::new(self.series, self.signal, run, usual).add_to(found, depth + 1);
            }
        }
    }

    /// The runs of buckets whose excess is above `faint`. Pauses of two buckets, or of a tenth of the window up to five
    /// minutes, do not end a run.
    fn runs(&self, buckets: Range<usize>, faint: f64) -> Vec<Range<usize>> {
        let (all, mut runs) = (&self.series.buckets, Vec::<Range<usize>>::new());
        let pause = (self.series.covered(&self.series.window()) / 10).min(5 * MINUTE) as i64;
        for at in buckets.filter(|&at| self.excess[at] > faint) {
            let goes_on = |run: &&mut Range<usize>| {
                let apart = all[at].time.start - all[run.end - 1].time.end;
                apart >= 0
                    && (apart <= pause
                        || at - run.end <= 2 && apart as u64 <= self.series.covered(&(run.end..at)))
            };
            match runs.last_mut().filter(goes_on) {
                Some(run) => run.end = at + 1,
                None => runs.push(at..at + 1),
            }
        }
        runs
    }

    fn sum(&self, buckets: Range<usize>, power: i32) -> f64 {
        buckets.map(|at| self.excess[at].powi(power) * self.series.buckets[at].covered as f64).sum()
    }

    fn size(&self, run: &Range<usize>) -> f64 {
        self.sum(self.series.in_window(run), 1)
    }

    /// The excess that most of the run's loss had.
    fn level(&self, run: &Range<usize>) -> f64 {
        self.sum(run.clone(), 2) / self.sum(run.clone(), 1)
    }

    /// `calm` is that of the whole run that this is a part of. If that is too short, the faint parts of the run serve.
    fn episode(&self, run: Range<usize>, calm: Range<usize>, faint: f64) -> Episode {
        let (series, covered) = (self.series, self.series.covered(&run));
        let mean = self.sum(run.clone(), 1) / covered.max(1) as f64;
        let is_partial = |edge: usize, next: usize| {
            usize::from(
                run.len() > 1
                    && self.excess[next] > faint
                    && (run.len() > 3 || self.excess[edge] < mean / 2.0),
            )
        };
        let end = series.buckets.len();
        let present = end - self.take((0..end).rev(), PRESENT, f64::INFINITY)..end;
        let excess_now = if end <= self.within.end { self.sum(present.clone(), 1) } else { 0.0 };
        let is_enough = calm.end <= run.start && series.covered(&calm) >= (covered / 4).min(MINUTE);
        Episode {
            core: run.start + is_partial(run.start, run.start + 1)
                ..run.end - is_partial(run.end - 1, run.end.saturating_sub(2)),
            calm: if is_enough { calm } else { self.calm(&run, faint) },
            time: series.time(&series.in_window(&run)),
            size: self.size(&run),
            reaches_end: run.end > present.start
                && excess_now >= 0.7 * mean * series.covered(&present) as f64,
            buckets: run,
        }
    }

    /// The buckets beside a run that have no more excess than `faint`.
    fn calm(&self, run: &Range<usize>, faint: f64) -> Range<usize> {
        let reach = self.series.covered(run).max(LONG);
        let before = run.start - self.take((self.within.start..run.start).rev(), reach, faint)..run.start;
        let after = run.end..run.end + self.take(run.end..self.within.end, reach, faint);
        // The bucket next to the run has its first or last moments.
        let before = before.start..before.end - usize::from(before.len() > 1);
        let after = after.start + usize::from(after.len() > 1)..after.end;
        if 10 * self.series.covered(&before) >= self.series.covered(&after) { before } else { after }
    }

    /// How many of `buckets` it takes to cover that many microseconds, unless one has more excess than `faint` before
    /// that.
    fn take(&self, buckets: impl Iterator<Item = usize>, micros: u64, faint: f64) -> usize {
        let mut covered = 0;
        let is_wanted = |&at: &usize| {
            let is_short = covered < micros;
            covered += self.series.buckets[at].covered;
            is_short && self.excess.get(at).is_none_or(|&excess| excess <= faint)
        };
        buckets.take_while(is_wanted).count()
    }
}
