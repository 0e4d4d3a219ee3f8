//! Applies a filter and the reader's privileges to the rows of one segment. Each item is examined only once.

use std::io;

use foldhash::{HashMap, HashSet};
use waitaccum_ledger::Phase;

use super::values::Values;
use crate::format::v3;
use crate::model::dimension::{Dimension, Filter};
use crate::model::key::{Column, Columns, Key};
use crate::model::row::Activity;
use crate::summaries::kind::Kind;
use crate::summaries::stored::Summary;
use crate::support::memory::try_collect;

/// Ordered so that the least of several is the verdict on all of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    /// The row has not kept a value that the filter asks about.
    Maybe,
    Yes,
}

/// What the filter selects of the rows of one activity.
#[derive(Clone, Copy, Default)]
pub struct Selected {
    pub has_time: bool,
    /// An execution counts whichever of its waits and phases are asked for.
    pub has_executions: bool,
    /// So do its measures.
    pub has_measure: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visibility {
    /// The reader may not see the owner's rows, or the filter leaves them out.
    Hidden,
    /// The statement ran for a session of another role, whose application and tag the reader may not see.
    WithoutOrigin,
    Shown,
}

pub struct Conditions<'a> {
    values: Values<'a>,
    filter: &'a Filter,
    /// Those that the filter asks about.
    pub columns: Columns,
    pub activities: Vec<Selected>,
    pub owners: Vec<Visibility>,
    /// By optional column and item.
    verdicts: [Vec<Option<bool>>; Column::OPTIONAL.len()],
    /// For rows whose query has to be looked up, by their statement and owner.
    verdicts_by_text: HashMap<[u32; 2], bool>,
}

impl<'a> Conditions<'a> {
    pub fn new(values: Values<'a>, filter: &'a Filter, has_idle: bool) -> io::Result<Self> {
        let columns = filter.0.iter().fold(Columns::NONE, |all, (one, _)| all | Columns::of(&[one.column()]));
        let select = |activity: &Activity| {
            let admits = |dimension| filter.admits(dimension, || Some(activity.value(dimension)));
            let (phase, is_admitted) = (activity.key.phase, admits(Dimension::BackendType));
            let has_time = (phase.is_active() || has_idle && phase != Phase::Untracked)
                && (activity.is_lock() || !columns.has(Column::Cause))
                && [Dimension::Event, Dimension::EventType, Dimension::Phase].into_iter().all(admits);
            Selected {
                has_time: is_admitted && has_time,
                has_executions: is_admitted && activity.counts_executions(),
                has_measure: is_admitted && activity.measure.is_some(),
            }
        };
        let activities =
            [Selected::default()].into_iter().chain(values.segment.activities().iter().map(select));
        let mut conditions = Self {
            values,
            filter,
            columns,
            activities: try_collect(activities)?,
            owners: Vec::new(),
            verdicts: Default::default(),
            verdicts_by_text: HashMap::default(),
        };
        let owners = 0..=values.segment.items.count(Column::Owner);
        conditions.owners = try_collect(owners.map(|owner| conditions.visibility(owner)))?;
        for column in columns.iter() {
            conditions.verdicts[column as usize] = values.segment.for_each_item(column, None)?;
        }
        Ok(conditions)
    }

    /// Whether a row of a summary of `kind` meets the conditions on `columns`. Its owner must not be hidden.
    #[inline]
    pub fn verdict(&mut self, key: Key, kind: Kind, columns: Columns) -> Verdict {
        let is_shown = self.owners[key[Column::Owner] as usize] == Visibility::Shown;
        let mut verdict = Verdict::Yes;
        for column in Column::OPTIONAL {
            if columns.has(column) {
                verdict = verdict.min(match self.verdicts[column as usize][key[column] as usize] {
                    Some(is_admitted) if is_shown => is_admitted.into(),
                    _ => self.examine(column, key, kind, is_shown),
                });
            }
        }
        verdict
    }

    #[inline(never)]
    fn examine(&mut self, column: Column, key: Key, kind: Kind, is_shown: bool) -> Verdict {
        match key[column] as usize {
            _ if !is_shown && matches!(column, Column::Application | Column::Tag) => {
                self.admits_null(column).into()
            }
            0 if column == Column::Query && key[Column::Statement] != 0 => self.admits_by_text(key).into(),
            0 if !kind.is_pair() && kind.columns().has(column) && self.admits_null(column) => Verdict::Yes,
            0 => Verdict::Maybe,
            item => {
                let is_admitted =
                    self.verdicts[column as usize][item].unwrap_or_else(|| self.admits(column, key));
                (*self.verdicts[column as usize][item].insert(is_admitted)).into()
            }
        }
    }

    /// Whether nothing that the filter selects is in the summary's remainder. That is so if the filter names groups of
    /// the summary, and the summary has the whole of each.
    pub fn excludes_remainder_of(&mut self, summary: &Summary) -> io::Result<bool> {
        let (group, mut expected) = (summary.kind.group(), 1);
        for dimension in group {
            match self.filter.0.iter().find(|(named, _)| named == dimension) {
                // One blocker has many causes.
                Some((_, wanted)) if !wanted.contains(&None) && !dimension.is_for_locks() => {
                    expected *= wanted.iter().collect::<HashSet<_>>().len()
                }
                _ => return Ok(false),
            }
        }
        let columns = summary.kind.group_columns();
        let (mut found, segment) = (HashSet::default(), self.values.segment);
        for row in summary.rows().filter(|row| row.is_whole) {
            // A value that had to be looked up may have another group as well.
            let is_direct = |column| match column {
                Column::Statement => segment.subject(row.key).statement.queryid != 0,
                _ => row.key[column] != 0,
            };
            if self.owners[row.key[Column::Owner] as usize] == Visibility::Shown
                && self.verdict(row.key, summary.kind, columns) == Verdict::Yes
                && columns.iter().all(is_direct)
            {
                found.try_reserve(1)?;
                found.insert(Vec::from_iter(group.iter().map(|&one| self.values.of(one, row.key))));
            }
        }
        Ok(found.len() == expected)
    }

    fn visibility(&self, owner: u32) -> Visibility {
        let (mut key, reader) = (Key::default(), self.values.reader);
        key[Column::Owner] = owner;
        let v3::Owner { userid, caller, .. } =
            self.values.segment.items.get(Column::Owner, key).unwrap_or_default();
        match () {
            _ if !reader.sees(userid) || owner != 0 && !self.admits(Column::Owner, key) => Visibility::Hidden,
            _ if caller != 0 && !reader.sees(caller) => Visibility::WithoutOrigin,
            _ => Visibility::Shown,
        }
    }

    /// Whether the filter asks about the role or the database in a way that a row without them cannot answer.
    pub fn needs_owner(&self) -> bool {
        !self.admits_null(Column::Owner)
    }

    fn dimensions_in(&self, column: Column) -> impl Iterator<Item = Dimension> {
        self.filter
            .0
            .iter()
            .map(|&(dimension, _)| dimension)
            .filter(move |dimension| dimension.column() == column)
    }

    fn admits(&self, column: Column, key: Key) -> bool {
        self.dimensions_in(column).all(|one| self.filter.admits(one, || self.values.of(one, key)))
    }

    fn admits_null(&self, column: Column) -> bool {
        self.dimensions_in(column).all(|one| self.filter.admits(one, || None))
    }

    fn admits_by_text(&mut self, key: Key) -> bool {
        let name = [key[Column::Statement], key[Column::Owner]];
        self.verdicts_by_text.get(&name).copied().unwrap_or_else(|| {
            let is_admitted = self.admits(Column::Query, key);
            _ = self
                .verdicts_by_text
                .try_reserve(1)
                .map(|()| self.verdicts_by_text.insert(name, is_admitted));
            is_admitted
        })
    }
}

impl From<bool> for Verdict {
    fn from(is_admitted: bool) -> Self {
        if is_admitted { Self::Yes } else { Self::No }
    }
}
