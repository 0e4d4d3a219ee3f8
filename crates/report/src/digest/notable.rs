//! Finds the values that are heavy enough for a report to tell apart, so that its memory does not grow with the rest.
//!
//! An incident's culprit has most of the time that was lost, so it is heavy in the whole window too.

use std::cmp::Reverse;
use std::io;

use foldhash::HashMap;
use waitaccum_history::{Column, Key, Period, Selection, Value, try_collect};
use waitaccum_ledger::Phase;

use super::keys::{Breakdown, Facet, Names};
use super::sifting::value_of;

const QUERIES: usize = 1000;
const OTHERS: usize = 250;
/// In a flood of values, all but the heaviest are forgotten whenever a facet has this many.
const MOST_CANDIDATES: usize = 100_000;

/// Active time, time idle in a transaction, and calls. Each has its own heaviest values.
type Weights = [u64; 3];

/// By facet, the weights of each value in the window.
#[derive(Default)]
pub struct Notable([HashMap<Value, Weights>; Facet::ALL.len()]);

impl Notable {
    pub fn add(&mut self, selection: &mut Selection, periods: &[Period]) -> io::Result<()> {
        let values = selection.values;
        let has_time = Vec::from_iter((1..=values.segment.activities().len()).map(|number| {
            let mut key = Key::default();
            key[Column::Activity] = number as u32;
            selection.has_time(key)
        }));
        for breakdown in Breakdown::ALL.into_iter().skip(1) {
            // Each item has one of its rows' keys. A query that has to be looked up goes by its statement instead.
            let empty = |column| values.segment.for_each_item(column, (Key::default(), Weights::default()));
            let (column, mut by_statement) = (breakdown.column(), Vec::new());
            let mut by_item = empty(column)?;
            if column == Column::Query {
                by_statement = empty(Column::Statement)?;
            }
            selection.rows(periods, breakdown.columns(), &mut |found, amount| {
                let (key, weights) = match found.key[column] {
                    0 if column == Column::Query => &mut by_statement[found.key[Column::Statement] as usize],
                    item => &mut by_item[item as usize],
                };
                let phase = values.segment.activity(found.key).key.phase;
                if has_time[found.key[Column::Activity] as usize - 1]
                    && (phase.is_active() || phase == Phase::IdleInTransaction)
                {
                    weights[usize::from(!phase.is_active())] += amount.time;
                    weights[2] += amount.calls;
                    *key = found.key;
                }
                Ok(())
            })?;
            for (key, weights) in
                by_item.into_iter().chain(by_statement).filter(|(_, weights)| *weights != [0; 3])
            {
                for facet in breakdown.facets() {
                    let (sums, Some(value)) = (&mut self.0[facet as usize], value_of(values, facet, key))
                    else {
                        continue;
                    };
                    sums.try_reserve(1)?;
                    sums.entry(value)
                        .or_default()
                        .iter_mut()
                        .zip(weights)
                        .for_each(|(sum, weight)| *sum += weight);
                }
            }
        }
        for sums in self.0.iter_mut().filter(|sums| sums.len() >= MOST_CANDIDATES) {
            let kept = try_collect(
                heaviest(sums, MOST_CANDIDATES / 4)?
                    .into_iter()
                    .map(|(value, &weights)| (value.clone(), weights)),
            )?;
            sums.clear();
            sums.extend(kept);
        }
        Ok(())
    }

    /// Numbers the heaviest values.
    pub fn name(self, names: &mut Names) -> io::Result<()> {
        for (facet, sums) in Facet::ALL.into_iter().zip(self.0) {
            let count = if facet == Facet::Query { QUERIES } else { OTHERS };
            heaviest(&sums, count)?
                .into_iter()
                .try_for_each(|(value, _)| names.values.number(value).map(drop))?;
        }
        Ok(())
    }
}

/// `count` by active time, and a tenth as many by each other weight. A value can come more than once.
fn heaviest(sums: &HashMap<Value, Weights>, count: usize) -> io::Result<Vec<(&Value, &Weights)>> {
    let (mut ranked, mut heaviest) = (try_collect(sums)?, Vec::new());
    heaviest.try_reserve(2 * count)?;
    for (measure, count) in [count, count / 10, count / 10].into_iter().enumerate() {
        ranked.sort_unstable_by_key(|&(value, weights)| (Reverse(weights[measure]), value));
        heaviest.extend(ranked.iter().take(count));
    }
    Ok(heaviest)
}
