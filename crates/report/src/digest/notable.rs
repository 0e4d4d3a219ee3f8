//! Finds the values that are heavy enough for a report to tell apart, so that its memory does not grow with the rest,
//! and among them the few whose course it follows.
//!
//! An incident's culprit need not be heavy in a long window. But its load has a far greater variance than that of a
//! steady query.

use std::io;

use foldhash::HashMap;
use waitaccum_history::{Column, Key, Period, Selection, Value, try_collect, try_push};
use waitaccum_ledger::{Counters, Measure, Phase};

use super::keys::{Breakdown, Facet, Id, Names};
use super::sifting::value_of;

const QUERIES: usize = 1000;
const OTHERS: usize = 250;
/// In a flood of values, all but the heaviest are forgotten whenever a facet has this many.
const MOST_CANDIDATES: usize = 100_000;

#[derive(Clone, Copy, Default, PartialEq)]
struct Weights {
    /// Active time, and executions.
    sums: [f64; 2],
    /// For each period, the square of those over its length.
    squares: [f64; 2],
    idle_in_transaction: f64,
    calls: f64,
    errors: f64,
    wal_bytes: f64,
}

impl Weights {
    fn add(&mut self, other: Self) {
        for index in 0..2 {
            self.sums[index] += other.sums[index];
            self.squares[index] += other.squares[index];
        }
        self.idle_in_transaction += other.idle_in_transaction;
        self.calls += other.calls;
        self.errors += other.errors;
        self.wal_bytes += other.wal_bytes;
    }

    /// Of the sessions or of the rate, times the window's microseconds.
    fn variance(&self, index: usize, covered: u64) -> f64 {
        self.squares[index] - self.sums[index].powi(2) / covered.max(1) as f64
    }
}

/// So many values are kept for having the most of that.
type Order<'a> = (usize, &'a dyn Fn(&Weights) -> f64);

/// An item of a segment, with one of its rows' keys.
#[derive(Clone, Copy, Default)]
struct Item {
    key: Key,
    weights: Weights,
    /// The sums of the period that is being read.
    in_period: [f64; 2],
}

/// By facet, the weights of each value in the window.
#[derive(Default)]
pub struct Notable([HashMap<Value, Weights>; Facet::ALL.len()]);

impl Notable {
    pub fn add(&mut self, selection: &mut Selection, periods: &[Period]) -> io::Result<()> {
        let values = selection.values;
        for breakdown in Breakdown::ALL.into_iter().skip(1) {
            for Item { key, weights, .. } in items(selection, periods, breakdown)? {
                for facet in breakdown.facets().filter(|_| weights != Weights::default()) {
                    let (sums, Some(value)) = (&mut self.0[facet as usize], value_of(values, facet, key))
                    else {
                        continue;
                    };
                    sums.try_reserve(1)?;
                    sums.entry(value).or_default().add(weights);
                }
            }
        }
        for sums in self.0.iter_mut().filter(|sums| sums.len() >= MOST_CANDIDATES) {
            let (most, fewer) = (MOST_CANDIDATES / 4, MOST_CANDIDATES / 40);
            let orders: [Order; 5] = [
                (most, &|it| it.sums[0]),
                (fewer, &|it| it.squares[0]),
                (fewer, &|it| it.idle_in_transaction),
                (fewer, &|it| it.calls),
                (fewer, &|it| it.errors),
            ];
            let kept = try_collect(heaviest(sums, &orders)?.into_iter().map(|it| (it.clone(), sums[it])))?;
            sums.clear();
            sums.extend(kept);
        }
        Ok(())
    }

    /// Numbers the heaviest values, and returns those that are to be followed.
    pub fn name(self, covered: u64, names: &mut Names) -> io::Result<Vec<(Facet, Id)>> {
        let mut followed = Vec::new();
        for (facet, sums) in Facet::ALL.into_iter().zip(self.0) {
            let count = if facet == Facet::Query { QUERIES } else { OTHERS };
            let orders: [Order; 3] = [
                (count, &|it| it.sums[0]),
                (count / 10, &|it| it.idle_in_transaction),
                (count / 10, &|it| it.calls),
            ];
            heaviest(&sums, &orders)?
                .into_iter()
                .try_for_each(|value| names.values.number(value).map(drop))?;
            let counts = match facet {
                Facet::Query => [24, 12, 8, 6, 6],
                Facet::Application | Facet::Tag => [6, 0, 4, 0, 0],
                _ => continue,
            };
            let orders: [Order; 5] = [
                (counts[0], &|it| it.variance(0, covered)),
                (counts[1], &|it| it.sums[0]),
                (counts[2], &|it| it.variance(1, covered)),
                (counts[3], &|it| it.errors),
                (counts[4], &|it| it.wal_bytes),
            ];
            for value in heaviest(&sums, &orders)? {
                let one = (facet, names.values.number(value)? + 1);
                followed.extend((!followed.contains(&one)).then_some(one));
            }
        }
        Ok(followed)
    }
}

/// The items of a breakdown's column. A query that has to be looked up goes by its statement instead, after those.
fn items(selection: &mut Selection, periods: &[Period], breakdown: Breakdown) -> io::Result<Vec<Item>> {
    let (segment, column) = (selection.values.segment, breakdown.column());
    let mut items = segment.for_each_item(column, Item::default())?;
    let first_statement = items.len();
    if column == Column::Query {
        let statements = segment.for_each_item(Column::Statement, Item::default())?;
        items.try_reserve(statements.len())?;
        items.extend(statements);
    }
    let index_of = |key: Key| match key[column] {
        0 if column == Column::Query => first_statement + key[Column::Statement] as usize,
        item => item as usize,
    };
    let (has_time, mut touched) = (selection.with_time(), Vec::new());
    for period in periods {
        selection.rows([period], breakdown.columns(), &mut |found, amount| {
            let (activity, index) = (segment.activity(found.key), index_of(found.key));
            let (phase, item) = (activity.key.phase, &mut items[index]);
            if !has_time[found.key[Column::Activity] as usize] {
                return Ok(());
            }
            if phase.is_active() {
                if item.in_period == [0.0; 2] {
                    try_push(&mut touched, index)?;
                }
                item.in_period[0] += amount.time as f64;
                item.in_period[1] += if activity.counts_executions() { amount.calls as f64 } else { 0.0 };
            } else if phase == Phase::IdleInTransaction {
                item.weights.idle_in_transaction += amount.time as f64;
            } else {
                return Ok(());
            }
            (item.key, item.weights.calls) = (found.key, item.weights.calls + amount.calls as f64);
            Ok(())
        })?;
        for index in touched.drain(..) {
            let sums = std::mem::take(&mut items[index].in_period);
            let squares = sums.map(|sum| sum * sum / period.micros().max(1) as f64);
            items[index].weights.add(Weights { sums, squares, ..Weights::default() });
        }
    }
    let is_wanted = |it: &_| {
        column == Column::Query
            && matches!(it, Measure::Errors(_) | Measure::Work(Counters::WalImagesAndBytes))
    };
    for (found, amount) in selection.measures(periods, breakdown.columns(), is_wanted)? {
        let item = &mut items[index_of(found.key)];
        item.key = found.key;
        match segment.activity(found.key).measure {
            Some(Measure::Errors(_)) => item.weights.errors += amount.calls as f64,
            _ => item.weights.wal_bytes += amount.time as f64,
        }
    }
    Ok(items)
}

/// A value can come more than once.
fn heaviest<'a>(sums: &'a HashMap<Value, Weights>, orders: &[Order]) -> io::Result<Vec<&'a Value>> {
    let (mut ranked, mut heaviest) = (try_collect(sums)?, Vec::new());
    for &(count, weight) in orders.iter().filter(|&&(count, _)| count > 0) {
        ranked.sort_unstable_by(|one, other| {
            weight(other.1).total_cmp(&weight(one.1)).then(one.0.cmp(other.0))
        });
        heaviest.try_reserve(count)?;
        heaviest
            .extend(ranked.iter().take(count).filter(|(_, it)| weight(it) > 0.0).map(|&(value, _)| value));
    }
    Ok(heaviest)
}
