//! Turns what a filter selects in one segment into the report's own keys and tallies.

use std::io;

use foldhash::HashMap;
use waitaccum_history::{
    Column, Dimension, Filter, Found, Period, Segment, Selection, Value, Values, try_push,
};
use waitaccum_ledger::{Amount, Phase};

use super::keys::{Breakdown, Facet, Ids, Key, LIGHT, Names, REMAINDER, Tally};
use crate::source::Source;

/// The sums of some periods of one segment.
#[derive(Default)]
pub struct Sifted {
    /// By breakdown. A key may come more than once.
    pub rows: [Vec<(Key, Tally)>; Breakdown::ALL.len()],
    /// Active time that may belong to the filter, for all that history has kept. It is in the remainders of the
    /// breakdowns, and not in the totals.
    pub doubtful_micros: u64,
}

pub struct Sifter<'a> {
    selection: Selection<'a>,
    /// By the segment's numbers of activities, the report's.
    activities: Vec<u32>,
    /// By breakdown, and by the items that decide them.
    ids: HashMap<(u8, [u32; 3]), Ids>,
}

/// A row's value in a facet. `None` is the remainder.
pub fn value_of(values: Values, facet: Facet, key: waitaccum_history::Key) -> Option<Value> {
    if facet == Facet::Blocker { values.query_of_blocker(key) } else { values.of(facet.dimension(), key) }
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
                    let activity = self.activities[key[Column::Activity] as usize];
                    try_push(&mut rows, (Key { activity, ids: self.ids(breakdown, found, names)? }, tally))?;
                }
            }
            sifted.rows[breakdown as usize] = rows;
        }
        Ok(sifted)
    }

    fn ids(&mut self, breakdown: Breakdown, Found { key, .. }: Found, names: &mut Names) -> io::Result<Ids> {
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
