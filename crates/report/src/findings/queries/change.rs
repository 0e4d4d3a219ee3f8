//! One query's figures in an episode, beside those of the calm. Pairs have the episode first.

use std::io;
use std::ops::Range;

use waitaccum_ledger::{EventName, NamedKey, Phase};

use crate::digest::Change;
use crate::digest::episodes::Episode;
use crate::digest::figures::Figures;
use crate::digest::keys::{Facet, Id};
use crate::digest::pools::Pool;
use crate::digest::series::Bucket;
use crate::digest::signals::PLAIN;
use crate::findings::evidence::is_notable;
use crate::findings::pairs::{beside, difference, ratio, with_unit};
use crate::units::{bytes, duration};
use crate::words::Words;

/// Fewer executions do not say what is usual.
const LEAST_EXECUTIONS: u64 = 3;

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

pub fn is_planning(activity: &NamedKey) -> bool {
    is_work(activity) && activity.phase == Phase::Plan
}

pub fn is_executing(activity: &NamedKey) -> bool {
    is_work(activity) && activity.phase != Phase::Plan
}

pub fn is_in(pool: Pool) -> impl Fn(&NamedKey) -> bool + Copy {
    move |activity| Pool::of(activity) == Some(pool)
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

    /// Executions that only began in the calm do not count. An older history does not say when they ended.
    pub fn has_baseline(&self) -> bool {
        let [has_ends, calm_has_ends] =
            self.figures.map(|it| it.durations.total().calls > 0 || it.work != Default::default());
        self.figures[1].executions >= LEAST_EXECUTIONS && (calm_has_ends || !has_ends)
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

    /// They are counted at their starts. Long ones may have begun earlier, and then each busy session has had at least
    /// one.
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

    /// The same, and it is slower by half even after allowing for a lack of CPU. If it is five times as slow, a quarter of the loss
    /// is enough, since the caller has a reason to give for it.
    pub fn is_slower_itself(&self) -> bool {
        let factor = ratio(self.means()) / self.stretch();
        (self.is_slower() && factor >= 1.5 || factor >= 5.0 && self.is_plain_to_see())
            && self.matters_on_free_cores()
    }

    /// A lack of CPU stretches a trifling loss as it does all time. That loss is then part of the shortage.
    pub fn matters_on_free_cores(&self) -> bool {
        is_notable(self.words, self.episode, PLAIN * self.loss(is_own) / self.stretch())
    }

    /// Whether its loss is worth a finding for a query that has changed beyond doubt. A query that runs far more rarely
    /// is slower for no other reason than that the processor's caches are cold.
    pub fn is_plain_to_see(&self) -> bool {
        let is_colder = ratio(self.rates(|it| it.executions)) < 0.2 && ratio(self.sessions(is_own)) < 0.5;
        !is_colder && is_notable(self.words, self.episode, PLAIN * self.loss(is_own))
    }

    /// Whether its loss is half a session, or half of the whole server's growth. More load makes everything a little
    /// slower.
    pub fn stands_out(&self) -> bool {
        self.loss(is_own) >= (difference(self.server.each_ref().map(Bucket::sessions)) / 2.0).min(0.5)
    }

    /// Whether an execution took a third longer in the episode's second half than in its first.
    pub fn is_gradual(&self) -> bool {
        let Range { start, end } = self.episode.core;
        let middle = start.midpoint(end);
        let track = self.words.digest.series.track(Facet::Query, self.id);
        track.is_some_and(|it| it.mean(&(middle..end)) >= 1.33 * it.mean(&(start..middle)))
    }

    /// By what factor waiting for a core has stretched all running time, beside the calm.
    pub fn stretch(&self) -> f64 {
        ratio(self.server.each_ref().map(|server| server.load.stretch())).max(1.0)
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
}
