//! Bounds the number of plans that a query has in one period, so that a flood of plans takes no room from anything else.

use std::cmp::Reverse;
use std::io;

use foldhash::{HashMap, HashSet};
use waitaccum_ledger::Measure;

use super::table::Table;
use crate::model::items::Items;
use crate::model::key::{Column, Columns, Key};
use crate::model::row::Activity;
use crate::support::memory::{try_add, try_collect, try_collect_set};

pub const MOST_PLANS: usize = 20;

/// Leaves each query the [`MOST_PLANS`] plans that took the most time. The rows of the others lose their plan.
pub fn fold_lightest(table: &mut Table, items: &Items) -> io::Result<()> {
    if items.count(Column::Plan) as usize <= MOST_PLANS {
        return Ok(());
    }
    let pair = |key: Key| {
        let query = key.only(Columns::of(&[Column::Query]));
        ([query[Column::Query], query[Column::Statement]], key[Column::Plan])
    };
    let starts = Activity::test_all(items, |activity| activity.measure == Some(Measure::PlanStarts))?;
    let mut counts = HashMap::<[u32; 2], usize>::default();
    let started = table.keys().filter(|key| starts[key[Column::Activity] as usize] && key[Column::Plan] != 0);
    try_collect_set(started.map(pair))?
        .into_iter()
        .try_for_each(|(query, _)| try_add(&mut counts, query, 1))?;
    counts.retain(|_, count| *count > MOST_PLANS);
    if counts.is_empty() {
        return Ok(());
    }
    let (is_time, mut micros) = (Activity::test_all(items, |it| it.measure.is_none())?, HashMap::default());
    for (key, amount) in
        table.iter().filter(|&(key, _)| key[Column::Plan] != 0 && counts.contains_key(&pair(key).0))
    {
        try_add(
            &mut micros,
            pair(key),
            if is_time[key[Column::Activity] as usize] { amount.time } else { 0 },
        )?;
    }
    let mut ranked = try_collect(micros)?;
    ranked.sort_unstable_by_key(|&((query, plan), micros)| (query, Reverse(micros), plan));
    let lightest =
        ranked.chunk_by(|one, next| one.0.0 == next.0.0).flat_map(|plans| plans.iter().skip(MOST_PLANS));
    let folded: HashSet<_> = try_collect_set(lightest.map(|&(pair, _)| pair))?;
    table.change_keys(|mut key| {
        key[Column::Plan] *= u32::from(!folded.contains(&pair(key)));
        Ok(key)
    })
}
