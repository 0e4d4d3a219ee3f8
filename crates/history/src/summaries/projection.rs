//! Reduces rows to the columns of one kind of summary.

use std::io;

use waitaccum_ledger::Amount;

use super::kind::Kind;
use super::table::Table;
use crate::model::items::Items;
use crate::model::key::{Column, Columns, Key};
use crate::model::row::Activity;

/// Pairs keep the statements of a query that has no more than this. One with an id for each tenant would multiply them.
const MOST_STATEMENTS_IN_PAIRS: u8 = 4;

pub struct Projection {
    columns: Columns,
    group: Columns,
    /// By activity, whether the kind has its rows.
    includes: Vec<bool>,
    /// By query, how many statements it has. Empty unless the kind is a pair.
    statement_counts: Vec<u8>,
}

impl Projection {
    /// For a pair, `tables` must have that of statements already.
    pub fn new(items: &Items, kind: Kind, tables: &[Table]) -> io::Result<Self> {
        let includes = Activity::test_all(items, |activity| kind.has_rows_of(activity))?;
        let mut statement_counts = Vec::new();
        if let Some(statements) = tables.get(Kind::Statements as usize).filter(|_| kind.is_pair()) {
            statement_counts = items.for_each(Column::Query, 0_u8)?;
            let mut is_counted = items.for_each(Column::Statement, false)?;
            for key in statements.keys().filter(|key| key[Column::Query] != 0) {
                let is_new = !std::mem::replace(&mut is_counted[key[Column::Statement] as usize], true);
                let count = &mut statement_counts[key[Column::Query] as usize];
                *count = count.saturating_add(is_new.into());
            }
        }
        Ok(Self { columns: kind.columns(), group: kind.group_columns(), includes, statement_counts })
    }

    /// The same key can come more than once.
    pub fn apply(&self, rows: impl Iterator<Item = (Key, Amount)>) -> impl Iterator<Item = (Key, Amount)> {
        // Mostly there are no lock waits, and their summaries need no look at the rows.
        let rows = rows.take(if self.includes.contains(&true) { usize::MAX } else { 0 });
        rows.filter(|(key, _)| self.includes[key[Column::Activity] as usize]).map(|(key, amount)| {
            // A row that lacks one value of a pair loses the other too. Readers then know that it may belong to any pair.
            let mut key = key.only(if key.known().covers(self.group) { self.columns } else { Columns::NONE });
            if self.statement_counts.get(key[Column::Query] as usize) > Some(&MOST_STATEMENTS_IN_PAIRS) {
                key[Column::Statement] = 0;
            }
            (key, amount)
        })
    }

    pub fn add(&self, rows: impl Iterator<Item = (Key, Amount)>, table: &mut Table) -> io::Result<()> {
        self.apply(rows).try_for_each(|(key, amount)| table.add(key, amount))
    }
}
