//! The server ran out of connections.
//!
//! It refused a client, or its connections grew by half, to 90% of `max_connections`. Of the applications that had
//! gained a fifth of all connections, the last to do so is named, or else the one that had half of all. It *leaked* them
//! if half of its connections were idle, in a transaction or not. If they were busy, whatever slowed them down may be the
//! cause.

use std::cmp::Reverse;
use std::io;

use waitaccum_history::{Metric, MetricSubject};

use crate::digest::episodes::{Episode, Signal, episodes};
use crate::digest::figures::main_key;
use crate::digest::series::{Bucket, Series};
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic, length};
use crate::findings::onset::{Bearing, just_before};
use crate::units::{count, counted};
use crate::words::Words;

const NEARLY_FULL: f64 = 0.9;

fn refusals(bucket: &Bucket) -> u64 {
    bucket.total(Metric::Refused) + bucket.total(Metric::RefusedByOwnLimit)
}

pub fn connections(bucket: &Bucket) -> f64 {
    bucket.state.average(bucket.total(Metric::Connections))
}

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let series = &words.digest.series;
    let lowest = series
        .percentile(0..series.buckets.len(), 0.05, |at| Some(connections(&series.buckets[at])))
        .unwrap_or(0.0);
    let is_trouble = |bucket: &Bucket| {
        let limit = bucket.total(Metric::MaxConnections) as f64;
        refusals(bucket) > 0 || limit > 0.0 && connections(bucket) >= (NEARLY_FULL * limit).max(1.5 * lowest)
    };
    let excess = |at: usize, _| f64::from(u8::from(is_trouble(&series.buckets[at])));
    let found = episodes(series, &Signal { level: &|_| Some(0.0), excess: &excess, least: 1.0 });
    found.iter().filter_map(|episode| of(words, episode).transpose()).collect()
}

/// One application's connections.
struct Holding {
    subject: MetricSubject,
    /// At the peak: all, idle ones, and those idle in a transaction.
    counts: [f64; 3],
    /// At their lowest before that, and when they last were so few.
    lowest: (f64, i64),
    /// The last bucket in which it had made less than half of its way from there.
    halfway: Option<usize>,
}

impl Holding {
    fn of(series: &Series, peak: usize, subject: &MetricSubject) -> Self {
        let level = |bucket: &Bucket, metric| bucket.state.average(bucket.state.of(metric, subject));
        let counts = [Metric::Connections, Metric::Idle, Metric::IdleInTransaction]
            .map(|it| level(&series.buckets[peak], it));
        let observed = (0..=peak).filter(|&at| series.buckets[at].total(Metric::Observed) > 0);
        let levels =
            Vec::from_iter(observed.map(|at| (level(&series.buckets[at], Metric::Connections).round(), at)));
        let lowest = levels.iter().min_by(|one, other| one.0.total_cmp(&other.0).then(other.1.cmp(&one.1)));
        let lowest = lowest.map_or((counts[0], 0), |&(count, at)| (count, series.buckets[at].time.end));
        let halfway =
            levels.iter().rfind(|&&(count, _)| count < lowest.0.midpoint(counts[0])).map(|&(_, at)| at);
        Self { subject: subject.clone(), counts, lowest, halfway }
    }

    /// The one that is named, if any. A pool that was there first has not used up the rest, however large it is.
    fn main(series: &Series, peak: usize) -> Option<Self> {
        let (state, all) = (&series.buckets[peak].state, connections(&series.buckets[peak]));
        let holdings =
            state.by_subject(Metric::Connections).map(|(subject, _)| Self::of(series, peak, subject));
        let has_grown = |it: &Self| it.counts[0] - it.lowest.0 >= all / 5.0;
        let candidates = holdings.filter(|it| has_grown(it) || it.counts[0] >= all / 2.0);
        candidates
            .max_by_key(|it| (it.halfway.filter(|_| has_grown(it)), it.counts[0] as u64, it.subject.clone()))
    }
}

/// Whose connections those are.
pub fn clients(subject: &MetricSubject) -> String {
    match subject.as_deref() {
        None => "many small applications".into(),
        Some("") => "clients with no application name".into(),
        Some(name) => format!("application {name}"),
    }
}

/// Such as `, mostly of application shop`. The second is named too if it had a fifth, as the one that leaks is often
/// refused the most.
fn victims(during: &Bucket, metric: Metric) -> String {
    let mut all = Vec::from_iter(during.state.by_subject(metric));
    all.sort_by_key(|&(subject, refused)| (Reverse(refused), subject));
    all.retain(|&(_, refused)| 5 * refused >= during.total(metric));
    match all[..] {
        [(only, refused)] if 2 * refused >= during.total(metric) => format!(", mostly of {}", clients(only)),
        [(first, most), (second, next), ..] => {
            format!(
                ", among them {} of {} and {} of {}",
                count(most),
                clients(first),
                count(next),
                clients(second)
            )
        }
        _ => String::new(),
    }
}

fn of(words: &Words, episode: &Episode) -> io::Result<Option<Evidence>> {
    let series = &words.digest.series;
    let buckets = series.in_window(&episode.buckets);
    let during = series.sum(&buckets)?;
    let (refused, by_own_limit) = (refusals(&during), during.total(Metric::RefusedByOwnLimit));
    if refused == 0 && length(&episode.time) < series.least_loss() {
        return Ok(None);
    }
    let most = |one: &usize, other: &usize| {
        connections(&series.buckets[*one]).total_cmp(&connections(&series.buckets[*other]))
    };
    let peak = buckets.max_by(most).unwrap_or(episode.buckets.start);
    let metric = if 2 * by_own_limit > refused { Metric::RefusedByOwnLimit } else { Metric::Refused };
    let victim = main_key(Vec::from_iter(during.state.by_subject(metric)).into_iter());
    let holding = match victim {
        Some(victim) if metric == Metric::RefusedByOwnLimit => {
            Some(Holding::of(series, peak, victim)).filter(|it| it.counts[0] >= 0.5)
        }
        _ => Holding::main(series, peak),
    };
    let limit = match metric {
        Metric::RefusedByOwnLimit => "the connection limit of a role or a database".into(),
        _ => format!("max_connections, which is {}", during.total(Metric::MaxConnections)),
    };
    let harm = match refused {
        0 => format!("The server came close to {limit}, and refused no client."),
        _ => format!(
            "The server refused {}{}, because of {limit}.",
            counted(refused, "connection"),
            victims(&during, metric)
        ),
    };
    let whole = |level: f64| count(level.round() as u64);
    let is_leak = holding.as_ref().is_some_and(|Holding { counts: [all, idle, in_transaction], .. }| {
        idle + in_transaction >= all / 2.0
    });
    let cause = match &holding {
        Some(Holding { subject, counts: [all, idle, in_transaction], lowest: (lowest, since), .. }) => {
            format!(
                "{} held {} connections{}, of which {} were idle and {} idle in a transaction.",
                clients(subject),
                whole(*all),
                if all >= &(1.5 * lowest + 1.0) {
                    format!(", up from {} at {}", whole(*lowest), words.clock(*since, true))
                } else {
                    String::new()
                },
                whole(*idle),
                whole(*in_transaction)
            )
        }
        None => format!(
            "the connections ran out, and no application stands out among the {} that were open on average.",
            whole(connections(&series.buckets[peak]))
        ),
    };
    let application =
        holding.and_then(|it| it.subject).filter(|name| !name.is_empty()).map(|name| name.to_string());
    let before = just_before(words, episode, &Bearing { settings: &["connections"], ..Bearing::default() });
    Ok(Some(Evidence {
        // A client that is refused gets nothing at all.
        least_weight: length(&episode.time)
            * if refused > 0 { connections(&series.buckets[peak]).max(1.0) } else { 0.1 },
        identity: format!("{application:?}"),
        text: format!("{cause}{before} {harm}"),
        as_harm: harm,
        advice: match is_leak {
            true => {
                "Make that application close its connections or shrink \
                its pool, and give its role a connection limit."
            }
            false => "Put a pooler in front of the server, or make the applications' pools smaller.",
        }
        .into(),
        culprit: Culprit { application, ..Culprit::default() },
        more: More::rows_of("metrics", "metric IN ('connections', 'connects_refused')"),
        ..Evidence::of(Topic::Exhaustion { is_leak }, Kind::Connections, words, episode, 0.0)
    }))
}
