//! An incident beside its calm.

use std::hash::Hash;
use std::io;
use std::ops::Range;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use waitaccum_history::Value;
use waitaccum_ledger::{EventName, Phase};

use crate::digest::keys::{Facet, Id, Tally};
use crate::digest::profile::{Part, View};
use crate::output::ascii_json;
use crate::units::average;
use crate::words::Words;

/// Active time, by what would cure it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pool {
    Locks,
    Commits,
    Clients,
    Work,
}

impl Pool {
    pub fn holds(self, part: Part) -> bool {
        let EventName { kind, name } = part.event();
        part.is_active()
            && self
                == match kind.as_str() {
                    "Lock" => Self::Locks,
                    "Client" => Self::Clients,
                    _ if is_for_commit(name)
                        && (name == "SyncRep" || part.activity.phase == Phase::Commit) =>
                    {
                        Self::Commits
                    }
                    _ => Self::Work,
                }
    }
}

pub fn is_for_commit(event: &str) -> bool {
    event == "SyncRep" || event.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("WAL"))
}

pub struct Comparison<'a> {
    pub words: &'a Words<'a>,
    pub time: Range<i64>,
    pub during: View<'a>,
    /// `None` if there is nothing to compare with. All then counts as growth.
    pub calm: Option<View<'a>>,
}

/// The group that grew most.
pub struct Leader<K> {
    pub key: K,
    /// Of all groups' growth.
    pub share: f64,
    /// Of all groups' time in the calm.
    pub usual_share: f64,
    pub during: Tally,
}

impl<'a> Comparison<'a> {
    /// The same with the breakdown that tells the values of `facet` apart.
    pub fn of(&self, facet: Facet) -> Self {
        let (during, calm) = (self.during.of(facet), self.calm.map(|calm| calm.of(facet)));
        Self { words: self.words, time: self.time.clone(), during, calm }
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
        let [during, calm] = self.sessions(is_wanted);
        during - calm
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
        let (all_growth, all_usual) =
            (ranked.iter().map(growth).sum::<f64>(), calm.keys().map(usual).sum::<u64>());
        let leader = ranked.iter().max_by(|one, other| growth(one).total_cmp(&growth(other)));
        Ok(leader.filter(|_| all_growth > 0.0).map(|group| Leader {
            key: group.0,
            share: growth(group) / all_growth,
            usual_share: usual(&group.0) as f64 / all_usual.max(1) as f64,
            during: group.1,
        }))
    }

    /// The value of `facet` that has most of a pool's growth, if it is a known one.
    pub fn culprit(&self, pool: Pool, facet: Facet) -> io::Result<Option<Leader<Id>>> {
        let leader = self.of(facet).leader(|part| pool.holds(part).then(|| part.id(facet)))?;
        let is_named = |id| self.words.value(id).is_some_and(|value| *value != Value::Name("".into()));
        Ok(leader.filter(|leader| leader.share >= 0.5 && is_named(leader.key)))
    }

    pub fn main_event(&self, is_wanted: impl Fn(Part) -> bool) -> io::Result<Option<Leader<&'a EventName>>> {
        self.leader(|part| is_wanted(part).then(|| part.event()))
    }

    /// Such as ` from billing with tag acme`, or nothing.
    pub fn origin(&self, pool: Pool) -> io::Result<String> {
        let mut origin = String::new();
        for (facet, word) in [(Facet::Application, "from"), (Facet::Tag, "with tag")] {
            if let Some(leader) = self.culprit(pool, facet)? {
                origin += &format!(" {word} {}", self.words.label(facet, leader.key)?);
            }
        }
        Ok(origin)
    }

    /// Such as `3.1 sessions (usually 0.2)`.
    pub fn size(&self, is_wanted: impl Fn(Part) -> bool) -> String {
        self.with_usual(is_wanted, "sessions")
    }

    /// Follows "kept".
    pub fn busy(&self, is_wanted: impl Fn(Part) -> bool) -> String {
        self.with_usual(is_wanted, "sessions busy")
    }

    fn with_usual(&self, is_wanted: impl Fn(Part) -> bool, noun: &str) -> String {
        let [during, calm] = self.sessions(is_wanted);
        format!("{} {noun}{}", average(during), self.usually(self.calm.map(|_| average(calm))))
    }

    pub fn usually(&self, value: Option<String>) -> String {
        value.map(|value| format!(" (usually {value})")).unwrap_or_default()
    }

    /// The argument of SQL that selects this value.
    pub fn filter(&self, facet: Facet, id: Id) -> String {
        filter(facet.dimension().name(), json!(self.words.value(id).map(Value::to_string)))
    }
}

/// The SQL means the same in any encoding, and whatever `standard_conforming_strings` is.
pub fn filter(dimension: &str, wanted: serde_json::Value) -> String {
    let wanted = match wanted.as_str().filter(|name| !is_plain(name)) {
        Some(name) => json!({"url_encoded": utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()}),
        None => wanted,
    };
    format!("filter => '{}'", ascii_json(&json!({ dimension: wanted })))
}

/// Whether it needs no escape, in SQL or in our JSON. A page would show a run of spaces as one.
fn is_plain(name: &str) -> bool {
    name.bytes().all(|byte| matches!(byte, b' '..=b'~') && !br#"'"\<"#.contains(&byte))
        && !name.contains("  ")
}

/// Of one wait, in microseconds. `None` if there was none.
pub fn mean_wait(sum: Tally) -> Option<u64> {
    (sum.micros > 0).then(|| sum.micros / sum.waits.max(1))
}
