//! Version 2 of history's periods, in postcard's encoding. Once it is released, no type here ever changes.
//!
//! A record is a [`v1::Record`]'s span and five lists, each an `Additions` and its items: of `NamedKey`, of
//! [`Subject`], of [`NamedOrigin`], of [`NamedCause`] and of [`KeyNumbers`]. Then comes a byte string of `PeriodRow`s.

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use super::v1;

pub const TAG_BYTES: usize = 127;

/// Bytes as a client sent them, and the server's number for their encoding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Name<const N: usize = 63> {
    pub encoding: u8,
    pub bytes: ArrayVec<u8, N>,
}

impl<const N: usize> Name<N> {
    pub const EMPTY: Self = Self { encoding: 0, bytes: ArrayVec::new_const() };
}

/// Where a statement came from: its session's application name and tag.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NamedOrigin {
    pub application: Name,
    pub tag: Name<TAG_BYTES>,
}

impl NamedOrigin {
    pub const NONE: Self = Self { application: Name::EMPTY, tag: Name::EMPTY };
}

/// Identifies a statement. Either kind of number can be looked up in the journal of texts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StatementId {
    Query(u64),
    /// The hash of the text, for a statement that has no query id.
    Text(u64),
}

impl StatementId {
    pub fn new(queryid: u64, text: u64) -> Self {
        if queryid == 0 && text != 0 { Self::Text(text) } else { Self::Query(queryid) }
    }

    pub fn number(self) -> u64 {
        let (Self::Query(number) | Self::Text(number)) = self;
        number
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Relation {
    pub database: u32,
    pub id: u32,
}

/// The root of a chain of lock waits.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blocker {
    pub statement: StatementId,
    pub userid: u32,
    pub application: Name,
}

/// What a lock wait was waiting for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NamedCause {
    pub blocker: Option<Blocker>,
    pub relation: Option<Relation>,
}

#[derive(Serialize, Deserialize)]
pub struct Subject {
    pub statement: v1::Statement,
    pub text: u64,
    pub pending: u64,
    pub is_resumed: bool,
}

/// A row's key, as indexes into the file's lists.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyNumbers {
    pub subject: usize,
    pub name: usize,
    /// `None` if rows of several origins were added together to save space.
    pub origin: Option<u32>,
    pub cause: Option<u32>,
}
