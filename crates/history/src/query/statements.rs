//! One period by statement and event.

use std::io;

use waitaccum_ledger::{Amount, NamedKey, Statement};

use super::selection::Selection;
use crate::model::key::{Column, Columns};
use crate::periods::segment::Period;
use crate::support::memory::try_collect;

/// Rows that differ only in something else, such as the tag, are added up. The remainder has [`Statement::NONE`].
pub fn by_statement<'a>(
    selection: &mut Selection<'a>,
    period: &Period,
) -> io::Result<Vec<(Statement, &'a NamedKey, Amount)>> {
    let segment = selection.values.segment;
    let sums = selection.sums([period], Columns::of(&[Column::Statement]))?;
    let mut rows = try_collect(sums.into_iter().map(|(found, amount)| {
        let statement = Statement { variant: 0, ..segment.subject(found.key).statement };
        (statement, &segment.activity(found.key).key, amount)
    }))?;
    rows.sort_unstable_by_key(|&(statement, key, _)| (statement, key));
    rows.dedup_by(|next, first| {
        let is_same = (next.0, next.1) == (first.0, first.1);
        if is_same {
            first.2 += next.2;
        }
        is_same
    });
    Ok(rows)
}
