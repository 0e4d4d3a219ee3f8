//! What the totals of queries and those of their plans have in common.

use std::cmp::Reverse;
use std::hash::Hash;
use std::io;

use foldhash::HashMap;

use super::slice::{EventLabels, Group};
use super::values::{Found, Values};
use crate::model::dimension::{Dimension, Filter, Value};
use crate::model::text_key::HeaviestTexts;
use crate::support::memory::try_collect;

/// A window's totals by a key that has the query.
pub struct ByQuery<Key, Totals> {
    pub(super) filter: Filter,
    totals: HashMap<Key, Totals>,
    pub texts: HeaviestTexts,
    /// The filter asks for an application or a tag, and some period has not kept durations and the starts of plans by those.
    pub lacks_origins: bool,
    pub(super) labels: EventLabels,
}

impl<Key: Hash + Ord, Totals: Default> ByQuery<Key, Totals> {
    pub fn new(filter: Filter) -> Self {
        let (totals, texts, labels) = Default::default();
        Self { filter, totals, texts, lacks_origins: false, labels }
    }

    pub(super) fn selects_time(&self) -> bool {
        self.filter.names(Dimension::divides_executions)
    }

    /// The totals for a row that has that much time. `key` makes the key of its query.
    pub(super) fn totals_under(
        &mut self,
        key: impl FnOnce(Option<Value>) -> Key,
        values: Values,
        found: Found,
        micros: u64,
    ) -> io::Result<&mut Totals> {
        let query = values.noting_text(Dimension::Query, found, micros, &mut self.texts)?;
        self.totals.try_reserve(1)?;
        Ok(self.totals.entry(key(query)).or_default())
    }

    pub(super) fn most_time_first(
        &self,
        time: impl Fn(&Totals) -> &Group,
        is_shown: impl Fn(&Key, &Totals) -> bool,
    ) -> io::Result<Vec<(&Key, &Totals)>> {
        let mut ranked = try_collect(self.totals.iter().filter(|(key, totals)| is_shown(key, totals)))?;
        ranked
            .sort_unstable_by_key(|&(key, totals)| (Reverse((time(totals).micros, time(totals).count)), key));
        Ok(ranked)
    }
}
