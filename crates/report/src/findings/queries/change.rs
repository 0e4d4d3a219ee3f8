//! One query's figures in an episode, beside those of the calm. Pairs have the episode first.

use std::io;
use std::ops::Range;

use foldhash::HashMap;
use waitaccum_history::Event;
use waitaccum_ledger::{EventName, NamedKey};

use crate::digest::Change;
use crate::digest::episodes::Episode;
use crate::digest::figures::{Figures, main_key};
use crate::digest::keys::{Facet, Id, Tally};
use crate::digest::pools::Pool;
use crate::digest::series::{Bucket, Track};
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, More, Topic, cost, filter_by, is_notable, overlap};
use crate::findings::onset::{Bearing, just_before};
use crate::findings::sql_words::{relations_of_plan, tables_of_statement};
use crate::units::{bytes, duration};
use crate::words::Words;

/// Fewer executions do not say what is usual.
const LEAST_EXECUTIONS: u64 = 3;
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
    /// The function that shows more, and its arguments before the filter.
    pub more: (&'static str, &'static str),
}

pub struct QueryChange<'a> {
    pub words: &'a Words<'a>,
    pub id: Id,
    pub episode: &'a Episode,
    pub figures: [&'a Figures; 2],
    /// The whole server's.
    pub server: [Bucket; 2],
}

pub fn is_own(activity: &NamedKey) -> bool {
    Pool::of(activity).is_some_and(Pool::is_statements_own)
}

pub fn is_work(activity: &NamedKey) -> bool {
    Pool::of(activity).is_some_and(Pool::is_work)
}

pub fn is_in(pool: Pool) -> impl Fn(&NamedKey) -> bool + Copy {
    move |activity| Pool::of(activity) == Some(pool)
}

pub fn ratio([during, calm]: [f64; 2]) -> f64 {
    if during == 0.0 { 0.0 } else { during / calm }
}

pub fn difference([during, calm]: [f64; 2]) -> f64 {
    during - calm
}

/// Such as `6.80 ms (before: 98 us)`.
pub fn beside(episode: &Episode, [during, calm]: [String; 2]) -> String {
    match (episode.calm.is_empty(), episode.is_after_calm()) {
        (true, _) => during,
        (_, true) => format!("{during} (before: {calm})"),
        (_, false) => format!("{during} (afterwards: {calm})"),
    }
}

/// Such as `2,000 rows (before: 10)`.
pub fn with_unit(episode: &Episode, [during, calm]: [String; 2], unit: &str) -> String {
    beside(episode, [format!("{during} {unit}"), calm])
}

impl<'a> QueryChange<'a> {
    pub fn new(words: &'a Words<'a>, change: &'a Change, id: Id) -> io::Result<Self> {
        let series = &words.digest.series;
        let server = [series.sum(&change.examined)?, series.sum(&change.episode.calm)?];
        Ok(Self {
            words,
            id,
            episode: &change.episode,
            figures: [&change.during[&id], &change.calm[&id]],
            server,
        })
    }

    pub fn has_baseline(&self) -> bool {
        self.figures[1].executions >= LEAST_EXECUTIONS
    }

    pub fn is_new(&self) -> bool {
        let track = self.words.digest.series.track(Facet::Query, self.id);
        !self.has_baseline() || track.is_some_and(|track| track.starts_at_end_of(&self.episode.calm))
    }

    /// For a microsecond.
    pub fn rates(&self, amount: impl Fn(&Figures) -> u64) -> [f64; 2] {
        [0, 1].map(|index| self.server[index].rate(amount(self.figures[index])))
    }

    /// For one execution.
    pub fn each(&self, amount: impl Fn(&Figures) -> u64) -> [f64; 2] {
        [0, 1].map(|index| amount(self.figures[index]) as f64 / self.executions(index))
    }

    /// They are counted at their starts. Long ones may have begun earlier, and then each busy session has had at least one.
    fn executions(&self, index: usize) -> f64 {
        let (figures, server) = (self.figures[index], &self.server[index]);
        let busy = server.rate(figures.elapsed_micros(&self.words.digest.names)).round();
        busy.max(figures.executions.max(figures.durations.total().calls).max(1) as f64)
    }

    pub fn sessions(&self, is_wanted: impl Fn(&NamedKey) -> bool) -> [f64; 2] {
        self.rates(|figures| figures.micros(&self.words.digest.names, &is_wanted))
    }

    pub fn time_of_each(&self, is_wanted: impl Fn(&NamedKey) -> bool) -> [f64; 2] {
        self.each(|figures| figures.micros(&self.words.digest.names, &is_wanted))
    }

    /// The time of one execution, without its commit and its client.
    pub fn means(&self) -> [f64; 2] {
        self.each(|figures| figures.elapsed_micros(&self.words.digest.names))
    }

    /// The sessions that it would not have needed, had each execution spent no more of that time than in the calm.
    pub fn loss(&self, is_wanted: impl Fn(&NamedKey) -> bool) -> f64 {
        self.loss_of(self.time_of_each(is_wanted))
    }

    pub fn loss_of(&self, each: [f64; 2]) -> f64 {
        difference(each) * self.executions(0) * self.server[0].rate(1)
    }

    /// The sessions that its further executions would have needed at their usual speed.
    pub fn gain(&self) -> f64 {
        difference(self.rates(|figures| figures.executions)).max(0.0) * self.time_of_each(is_own)[1]
    }

    /// Of its growth, which is the loss and the gain together.
    pub fn share(&self, sessions: f64) -> f64 {
        sessions / (self.loss(is_own).max(0.0) + self.gain())
    }

    /// Whether it is at least twice as slow, and that is worth a finding.
    pub fn is_slower(&self) -> bool {
        ratio(self.means()) >= 2.0 && is_notable(self.words, self.episode, self.loss(is_own))
    }

    /// The same, and it is slower by half even after allowing for a lack of CPU.
    pub fn is_slower_itself(&self) -> bool {
        self.is_slower() && ratio(self.means()) >= 1.5 * self.stretch()
    }

    /// Whether its loss is half a session, or half of the whole server's growth. More load makes everything a little slower.
    pub fn stands_out(&self) -> bool {
        self.loss(is_own) >= (difference(self.server.each_ref().map(Bucket::sessions)) / 2.0).min(0.5)
    }

    /// Whether an execution took a third longer in the episode's second half than in its first.
    pub fn is_gradual(&self) -> bool {
        let Range { start, end } = self.episode.core;
        let mean = |track: &Track, buckets| {
            Some(track.sum(&buckets)).map_or(0.0, |it| it.micros as f64 / it.executions as f64)
        };
        let track = self.words.digest.series.track(Facet::Query, self.id);
        track.is_some_and(|it| {
            mean(it, start.midpoint(end)..end) >= 1.33 * mean(it, start..start.midpoint(end))
        })
    }

    /// By what factor waiting for a core has stretched all running time, beside the calm.
    pub fn stretch(&self) -> f64 {
        let of = |server: &Bucket| 1.0 + server.load.on_run_queue as f64 / server.load.on_core.max(1) as f64;
        ratio(self.server.each_ref().map(of)).max(1.0)
    }

    /// The event that `measure` is the greatest for, and that value.
    pub fn main_event(
        &self,
        measure: impl Fn(&dyn Fn(&NamedKey) -> bool) -> f64,
    ) -> Option<(&'a NamedKey, f64)> {
        let names = &self.words.digest.names;
        let own = self.figures[0].time.keys().map(|&number| names.activity(number)).filter(|it| is_own(it));
        let measured = own.map(|main| (main, measure(&|it| is_own(it) && it.event == main.event)));
        measured.max_by(|one, other| one.1.total_cmp(&other.1).then(other.0.cmp(one.0)))
    }

    pub fn is_event(is_wanted: fn(&EventName) -> bool) -> impl Fn(&NamedKey) -> bool + Copy {
        move |activity| is_own(activity) && is_wanted(&activity.event)
    }

    pub fn durations(&self, micros: [f64; 2]) -> String {
        beside(self.episode, micros.map(|micros| duration(micros.round() as u64)))
    }

    /// Such as `8 MB of data (before: 24 kB)`.
    pub fn sizes(&self, blocks: [f64; 2], what: &str) -> String {
        with_unit(
            self.episode,
            blocks.map(|blocks| bytes(blocks * self.words.digest.request.block_bytes as f64)),
            what,
        )
    }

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
            more: ("top", "by => 'event', "),
        }
    }

    /// The application and the tag that have most of its growth, or else most of its time.
    pub fn culprit(&self) -> io::Result<Culprit> {
        let has_more = ratio(self.sessions(is_own)) >= 1.5;
        let main = |of: fn(&Figures) -> &HashMap<Id, Tally>| {
            let sessions = |id: &Id| self.rates(|figures| of(figures).get(id).map_or(0, |sum| sum.micros));
            let weight = |id: &Id| if has_more { difference(sessions(id)) } else { sessions(id)[0] };
            main_key(of(self.figures[0]).keys().map(|id| (*id, (1e9 * weight(id)) as u64)))
        };
        let origin = [Some(self.id), main(|figures| &figures.applications), main(|figures| &figures.tags)];
        let slow = self.words.digest.slow.iter().filter(|slow| {
            let (start, end) = slow.times();
            overlap(&(start..end), &self.episode.time) > 0
                && self.words.id_of(slow.text_key()) == Some(self.id)
        });
        let by_pid = Vec::from_iter(slow.map(|slow| (slow.pid, slow.elapsed_micros)));
        let total = self.figures[0].elapsed_micros(&self.words.digest.names);
        let pid = by_pid.first().map(|&(pid, _)| pid).filter(|&pid| {
            by_pid.iter().all(|&(its, _)| its == pid)
                && 2 * by_pid.iter().map(|it| it.1).sum::<u64>() >= total
        });
        Ok(Culprit { pid, ..Culprit::of(self.words, origin)? })
    }

    /// Its text, and that of the client's statement if it mostly ran nested.
    pub fn statement(&self) -> io::Result<String> {
        let all = self.figures[0].micros(&self.words.digest.names, |_| true);
        self.words.with_caller(self.id, &self.figures[0].callers, all)
    }

    pub fn database(&self) -> Option<u32> {
        main_key(self.figures[0].databases.iter().map(|(&database, &micros)| (database, micros)))
    }

    /// Those of its text and of its plans.
    pub fn relations(&self) -> io::Result<Vec<String>> {
        let text = self.words.query_of(Some(self.id))?;
        let mut relations = text.map(|query| tables_of_statement(&query.text)).unwrap_or_default();
        for &plan in self.figures.iter().flat_map(|figures| figures.plans.keys()) {
            relations.extend(self.words.plan(plan)?.iter().flat_map(|text| relations_of_plan(text)));
        }
        Ok(relations)
    }

    /// What happened just before, as sentences that each follow a space.
    pub fn just_before(&self, settings: &[&str], has_statistics: bool) -> io::Result<String> {
        let mut statements =
            Vec::from_iter(self.words.query_of(Some(self.id))?.map(|query| query.text.to_string()));
        if let Some(caller) = main_key(self.figures[0].callers.iter().map(|(&key, &micros)| (key, micros))) {
            statements.extend(self.words.text(caller)?.map(|text| text.to_string()));
        }
        let mut relations = self.relations()?;
        relations.extend(statements.iter().flat_map(|text| tables_of_statement(text)));
        let interval = self.server[1].covered.checked_div(self.figures[1].executions).unwrap_or(0) as i64;
        let bearing =
            Bearing { relations, has_statistics, statements, settings, database: self.database(), interval };
        Ok(just_before(self.words, self.episode, &bearing))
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
            pids,
            more,
            ..evidence
        })
    }
}
