//! The sum of some periods, and questions about it.

use std::cmp::Reverse;
use std::hash::Hash;
use std::io;

use foldhash::HashMap;
use waitaccum_history::cpu::Cpu;
use waitaccum_history::{HeaviestTexts, Period, Segment, TextKey, Value, try_collect};
use waitaccum_ledger::{EventName, NamedKey};

use super::keys::{Facet, Id, Key, Names, Sifted, Tally};
use super::timeline::Load;

#[derive(Default)]
pub struct Profile {
    rows: HashMap<Key, Tally>,
    /// Of statements, and of blockers.
    texts: [HeaviestTexts; 2],
    covered: u64,
    load: Load,
}

impl Profile {
    /// Also gives the processors' time in those periods.
    pub fn add<'a>(
        &mut self,
        segment: &'a Segment,
        sifted: &[Option<Sifted>],
        is_wanted: impl Fn(&Period) -> bool,
    ) -> io::Result<Cpu<'a>> {
        let (mut cpu, periods) =
            (Cpu::default(), || segment.periods.iter().filter(|period| is_wanted(period)));
        if periods().next().is_none() {
            return Ok(cpu);
        }
        self.covered += periods().map(|period| period.span.end.abs_diff(period.span.start)).sum::<u64>();
        for (number, amount) in segment.sums(periods())? {
            cpu.add(segment.key(number).1, amount);
            if let Some(sifted) = &sifted[number] {
                self.rows.try_reserve(1)?;
                *self.rows.entry(sifted.key).or_default() += sifted.tally(amount);
                for (texts, key) in self.texts.iter_mut().zip(sifted.texts) {
                    key.map_or(Ok(()), |key| texts.add(key, sifted.tally(amount).micros))?;
                }
            }
        }
        self.load += Load::from(&cpu);
        Ok(cpu)
    }

    pub fn view<'a>(&'a self, names: &'a Names) -> View<'a> {
        View { rows: &self.rows, texts: &self.texts, covered: self.covered, load: self.load, names }
    }
}

/// One row of a profile.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub key: Key,
    pub activity: &'a NamedKey,
}

impl<'a> Part<'a> {
    pub fn id(&self, facet: Facet) -> Id {
        self.key.ids[facet as usize]
    }

    pub fn event(&self) -> &'a EventName {
        &self.activity.event
    }

    pub fn is_active(&self) -> bool {
        self.activity.phase.is_active()
    }

    pub fn is_of_type(&self, kind: &str) -> bool {
        self.event().kind == kind
    }

    pub fn is_workers(&self) -> bool {
        self.activity.process_type == "parallel worker"
    }

    /// Whether `facet` says anything about it.
    pub fn has(&self, facet: Facet) -> bool {
        self.is_active() && (!facet.dimension().is_for_locks() || self.is_of_type("Lock"))
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    rows: &'a HashMap<Key, Tally>,
    texts: &'a [HeaviestTexts; 2],
    pub covered: u64,
    pub load: Load,
    pub names: &'a Names,
}

impl<'a> View<'a> {
    pub fn parts(self) -> impl Iterator<Item = (Part<'a>, Tally)> {
        self.rows
            .iter()
            .map(|(&key, &tally)| (Part { key, activity: self.names.activity(key.activity) }, tally))
    }

    /// If `id` is a statement's. Of the roles and databases that share it, the text is the heaviest one's.
    pub fn text_key(self, facet: Facet, id: Id) -> Option<TextKey> {
        let Value::Statement(statement) = self.names.value(id)? else { return None };
        Some(
            self.texts[usize::from(facet == Facet::Blocker)].get(statement.number()).unwrap_or(TextKey::NONE),
        )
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
        self.ranked(|part| part.has(facet).then(|| part.id(facet)))
    }

    /// The average number of sessions that `micros` make.
    pub fn sessions(self, micros: u64) -> f64 {
        micros as f64 / self.covered.max(1) as f64
    }
}
