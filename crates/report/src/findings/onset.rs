//! Finds what happened just before an episode began, and bears on its culprit.
//!
//! "Just before" is a tenth of the window, within two seconds and ten minutes, and at most half of the calm: what was
//! followed by a long calm is no cause. A note always counts. DDL and an `ANALYZE` count if they name one of the
//! culprit's tables, indexes, functions or settings, and a reload if it has changed one of those settings.

use std::fmt;

use waitaccum_history::{Alteration, Event, Mark, MarkKind};

use super::sql_words::{names_after, unqualified, words_of};
use crate::digest::episodes::Episode;
use crate::units::counted;
use crate::words::{Words, excerpt};

const SECOND: i64 = 1_000_000;
const MOST_MARKS: usize = 2;
/// Of the latest marks.
const MOST_EXAMINED: usize = 1000;

/// What the culprit depends on.
#[derive(Default)]
pub struct Bearing<'a> {
    /// Unqualified, in lower case.
    pub relations: Vec<String>,
    /// Whether new statistics of those matter.
    pub has_statistics: bool,
    /// Texts that may call a function.
    pub statements: Vec<String>,
    /// Parts of their names.
    pub settings: &'a [&'a str],
    pub database: Option<u32>,
    /// The usual time between two executions, after which any effect would have shown.
    pub interval: i64,
}

/// What has a remedy of its own. The surest cause is the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    DroppedIndex,
    Reload,
    Analyze,
    Other,
}

/// It is shown as sentences, each after a space. There may be none.
#[derive(Default)]
pub struct Onset(Vec<(Trigger, String)>);

impl Onset {
    pub fn trigger(&self) -> Option<Trigger> {
        self.0.iter().map(|&(trigger, _)| trigger).min()
    }
}

impl fmt::Display for Onset {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(_, sentence)| write!(out, " {sentence}"))
    }
}

pub fn just_before(words: &Words, episode: &Episode, bearing: &Bearing) -> Onset {
    let (series, request) = (&words.digest.series, words.digest.request);
    if !episode.is_after_calm() || !episode.has_long_calm(series) {
        return Onset::default();
    }
    let (first, calm) = (&series.buckets[episode.buckets.start].time, series.time(&episode.calm));
    let lead = (series.covered(&series.window()) as i64 / 10)
        .clamp(2 * SECOND, 600 * SECOND)
        .max(3 * bearing.interval);
    // It may have begun in the last moments of the bucket before.
    let onset = series.buckets[episode.buckets.start - 1].time.start.max(calm.end).min(first.start);
    let earliest = onset - lead.min((onset - calm.start) / 2);
    let marks = request.earlier_marks.iter().chain(&request.marks);
    let near = marks.filter(|mark| mark.times().1 >= earliest && mark.at <= first.end);
    let mut near = Vec::from_iter(near.rev().take(MOST_EXAMINED));
    near.sort_by_key(|mark| mark.at);
    near.dedup();
    let told = Vec::from_iter(near.into_iter().filter_map(|mark| Some((mark, tell(words, mark, bearing)?))));
    // Of a migration's many commands, one is enough.
    let author = |mark: &Mark| (mark.kind, mark.alteration.as_ref().map(|it| it.application.clone()));
    let sentence = |alike: &[(&Mark, (Trigger, String))]| {
        let surest = alike.iter().rev().min_by_key(|(_, (trigger, _))| trigger);
        let (mark, (trigger, what)) = surest.unwrap_or(&alike[0]);
        let others = match (alike.len() as u64 - 1, mark.kind) {
            (others @ 1.., MarkKind::Ddl) => format!(" and {}", counted(others, "related command")),
            _ => String::new(),
        };
        (*trigger, format!("At {}, just before, {what}{others}.", words.clock(mark.at, true)))
    };
    let mut sentences =
        Vec::from_iter(told.chunk_by(|(one, _), (next, _)| author(one) == author(next)).map(sentence));
    Onset(sentences.split_off(sentences.len().saturating_sub(MOST_MARKS)))
}

fn tell(words: &Words, mark: &Mark, bearing: &Bearing) -> Option<(Trigger, String)> {
    let is_setting =
        |name: &str| !name.starts_with("log_") && bearing.settings.iter().any(|part| name.contains(part));
    match (mark.kind, &mark.detail, &mark.alteration) {
        (MarkKind::Note, Some(note), _) => Some((Trigger::Other, format!("the note \"{note}\" was made"))),
        (MarkKind::Reload, Some(detail), _) => {
            let names =
                Vec::from_iter(words_of(detail).filter(|name| is_setting(name) && !name.contains('.')));
            (!names.is_empty())
                .then(|| (Trigger::Reload, format!("a reload changed {}", names.join(" and "))))
        }
        (kind, _, Some(Alteration { dbid, encoding, subject, application, .. })) => {
            let decode = |bytes| words.source.reader().decode(*encoding, bytes);
            let (subject, is_near) =
                (decode(subject), bearing.database.is_none_or(|database| database == *dbid));
            let who = match application.as_deref() {
                None => "autovacuum".into(),
                Some([]) => "a session with no application name".into(),
                Some(name) => decode(name),
            };
            let names_relation = is_near
                && words_of(&subject).any(|word| bearing.relations.iter().any(|it| it == unqualified(&word)));
            if kind == MarkKind::Analyze {
                return (bearing.has_statistics && names_relation)
                    .then(|| (Trigger::Analyze, format!("{who} ran ANALYZE on {subject}")));
            }
            let is_called = |name: &String| {
                bearing.statements.iter().any(|text| words_of(text).any(|word| unqualified(&word) == name))
            };
            let is_relevant = names_relation
                || is_near && names_after(&subject, &["function", "procedure"]).iter().any(is_called)
                || names_after(&subject, &["set", "reset"]).iter().any(|name| is_setting(name));
            let drops_index = words_of(&subject).take(2).eq(["drop", "index"]);
            let trigger = if drops_index { Trigger::DroppedIndex } else { Trigger::Other };
            is_relevant.then(|| (trigger, format!("{who} ran {}", excerpt(&subject))))
        }
        _ => None,
    }
}
