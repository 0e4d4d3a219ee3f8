//! A query ran far more often, while the others did not.
//!
//! Its rate is set beside the median growth of the other queries' rates, which must have made a tenth of the calm's
//! executions. It is a finding if it grew five times as much, and either the added time is notable, without waits for locks,
//! or for more than one period it added half as many executions as the whole server usually has. From twice as much it is the
//! cause of a symptom, such as a lack of CPU.

use std::io;

use super::change::{QueryChange, is_own};
use super::explanation::{Depth, Explanation};
use crate::digest::episodes::Episode;
use crate::digest::keys::{Facet, Id};
use crate::digest::series::{Bucket, Series};
use crate::document::Kind;
use crate::findings::evidence::{Topic, is_notable};
use crate::findings::pairs::{difference, ratio, with_unit};
use crate::units::{amount, average};
use crate::words::Words;

/// How a value's rate has grown beside those of the others in its facet.
pub struct Rise {
    /// In executions a second.
    pub rates: [f64; 2],
    pub of_others: f64,
    /// Whether it is trouble by itself.
    pub is_flood: bool,
}

impl Rise {
    /// `None` unless it has grown twice as much as the others, and its time has doubled. A query that got quicker also
    /// runs more often.
    pub fn of(words: &Words, episode: &Episode, (facet, id): (Facet, Id)) -> io::Result<Option<Self>> {
        let series = &words.digest.series;
        let server = episode.sums(series)?;
        let Some(track) = series.track(facet, id).filter(|track| !track.starts_at_end_of(&episode.calm))
        else {
            return Ok(None);
        };

        let usages = [track.sum(&episode.core), track.sum(&episode.calm)];
        let rates = [0, 1].map(|at| server[at].per_second(usages[at].executions));
        let sessions = [0, 1].map(|at| server[at].rate(usages[at].micros));
        let Some(of_others) = growth_of_others(series, episode, &server, (facet, id)) else {
            return Ok(None);
        };
        let relative = ratio(rates) / of_others.max(1.0);
        let working = [0, 1].map(|at| server[at].rate(usages[at].work_micros));
        let is_felt = is_notable(words, episode, difference(working))
            || difference(rates) >= server[1].per_second(server[1].executions) / 2.0
                && relative >= 10.0
                && episode.buckets.len() > 1;
        // A rate that has fallen is mostly the harm of what came after.
        let has_risen = episode.is_after_calm() || difference(sessions) >= 0.5;
        Ok((has_risen && relative >= 2.0 && ratio(sessions) >= 2.0).then_some(Self {
            rates,
            of_others,
            is_flood: relative >= 5.0 && is_felt,
        }))
    }

    pub fn in_words(&self, episode: &Episode) -> String {
        with_unit(episode, self.rates.map(amount), "times a second")
    }

    pub fn others_in_words(&self) -> String {
        match self.of_others {
            ..0.67 => "ran less often".into(),
            ..1.5 => "kept their rates".into(),
            factor => format!("ran {} times as often", average(factor)),
        }
    }
}

/// The median, by their executions in the calm. Those that are not followed count as one.
fn growth_of_others(
    series: &Series,
    episode: &Episode,
    server: &[Bucket; 2],
    (facet, id): (Facet, Id),
) -> Option<f64> {
    let (mut rest, mut others) = (server.each_ref().map(|bucket| bucket.executions), Vec::new());
    for track in series.tracks_of(facet) {
        let executions = [&episode.core, &episode.calm].map(|buckets| track.sum(buckets).executions);
        rest = [0, 1].map(|at| rest[at].saturating_sub(executions[at]));
        others.extend((track.id != id).then_some(executions));
    }
    let growths = others.into_iter().chain([rest]).filter(|&[_, calm]| calm > 0);
    let mut growths =
        Vec::from_iter(growths.map(|it| (ratio([0, 1].map(|at| server[at].rate(it[at]))), it[1])));
    growths.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (all, mut so_far) = (growths.iter().map(|&(_, weight)| weight).sum::<u64>(), 0);
    let median = growths.into_iter().find(|&(_, weight)| {
        so_far += weight;
        2 * so_far >= all
    });
    median.filter(|_| 10 * all >= server[1].executions).map(|(growth, _)| growth)
}

pub fn explain(change: &QueryChange) -> io::Result<Option<Explanation>> {
    let sessions = difference(change.sessions(is_own));
    let Some(rise) = Rise::of(change.words, change.episode, (Facet::Query, change.id))? else {
        return Ok(None);
    };
    let explanation = change.slowdown(Topic::Rate, Depth::Factor, change.gain() * change.stretch());
    Ok(Some(Explanation {
        kind: Kind::Load,
        sessions: sessions.max(0.0),
        needs_symptom: !rise.is_flood,
        predicate: format!(
            "ran {} times as often, while the other queries {}",
            amount(ratio(rise.rates)),
            rise.others_in_words()
        ),
        figures: format!("It ran {}. {}", rise.in_words(change.episode), explanation.figures),
        advice: "Find the change or the client that sends it so often, and batch or cache those calls."
            .into(),
        more: ("top", "by => 'application', "),
        ..explanation
    }))
}
