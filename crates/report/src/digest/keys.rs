//! The keys of history's rows, cut down to what a report tells apart, and numbered alike in all files.

use std::hash::Hash;
use std::io;
use std::ops::AddAssign;
use std::rc::Rc;

use foldhash::HashMap;
use waitaccum_history::{Dimension, Filter, Reader, Segment, TextKey, Value, try_collect, try_push};
use waitaccum_ledger::{Amount, NamedKey, Phase};

use crate::source::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facet {
    Statement,
    Application,
    Tag,
    Blocker,
    BlockerApplication,
    Relation,
}

impl Facet {
    pub const ALL: [Self; 6] = [
        Self::Statement,
        Self::Application,
        Self::Tag,
        Self::Blocker,
        Self::BlockerApplication,
        Self::Relation,
    ];

    pub fn dimension(self) -> Dimension {
        use Dimension::*;
        [Statement, Application, Tag, Blocker, BlockerApplication, Relation][self as usize]
    }
}

/// The number of a [`Value`] in [`Names`].
pub type Id = u32;
pub const REMAINDER: Id = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    /// The number of its kind of process, phase and event.
    pub activity: u32,
    pub ids: [Id; Facet::ALL.len()],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tally {
    pub micros: u64,
    /// A lock wait counts once, however many sleeps it took.
    pub waits: u64,
    pub executions: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.micros += other.micros;
        self.waits += other.waits;
        self.executions += other.executions;
    }
}

/// What one key of a segment means for a report.
#[derive(Clone, Copy)]
pub struct Sifted {
    pub key: Key,
    /// Its statement's and its blocker's.
    pub texts: [Option<TextKey>; 2],
    has_time: bool,
    has_waits: bool,
    has_executions: bool,
}

impl Sifted {
    pub fn tally(&self, amount: Amount) -> Tally {
        Tally {
            micros: amount.time * u64::from(self.has_time),
            waits: amount.calls * u64::from(self.has_waits),
            executions: amount.calls * u64::from(self.has_executions),
        }
    }
}

#[derive(Default)]
pub struct Names {
    activities: Numbered<NamedKey>,
    values: Numbered<Value>,
}

/// What one item of a segment's lists decides. Its other numbers are 0.
#[derive(Clone, Copy)]
struct Verdict {
    is_admitted: [bool; 2],
    key: Key,
}

impl Names {
    pub fn activity(&self, number: u32) -> &NamedKey {
        &self.activities.items[number as usize]
    }

    pub fn value(&self, id: Id) -> Option<&Value> {
        id.checked_sub(1).map(|index| &self.values.items[index as usize])
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        let mut copy = Self::default();
        self.activities.items.iter().try_for_each(|activity| copy.activities.number(activity).map(drop))?;
        self.values.items.iter().try_for_each(|value| copy.values.number(value).map(drop))?;
        Ok(copy)
    }

    /// By the keys' numbers. `None` for those that `filter` leaves out.
    pub fn sift(
        &mut self,
        segment: &Segment,
        filter: &Filter,
        source: &dyn Source,
    ) -> io::Result<Vec<Option<Sifted>>> {
        let (mut verdicts, mut reader) = (segment.for_each_item::<Verdict>()?, AllSeeing(source));
        let mut sifted = try_collect(segment.keys().map(|_| None))?;
        let is_for_locks = filter.names(Dimension::is_for_locks);
        for (number, place) in sifted.iter_mut().enumerate() {
            let row = segment.row(number, Amount::default());
            if row.key.phase == Phase::Untracked {
                continue;
            }
            let mut key = Key { activity: 0, ids: Default::default() };
            let mut is_admitted = [true, !is_for_locks || row.key.event.kind == "Lock"];
            for (list, index) in segment.items(number).into_iter().enumerate() {
                let dimensions = Segment::DIMENSIONS[list];
                let verdict = match verdicts[list][index] {
                    Some(verdict) => verdict,
                    None => {
                        let mut key = Key { activity: 0, ids: Default::default() };
                        if dimensions.contains(&Dimension::Event) {
                            key.activity = self.activities.number(row.key)?;
                        }
                        for facet in
                            Facet::ALL.into_iter().filter(|facet| dimensions.contains(&facet.dimension()))
                        {
                            if let Some(value) = facet.dimension().of(&row, &mut reader) {
                                key.ids[facet as usize] = self.values.number(&value)? + 1;
                            }
                        }
                        let is_admitted = filter.admits_row(dimensions, &row, &mut reader);
                        *verdicts[list][index].insert(Verdict { is_admitted, key })
                    }
                };
                is_admitted = [0, 1].map(|kind| is_admitted[kind] && verdict.is_admitted[kind]);
                key.activity += verdict.key.activity;
                key.ids.iter_mut().zip(verdict.key.ids).for_each(|(id, known)| *id += known);
            }
            let has_time = is_admitted == [true; 2];
            let has_executions = is_admitted[0] && row.counts_executions();
            let has_waits = has_time && row.key.event.kind != "None" && !row.subject.is_resumed;
            let texts = [Facet::Statement, Facet::Blocker].map(|facet| {
                match self.value(key.ids[facet as usize])? {
                    Value::Statement(id) => Some(row.text_key(facet.dimension(), id.number())),
                    _ => None,
                }
            });
            *place = (has_time || has_executions).then_some(Sifted {
                key,
                texts,
                has_time,
                has_waits,
                has_executions,
            });
        }
        Ok(sifted)
    }
}

struct Numbered<T> {
    items: Vec<T>,
    numbers: HashMap<T, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: HashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    fn number(&mut self, item: &T) -> io::Result<u32> {
        if let Some(&number) = self.numbers.get(item) {
            return Ok(number);
        }
        let number = self.items.len() as u32;
        self.numbers.try_reserve(1)?;
        try_push(&mut self.items, item.clone())?;
        self.numbers.insert(item.clone(), number);
        Ok(number)
    }
}

/// Only those who may see all roles' rows get a report.
struct AllSeeing<'a>(&'a dyn Source);

impl Reader for AllSeeing<'_> {
    fn sees(&mut self, _: u32) -> bool {
        true
    }

    fn decode(&mut self, encoding: u8, bytes: &[u8]) -> Rc<str> {
        self.0.decode(encoding, bytes)
    }

    fn later_id(&mut self, pending: u64) -> Option<u64> {
        self.0.later_id(pending)
    }
}
