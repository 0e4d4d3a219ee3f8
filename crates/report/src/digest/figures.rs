//! All that history knows of one query in some periods.

use std::cmp::Reverse;
use std::hash::Hash;
use std::io;
use std::ops::AddAssign;

use foldhash::HashMap;
use waitaccum_history::{
    Column, Columns, Dimension, Durations, Found, NamedMeasure, Period, Segment, Value, Work, try_add,
};
use waitaccum_ledger::{Amount, DurationRange, Measure, NamedKey};

use super::keys::{Breakdown, Id, Ids, Names, REMAINDER, Tally};
use super::pools::Pool;
use super::profile::is_workers;
use super::sifting::{Callers, Sifter, tally};
use super::timeline::type_index;

#[derive(Clone, Copy, Default)]
pub struct PlanFigures {
    pub starts: u64,
    pub generic_starts: u64,
    /// In the pools that are work, without planning and without parallel workers.
    pub micros: u64,
    pub blocks: u64,
}

impl AddAssign for PlanFigures {
    fn add_assign(&mut self, other: Self) {
        self.starts += other.starts;
        self.generic_starts += other.generic_starts;
        self.micros += other.micros;
        self.blocks += other.blocks;
    }
}

#[derive(Default)]
pub struct Figures {
    /// Those that failed too.
    pub executions: u64,
    /// By the number of each active activity.
    pub time: HashMap<u32, Tally>,
    pub work: Work,
    /// By SQLSTATE and application.
    pub errors: HashMap<([u8; 5], Id), u64>,
    /// Of the executions that have ended.
    pub durations: Durations,
    /// The microseconds that those of each range have waited, by the index of the type of wait.
    pub waited: HashMap<(DurationRange, usize), u64>,
    pub plans: HashMap<u64, PlanFigures>,
    pub applications: HashMap<Id, Tally>,
    pub tags: HashMap<Id, Tally>,
    /// Microseconds by the client's statement in which it was nested, by database, and by the cause of its lock waits.
    pub callers: Callers,
    pub databases: HashMap<u32, u64>,
    pub causes: HashMap<Ids, u64>,
}

/// By query.
pub type AllFigures = HashMap<Id, Figures>;

impl Figures {
    pub fn micros(&self, names: &Names, is_wanted: impl Fn(&NamedKey) -> bool) -> u64 {
        self.sum(names, is_wanted).micros
    }

    pub fn sum(&self, names: &Names, is_wanted: impl Fn(&NamedKey) -> bool) -> Tally {
        let mut sum = Tally::default();
        self.time
            .iter()
            .filter(|&(&it, _)| is_wanted(names.activity(it)))
            .for_each(|(_, &tally)| sum += tally);
        sum
    }

    /// Its own time, without that of parallel workers, which passes while their leader's does.
    pub fn elapsed_micros(&self, names: &Names) -> u64 {
        self.micros(names, |it| Pool::of(it).is_some_and(Pool::is_statements_own) && !is_workers(it))
    }

    pub fn errors_of(&self, sqlstate: [u8; 5]) -> u64 {
        self.errors.iter().filter(|((its, _), _)| *its == sqlstate).map(|(_, count)| count).sum()
    }

    pub fn absorb(&mut self, other: &Self) -> io::Result<()> {
        fn add<K: Hash + Eq + Copy, V: AddAssign + Default + Copy>(
            sums: &mut HashMap<K, V>,
            more: &HashMap<K, V>,
        ) -> io::Result<()> {
            more.iter().try_for_each(|(&key, &value)| try_add(sums, key, value))
        }
        self.executions += other.executions;
        self.work += other.work;
        other.durations.ranges().try_for_each(|(range, amount)| self.durations.add(range, amount))?;
        add(&mut self.time, &other.time)?;
        add(&mut self.errors, &other.errors)?;
        add(&mut self.waited, &other.waited)?;
        add(&mut self.plans, &other.plans)?;
        add(&mut self.applications, &other.applications)?;
        add(&mut self.tags, &other.tags)?;
        add(&mut self.callers, &other.callers)?;
        add(&mut self.databases, &other.databases)?;
        add(&mut self.causes, &other.causes)
    }

    fn add_measure(&mut self, measure: &NamedMeasure, plan: Option<u64>, amount: Amount) -> io::Result<()> {
        let mut of_plan = PlanFigures::default();
        match measure {
            &Measure::Work(counters) => {
                let mut work = Work::default();
                work.add(counters, amount);
                self.work += work;
                of_plan.blocks = work.blocks();
            }
            Measure::Errors(_) => self.executions += amount.time,
            &Measure::Durations(range) => self.durations.add(range, amount)?,
            Measure::Waited(range, kind) => {
                try_add(&mut self.waited, (*range, type_index(kind)), amount.time)?
            }
            Measure::PlanStarts => (of_plan.starts, of_plan.generic_starts) = (amount.calls, amount.time),
            Measure::Longest | Measure::FirstStart | Measure::LastStart => {}
        }
        plan.map_or(Ok(()), |plan| try_add(&mut self.plans, plan, of_plan))
    }
}

/// The key that has at least half of the sum.
pub fn main_key<K: Copy + Ord>(all: impl Iterator<Item = (K, u64)> + Clone) -> Option<K> {
    let sum: u64 = all.clone().map(|(_, value)| value).sum();
    all.max_by_key(|&(key, value)| (value, Reverse(key)))
        .filter(|&(_, value)| value > 0 && 2 * value >= sum)
        .map(|it| it.0)
}

/// The figures of the `wanted` queries in some periods of the sifter's segment.
pub fn read(
    sifter: &mut Sifter,
    periods: &[Period],
    wanted: &[Id],
    names: &mut Names,
) -> io::Result<AllFigures> {
    let mut reading =
        Reading { all: wanted.iter().map(|&id| (id, Figures::default())).collect(), sifter, names };
    reading.add_time(periods)?;
    reading.add_measures(periods)?;
    reading.add_origins(periods)?;
    for (query, caller, micros) in reading.sifter.callers(periods, reading.names)? {
        reading
            .all
            .get_mut(&query)
            .map_or(Ok(()), |figures| try_add(&mut figures.callers, caller, micros))?;
    }
    Ok(reading.all)
}

struct Reading<'a, 'segment> {
    all: AllFigures,
    sifter: &'a mut Sifter<'segment>,
    names: &'a mut Names,
}

impl<'segment> Reading<'_, 'segment> {
    fn segment(&self) -> &'segment Segment<'segment> {
        self.sifter.selection.values.segment
    }

    /// Those of a row's query, if that is wanted.
    fn figures(&mut self, found: Found) -> io::Result<Option<&mut Figures>> {
        let [query, ..] = self.sifter.ids(Breakdown::Queries, found, self.names)?;
        Ok(self.all.get_mut(&query).filter(|_| !found.is_remainder))
    }

    fn add_time(&mut self, periods: &[Period]) -> io::Result<()> {
        let values = self.sifter.selection.values;
        for (found @ Found { key, .. }, amount) in
            self.sifter.selection.sums(periods, with_query(Column::Plan))?
        {
            let (tally, number) = (tally(&self.sifter.selection, key, amount), self.sifter.activity(key));
            let activity = &values.segment.activity(key).key;
            let (Some(pool), Some(figures)) = (Pool::of(activity), self.figures(found)?) else {
                continue;
            };
            figures.executions += tally.executions;
            try_add(&mut figures.time, number, tally)?;
            if let Some(Value::Oid(database)) = values.of(Dimension::Database, key) {
                try_add(&mut figures.databases, database, tally.micros)?;
            }
            if let Some(plan) = values.plan_id(key).filter(|_| pool.is_work() && !is_workers(activity)) {
                try_add(
                    &mut figures.plans,
                    plan,
                    PlanFigures { micros: tally.micros, ..PlanFigures::default() },
                )?;
            }
        }
        Ok(())
    }

    fn add_measures(&mut self, periods: &[Period]) -> io::Result<()> {
        let values = self.sifter.selection.values;
        let is_wanted = |it: &_| !matches!(it, Measure::Longest | Measure::FirstStart | Measure::LastStart);
        for (found, amount) in self.sifter.selection.measures(periods, with_query(Column::Plan), is_wanted)? {
            if let (Some(measure), Some(figures)) =
                (&values.segment.activity(found.key).measure, self.figures(found)?)
            {
                figures.add_measure(measure, values.plan_id(found.key), amount)?;
                if let &Measure::Errors(sqlstate) = measure {
                    try_add(&mut figures.errors, (sqlstate, REMAINDER), amount.calls)?;
                }
            }
        }
        // History may have kept only some of them by application, so those are taken out of the remainder.
        let is_error = |it: &_| matches!(it, Measure::Errors(_));
        for (found, amount) in
            self.sifter.selection.measures(periods, with_query(Column::Application), is_error)?
        {
            let [application, ..] = self.sifter.ids(Breakdown::Applications, found, self.names)?;
            if let (&Some(Measure::Errors(sqlstate)), Some(figures)) =
                (&values.segment.activity(found.key).measure, self.figures(found)?)
            {
                let rest = figures.errors.entry((sqlstate, REMAINDER)).or_default();
                *rest = rest.saturating_sub(amount.calls);
                try_add(&mut figures.errors, (sqlstate, application), amount.calls)?;
            }
        }
        Ok(())
    }

    fn add_origins(&mut self, periods: &[Period]) -> io::Result<()> {
        for breakdown in [Breakdown::Applications, Breakdown::Tags, Breakdown::Causes] {
            for (found @ Found { key, .. }, amount) in
                self.sifter.selection.sums(periods, with_query(breakdown.column()))?
            {
                let (pool, tally) =
                    (Pool::of(&self.segment().activity(key).key), tally(&self.sifter.selection, key, amount));
                let ids = self.sifter.ids(breakdown, found, self.names)?;
                match (self.figures(found)?, breakdown) {
                    (Some(figures), Breakdown::Applications) if pool.is_some() => {
                        try_add(&mut figures.applications, ids[0], tally)?
                    }
                    (Some(figures), Breakdown::Tags) if pool.is_some() => {
                        try_add(&mut figures.tags, ids[0], tally)?
                    }
                    (Some(figures), Breakdown::Causes) if pool == Some(Pool::Locks) => {
                        try_add(&mut figures.causes, ids, tally.micros)?
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

fn with_query(column: Column) -> Columns {
    Columns::of(&[Column::Query, column])
}
