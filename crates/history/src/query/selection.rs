//! Finds what a filter selects in a period, told apart by the columns that a question needs.
//!
//! The rows come from the smallest summary that has those columns and the filter's. If that summary is not complete,
//! more may have been selected than it shows. Each summary that knows about the filter gives an upper limit to that.
//! The lowest limit, less the rows that were found, is the *remainder*.
//!
//! For example, an application has 10 s by the summary of applications, and the pairs of application and query show
//! 7 s of it. By query, that application then has those 7 s and a remainder of 3 s. A tag that is too light to be in
//! the summary of tags has no rows, and its remainder is all the time that this summary leaves out.

use std::io;

use foldhash::HashMap;
use waitaccum_ledger::Amount;

use super::conditions::{Conditions, Selected, Verdict, Visibility};
use super::values::{Found, Reader, Values};
use crate::model::dimension::Filter;
use crate::model::key::{Column, Columns, Key};
use crate::model::measure::NamedMeasure;
use crate::periods::segment::{Period, Segment};
use crate::summaries::stored::{Part, Summary};
use crate::support::memory::try_add;

pub struct Selection<'a> {
    pub values: Values<'a>,
    conditions: Conditions<'a>,
}

/// One question about some of the activities.
struct Question<'a> {
    /// The columns that the rows are told apart by, and those that the filter is applied to.
    wanted: Columns,
    conditions: Columns,
    /// By activity.
    includes: &'a [bool],
    /// The activities are measures that only the totals and the summaries by query have.
    is_by_query_only: bool,
}

impl Question<'_> {
    fn best_summary<'p, 'file>(&self, part: &'p Part<'file>, columns: Columns) -> Option<&'p Summary<'file>> {
        let needs_plans = self.is_by_query_only && columns != Columns::NONE;
        part.best_for(if needs_plans { columns | Columns::of(&[Column::Plan]) } else { columns })
    }
}

/// What a summary has of one activity.
#[derive(Clone, Copy, Default)]
struct Tally {
    found: Amount,
    /// Selected but without a value that is wanted, or perhaps selected.
    unresolved: Amount,
    excluded: Amount,
}

impl<'a> Selection<'a> {
    /// Unless `has_idle` is set, it selects only active time.
    pub fn new(
        segment: &'a Segment,
        filter: &'a Filter,
        has_idle: bool,
        reader: &'a dyn Reader,
    ) -> io::Result<Self> {
        let values = Values { segment, reader };
        Ok(Self { values, conditions: Conditions::new(values, filter, has_idle)? })
    }

    /// Whether the time of a row that was found is selected. If not, only the executions that it counts are.
    pub fn has_time(&self, key: Key) -> bool {
        self.conditions.activities[key[Column::Activity] as usize].has_time
    }

    /// [`Self::has_time`] for the number of each activity.
    pub fn with_time(&self) -> Vec<bool> {
        self.conditions.activities.iter().map(|selected| selected.has_time).collect()
    }

    /// The sums of what [`Self::rows`] finds in `periods`.
    pub fn sums<'p>(
        &mut self,
        periods: impl IntoIterator<Item = &'p Period<'p>>,
        wanted: Columns,
    ) -> io::Result<HashMap<Found, Amount>> {
        let mut sums = HashMap::<Found, Amount>::default();
        self.rows(periods, wanted, &mut |found, amount| try_add(&mut sums, found, amount))?;
        Ok(sums)
    }

    /// Calls `visit` with rows that have only the `wanted` columns, and with a query also its statement if that was
    /// kept. A key can come more than once. Only lock waits have a cause.
    pub fn rows<'p>(
        &mut self,
        periods: impl IntoIterator<Item = &'p Period<'p>>,
        wanted: Columns,
        visit: &mut impl FnMut(Found, Amount) -> io::Result<()>,
    ) -> io::Result<()> {
        let (conditions, activities) = (self.conditions.columns, self.values.segment.activities());
        let is_split = (wanted | conditions).has(Column::Cause);
        let includes = [true, false].map(|with_cause| {
            let selected = self.conditions.activities.iter().skip(1).zip(activities);
            let includes = selected.map(|(&Selected { has_time, has_executions, .. }, activity)| {
                (has_time || has_executions) && with_cause == (is_split && activity.is_lock())
            });
            Vec::from_iter([false].into_iter().chain(includes))
        });
        let [wanted_of_others, conditions_of_others] =
            [wanted, conditions].map(|all| all.without(Column::Cause));
        let questions = [
            Question { wanted, conditions, includes: &includes[0], is_by_query_only: false },
            Question {
                wanted: wanted_of_others,
                conditions: conditions_of_others,
                includes: &includes[1],
                is_by_query_only: false,
            },
        ];
        self.answer_all(periods, &questions, visit)
    }

    /// Like [`Self::sums`], for the measures that `is_wanted` accepts. The filter's conditions on waits do not apply to those.
    pub fn measures(
        &mut self,
        periods: &[Period],
        wanted: Columns,
        is_wanted: impl Fn(&NamedMeasure) -> bool,
    ) -> io::Result<HashMap<Found, Amount>> {
        let selected = self.conditions.activities.iter().skip(1).zip(self.values.segment.activities());
        let includes = selected
            .map(|(selected, it)| selected.has_measure && it.measure.as_ref().is_some_and(&is_wanted));
        let includes = Vec::from_iter([false].into_iter().chain(includes));
        let mut included = self.values.segment.activities().iter().zip(&includes[1..]).filter(|(_, is)| **is);
        let question = Question {
            wanted,
            conditions: self.conditions.columns.without(Column::Cause),
            includes: &includes,
            is_by_query_only: included
                .any(|(it, _)| !it.measure.as_ref().is_some_and(NamedMeasure::is_by_origin)),
        };
        let mut sums = HashMap::<Found, Amount>::default();
        self.answer_all(periods, &[question], &mut |found, amount| try_add(&mut sums, found, amount))?;
        Ok(sums)
    }

    fn answer_all<'p>(
        &mut self,
        periods: impl IntoIterator<Item = &'p Period<'p>>,
        questions: &[Question],
        visit: &mut impl FnMut(Found, Amount) -> io::Result<()>,
    ) -> io::Result<()> {
        for part in periods.into_iter().flat_map(|period| &period.parts) {
            for question in questions.iter().filter(|question| question.includes.contains(&true)) {
                self.answer(part, question, visit)?;
            }
        }
        Ok(())
    }

    fn answer(
        &mut self,
        part: &Part,
        question: &Question,
        visit: &mut impl FnMut(Found, Amount) -> io::Result<()>,
    ) -> io::Result<()> {
        let best = question.best_summary(part, question.wanted | question.conditions);
        let tallies = self.scan(best, question, visit)?;
        let is_exact = best.is_some_and(|best| best.is_complete)
            && (question.conditions == Columns::NONE
                || tallies.iter().all(|tally| tally.unresolved.is_zero()));
        let limits = match is_exact {
            true => tallies.iter().map(Tally::possible).collect(),
            false => self.limits(part, question, best.map(|best| (best, tallies.as_slice())))?,
        };
        for (activity, (limit, tally)) in (0..).zip(limits.into_iter().zip(tallies)) {
            let (mut key, remainder) = (Key::default(), limit.saturating_sub(tally.found));
            key[Column::Activity] = activity;
            if !remainder.is_zero() {
                visit(Found { key, is_remainder: true }, remainder)?;
            }
        }
        Ok(())
    }

    /// By activity, the most that the filter can have selected. `scanned` is a summary that has been scanned already.
    fn limits(
        &mut self,
        part: &Part,
        question: &Question,
        scanned: Option<(&Summary, &[Tally])>,
    ) -> io::Result<Vec<Amount>> {
        let (conditions, ignore) = (question.conditions, &mut |_, _| Ok(()));
        let all = Question { wanted: Columns::NONE, conditions: Columns::NONE, ..*question };
        let totals = Vec::from_iter(
            self.scan(part.best_for(Columns::NONE), &all, ignore)?.iter().map(Tally::possible),
        );
        let (mut limits, mut consulted) = (totals.clone(), Vec::new());
        let others = conditions.iter().map(|column| Columns::of(&[column])).chain([conditions]);
        let summaries = others
            .filter_map(|columns| question.best_summary(part, columns))
            .chain(scanned.map(|(summary, _)| summary));
        for summary in summaries.filter(|_| conditions != Columns::NONE) {
            if consulted.contains(&summary.kind) {
                continue;
            }
            consulted.push(summary.kind);
            let tallies = match scanned {
                Some((same, tallies)) if same.kind == summary.kind => tallies.to_vec(),
                _ => self.scan(Some(summary), &Question { conditions, ..all }, ignore)?,
            };
            let has_all = summary.is_complete || self.conditions.excludes_remainder_of(summary)?;
            for ((limit, total), tally) in limits.iter_mut().zip(&totals).zip(tallies) {
                let own = if has_all { tally.possible() } else { total.saturating_sub(tally.excluded) };
                *limit = Amount { calls: limit.calls.min(own.calls), time: limit.time.min(own.time) };
            }
        }
        Ok(limits)
    }

    #[inline]
    fn scan(
        &mut self,
        summary: Option<&Summary>,
        &Question { wanted, conditions, includes, .. }: &Question,
        visit: &mut impl FnMut(Found, Amount) -> io::Result<()>,
    ) -> io::Result<Vec<Tally>> {
        let (mut tallies, needs_owner) =
            (vec![Tally::default(); includes.len()], self.conditions.needs_owner());
        let Some(summary) = summary else { return Ok(tallies) };
        let shown =
            if wanted.has(Column::Query) { wanted | Columns::of(&[Column::Statement]) } else { wanted };
        for row in summary.rows() {
            let (activity, owner) = (row.key[Column::Activity] as usize, row.key[Column::Owner] as usize);
            let (visibility, tally) = (self.conditions.owners[owner], &mut tallies[activity]);
            if !includes[activity] || visibility == Visibility::Hidden {
                continue;
            }
            let verdict = match conditions {
                Columns::NONE => Verdict::Yes,
                _ => self.conditions.verdict(row.key, summary.kind, conditions),
            };
            if verdict == Verdict::No {
                tally.excluded += row.amount;
            } else if verdict == Verdict::Maybe
                || !row.key.known().covers(wanted.without(Column::Plan))
                || owner == 0 && needs_owner
            {
                tally.unresolved += row.amount;
            } else {
                let mut key = row.key.only(shown);
                if visibility == Visibility::WithoutOrigin {
                    (key[Column::Application], key[Column::Tag]) = (0, 0);
                }
                tally.found += row.amount;
                visit(Found { key, is_remainder: false }, row.amount)?;
            }
        }
        Ok(tallies)
    }
}

impl Tally {
    fn possible(&self) -> Amount {
        let mut sum = self.found;
        sum += self.unresolved;
        sum
    }
}
