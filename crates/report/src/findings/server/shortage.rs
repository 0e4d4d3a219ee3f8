//! The server was short of CPU.
//!
//! Its run queue grew by half, to at least as many processes as there are cores (twice as many, up to two cores). Or its
//! processes spent twice as long in that queue as on a core, while the cores were not idle.
//! Other programs took the cores if it got less than half of them,
//! and no query of its own stands out.

use std::io;

use waitaccum_history::Metric;

use super::processors::{Processors, cores, in_cores, queue, used};
use crate::digest::episodes::{Signal, episodes};
use crate::digest::series::Bucket;
use crate::digest::signals::or_window;
use crate::document::Culprit;
use crate::findings::evidence::{Evidence, Topic};
use crate::findings::pairs::difference;
use crate::words::Words;

/// In processes for each core.
const LEAST_QUEUE: f64 = 0.05;

/// `None` if history does not say. With idle cores, a queue comes of the server's own bursts.
fn has_idle_cores(bucket: &Bucket) -> Option<bool> {
    bucket.state.total(Metric::IdleCores).map(|idle| bucket.rate(idle) >= cores(bucket) / 4.0)
}

fn is_crowded_out(bucket: &Bucket) -> bool {
    match has_idle_cores(bucket) {
        Some(has_idle) => {
            !has_idle && queue(bucket) >= (cores(bucket) * LEAST_QUEUE).min(1.0).max(2.0 * used(bucket))
        }
        None => queue(bucket) >= (3.0 * used(bucket)).max(1.0),
    }
}

fn is_short(bucket: &Bucket) -> bool {
    let (queue, cores) = (queue(bucket), cores(bucket));
    cores > 0.0 && (queue >= cores.max(2.0_f64.min(2.0 * cores)) || is_crowded_out(bucket))
}

pub fn evidence(words: &Words) -> io::Result<Vec<Evidence>> {
    let (series, mut all) = (&words.digest.series, Vec::new());
    let excess = |at: usize, usual: f64| {
        let bucket = &series.buckets[at];
        if is_short(bucket) && queue(bucket) >= 1.5 * usual { queue(bucket) - usual } else { 0.0 }
    };
    let signal =
        Signal { level: &|at| Some(queue(&series.buckets[at])), excess: &excess, least: series.least_loss() };
    let is_steady = series.usual(|bucket| f64::from(u8::from(is_short(bucket)))) > 0.0;
    for episode in or_window(series, episodes(series, &signal), is_steady) {
        let processors = Processors::new(words, episode)?;
        if is_short(&processors.server[0]) {
            all.push(of(&processors)?);
        }
    }
    Ok(all)
}

fn of(processors: &Processors) -> io::Result<Evidence> {
    let evidence = processors.evidence(Topic::Shortage, difference(processors.both(queue)))?;
    let (during, harm) = (&processors.server[0], processors.queue_in_words());
    let as_harm = format!("As a result the server was short of CPU, and {harm}.");
    let were_taken = has_idle_cores(during) != Some(true)
        && used(during) < 0.5 * cores(during)
        && evidence.culprit.query_key.is_none();
    Ok(match were_taken {
        true => Evidence {
            identity: "taken".into(),
            text: format!(
                "other programs took the cores, and the server got only {}. It was short of CPU, and {harm}.",
                in_cores(used(during))
            ),
            advice: "Find out what else ran on the machine, and move it or limit it.".into(),
            culprit: Culprit::default(),
            running: f64::INFINITY,
            ..evidence
        },
        false => Evidence {
            text: format!("the server was short of CPU, and {harm}.{}", evidence.text),
            as_harm,
            advice: "Tune the heaviest queries, limit the active sessions with a pooler, or add cores."
                .into(),
            ..evidence
        },
    })
}
