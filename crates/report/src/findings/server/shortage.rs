//! The server was short of CPU.
//!
//! Its run queue grew by half, to at least as many processes as there are cores (twice as many, up to two cores), or to
//! one process and three times the cores that it got. Other programs took the cores if it got less than half of them,
//! and nothing of its own stands out.

use std::io;

use super::processors::{Processors, cores, in_cores, queue, used};
use crate::digest::episodes::{Signal, episodes};
use crate::digest::series::Bucket;
use crate::digest::signals::or_window;
use crate::document::Culprit;
use crate::findings::evidence::{Evidence, Topic};
use crate::findings::pairs::difference;
use crate::words::Words;

fn is_short(bucket: &Bucket) -> bool {
    let (queue, cores) = (queue(bucket), cores(bucket));
    cores > 0.0
        && (queue >= cores.max(2.0_f64.min(2.0 * cores))
            || queue >= cores.min(1.0) && queue >= 3.0 * used(bucket))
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
    let were_taken = used(during) < 0.5 * cores(during) && evidence.culprit.query_key.is_none();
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
