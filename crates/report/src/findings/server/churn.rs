//! An application opened a connection for each request.
//!
//! It connected at least 15 times a second, at three times the rate of the calm if there is one, and ran fewer than 50
//! statements on each connection, which it then closed. Starting those processes took the postmaster at least 2% of all
//! the server's CPU time. The time lost is the growth of the CPU time outside statements.

use std::collections::BTreeSet;
use std::io;

use waitaccum_history::{Metric, MetricSubject, Value};

use super::exhaustion::{clients, connections};
use super::processors::used;
use crate::digest::episodes::{Episode, Signal, episodes};
use crate::digest::keys::Facet;
use crate::digest::pools::Pool;
use crate::digest::series::Bucket;
use crate::digest::signals::{if_at_least, or_window};
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic, length};
use crate::findings::onset::{Bearing, just_before};
use crate::findings::pairs::{difference, with_unit};
use crate::units::{amount, average, count, counted, percent};
use crate::words::Words;

/// Connections a second.
const LEAST_RATE: f64 = 15.0;
const MOST_STATEMENTS: f64 = 50.0;

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let (series, mut all) = (&words.digest.series, Vec::new());
    let is_often = |bucket: &Bucket, count| bucket.per_second(count) >= LEAST_RATE;
    let frequent = series
        .buckets
        .iter()
        .flat_map(|it| it.state.by_subject(Metric::Connects).filter(|&(_, count)| is_often(it, count)));
    for subject in BTreeSet::from_iter(frequent.map(|(subject, _)| subject)) {
        let rate = |bucket: &Bucket| bucket.per_second(bucket.state.of(Metric::Connects, subject));
        let excess = |at: usize, usual: f64| {
            if_at_least(rate(&series.buckets[at]) - usual, (LEAST_RATE / 2.0).max(2.0 * usual))
        };
        let least = LEAST_RATE * series.least_loss().max(2e6);
        let found = episodes(
            series,
            &Signal { level: &|at| Some(rate(&series.buckets[at])), excess: &excess, least },
        );
        let is_steady = series.usual(rate) * series.covered(&series.window()) as f64 >= least
            && series.usual(rate) >= LEAST_RATE;
        for episode in or_window(series, found, is_steady) {
            all.extend(of(words, subject, &episode)?);
        }
    }
    Ok(all)
}

fn of(words: &Words, subject: &MetricSubject, episode: &Episode) -> io::Result<Option<Evidence>> {
    let series = &words.digest.series;
    let server = episode.sums(series)?;
    let (during, connects) = (&server[0], server[0].state.of(Metric::Connects, subject));
    let rates = server.each_ref().map(|it| it.per_second(it.state.of(Metric::Connects, subject)));
    let id = subject.clone().map(|name| words.digest.names.id(&Value::Name(name)));
    let track = series.tracks_of(Facet::Application).find(|track| Some(track.id) == id);
    let statements = track.map(|track| track.sum(&episode.core).executions as f64 / connects.max(1) as f64);
    let [first, last] =
        [episode.buckets.start.saturating_sub(1), episode.buckets.end.min(series.buckets.len() - 1)]
            .map(|at| connections(&series.buckets[at]));
    if rates[0] < LEAST_RATE
        || length(&episode.time) < series.least_loss().max(2e6)
        || 3.0 * (last - first) > connects as f64
        || statements >= Some(MOST_STATEMENTS)
        || 50 * during.load.postmaster < during.load.on_core
    {
        return Ok(None);
    }
    // Running time includes its part of the run queue.
    let demand = |it: &Bucket| it.rate(it.load.on_core + it.load.on_run_queue);
    let outside = server
        .each_ref()
        .map(|it| (demand(it) - it.sessions_in(Pool::Running)).max(it.rate(it.load.postmaster)));
    let application = subject.as_deref().filter(|name| !name.is_empty());
    let who = clients(subject);
    let in_window = series.sum(&series.in_window(&episode.buckets))?;
    let opened = in_window.state.of(Metric::Connects, subject);
    // The core of steady trouble lacks its bursts, which are in the count.
    let rate = if episode.calm.is_empty() { in_window.per_second(opened) } else { rates[0] };
    Ok(Some(Evidence {
        running: difference(server.each_ref().map(demand)),
        least_weight: length(&episode.time) / 2.0,
        text: format!(
            "{who} opened {}, or {} in all{}.{} The server used {}, \
             and {} of its demand for CPU was outside statements.",
            with_unit(episode, [rate, rates[1]].map(amount), "connections a second"),
            count(opened),
            statements
                .map(|each| format!(
                    ", and ran {} for each one that it opened",
                    counted(each.round() as u64, "statement")
                ))
                .unwrap_or_default(),
            just_before(words, episode, &Bearing::default()),
            with_unit(episode, server.each_ref().map(|it| average(used(it))), "cores"),
            percent(outside[0] / demand(during))
        ),
        identity: format!("churn {who}"),
        advice:
            "Keep connections open with a pool in the application, or put a pooler in front of the server."
                .into(),
        culprit: Culprit { application: application.map(String::from), ..Culprit::default() },
        more: More::rows_of("metrics", "metric = 'connects'"),
        ..Evidence::of(Topic::Churn, Kind::Connections, words, episode, difference(outside))
    }))
}
