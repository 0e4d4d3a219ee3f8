//! Each query's plans in a window, for `pg_waitaccum_plans()`.

use std::io;

use foldhash::HashMap;
use waitaccum_ledger::{Amount, Measure, Phase};

use super::by_query::ByQuery;
use super::durations::mean;
use super::selection::Selection;
use super::slice::Group;
use super::values::{Found, Reader, Values};
use super::work::Work;
use crate::model::dimension::Value;
use crate::model::key::{Column, Columns};
use crate::model::measure::NamedMeasure;
use crate::periods::segment::Segment;
use crate::support::time::Span;

const PARALLEL_WORKER: &str = "parallel worker";

/// A query and a plan's id. `None` is a remainder.
pub type PlanKey = (Option<Value>, Option<u64>);

#[derive(Default)]
pub struct PlanTotals {
    /// In the phase `execute`. Its count is of the plan's starts.
    pub time: Group,
    /// The same without parallel workers, whose time passes while their leader's does.
    elapsed_micros: u64,
    pub work: Work,
    pub is_generic: bool,
    /// As in [`Measure::FirstStart`] and [`Measure::LastStart`], or 0.
    first_start: u64,
    last_start: u64,
    /// The first and the last period in which it has time.
    periods: Option<[Span; 2]>,
}

impl PlanTotals {
    pub fn mean_micros(&self) -> Option<u64> {
        mean(Amount { calls: self.time.count, time: self.elapsed_micros })
    }

    /// When its first execution began. For one that began before the window, that is the start of its first period.
    pub fn first_seen(&self) -> Option<i64> {
        let start =
            (self.first_start != 0).then(|| time_of(Measure::LATEST.saturating_sub(self.first_start)));
        let earlier =
            self.periods.map(|[first, _]| first).filter(|first| start.is_none_or(|start| first.end < start));
        earlier.map(|first| first.start).or(start)
    }

    /// When its last execution began, or the last period in which that was still running.
    pub fn last_seen(&self) -> Option<i64> {
        let start = (self.last_start != 0).then(|| time_of(self.last_start));
        start.max(self.periods.map(|[_, last]| last.start))
    }
}

fn time_of(stored: u64) -> i64 {
    (stored as i64).wrapping_sub(Measure::LATEST as i64 / 2)
}

pub type Plans = ByQuery<PlanKey, PlanTotals>;

impl Plans {
    pub fn add(&mut self, segment: &Segment, reader: &dyn Reader) -> io::Result<()> {
        let filter = self.filter.clone();
        let mut selection = Selection::new(segment, &filter, false, reader)?;
        let (values, columns) = (selection.values, Columns::of(&[Column::Query, Column::Plan]));
        let mut labels = self.labels.of(segment)?;
        for (found @ Found { key, .. }, (amount, periods)) in executing_time(&mut selection, columns)? {
            let (label, activity) = (self.labels.get(&mut labels, segment, key), segment.activity(key));
            let totals = self.totals(values, found, amount.time)?;
            totals.time.add(&label, amount)?;
            totals.elapsed_micros +=
                if activity.key.process_type == PARALLEL_WORKER { 0 } else { amount.time };
            totals.periods = [totals.periods, periods].into_iter().flatten().reduce(cover);
        }
        for (found, amount) in selection.measures(&segment.periods, columns, NamedMeasure::is_by_plan)? {
            let totals = self.totals(values, found, 0)?;
            match segment.activity(found.key).measure {
                Some(Measure::Work(counters)) => totals.work.add(counters, amount),
                Some(Measure::PlanStarts) => {
                    totals.time.count += amount.calls;
                    totals.is_generic |= amount.time != 0;
                    self.lacks_origins |= found.is_remainder && filter.names_origin();
                }
                _ if found.is_remainder => {}
                Some(Measure::FirstStart) => totals.first_start = totals.first_start.max(amount.time),
                _ => totals.last_start = totals.last_start.max(amount.time),
            }
        }
        Ok(())
    }

    /// The most time first.
    pub fn ranked(&self) -> io::Result<Vec<(&PlanKey, &PlanTotals)>> {
        // Time without a plan and without a start is that of a command.
        let is_shown = |&(_, id): &PlanKey, totals: &PlanTotals| {
            let (has_started, has_time) = (totals.time.count != 0, totals.time.micros != 0);
            (has_started || has_time && id.is_some()) && (has_time || !self.selects_time())
        };
        self.most_time_first(|totals| &totals.time, is_shown)
    }

    fn totals(&mut self, values: Values, found: Found, micros: u64) -> io::Result<&mut PlanTotals> {
        self.totals_under(|query| (query, values.plan_id(found.key)), values, found, micros)
    }
}

type TimeInPeriods = (Amount, Option<[Span; 2]>);

fn executing_time(selection: &mut Selection, columns: Columns) -> io::Result<HashMap<Found, TimeInPeriods>> {
    let (segment, mut sums) = (selection.values.segment, HashMap::<Found, TimeInPeriods>::default());
    for period in &segment.periods {
        selection.rows([period], columns, &mut |found, amount| {
            if segment.activity(found.key).key.phase == Phase::Execute {
                sums.try_reserve(1)?;
                let (sum, periods) = sums.entry(found).or_default();
                *sum += amount;
                *periods = periods
                    .iter()
                    .copied()
                    .chain((amount.time != 0).then_some([period.span; 2]))
                    .reduce(cover);
            }
            Ok(())
        })?;
    }
    sums.retain(|found, _| selection.has_time(found.key));
    Ok(sums)
}

fn cover([first, last]: [Span; 2], [other_first, other_last]: [Span; 2]) -> [Span; 2] {
    let start = |span: &Span| span.start;
    [std::cmp::min_by_key(first, other_first, start), std::cmp::max_by_key(last, other_last, start)]
}
