//! Says which episodes are worth examining. The bars are low here, and the rules then decide on the exact figures.

use std::collections::BTreeSet;

use waitaccum_history::Metric;

use super::episodes::{Episode, Signal, episodes};
use super::keys::{Facet, Id};
use super::pools::Pool;
use super::series::{Bucket, Series, Track};

/// For each pool, track or SQLSTATE.
pub const MOST_EPISODES: usize = 12;
/// Of all tracks together.
const MOST_OF_TRACKS: usize = 48;
const MOST_OF_ERRORS: usize = 8;
/// The mean of fewer executions is far too low if the last of them has only just begun.
const ENOUGH_FOR_MEAN: u64 = 10;
const LEAST_ERRORS: f64 = 20.0;
const LEAST_WAL_BYTES: f64 = (8 << 20) as f64;

/// A query that has changed beyond doubt needs to lose only this many times less than other trouble.
pub const PLAIN: f64 = 4.0;

/// What has changed in an episode.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    /// A query, an application or a tag took more time, or ran more often.
    Value(Facet, Id),
    Errors([u8; 5]),
    Wal,
}

/// Those in which a pool had half as many sessions again as usual.
pub fn of_pools(series: &Series) -> Vec<(Pool, Episode)> {
    let least_growth = series.least_growth();
    let of_pool = |pool| {
        let sessions = |at: usize| series.buckets[at].sessions_in(pool);
        let excess = |at, usual| if_at_least(sessions(at) - usual, least_growth.max(usual / 2.0));
        let signal = Signal { level: &|at| Some(sessions(at)), excess: &excess, least: series.least_loss() };
        episodes(series, &signal).into_iter().take(MOST_EPISODES).map(move |episode| (pool, episode))
    };
    Pool::ALL.into_iter().flat_map(of_pool).collect()
}

pub fn of_subjects(series: &Series) -> Vec<(Subject, Episode)> {
    let largest = |mut all: Vec<(Subject, Episode)>, most| {
        all.sort_by(|(_, one), (_, other)| other.size.total_cmp(&one.size));
        all.into_iter().take(most)
    };
    let with = |subject, all: Vec<Episode>| all.into_iter().take(MOST_EPISODES).map(move |it| (subject, it));
    let tracks =
        series.tracks.iter().flat_map(|it| with(Subject::Value(it.facet, it.id), of_track(series, it)));
    let sqlstates =
        BTreeSet::from_iter(series.buckets.iter().flat_map(|it| &it.errors).map(|&(sqlstate, _)| sqlstate));
    let errors = sqlstates.into_iter().flat_map(|it| with(Subject::Errors(it), of_errors(series, it)));
    (largest(tracks.collect(), MOST_OF_TRACKS).chain(largest(errors.collect(), MOST_OF_ERRORS)))
        .chain(with(Subject::Wal, of_wal(series)))
        .collect()
}

pub fn if_at_least(value: f64, least: f64) -> f64 {
    if value >= least { value } else { 0.0 }
}

/// A query is slower, or a value of any facet takes more time, or runs far more often.
fn of_track(series: &Series, track: &Track) -> Vec<Episode> {
    let (least_growth, least) = (series.least_growth(), series.least_loss());
    let rates = |at: usize| {
        let (bucket, usage) = (&series.buckets[at], track.usages[at]);
        (bucket.rate(usage.micros), bucket.rate(usage.executions))
    };
    // With a fixed number of clients, a slower query keeps no more sessions busy. It only runs less often.
    let slower = Signal {
        level: &|at| Some(rates(at)).filter(|&(_, rate)| rate > 0.0).map(|(sessions, rate)| sessions / rate),
        excess: &|at, usual| {
            let (sessions, rate) = rates(at);
            if_at_least(sessions - rate * usual, (least_growth / PLAIN).max(rate * usual * 0.75))
        },
        least: least / PLAIN,
    };
    let busier = Signal {
        level: &|at| Some(rates(at).0),
        excess: &|at, usual| if_at_least(rates(at).0 - usual, (least_growth / 2.0).max(usual * 0.75)),
        least,
    };
    // A cheap query can double the server's statements and take hardly any time. That counts as one session.
    let all_usual = series.usual(|bucket| bucket.rate(bucket.executions));
    let oftener = Signal {
        level: &|at| Some(rates(at).1),
        excess: &|at, usual| f64::from(u8::from(rates(at).1 - usual > (4.0 * usual).max(all_usual / 2.0))),
        least,
    };
    // Executions that are about as long as a bucket seem slower in the buckets in which fewer of them begin.
    let is_slower = |episode: &Episode| {
        track.sum(&episode.calm).executions >= ENOUGH_FOR_MEAN
            && track.mean(&episode.core) > 1.5 * track.mean(&episode.calm)
    };
    let slower = if track.facet == Facet::Query { episodes(series, &slower) } else { Vec::new() };
    let (sure, doubtful): (Vec<_>, Vec<_>) = slower.into_iter().partition(is_slower);
    let mut found: Vec<Episode> = Vec::new();
    for mut episode in
        [sure, episodes(series, &busier), episodes(series, &oftener), doubtful].into_iter().flatten()
    {
        // The time before an application was started says nothing about its usual rate.
        let first = episode.calm.clone().find(|&at| track.usages[at].executions > 0);
        episode.calm.start =
            first.filter(|first| first + 3 <= episode.calm.end).unwrap_or(episode.calm.start);
        if !found.iter().any(|known| known.is_like(&episode)) {
            found.push(episode);
        }
    }
    let sessions = series.percentile(series.window(), 0.25, |at| Some(rates(at).0)).unwrap_or(0.0);
    let is_steady = track.facet == Facet::Query && dominates(series, sessions);
    or_window(series, found, is_steady)
}

fn of_errors(series: &Series, sqlstate: [u8; 5]) -> Vec<Episode> {
    let rate = |bucket: &Bucket| bucket.rate(bucket.errors_of(sqlstate));
    let excess = |at: usize, usual: f64| if_at_least(rate(&series.buckets[at]) - usual, 2.0 * usual);
    let found = episodes(
        series,
        &Signal { level: &|at| Some(rate(&series.buckets[at])), excess: &excess, least: LEAST_ERRORS },
    );
    or_window(series, found, series.usual(rate) * series.covered(&series.window()) as f64 >= LEAST_ERRORS)
}

fn of_wal(series: &Series) -> Vec<Episode> {
    let level = |at: usize| {
        series.buckets[at].state.total(Metric::WalBytes).map(|bytes| series.buckets[at].rate(bytes))
    };
    let excess = |at, usual: f64| if_at_least(level(at).unwrap_or(0.0) - usual, 2.0 * usual);
    episodes(series, &Signal { level: &level, excess: &excess, least: LEAST_WAL_BYTES })
}

/// Whether so many sessions are trouble even if they have been there all along: at least one, and half of all.
pub fn dominates(series: &Series, sessions: f64) -> bool {
    sessions >= (series.usual(Bucket::sessions) / 2.0).max(0.9)
}

/// Adds the whole window if the trouble `is_steady`, unless an episode has most of that already. Its core is the longest
/// stretch without an episode, so that an episode's figures do not pass for those of all the time.
pub fn or_window(series: &Series, mut found: Vec<Episode>, is_steady: bool) -> Vec<Episode> {
    let whole = Episode::of_window(series);
    if is_steady && !found.iter().any(|known| known.is_like(&whole)) {
        let is_outside = |at: &usize| found.iter().all(|known| !known.buckets.contains(at));
        let steady = Vec::from_iter(whole.buckets.clone().filter(is_outside));
        let longest = steady.chunk_by(|one, next| one + 1 == *next).max_by_key(|run| run.len());
        let core = longest.map_or(whole.core.clone(), |run| run[0]..run[0] + run.len());
        found.insert(0, Episode { core, ..whole });
    }
    found
}
