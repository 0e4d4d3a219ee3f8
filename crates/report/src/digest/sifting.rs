//! Turns what a filter selects in one segment into the report's own keys and tallies.

use std::io;

use foldhash::HashMap;
use waitaccum_history::cpu::Cpu;
use waitaccum_history::{
    Column, Columns, Dimension, Filter, Found, Period, Segment, Selection, TextKey, Value, Values,
    try_collect, try_push,
};
use waitaccum_ledger::{Amount, Measure, Phase};

use super::keys::{Breakdown, Facet, Id, Ids, Key, LIGHT, Names, REMAINDER, Tally};
use super::pools::Pool;
use super::series::{Bucket, Series, Usage};
use super::timeline::Load;
use crate::source::Source;

/// A nested query's microseconds, by the client's statement that ran it.
pub type Callers = HashMap<TextKey, u64>;

/// The sums of some periods of one segment.
#[derive(Default)]
pub struct Sifted {
    /// By breakdown. A key may come more than once.
    pub rows: [Vec<(Key, Tally)>; Breakdown::ALL.len()],
    /// Active time that may belong to the filter, for all that history has kept. It is in the remainders of the
    /// breakdowns, and not in the totals.
    pub doubtful_micros: u64,
    pub covered: u64,
    pub load: Load,
}

pub struct Sifter<'a> {
    pub(super) selection: Selection<'a>,
    /// By the segment's numbers of activities, the report's.
    activities: Vec<u32>,
    /// By breakdown, and by the items that decide them.
    ids: HashMap<(u8, [u32; 3]), Ids>,
}

/// A row's value in a facet. `None` is the remainder.
pub fn value_of(values: Values, facet: Facet, key: waitaccum_history::Key) -> Option<Value> {
    if facet == Facet::Blocker { values.query_of_blocker(key) } else { values.of(facet.dimension(), key) }
}

/// The items that decide a row's value. The statement matters only where the query has to be looked up.
fn deciding_items(breakdown: Breakdown, key: waitaccum_history::Key) -> [u32; 3] {
    match key[breakdown.column()] {
        0 => [0, key[Column::Statement], key[Column::Owner]],
        item => [item, 0, 0],
    }
}

/// What a row adds to a report.
pub fn tally(selection: &Selection, key: waitaccum_history::Key, amount: Amount) -> Tally {
    let (activity, has_time) = (selection.values.segment.activity(key), selection.has_time(key));
    let has_waits = has_time && activity.key.event.kind != "None" && !activity.is_resumed;
    Tally {
        micros: amount.time * u64::from(has_time),
        waits: amount.calls * u64::from(has_waits),
        executions: amount.calls * u64::from(activity.counts_executions()),
    }
}

impl<'a> Sifter<'a> {
    pub fn new(
        segment: &'a Segment,
        filter: &'a Filter,
        source: &'a dyn Source,
        names: &mut Names,
    ) -> io::Result<Self> {
        let mut activities = vec![0];
        for activity in segment.activities() {
            try_push(&mut activities, names.activities.number(&activity.key)?)?;
        }
        let selection = Selection::new(segment, filter, true, source.reader())?;
        Ok(Self { selection, activities, ids: HashMap::default() })
    }

    pub fn sift(&mut self, periods: &[Period], names: &mut Names) -> io::Result<Sifted> {
        let (mut sifted, segment) = (Sifted::default(), self.selection.values.segment);
        for period in periods {
            sifted.covered += period.micros();
            sifted.load += Load::from(&Cpu::of(segment, period));
        }
        for breakdown in Breakdown::ALL {
            let mut rows = Vec::new();
            for (found @ Found { key, is_remainder }, amount) in
                self.selection.sums(periods, breakdown.columns())?
            {
                let (activity, tally) = (segment.activity(key), tally(&self.selection, key, amount));
                let is_active = activity.key.phase.is_active();
                let is_wanted = match breakdown {
                    Breakdown::Totals if is_remainder => {
                        sifted.doubtful_micros += tally.micros * u64::from(is_active);
                        false
                    }
                    Breakdown::Totals => true,
                    Breakdown::Queries => is_active || activity.key.phase == Phase::IdleInTransaction,
                    Breakdown::Applications | Breakdown::Tags => is_active,
                    Breakdown::Causes => is_active && activity.is_lock(),
                };
                if is_wanted {
                    let activity = self.activity(key);
                    try_push(&mut rows, (Key { activity, ids: self.ids(breakdown, found, names)? }, tally))?;
                }
            }
            sifted.rows[breakdown as usize] = rows;
        }
        Ok(sifted)
    }

    /// Each nested query, the client's statement that ran it, and its active time in that.
    pub fn callers(&mut self, periods: &[Period], names: &mut Names) -> io::Result<Vec<(Id, TextKey, u64)>> {
        let (values, mut all) = (self.selection.values, Vec::new());
        if !values.segment.activities().iter().any(|activity| activity.is_nested) {
            return Ok(all);
        }
        for (found, amount) in
            self.selection.sums(periods, Columns::of(&[Column::Query, Column::Statement]))?
        {
            let activity = values.segment.activity(found.key);
            if activity.is_nested
                && activity.key.phase.is_active()
                && let Some(caller) = values.text_key(Dimension::TopStatement, found.key)
            {
                try_push(&mut all, (self.ids(Breakdown::Queries, found, names)?[0], caller, amount.time))?;
            }
        }
        Ok(all)
    }

    /// Adds each period to the series.
    pub fn follow(&mut self, periods: &[Period], names: &Names, series: &mut Series) -> io::Result<()> {
        let (values, has_time) = (self.selection.values, self.selection.with_time());
        let pools = values.segment.activities().iter().map(|activity| Pool::of(&activity.key));
        let pools = try_collect([None].into_iter().chain(pools))?;
        // By facet and item, the index of its track once that has been looked up.
        let mut tracks = HashMap::<(u8, [u32; 3]), Option<usize>>::default();
        for period in periods {
            let (mut bucket, mut usages) =
                (self.bucket(period)?, vec![Usage::default(); series.tracks.len()]);
            for facet in [Facet::Query, Facet::Application, Facet::Tag] {
                let (breakdown, mut latest) = (facet.breakdown(), None);
                self.selection.rows(
                    [period],
                    breakdown.columns(),
                    &mut |Found { key, is_remainder }, amount| {
                        let number = key[Column::Activity] as usize;
                        let (Some(pool), micros) = (pools[number], amount.time * u64::from(has_time[number]))
                        else {
                            return Ok(());
                        };
                        bucket.remainder += if is_remainder && facet == Facet::Query { micros } else { 0 };
                        let items = (facet as u8, deciding_items(breakdown, key));
                        if latest.is_none_or(|(known, _)| known != items) {
                            let find = || {
                                let id = names.id(&value_of(values, facet, key)?);
                                series.tracks.iter().position(|track| (track.facet, track.id) == (facet, id))
                            };
                            tracks.try_reserve(1)?;
                            latest = Some((items, *tracks.entry(items).or_insert_with(find)));
                        }
                        if let Some((_, Some(index))) = latest {
                            usages[index] += Usage {
                                micros: if pool.is_statements_own() { micros } else { 0 },
                                work_micros: if pool.is_work() { micros } else { 0 },
                                running_micros: if pool == Pool::Running { micros } else { 0 },
                                executions: amount.calls
                                    * u64::from(values.segment.activity(key).counts_executions()),
                            };
                        }
                        Ok(())
                    },
                )?;
            }
            series.add(&bucket, &usages)?;
        }
        Ok(())
    }

    fn bucket(&mut self, period: &Period) -> io::Result<Bucket> {
        let (values, time) = (self.selection.values, period.span.start..period.span.end);
        let load = Load::from(&Cpu::of(values.segment, period));
        let mut bucket = Bucket { time, covered: period.micros(), load, ..Bucket::default() };
        bucket.state.add(values, period)?;
        for (Found { key, is_remainder }, amount) in self.selection.sums([period], Columns::NONE)? {
            if let Some(pool) = Pool::of(&values.segment.activity(key).key).filter(|_| !is_remainder) {
                let Tally { micros, executions, .. } = tally(&self.selection, key, amount);
                bucket.pools[pool as usize] += micros;
                bucket.executions += executions;
            }
        }
        let is_error = |measure: &_| matches!(measure, Measure::Errors(_));
        for (found, amount) in
            self.selection.measures(std::slice::from_ref(period), Columns::NONE, is_error)?
        {
            if let (Some(Measure::Errors(sqlstate)), false) =
                (&values.segment.activity(found.key).measure, found.is_remainder)
            {
                bucket.add_errors(*sqlstate, amount.calls);
            }
        }
        Ok(bucket)
    }

    /// The report's number for a row's activity.
    pub(super) fn activity(&self, key: waitaccum_history::Key) -> u32 {
        self.activities[key[Column::Activity] as usize]
    }

    pub(super) fn ids(
        &mut self,
        breakdown: Breakdown,
        Found { key, .. }: Found,
        names: &mut Names,
    ) -> io::Result<Ids> {
        let items = (
            breakdown as u8,
            [breakdown.column(), Column::Statement, Column::Owner].map(|column| key[column]),
        );
        if let Some(&ids) = self.ids.get(&items) {
            return Ok(ids);
        }
        let (mut ids, values) = ([REMAINDER; 3], self.selection.values);
        for facet in breakdown.facets() {
            let Some(value) = value_of(values, facet, key) else { continue };
            let (id, dimension) = (
                names.id(&value),
                if facet == Facet::Query { Dimension::Statement } else { facet.dimension() },
            );
            if let (Some(Value::Statement(statement)), true) = (values.of(dimension, key), id != LIGHT) {
                names.add_statement(id, statement)?;
            }
            ids[facet.position()] = id;
        }
        self.ids.try_reserve(1)?;
        self.ids.insert(items, ids);
        Ok(ids)
    }
}
