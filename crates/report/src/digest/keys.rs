//! The keys of history's rows, cut down to what a report tells apart, and numbered alike in all files.

use std::hash::Hash;
use std::io;
use std::ops::AddAssign;

use foldhash::HashMap;
use waitaccum_history::{Column, Columns, Dimension, StatementId, Value, try_push};
use waitaccum_ledger::NamedKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Facet {
    Query,
    Application,
    Tag,
    /// By its query.
    Blocker,
    BlockerApplication,
    Relation,
}

impl Facet {
    pub const ALL: [Self; 6] =
        [Self::Query, Self::Application, Self::Tag, Self::Blocker, Self::BlockerApplication, Self::Relation];

    pub fn dimension(self) -> Dimension {
        use Dimension::*;
        [Query, Application, Tag, Blocker, BlockerApplication, Relation][self as usize]
    }

    pub fn breakdown(self) -> Breakdown {
        match self {
            Self::Query => Breakdown::Queries,
            Self::Application => Breakdown::Applications,
            Self::Tag => Breakdown::Tags,
            Self::Blocker | Self::BlockerApplication | Self::Relation => Breakdown::Causes,
        }
    }

    /// Its index in [`Key::ids`].
    pub fn position(self) -> usize {
        (self as usize).saturating_sub(Self::Blocker as usize)
    }
}

/// One way to divide the same time. History keeps each by itself, and not all their combinations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breakdown {
    /// By activity alone. All others are by activity too.
    Totals,
    Queries,
    Applications,
    Tags,
    Causes,
}

impl Breakdown {
    pub const ALL: [Self; 5] = [Self::Totals, Self::Queries, Self::Applications, Self::Tags, Self::Causes];

    pub fn column(self) -> Column {
        [Column::Activity, Column::Query, Column::Application, Column::Tag, Column::Cause][self as usize]
    }

    pub fn columns(self) -> Columns {
        Columns::of(&[self.column()])
    }

    pub fn facets(self) -> impl Iterator<Item = Facet> {
        Facet::ALL.into_iter().filter(move |facet| facet.breakdown() == self)
    }
}

/// The number of a [`Value`] in [`Names`].
pub type Id = u32;
pub const REMAINDER: Id = 0;
/// All values that history has kept, but that are too light for a report to tell apart.
pub const LIGHT: Id = Id::MAX;
/// Those of one breakdown's facets.
pub type Ids = [Id; 3];

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    /// The number of its kind of process, phase and event.
    pub activity: u32,
    pub ids: Ids,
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

#[derive(Default)]
pub struct Names {
    pub(super) activities: Numbered<NamedKey>,
    pub(super) values: Numbered<Value>,
    /// By query, its statement, or `None` if it has several.
    statements: HashMap<Id, Option<StatementId>>,
}

impl Names {
    pub fn activity(&self, number: u32) -> &NamedKey {
        &self.activities.items[number as usize]
    }

    pub fn value(&self, id: Id) -> Option<&Value> {
        self.values.items.get(id.checked_sub(1)? as usize)
    }

    /// [`LIGHT`] for a value that has no number.
    pub fn id(&self, value: &Value) -> Id {
        self.values.find(value).map_or(LIGHT, |index| index + 1)
    }

    /// The id of a query's statement, if just one is known.
    pub fn statement(&self, query: Id) -> Option<StatementId> {
        self.statements.get(&query).copied().flatten()
    }

    pub(super) fn add_statement(&mut self, query: Id, statement: StatementId) -> io::Result<()> {
        self.statements.try_reserve(1)?;
        let known = self.statements.entry(query).or_insert(Some(statement));
        *known = known.filter(|&known| known == statement);
        Ok(())
    }
}

pub(super) struct Numbered<T> {
    items: Vec<T>,
    numbers: HashMap<T, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: HashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    fn find(&self, item: &T) -> Option<u32> {
        self.numbers.get(item).copied()
    }

    pub fn number(&mut self, item: &T) -> io::Result<u32> {
        if let Some(number) = self.find(item) {
            return Ok(number);
        }
        let number = self.items.len() as u32;
        self.numbers.try_reserve(1)?;
        try_push(&mut self.items, item.clone())?;
        self.numbers.insert(item.clone(), number);
        Ok(number)
    }
}
