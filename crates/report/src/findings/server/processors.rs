//! The processors in an episode and in its calm, for the two rules about them.

use std::io;

use crate::digest::episodes::Episode;
use crate::digest::keys::{Facet, Id};
use crate::digest::pools::Pool;
use crate::digest::series::{Bucket, Track, Usage};
use crate::digest::signals::Subject;
use crate::document::{Culprit, Kind};
use crate::findings::evidence::{Evidence, Topic, overlap};
use crate::findings::pairs::{difference, with_unit};
use crate::findings::queries::change::QueryChange;
use crate::units::average;
use crate::words::Words;

pub struct Processors<'a> {
    pub words: &'a Words<'a>,
    pub episode: Episode,
    pub server: [Bucket; 2],
}

/// In average processes.
pub fn queue(bucket: &Bucket) -> f64 {
    bucket.rate(bucket.load.on_run_queue)
}

pub fn cores(bucket: &Bucket) -> f64 {
    bucket.rate(bucket.load.capacity)
}

pub fn used(bucket: &Bucket) -> f64 {
    bucket.rate(bucket.load.on_core)
}

/// Such as `1 core` or `0.5 cores`.
pub fn in_cores(cores: f64) -> String {
    match average(cores).trim_end_matches(".0") {
        "1" => "1 core".into(),
        cores => format!("{cores} cores"),
    }
}

impl<'a> Processors<'a> {
    pub fn new(words: &'a Words<'a>, episode: Episode) -> io::Result<Self> {
        let series = &words.digest.series;
        Ok(Self { words, server: episode.sums(series)?, episode })
    }

    pub fn both(&self, figure: impl Fn(&Bucket) -> f64) -> [f64; 2] {
        self.server.each_ref().map(figure)
    }

    /// Such as `9.0 processes (before: 0.1) queued for 2 cores`.
    pub fn queue_in_words(&self) -> String {
        format!(
            "{} queued for {}",
            with_unit(&self.episode, self.both(queue).map(average), "processes"),
            in_cores(cores(&self.server[0]))
        )
    }

    /// With the client's statement, if the query was examined for that time and mostly ran nested.
    fn statement(&self, query: Id) -> io::Result<String> {
        let (words, subject) = (self.words, Subject::Value(Facet::Query, query));
        match words
            .digest
            .changes
            .iter()
            .find(|it| it.subject == subject && overlap(&it.episode.time, &self.episode.time) > 0)
        {
            Some(change) => QueryChange::new(words, change, query)?.statement(),
            None => words.excerpt_of(query),
        }
    }

    /// Its text is a sentence, after a space, on who did most of the added work. It may be empty.
    pub fn evidence(&self, topic: Topic, sessions: f64) -> io::Result<Evidence> {
        let (words, added) = (self.words, difference(self.both(|bucket| bucket.sessions_in(Pool::Running))));
        // Anybody can have half of a growth that is only noise.
        let running = added.max(words.digest.series.least_growth());
        let growth = |track: &Track, micros: fn(&Usage) -> u64| {
            [(0, &self.episode.core), (1, &self.episode.calm)]
                .map(|(at, it)| self.server[at].rate(micros(&track.sum(it))))
        };
        // What a filter leaves may be only victims, and so is whoever runs no more often than before.
        let main = |facet| {
            let is_main = |track: &&Track| {
                let [rate, usual] = growth(track, |usage| usage.executions);
                difference(growth(track, |usage| usage.running_micros)) >= running / 2.0
                    && rate >= 1.5 * usual
            };
            let tracks = words.digest.series.tracks_of(facet);
            tracks.filter(|_| words.digest.request.filter.0.is_empty()).find(is_main).map(|track| track.id)
        };
        let origin @ [query, ..] = [Facet::Query, Facet::Application, Facet::Tag].map(main);
        let culprit = Culprit::of(words, origin)?;
        let work = if self.episode.calm.is_empty() { "work" } else { "added work" };
        let text = match (query.map(|query| self.statement(query)).transpose()?, culprit.origin()) {
            (Some(statement), origin) => format!(" Most of the {work} was{origin} in {statement}."),
            (None, origin) if !origin.is_empty() => format!(" Most of the {work} was{origin}."),
            _ => String::new(),
        };
        Ok(Evidence {
            running,
            text,
            culprit,
            ..Evidence::of(topic, Kind::Cpu, words, &self.episode, sessions)
        })
    }
}
