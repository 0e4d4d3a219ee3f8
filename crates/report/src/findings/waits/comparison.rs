//! An incident beside its calm. Pairs have the incident first.

use std::hash::Hash;
use std::io;

use foldhash::HashMap;
use serde_json::json;
use waitaccum_ledger::EventName;

use crate::digest::episodes::Episode;
use crate::digest::keys::{Facet, Id, Tally};
use crate::digest::pools::Pool;
use crate::digest::profile::{Part, View};
use crate::digest::sifting::Callers;
use crate::document::Culprit;
use crate::findings::evidence::{Evidence, More, Topic, filter};
use crate::findings::pairs::{beside, difference, with_unit};
use crate::findings::queries::kind_of;
use crate::units::{average, duration, event_label};
use crate::words::Words;

pub struct Comparison<'a> {
    pub words: &'a Words<'a>,
    pub pool: Pool,
    pub episode: &'a Episode,
    pub during: View<'a>,
    /// `None` if there is nothing to compare with. All then counts as growth.
    pub calm: Option<View<'a>>,
    /// By query.
    pub callers: &'a HashMap<Id, Callers>,
}

/// The group that grew most.
pub struct Leader<K> {
    pub key: K,
    /// Of all groups' growth.
    pub share: f64,
    pub during: Tally,
}

impl<'a> Comparison<'a> {
    /// The same with the breakdown that tells the values of `facet` apart.
    pub fn of(&self, facet: Facet) -> Self {
        let (during, calm) = (self.during.of(facet), self.calm.map(|calm| calm.of(facet)));
        Self { during, calm, ..*self }
    }

    /// During the incident, and in the calm.
    pub fn sums(&self, is_wanted: impl Fn(Part) -> bool) -> [Tally; 2] {
        [self.during.sum(&is_wanted), self.calm.map(|calm| calm.sum(is_wanted)).unwrap_or_default()]
    }

    /// Each of two amounts for a microsecond of its time.
    pub fn rates(&self, [during, calm]: [u64; 2]) -> [f64; 2] {
        [self.during.sessions(during), self.calm.map_or(0.0, |view| view.sessions(calm))]
    }

    /// Whether the calm has too little of it to say what is usual, and that perhaps only from the incident's edges.
    pub fn is_new(&self, amounts: [u64; 2]) -> bool {
        let [during, calm] = self.rates(amounts);
        during >= 10.0 * calm
    }

    pub fn sessions(&self, is_wanted: impl Fn(Part) -> bool) -> [f64; 2] {
        self.rates(self.sums(is_wanted).map(|sum| sum.micros))
    }

    pub fn growth(&self, is_wanted: impl Fn(Part) -> bool) -> f64 {
        difference(self.sessions(is_wanted))
    }

    pub fn leader<K: Hash + Ord + Copy>(
        &self,
        group: impl Fn(Part<'a>) -> Option<K>,
    ) -> io::Result<Option<Leader<K>>> {
        let calm = self.calm.map(|calm| calm.sums(&group)).transpose()?.unwrap_or_default();
        let usual = |key: &K| calm.get(key).map_or(0, |sum| sum.micros);
        let growth = |(key, sum): &(K, Tally)| {
            let [during, calm] = self.rates([sum.micros, usual(key)]);
            (during - calm).max(0.0)
        };
        let ranked = self.during.ranked(&group)?;
        let all_growth: f64 = ranked.iter().map(growth).sum();
        let leader = ranked.iter().max_by(|one, other| growth(one).total_cmp(&growth(other)));
        Ok(leader.filter(|_| all_growth > 0.0).map(|group| Leader {
            key: group.0,
            share: growth(group) / all_growth,
            during: group.1,
        }))
    }

    pub fn is_in_pool(&self) -> impl Fn(Part) -> bool + Copy + use<> {
        let pool = self.pool;
        move |part| part.is_in(pool)
    }

    /// The value of `facet` that has most of the pool's growth, if it is a known one.
    pub fn main_value(&self, facet: Facet) -> io::Result<Option<Id>> {
        let leader = self.of(facet).leader(|part| part.is_in(self.pool).then(|| part.id(facet)))?;
        Ok(leader.filter(|it| it.share >= 0.5).map(|it| it.key).filter(|&id| self.words.value(id).is_some()))
    }

    /// A query's text, and that of the client's statement if it mostly ran nested.
    pub fn statement(&self, query: Id) -> io::Result<String> {
        let all = self.during.of(Facet::Query).sum(|part| part.is_active() && part.id(Facet::Query) == query);
        self.words.with_caller(query, self.callers.get(&query).unwrap_or(&Callers::default()), all.micros)
    }

    /// Whose waits they mostly were.
    pub fn waiter(&self) -> io::Result<(Option<Id>, Culprit)> {
        let query = self.main_value(Facet::Query)?;
        let origin = [query, self.main_value(Facet::Application)?, self.main_value(Facet::Tag)?];
        Ok((query, Culprit::of(self.words, origin)?))
    }

    pub fn main_event(&self, is_wanted: impl Fn(Part) -> bool) -> io::Result<Option<Leader<&'a EventName>>> {
        self.leader(|part| is_wanted(part).then(|| part.event()))
    }

    /// Such as `3.1 sessions (before: 0.2)`.
    pub fn size(&self, is_wanted: impl Fn(Part) -> bool) -> String {
        with_unit(self.episode, self.sessions(is_wanted).map(average), "sessions")
    }

    /// The microseconds of one wait. The calm has none if it had too few waits to say.
    pub fn means(&self, is_wanted: impl Fn(Part) -> bool) -> (u64, Option<u64>) {
        let sums = self.sums(is_wanted);
        let [during, calm] = sums.map(|sum| sum.micros / sum.waits.max(1));
        (during, Some(calm).filter(|_| sums[1].micros > 0 && !self.is_new(sums.map(|sum| sum.waits))))
    }

    pub fn means_in_words(&self, (during, calm): (u64, Option<u64>)) -> String {
        calm.map_or(duration(during), |calm| beside(self.episode, [during, calm].map(duration)))
    }

    /// For the growth of the pool's waits. It still lacks its words.
    pub fn evidence(&self, identity: impl ToString) -> Evidence {
        let (kind, sessions) = (kind_of(self.pool), self.growth(self.is_in_pool()));
        let evidence = Evidence::of(Topic::Waits(self.pool), kind, self.words, self.episode, sessions);
        Evidence { identity: identity.to_string(), ..evidence }
    }

    /// The same with the words for one event, and with whose waits they mostly were. `what` stands for the event.
    pub fn evidence_of_event(&self, event: &EventName, what: &str, advice: String) -> io::Result<Evidence> {
        let (is_its, label) =
            (|part: Part| part.is_in(self.pool) && part.event() == event, event_label(event));
        let (query, culprit) = self.waiter()?;
        let harm = format!(
            "{} waited for {what}, {} each time.",
            self.size(is_its),
            self.means_in_words(self.means(is_its))
        );
        let place = match query {
            Some(query) => {
                format!(" Most of that was{} in {}.", culprit.origin(), self.statement(query)?)
            }
            None => String::new(),
        };
        Ok(Evidence {
            text: format!("{harm}{place}"),
            as_harm: format!("Meanwhile {harm}"),
            advice,
            culprit,
            queries: Vec::from_iter(query),
            event: Some(event.clone()),
            more: More::of("top", format!("by => 'query', {}", filter("event", json!(label)))),
            ..self.evidence(label)
        })
    }
}
