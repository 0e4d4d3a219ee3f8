//! A standby fell behind.
//!
//! On the standby, replay waited for a query or its transaction, which is a pile-up whose main waiter is replay. That
//! root is named. Otherwise, on a standby or on its primary, the lag was at least 2% of the window (within 2 s and a
//! minute) and five times its baseline, and the cause is not known from here.

use std::collections::BTreeSet;
use std::io;

use waitaccum_history::{Metric, MetricSubject};

use crate::digest::episodes::{Episode, Signal, episodes};
use crate::digest::pile_ups::PileUp;
use crate::digest::series::Bucket;
use crate::digest::signals::if_at_least;
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic, length, overlap};
use crate::findings::pairs::beside;
use crate::findings::waits::pile_up;
use crate::units::duration;
use crate::words::Words;

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let series = &words.digest.series;
    let replays = Vec::from_iter(pile_up::notable(words).filter(|pile_up| pile_up.has_replay));
    let mut all = replays
        .iter()
        .filter(|it| it.is_mostly_replay())
        .map(|it| behind(words, it))
        .collect::<io::Result<Vec<_>>>()?;
    let subjects = series.buckets.iter().flat_map(|bucket| bucket.state.by_subject(Metric::ReplicationLag));
    for subject in
        BTreeSet::from_iter(subjects.map(|(subject, _)| subject)).into_iter().filter(|it| it.is_some())
    {
        let (lag, least) = (
            |at: usize| series.buckets[at].state.of(Metric::ReplicationLag, subject) as f64,
            series.least_loss().max(2e6),
        );
        let excess = |at, usual: f64| if_at_least(lag(at) - usual, (least / 4.0).max(4.0 * usual)).min(1.0);
        for episode in episodes(series, &Signal { level: &|at| Some(lag(at)), excess: &excess, least: 1.0 }) {
            let is_told = subject.as_deref() == Some("")
                && replays.iter().any(|it| overlap(&it.time, &episode.time) > 0);
            if !is_told
                && episode.buckets.clone().any(|at| lag(at) >= least)
                && words.digest.request.filter.0.is_empty()
            {
                all.push(unexplained(words, subject, &episode)?);
            }
        }
    }
    Ok(all)
}

fn behind(words: &Words, pile_up: &PileUp) -> io::Result<Evidence> {
    let buckets =
        words.digest.series.buckets.iter().filter(|bucket| overlap(&bucket.time, &pile_up.time) > 0);
    let recorded = buckets.map(|bucket| bucket.state.of(Metric::ReplicationLag, &Some("".into()))).max();
    // The WAL that replay is held up in is at least as old as its wait.
    let lag = duration(recorded.unwrap_or(0).max(pile_up.typical.wait.micros));
    let (evidence, dbid) = (pile_up::of(words, pile_up)?, pile_up.typical.wait.dbid);
    let last = pile_up.root.text_keys(dbid).last().map(|key| words.query(key)).transpose()?.flatten();
    Ok(Evidence {
        topic: Topic::Lag,
        kind: Kind::Replication,
        text: format!("{} This standby lagged by up to {lag}.", evidence.text),
        advice: "Lower max_standby_streaming_delay, turn on hot_standby_feedback, \
            or give such queries a standby of their own."
            .into(),
        culprit: if evidence.culprit.query.is_some() {
            evidence.culprit
        } else {
            evidence.culprit.with_query(last)
        },
        ..evidence
    })
}

fn unexplained(words: &Words, subject: &MetricSubject, episode: &Episode) -> io::Result<Evidence> {
    let series = &words.digest.series;
    let lag = |bucket: Bucket| duration(bucket.state.of(Metric::ReplicationLag, subject));
    let in_calm = |at: usize| Some(series.buckets[at].state.of(Metric::ReplicationLag, subject) as f64);
    let usual = duration(series.percentile(episode.calm.clone(), 0.5, in_calm).unwrap_or(0.0) as u64);
    let lag = beside(episode, [lag(series.sum(&episode.buckets)?), usual]);
    let (name, advice) = match subject.as_deref().filter(|name| !name.is_empty()) {
        Some(name) => (Some(name), "Run this report on that standby, and check its network and its disk."),
        None => (
            None,
            "Check the waits of replay under Background processes, and how much WAL the primary wrote.",
        ),
    };
    let who = name.map_or("this standby".into(), |name| format!("standby {name}"));
    Ok(Evidence {
        least_weight: length(&episode.time),
        text: format!("{who} lagged by up to {lag}. Why is not known from this server's history."),
        as_harm: format!("Meanwhile {who} lagged by up to {lag}."),
        identity: who,
        advice: advice.into(),
        culprit: Culprit { application: name.map(String::from), ..Culprit::default() },
        more: More::rows_of("metrics", "metric = 'replication_lag_us'"),
        ..Evidence::of(Topic::Lag, Kind::Replication, words, episode, 0.0)
    })
}
