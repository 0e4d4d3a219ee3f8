//! Summaries as they are read from a file, and which of them answers a question.

use std::borrow::Cow;

use waitaccum_ledger::Amount;

use super::kind::Kind;
use super::packing::{StoredRow, unpack};
use crate::model::key::{Columns, Key};

pub struct Summary<'file> {
    pub kind: Kind,
    /// No row has been left out.
    pub is_complete: bool,
    pub packed: Cow<'file, [u8]>,
    /// How many items of each column its file had defined by then.
    pub item_counts: Key,
}

impl Summary<'_> {
    #[inline]
    pub fn rows(&self) -> impl Iterator<Item = StoredRow> {
        unpack(&self.packed, self.item_counts)
    }

    #[inline]
    pub fn amounts(&self) -> impl Iterator<Item = (Key, Amount)> {
        self.rows().map(|row| (row.key, row.amount))
    }
}

/// The summaries of one record. A period has one part, unless it is unfinished.
#[derive(Default)]
pub struct Part<'file>(pub Vec<Summary<'file>>);

impl<'file> Part<'file> {
    /// The smallest complete summary that has `columns`, or else the one that has the fewest others. A pair comes last
    /// even if it is complete, because its rows can lack values that the other summaries have.
    pub fn best_for(&self, columns: Columns) -> Option<&Summary<'file>> {
        self.0.iter().filter(|summary| summary.kind.covers(columns)).min_by_key(
            |&Summary { kind, is_complete, packed, .. }| {
                (
                    kind.is_pair(),
                    !is_complete,
                    if *is_complete { packed.len() } else { kind.columns().iter().count() },
                )
            },
        )
    }

    /// Rows that add up to the whole of it.
    pub fn totals(&self) -> impl Iterator<Item = StoredRow> {
        self.best_for(Columns::NONE).into_iter().flat_map(Summary::rows)
    }

    pub fn detail(&self) -> Option<&Summary<'file>> {
        self.0.iter().find(|summary| summary.kind == Kind::Detail)
    }
}
