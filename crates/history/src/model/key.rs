//! The key of a row in a summary: one number for each column.

use std::hash::{Hash, Hasher};
use std::ops::{BitOr, Index, IndexMut};

/// Files store columns in this order, so it is part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Application,
    Tag,
    Cause,
    Query,
    Statement,
    /// Only time in the phase `execute` has one, and some measures.
    Plan,
    /// The role and the database. Every summary has it, because it decides who may see a row.
    Owner,
    /// The type of process, the phase and the event. Every summary has it too.
    Activity,
}

impl Column {
    pub const ALL: [Self; 8] = [
        Self::Application,
        Self::Tag,
        Self::Cause,
        Self::Query,
        Self::Statement,
        Self::Plan,
        Self::Owner,
        Self::Activity,
    ];
    /// Those that only some summaries have.
    pub const OPTIONAL: [Self; 6] =
        [Self::Application, Self::Tag, Self::Cause, Self::Query, Self::Statement, Self::Plan];
}

/// A set of optional columns, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Columns(pub(crate) u8);

impl Columns {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self::of(&Column::OPTIONAL);

    /// Leaves out the owner and the activity.
    pub const fn of(columns: &[Column]) -> Self {
        match columns {
            [] => Self::NONE,
            [Column::Owner | Column::Activity, rest @ ..] => Self::of(rest),
            [first, rest @ ..] => Self(1 << *first as u8 | Self::of(rest).0),
        }
    }

    pub fn has(self, column: Column) -> bool {
        self.0 >> column as u8 & 1 != 0
    }

    pub fn covers(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn without(self, column: Column) -> Self {
        Self(self.0 & !(1 << column as u8))
    }

    pub fn iter(self) -> impl Iterator<Item = Column> {
        Column::OPTIONAL.into_iter().filter(move |&column| self.has(column))
    }
}

impl BitOr for Columns {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// For each column, the number of an item in [`super::items::Items`]. 0 means that the value was not kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key(pub(crate) [u32; Column::ALL.len()]);

impl Key {
    /// Clears the optional columns that are not among `columns`. A row whose query is not known keeps its statement in
    /// place of the query, so that a reader can still look up the statement's text.
    #[inline]
    pub fn only(mut self, mut columns: Columns) -> Self {
        if columns.has(Column::Query) && self[Column::Query] == 0 {
            columns = columns | Columns::of(&[Column::Statement]);
        }
        for column in Column::OPTIONAL {
            self[column] *= u32::from(columns.has(column));
        }
        self
    }

    #[inline]
    pub fn differs_only_in_activity(self, other: Self) -> bool {
        (0..Column::Activity as usize).fold(0, |bits, column| bits | self.0[column] ^ other.0[column]) == 0
    }

    /// The optional columns whose values were kept.
    #[inline]
    pub fn known(self) -> Columns {
        let bit = |column: Column, is_known: bool| u8::from(is_known) << column as u8;
        let bits = Column::OPTIONAL.into_iter().fold(0, |bits, column| bits | bit(column, self[column] != 0));
        Columns(bits | bit(Column::Query, self[Column::Statement] != 0))
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let join = |numbers: &[u32]| numbers.iter().fold(0, |all, &number| all << 32 | u128::from(number));
        hasher.write_u128(join(&self.0[..4]));
        hasher.write_u128(join(&self.0[4..]));
    }
}

impl Index<Column> for Key {
    type Output = u32;

    #[inline]
    fn index(&self, column: Column) -> &u32 {
        &self.0[column as usize]
    }
}

impl IndexMut<Column> for Key {
    #[inline]
    fn index_mut(&mut self, column: Column) -> &mut u32 {
        &mut self.0[column as usize]
    }
}
