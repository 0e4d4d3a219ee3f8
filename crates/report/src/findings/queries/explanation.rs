//! What one factor's rule offers for a query's growth, and the evidence that is made of it.

use std::io;

use crate::digest::keys::{Facet, Id};
use crate::digest::pools::Pool;
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic, cost, filter_by};
use crate::findings::pairs::difference;

use super::change::{QueryChange, is_in, is_own};

/// Nothing that explains less of the growth is given as its cause.
pub const LEAST_SHARE: f64 = 0.2;
const LONG_MICROS: f64 = 1e6;

/// How far an explanation gets to the bottom of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Where the time went.
    Place,
    /// Which executions it went to, if the episode is too short to be sure.
    UncertainTail,
    /// What was done more.
    Factor,
    Plan,
    /// Which executions it went to. The others' figures say nothing about those.
    Tail,
}

pub struct Explanation {
    pub topic: Topic,
    pub kind: Kind,
    pub depth: Depth,
    /// Of the query's growth.
    pub share: f64,
    /// How many more sessions it kept busy.
    pub sessions: f64,
    pub needs_symptom: bool,
    pub noun: &'static str,
    /// What the query did. It follows the noun and such words as "from shop".
    pub predicate: String,
    /// Sentences with the figures.
    pub figures: String,
    pub advice: String,
    /// The settings that bear on it, as in [`Bearing`].
    pub settings: &'static [&'static str],
    /// The table that it is about.
    pub relation: Option<String>,
    /// The query whose locks it waited for.
    pub root_query: Option<Id>,
    /// The function that shows more, and its arguments before the filter.
    pub more: (&'static str, &'static str),
}

impl QueryChange<'_> {
    /// An explanation of why each execution took longer, which still lacks its words.
    pub fn slowdown(&self, topic: Topic, depth: Depth, explained_sessions: f64) -> Explanation {
        Explanation {
            topic,
            kind: Kind::Load,
            depth,
            share: self.share(explained_sessions),
            sessions: self.loss(is_own),
            needs_symptom: false,
            noun: "a query",
            predicate: String::new(),
            figures: format!("One execution took {}.", self.durations(self.means())),
            advice: String::new(),
            settings: &[],
            relation: None,
            root_query: None,
            more: ("top", "by => 'event', "),
        }
    }

    pub fn evidence(&self, explanation: Explanation) -> io::Result<Evidence> {
        let Explanation {
            topic,
            kind,
            sessions,
            needs_symptom,
            noun,
            predicate,
            figures,
            advice,
            relation,
            ..
        } = explanation;
        let (words, culprit, statement) =
            (self.words, Culprit { relation, ..self.culprit()? }, self.statement()?);
        let before = self.just_before(explanation.settings, topic == Topic::Plan)?;
        let advice = match matches!(topic, Topic::Newcomer | Topic::Work) && self.scans_for_foreign_key()? {
            true => "This query enforces a foreign key, so create an index on the columns that it searches."
                .into(),
            false => advice,
        };
        let (function, arguments) = explanation.more;
        let mut more = More::of(function, format!("{arguments}{}", filter_by(words, Facet::Query, self.id)));
        // Both plans are then listed.
        more.since =
            (topic == Topic::Plan && self.episode.is_after_calm()).then_some(self.server[1].time.start);
        let pids =
            if matches!(topic, Topic::Rate | Topic::Tail(_)) { Vec::new() } else { words.running(self.id) };
        let running = is_in(Pool::Running);
        let evidence = Evidence::of(topic, kind, words, self.episode, sessions);
        Ok(Evidence {
            // Long executions leave no gaps, so one would be running.
            is_going_on: evidence.is_going_on
                && (self.means()[0] < LONG_MICROS || !words.running(self.id).is_empty()),
            running: difference(self.sessions(running)).max(if self.has_baseline() {
                self.loss(running)
            } else {
                0.0
            }),
            needs_symptom,
            identity: format!("query {}", self.id),
            text: format!(
                "{noun}{} {predicate}: {statement}.{before} {figures} {}",
                culprit.origin(),
                cost(self.episode, sessions)
            ),
            advice,
            culprit,
            queries: vec![self.id],
            root_query: explanation.root_query,
            pids,
            more,
            ..evidence
        })
    }
}
