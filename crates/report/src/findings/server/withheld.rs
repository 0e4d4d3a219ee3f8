//! A container's quota throttled the server, or the hypervisor stole its time.
//!
//! The time that the kernel reports as withheld was at least a fifth of the time that the server got, and a tenth of
//! its cores. For a quota, the run queue must have grown too, since other programs can share it. If the quota was not
//! lowered, a query may be why it was reached. The time lost is at most that in which the server ran or was ready to.

use std::io;

use waitaccum_history::Metric;

use super::processors::{Processors, cores, in_cores, queue, used};
use crate::digest::episodes::{Signal, episodes};
use crate::digest::pools::Pool;
use crate::digest::series::Bucket;
use crate::digest::signals::or_window;
use crate::document::Culprit;
use crate::findings::evidence::{Evidence, More, Topic, length};
use crate::findings::pairs::difference;
use crate::units::duration;
use crate::words::Words;

/// In cores.
fn withheld(bucket: &Bucket, metric: Metric) -> f64 {
    bucket.rate(bucket.total(metric))
}

fn is_much(bucket: &Bucket, metric: Metric) -> bool {
    let withheld = withheld(bucket, metric);
    withheld > 0.0 && withheld >= (used(bucket) / 5.0).max(cores(bucket) / 10.0)
}

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let (series, mut all) = (&words.digest.series, Vec::new());
    for metric in [Metric::Throttled, Metric::Stolen] {
        let level = |at: usize| withheld(&series.buckets[at], metric);
        let excess =
            |at: usize, usual: f64| match is_much(&series.buckets[at], metric) && level(at) >= 1.5 * usual {
                true => level(at) - usual,
                false => 0.0,
            };
        let found = episodes(
            series,
            &Signal { level: &|at| Some(level(at)), excess: &excess, least: series.least_loss() / 2.0 },
        );
        let is_steady = series.usual(|bucket| f64::from(u8::from(is_much(bucket, metric)))) > 0.0;
        for episode in or_window(series, found, is_steady) {
            all.extend(of(&Processors::new(words, episode)?, metric)?);
        }
    }
    Ok(all)
}

fn of(processors: &Processors, metric: Metric) -> io::Result<Option<Evidence>> {
    let (series, during) = (&processors.words.digest.series, &processors.server[0]);
    let (taken, queued) =
        (difference(processors.both(|it| withheld(it, metric))), difference(processors.both(queue)));
    let sessions = if metric == Metric::Stolen { taken.max(queued) } else { queued };
    if !is_much(during, metric)
        || sessions < taken / 4.0
        || sessions * length(&processors.episode.time) < series.least_loss()
    {
        return Ok(None);
    }
    let sessions = sessions.min(during.sessions_in(Pool::Running).max(queue(during)));
    let [quota, earlier] = processors.both(cores);
    let is_lowered = quota < 0.9 * earlier;
    let evidence = processors
        .evidence(Topic::Withheld { is_external: is_lowered || metric == Metric::Stolen }, sessions)?;
    let in_window = series.sum(&series.in_window(&processors.episode.buckets))?;
    let (time, harm) = (duration(in_window.total(metric)), processors.queue_in_words());
    Ok(Some(match metric {
        Metric::Stolen => Evidence {
            identity: "stolen".into(),
            text: format!(
                "the hypervisor stole {time} of the machine's CPU time, which is {} on average.{}",
                in_cores(withheld(&in_window, metric)),
                if queued >= taken / 4.0 { format!(" As a result, {harm}.") } else { String::new() }
            ),
            advice: "Check the virtual machine's CPU credits, and ask for dedicated cores or another host."
                .into(),
            culprit: Culprit::default(),
            more: More::rows_of("metrics", "metric = 'steal_us'"),
            ..evidence
        },
        _ => {
            let lowered =
                if is_lowered { format!(", down from {},", in_cores(earlier)) } else { String::new() };
            let cause = format!(
                "the container's CPU quota of {}{lowered} throttled the server for {time}",
                in_cores(quota)
            );
            Evidence {
                identity: "throttled".into(),
                text: format!("{cause}. As a result, {harm}.{}", evidence.text),
                as_harm: format!("As a result, {cause}."),
                advice: "Raise the container's CPU limit, or tune the heaviest queries.".into(),
                more: More::rows_of("metrics", "metric = 'throttled_us'"),
                ..evidence
            }
        }
    }))
}
