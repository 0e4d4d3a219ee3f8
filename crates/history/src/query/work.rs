//! Each query's time, work, errors and durations in a window, for `pg_waitaccum_queries()`.

use std::io;

use waitaccum_ledger::{Amount, Counters, Measure, Phase};

use super::by_query::ByQuery;
use super::durations::Durations;
use super::selection::Selection;
use super::slice::Group;
use super::values::{Found, Reader, Values};
use crate::format::v2::StatementId;
use crate::model::dimension::{Dimension, Value};
use crate::model::key::{Column, Columns};
use crate::model::measure::NamedMeasure;
use crate::periods::segment::{Period, Segment};
use crate::support::memory::try_push;

const MOST_QUERY_IDS: usize = 10;
/// Of one query in a window.
const MOST_COUNTED_PLANS: usize = 10_000;

/// The counters of `pg_stat_statements`, and the time of JIT compilation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    pub rows: u64,
    pub hit_blocks: u64,
    pub read_blocks: u64,
    pub dirtied_blocks: u64,
    pub written_blocks: u64,
    pub temporary_blocks: u64,
    pub wal_images: u64,
    pub wal_bytes: u64,
    pub jit_micros: u64,
}

impl std::ops::AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        let pairs = [
            (Counters::RowsAndHitBlocks, other.rows, other.hit_blocks),
            (Counters::DirtiedAndReadBlocks, other.dirtied_blocks, other.read_blocks),
            (Counters::WrittenAndTemporaryBlocks, other.written_blocks, other.temporary_blocks),
            (Counters::WalImagesAndBytes, other.wal_images, other.wal_bytes),
            (Counters::JitMicros, 0, other.jit_micros),
        ];
        pairs.into_iter().for_each(|(counters, calls, time)| self.add(counters, Amount { calls, time }));
    }
}

impl Work {
    /// Those that were found in shared buffers, and those that were read.
    pub fn blocks(&self) -> u64 {
        self.hit_blocks.saturating_add(self.read_blocks)
    }

    pub fn add(&mut self, counters: Counters, Amount { calls, time }: Amount) {
        let (first, second) = match counters {
            Counters::RowsAndHitBlocks => (&mut self.rows, &mut self.hit_blocks),
            Counters::DirtiedAndReadBlocks => (&mut self.dirtied_blocks, &mut self.read_blocks),
            Counters::WrittenAndTemporaryBlocks => (&mut self.written_blocks, &mut self.temporary_blocks),
            Counters::WalImagesAndBytes => (&mut self.wal_images, &mut self.wal_bytes),
            Counters::JitMicros => (&mut 0, &mut self.jit_micros),
        };
        (*first, *second) = (first.saturating_add(calls), second.saturating_add(time));
    }
}

#[derive(Default)]
pub struct QueryTotals {
    /// Its count includes the executions that failed before they ran.
    pub time: Group,
    pub plan_micros: u64,
    pub commit_micros: u64,
    /// In ascending order.
    pub query_ids: Vec<u64>,
    /// It has time from before measures were recorded, so the fields below are incomplete.
    pub lacks_measures: bool,
    pub work: Work,
    /// By SQLSTATE.
    pub errors: Vec<([u8; 5], u64)>,
    pub durations: Durations,
    /// In ascending order.
    pub plan_ids: Vec<u64>,
}

/// By query. `None` is the remainder.
pub type Queries = ByQuery<Option<Value>, QueryTotals>;

impl Queries {
    pub fn add(&mut self, segment: &Segment, reader: &dyn Reader) -> io::Result<()> {
        let filter = self.filter.clone();
        let mut selection =
            Selection::new(segment, &filter, filter.names(|it| it == Dimension::Phase), reader)?;
        let is_measured = |period: &Period| segment.is_measured(period);
        for periods in segment.periods.chunk_by(|one, next| is_measured(one) == is_measured(next)) {
            self.add_time(&mut selection, periods, is_measured(&periods[0]))?;
        }
        self.add_measures(&mut selection, filter.names_origin())?;
        self.add_query_ids(&mut selection)
    }

    /// The most time first.
    pub fn ranked(&self) -> io::Result<Vec<(&Option<Value>, &QueryTotals)>> {
        // An execution's work can be in the period after its time.
        let is_shown = |_: &_, totals: &QueryTotals| {
            !totals.time.waits.is_empty()
                || !self.selects_time() && (totals.work != Work::default() || !totals.errors.is_empty())
        };
        self.most_time_first(|totals| &totals.time, is_shown)
    }

    fn add_time(
        &mut self,
        selection: &mut Selection,
        periods: &[Period],
        is_measured: bool,
    ) -> io::Result<()> {
        let (values, mut labels) = (selection.values, self.labels.of(selection.values.segment)?);
        for (found @ Found { key, .. }, amount) in selection.sums(periods, Columns::of(&[Column::Query]))? {
            let (activity, has_time) = (values.segment.activity(key), selection.has_time(key));
            let label = has_time.then(|| self.labels.get(&mut labels, values.segment, key));
            let totals = self.totals(values, found, if has_time { amount.time } else { 0 })?;
            totals.lacks_measures |= !is_measured;
            totals.time.count += if activity.counts_executions() { amount.calls } else { 0 };
            let Some(label) = label else { continue };
            totals.time.add(&label, amount)?;
            match activity.key.phase {
                Phase::Plan => totals.plan_micros += amount.time,
                Phase::Commit => totals.commit_micros += amount.time,
                _ => {}
            }
        }
        Ok(())
    }

    fn add_measures(&mut self, selection: &mut Selection, asks_for_origin: bool) -> io::Result<()> {
        let (values, periods) = (selection.values, &selection.values.segment.periods);
        let is_for_plans =
            |it: &_| matches!(it, Measure::Durations(_) | Measure::Longest | Measure::PlanStarts);
        let sums = [
            selection.measures(periods, Columns::of(&[Column::Query]), NamedMeasure::is_by_origin)?,
            selection.measures(periods, Columns::of(&[Column::Query, Column::Plan]), is_for_plans)?,
        ];
        for (found, amount) in sums.into_iter().flatten() {
            let Some(measure) = &values.segment.activity(found.key).measure else { continue };
            if found.is_remainder && !measure.is_by_origin() {
                self.lacks_origins |= asks_for_origin;
                continue;
            }
            let totals = self.totals(values, found, 0)?;
            match *measure {
                Measure::Work(counters) => totals.work.add(counters, amount),
                Measure::Errors(sqlstate) => totals.add_errors(sqlstate, amount)?,
                Measure::Durations(range) => totals.durations.add(range, amount)?,
                Measure::Longest => totals.durations.add_longest(amount.time),
                _ => values
                    .plan_id(found.key)
                    .map_or(Ok(()), |id| insert(&mut totals.plan_ids, id, MOST_COUNTED_PLANS))?,
            }
        }
        Ok(())
    }

    /// The summary by query may lack them, and so this is a question of its own.
    fn add_query_ids(&mut self, selection: &mut Selection) -> io::Result<()> {
        let values = selection.values;
        let mut is_seen = values.segment.for_each_item(Column::Statement, [0; 2])?;
        let columns = Columns::of(&[Column::Query, Column::Statement]);
        selection.rows(&values.segment.periods, columns, &mut |found @ Found { key, .. }, _| {
            let rest = [key[Column::Query], key[Column::Owner]];
            if std::mem::replace(&mut is_seen[key[Column::Statement] as usize], rest) == rest {
                return Ok(());
            }
            match values.of(Dimension::Statement, key) {
                Some(Value::Statement(StatementId::Query(id @ 1..))) => {
                    insert(&mut self.totals(values, found, 0)?.query_ids, id, MOST_QUERY_IDS)
                }
                _ => Ok(()),
            }
        })
    }

    fn totals(&mut self, values: Values, found: Found, micros: u64) -> io::Result<&mut QueryTotals> {
        self.totals_under(|query| query, values, found, micros)
    }
}

impl QueryTotals {
    fn add_errors(&mut self, sqlstate: [u8; 5], Amount { calls, time: uncounted }: Amount) -> io::Result<()> {
        self.time.count += uncounted;
        match self.errors.iter_mut().find(|(known, _)| *known == sqlstate) {
            Some((_, count)) => *count += calls,
            None => try_push(&mut self.errors, (sqlstate, calls))?,
        }
        Ok(())
    }
}

/// Adds to a sorted set that has room for `most`.
fn insert(set: &mut Vec<u64>, id: u64, most: usize) -> io::Result<()> {
    if let (Err(index), true) = (set.binary_search(&id), set.len() < most) {
        set.try_reserve(1)?;
        set.insert(index, id);
    }
    Ok(())
}
