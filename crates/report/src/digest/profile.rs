//! The sum of some periods, and questions about it.

use std::cmp::Reverse;
use std::hash::Hash;
use std::io;

use foldhash::HashMap;
use waitaccum_history::{try_add, try_collect};
use waitaccum_ledger::{EventName, NamedKey};

use super::keys::{Breakdown, Facet, Id, Key, LIGHT, Names, Tally};
use super::pools::Pool;
use super::sifting::Sifted;
use super::timeline::Load;

#[derive(Default)]
pub struct Profile {
    rows: [HashMap<Key, Tally>; Breakdown::ALL.len()],
    covered: u64,
    load: Load,
    /// As in [`Sifted`].
    pub doubtful_micros: u64,
}

impl Profile {
    pub fn add(&mut self, sifted: &Sifted) -> io::Result<()> {
        (self.covered, self.doubtful_micros) =
            (self.covered + sifted.covered, self.doubtful_micros + sifted.doubtful_micros);
        self.load += sifted.load;
        for (sums, rows) in self.rows.iter_mut().zip(&sifted.rows) {
            rows.iter().try_for_each(|&(key, tally)| try_add(sums, key, tally))?;
        }
        Ok(())
    }

    /// Its totals.
    pub fn view<'a>(&'a self, names: &'a Names) -> View<'a> {
        View { profile: self, breakdown: Breakdown::Totals, covered: self.covered, load: self.load, names }
    }
}

pub fn is_workers(activity: &NamedKey) -> bool {
    activity.process_type == "parallel worker"
}

/// One row of a profile.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    key: Key,
    breakdown: Breakdown,
    pub activity: &'a NamedKey,
}

impl<'a> Part<'a> {
    pub fn id(&self, facet: Facet) -> Id {
        assert_eq!(facet.breakdown(), self.breakdown, "the view is of another facet");
        self.key.ids[facet.position()]
    }

    /// Its value, if `facet` says anything about it and the value is not among the light ones.
    pub fn named(&self, facet: Facet) -> Option<Id> {
        Some(self.id(facet)).filter(|&id| self.has(facet) && id != LIGHT)
    }

    pub fn event(&self) -> &'a EventName {
        &self.activity.event
    }

    pub fn is_active(&self) -> bool {
        self.activity.phase.is_active()
    }

    pub fn is_in(&self, pool: Pool) -> bool {
        Pool::of(self.activity) == Some(pool)
    }

    pub fn is_of_type(&self, kind: &str) -> bool {
        self.event().kind == kind
    }

    pub fn is_workers(&self) -> bool {
        is_workers(self.activity)
    }

    /// Whether `facet` says anything about it.
    pub fn has(&self, facet: Facet) -> bool {
        self.is_active() && (!facet.dimension().is_for_locks() || self.is_of_type("Lock"))
    }
}

/// One breakdown of a profile.
#[derive(Clone, Copy)]
pub struct View<'a> {
    profile: &'a Profile,
    breakdown: Breakdown,
    pub covered: u64,
    pub load: Load,
    pub names: &'a Names,
}

impl<'a> View<'a> {
    /// The breakdown that tells the values of `facet` apart.
    pub fn of(self, facet: Facet) -> Self {
        Self { breakdown: facet.breakdown(), ..self }
    }

    pub fn parts(self) -> impl Iterator<Item = (Part<'a>, Tally)> {
        let Self { profile, breakdown, names, .. } = self;
        let part = move |key: Key| Part { key, breakdown, activity: names.activity(key.activity) };
        profile.rows[breakdown as usize].iter().map(move |(&key, &tally)| (part(key), tally))
    }

    pub fn sum(self, is_wanted: impl Fn(Part) -> bool) -> Tally {
        let mut sum = Tally::default();
        self.parts().filter(|&(part, _)| is_wanted(part)).for_each(|(_, tally)| sum += tally);
        sum
    }

    pub fn sums<K: Hash + Eq>(self, group: impl Fn(Part<'a>) -> Option<K>) -> io::Result<HashMap<K, Tally>> {
        let mut sums: HashMap<K, Tally> = HashMap::default();
        for (part, tally) in self.parts() {
            if let Some(key) = group(part) {
                sums.try_reserve(1)?;
                *sums.entry(key).or_default() += tally;
            }
        }
        Ok(sums)
    }

    /// Heaviest first, without those that only executed.
    pub fn ranked<K: Hash + Ord + Copy>(
        self,
        group: impl Fn(Part<'a>) -> Option<K>,
    ) -> io::Result<Vec<(K, Tally)>> {
        let mut ranked =
            try_collect(self.sums(group)?.into_iter().filter(|(_, sum)| sum.micros + sum.waits > 0))?;
        ranked.sort_unstable_by_key(|&(key, sum)| (Reverse(sum), key));
        Ok(ranked)
    }

    pub fn by(self, facet: Facet) -> io::Result<Vec<(Id, Tally)>> {
        self.of(facet).ranked(|part| part.named(facet))
    }

    /// The average number of sessions that `micros` make.
    pub fn sessions(self, micros: u64) -> f64 {
        micros as f64 / self.covered.max(1) as f64
    }
}
