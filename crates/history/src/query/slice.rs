//! Groups the rows of a window by one dimension. Memory use depends on the number of groups, not on the window's
//! length.

use std::cmp::Reverse;
use std::io;
use std::rc::Rc;

use foldhash::HashMap;
use waitaccum_ledger::Amount;

use super::selection::Selection;
use super::values::{Found, Reader};
use crate::model::dimension::Dimension::*;
use crate::model::dimension::{Dimension, Filter, Value};
use crate::model::key::{Column, Columns, Key};
use crate::model::text_key::HeaviestTexts;
use crate::periods::segment::{Period, Segment};
use crate::support::memory::try_collect;

#[derive(Default)]
pub struct Group {
    pub micros: u64,
    /// The number of executions, or of waits if [`Dimension::is_for_waits`].
    pub count: u64,
    /// By `type:name`.
    pub waits: Vec<(Rc<str>, Amount)>,
}

pub struct Slice {
    by: Dimension,
    filter: Filter,
    /// The total length of the periods that were added, in microseconds.
    pub covered: u64,
    pub(crate) groups: HashMap<Option<Value>, Group>,
    pub texts: HeaviestTexts,
    labels: EventLabels,
}

/// Makes each `type:name` once, so that two can be compared by their addresses.
#[derive(Default)]
pub(super) struct EventLabels(HashMap<String, Rc<str>>);

impl EventLabels {
    /// A cache by activity, for [`Self::get`].
    pub fn of(&self, segment: &Segment) -> io::Result<Vec<Option<Rc<str>>>> {
        segment.for_each_item(Column::Activity, None)
    }

    pub fn get(&mut self, cache: &mut [Option<Rc<str>>], segment: &Segment, key: Key) -> Rc<str> {
        let label = cache[key[Column::Activity] as usize].get_or_insert_with(|| {
            let label = segment.activity(key).value(Event).to_string();
            self.0.entry(label).or_insert_with_key(|label| label.as_str().into()).clone()
        });
        label.clone()
    }
}

impl Slice {
    pub fn new(by: Dimension, filter: Filter) -> Self {
        Self {
            by,
            filter,
            covered: 0,
            groups: HashMap::default(),
            texts: HeaviestTexts::default(),
            labels: EventLabels::default(),
        }
    }

    pub fn add(&mut self, segment: &Segment, reader: &dyn Reader) -> io::Result<()> {
        self.covered += segment.periods.iter().map(Period::micros).sum::<u64>();
        let shows_idle = |dimension| matches!(dimension, Phase | BackendType);
        let has_idle = shows_idle(self.by) || self.filter.names(shows_idle);
        // By top-level statement, only top-level executions are counted, unless the filter selects a statement.
        let counts_nested =
            self.by != TopStatement || self.filter.names(|dimension| matches!(dimension, Statement | Query));
        let mut selection = Selection::new(segment, &self.filter, has_idle, reader)?;
        let (values, mut labels) = (selection.values, self.labels.of(segment)?);

        for (found @ Found { key, .. }, amount) in
            selection.sums(&segment.periods, Columns::of(&[self.by.column()]))?
        {
            let activity = segment.activity(key);
            let has_time = selection.has_time(key) && (activity.is_lock() || !self.by.is_for_locks());
            let counts = match self.by.is_for_waits() {
                true => has_time && !activity.is_resumed,
                false => activity.counts_executions() && (counts_nested || !activity.is_nested),
            };
            if !has_time && !counts {
                continue;
            }
            let value = values.noting_text(
                self.by,
                found,
                if has_time { amount.time } else { 0 },
                &mut self.texts,
            )?;
            self.groups.try_reserve(1)?;
            let group = self.groups.entry(value).or_default();
            group.count += if counts { amount.calls } else { 0 };
            if has_time {
                group.add(&self.labels.get(&mut labels, segment, key), amount)?;
            }
        }
        Ok(())
    }

    /// Heaviest first.
    pub fn ranked(&self) -> io::Result<Vec<(&Option<Value>, &Group)>> {
        let mut ranked = try_collect(self.groups.iter().filter(|(_, group)| !group.waits.is_empty()))?;
        ranked.sort_unstable_by_key(|&(key, group)| (Reverse((group.micros, group.count)), key));
        Ok(ranked)
    }

    /// `micros` as an average number of sessions over the window. `None` if history has no period in the window.
    pub fn sessions(&self, micros: u64) -> Option<f64> {
        (self.covered != 0).then(|| micros as f64 / self.covered as f64)
    }
}

impl Group {
    pub(super) fn add(&mut self, event: &Rc<str>, amount: Amount) -> io::Result<()> {
        self.micros += amount.time;
        match self.waits.iter_mut().find(|(known, _)| Rc::ptr_eq(known, event)) {
            Some((_, sum)) => *sum += amount,
            // There can be very many groups, and most have few events.
            None => self.waits.try_reserve_exact(1).map(|()| self.waits.push((event.clone(), amount)))?,
        }
        Ok(())
    }
}
