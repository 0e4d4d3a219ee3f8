//! Adds up one period in bounded memory.
//!
//! Rows are added to the detail. When that is full, it is *spilled*: added to a table for each coarser kind, and
//! emptied. When such a table is full, its lightest groups are left out.

use std::io;
use std::marker::PhantomData;

use foldhash::{HashMap, HashSet};
use waitaccum_ledger::{Amount, NamedKey};

use super::kind::Kind;
use super::plans::fold_lightest;
use super::projection::Projection;
use super::ranking::Ranking;
use super::table::Table;
use crate::model::items::{Items, Renumbering};
use crate::model::key::{Column, Columns, Key};
use crate::model::row::{Row, WITH_TEXTS};
use crate::support::memory::{try_collect, try_collect_set, try_push};

/// The rows of a detail that is still complete, and of any other table.
pub(crate) const MOST_ROWS: usize = 100_000;
/// The rows of the detail once it has been spilled.
const FEWER_ROWS: usize = 28_000;
/// A light group that is still growing is spared only up to this size.
const MOST_GROWING_ROWS: usize = 100;
/// Items that no row uses any more are dropped whenever the items have grown by this many bytes.
const ITEM_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Sums {
    pub(crate) items: Items,
    pub(crate) detail: Table,
    /// One for each of [`Kind::COARSE`], or none before the first spill.
    pub(crate) tables: Vec<Table>,
    /// Rows of the latest addition that may go on growing.
    growing: Vec<Key>,
    used_item_bytes: usize,
    pub has_been_short_of_memory: bool,
}

impl Sums {
    /// With room for about that many rows, if there is memory.
    pub fn for_rows(count: usize) -> Self {
        let mut sums = Self::default();
        _ = sums.detail.reserve(count);
        sums
    }

    pub fn of<'a>(rows: impl IntoIterator<Item = Row<'a>>) -> Self {
        let mut sums = Self::default();
        rows.into_iter().for_each(|row| sums.add(&row));
        sums
    }

    /// Without memory, everything but the totals by activity is given up.
    pub fn add(&mut self, row: &Row) {
        self.adder().add_alike(row, [(row.key, true, row.amount)].into_iter(), false);
    }

    pub fn adder<'key>(&mut self) -> Adder<'_, 'key> {
        Adder { sums: self, activities: HashMap::default(), keys: PhantomData }
    }

    /// Adds `more`, which must only have had single rows added, and then shrinks to its bounds.
    pub fn absorb(&mut self, more: &Self) {
        let mut renumbering = Renumbering::new(&more.items);
        let mut rows = more.detail.iter();
        let mut add = |sums: &mut Self, (key, amount)| {
            renumbering.key(key, &mut sums.items).and_then(|key| sums.detail.add(key, amount))
        };
        if let Some(failed) = rows.find(|&row| add(self, row).is_err()) {
            self.keep_only_totals();
            let mut renumbering = Renumbering::new(&more.items);
            for (key, amount) in [failed].into_iter().chain(rows) {
                _ = renumbering
                    .key(only_activity(key), &mut self.items)
                    .and_then(|key| self.detail.add(key, amount));
            }
            return;
        }
        let growing = more.growing.iter().filter_map(|&key| renumbering.key(key, &mut self.items).ok());
        self.growing = try_collect(growing).unwrap_or_default();
        self.has_been_short_of_memory |= more.has_been_short_of_memory;
        if self.spill_if_full().is_err() {
            self.keep_only_totals();
        }
    }

    /// Its time by the columns that refer to texts.
    pub(crate) fn by_texts(&self) -> io::Result<Table> {
        let rows = self.tables.iter().chain([&self.detail]).flat_map(Table::iter);
        Table::of_times(rows, WITH_TEXTS | Columns::of(&[Column::Plan]), &self.items)
    }

    /// Whether it has so many rows that it should get no more than are needed.
    pub fn is_crowded(&self) -> bool {
        self.has_spilled() || self.detail.len() > MOST_ROWS / 4
    }

    pub(crate) fn fold_plans(&mut self) -> io::Result<()> {
        let tables = self.tables.iter_mut().zip(Kind::COARSE).chain([(&mut self.detail, Kind::Detail)]);
        tables
            .filter(|(_, kind)| kind.columns().has(Column::Plan))
            .try_for_each(|(table, _)| fold_lightest(table, &self.items))
    }

    /// Whether the detail has lost rows to the coarser tables.
    pub(crate) fn has_spilled(&self) -> bool {
        !self.tables.is_empty()
    }

    /// `finer`, which is the detail or was made from it, added up as `kind` does.
    pub(crate) fn project(&self, finer: &Table, kind: Kind) -> io::Result<Table> {
        let mut table = Table::default();
        Projection::new(&self.items, kind, &[])?.add(finer.iter(), &mut table).map(|()| table)
    }

    fn spill_if_full(&mut self) -> io::Result<()> {
        let most = if self.has_spilled() { FEWER_ROWS } else { MOST_ROWS };
        if self.detail.len() > most {
            self.fold_plans()?;
        }
        if self.detail.len() > most {
            self.spill()?;
            self.drop_unused_items()?;
        }
        Ok(())
    }

    /// After an error, only the totals are still right.
    pub(crate) fn spill(&mut self) -> io::Result<()> {
        self.tables.resize_with(Kind::COARSE.len(), Table::default);
        if self.detail.len() == 0 {
            return Ok(());
        }
        let totals = self.project(&self.detail, Kind::Totals)?;
        self.tables[Kind::Totals as usize].reserve(totals.len())?;
        totals.iter().try_for_each(|(key, amount)| self.tables[Kind::Totals as usize].add(key, amount))?;
        // The largest comes last, so that the detail has been freed by the time that it is ranked.
        const LARGEST: Kind = Kind::QueriesOfTags;
        let mut detail = std::mem::take(&mut self.detail);
        for kind in Kind::COARSE.into_iter().skip(1).filter(|&kind| kind != LARGEST).chain([LARGEST]) {
            let projection = Projection::new(&self.items, kind, &self.tables)?;
            projection.add(detail.iter(), &mut self.tables[kind as usize])?;
            if kind == LARGEST {
                detail = Table::default();
            }
            self.shrink(kind)?;
        }
        self.shrink(Kind::Totals)
    }

    /// If a table is too large, leaves the heaviest groups in three quarters of its room, or in half if it has pairs.
    pub(crate) fn shrink(&mut self, kind: Kind) -> io::Result<()> {
        if self.tables[kind as usize].len() <= MOST_ROWS {
            return Ok(());
        }
        let mut room = if kind.is_pair() { MOST_ROWS / 2 } else { MOST_ROWS / 4 * 3 };
        let ranking = Ranking::new(&self.items, &self.tables[Kind::Totals as usize])?;
        let mut has_room = |rows: usize| room.checked_sub(rows).inspect(|&left| room = left).is_some();
        if kind == Kind::Totals {
            let kept =
                ranking.heaviest_owners(&self.tables[kind as usize], 0, |owner| has_room(owner.rows))?;
            return self.keep_owners(&kept);
        }
        let mut groups = ranking.groups(kind, self.tables[kind as usize].iter(), &self.tables)?;
        groups.sort_unstable_by(|one, other| other.priority.total_cmp(&one.priority));
        let growing = try_collect_set(
            self.growing.iter().filter(|_| !kind.is_pair()).map(|&key| ranking.grouping.group(kind, key)),
        )?;
        groups.retain(|group| {
            has_room(group.rows) || group.rows <= MOST_GROWING_ROWS && growing.contains(&group.id)
        });
        let kept = try_collect_set(groups.iter().map(|group| group.id))?;
        self.tables[kind as usize] = self.tables[kind as usize].with_only(kept, kind, &ranking.grouping)?;
        Ok(())
    }

    /// The rows of other owners lose theirs. It must have been spilled.
    pub(crate) fn keep_owners(&mut self, kept: &HashSet<u32>) -> io::Result<()> {
        self.tables.iter_mut().try_for_each(|table| {
            table.change_keys(|mut key| {
                key[Column::Owner] *= u32::from(kept.contains(&key[Column::Owner]));
                Ok(key)
            })
        })
    }

    /// For after a spill.
    pub(crate) fn drop_unused_items(&mut self) -> io::Result<()> {
        if self.items.size() < self.used_item_bytes + ITEM_BYTES {
            return Ok(());
        }
        let (mut used, mut renumbering) = (Items::default(), Renumbering::new(&self.items));
        // Activities keep their numbers, so that the totals can be saved if this fails halfway.
        self.items
            .all(Column::Activity)
            .try_for_each(|item| used.number(Column::Activity, item).map(drop))?;
        for table in &mut self.tables {
            table.change_keys(|key| renumbering.key(key, &mut used))?;
        }
        self.growing =
            try_collect(self.growing.iter().filter_map(|&key| renumbering.key(key, &mut used).ok()))?;
        (self.used_item_bytes, self.items) = (used.size(), used);
        Ok(())
    }

    /// For when memory is short. It takes only a little itself, and gives back all the rest.
    pub(crate) fn keep_only_totals(&mut self) {
        let Self { items, detail, mut tables, .. } = std::mem::take(self);
        tables.truncate(1);
        let mut sums = vec![Amount::default(); items.count(Column::Activity) as usize + 1];
        for table in tables.into_iter().chain([detail]) {
            table.iter().for_each(|(key, amount)| sums[key[Column::Activity] as usize] += amount);
        }
        let activities: Vec<Vec<u8>> = items.all(Column::Activity).map(Vec::from).collect();
        drop(items);
        self.has_been_short_of_memory = true;
        for (activity, &sum) in activities.iter().zip(&sums[1..]).filter(|(_, sum)| !sum.is_zero()) {
            let mut key = Key::default();
            _ = self.items.number(Column::Activity, activity).and_then(|number| {
                key[Column::Activity] = number;
                self.detail.add(key, sum)
            });
        }
    }
}

/// Adds many rows, which share few keys.
pub struct Adder<'sums, 'key> {
    sums: &'sums mut Sums,
    /// The number of each activity, by its key's address and its two flags.
    activities: HashMap<(*const NamedKey, bool, bool), u32>,
    keys: PhantomData<&'key NamedKey>,
}

impl<'key> Adder<'_, 'key> {
    /// Adds rows that are like `row` but for their keys, whether they have its plan, and their amounts. If they have no statement,
    /// all or none of them must be active.
    ///
    /// `is_growing` says that their execution or wait may still be going on. When [`Sums::absorb`] takes them over, their
    /// groups are then not left out, however light they are, so that its start and its end stay together.
    pub fn add_alike(
        &mut self,
        row: &Row,
        all: impl Iterator<Item = (&'key NamedKey, bool, Amount)>,
        is_growing: bool,
    ) {
        let mut numbered = row.number(&mut self.sums.items).ok();
        for (key, has_plan, amount) in all {
            let add = |adder: &mut Self, mut whole: Key| {
                whole[Column::Plan] *= u32::from(has_plan);
                whole[Column::Activity] = adder.number_activity(row, key)?;
                adder.sums.detail.add(whole, amount)
            };
            if numbered.is_none_or(|numbered| add(self, numbered).is_err()) {
                self.sums.keep_only_totals();
                self.activities.clear();
                numbered = Some(Key::default());
                _ = add(self, Key::default());
            }
        }
        if let (Some(key), true) = (numbered, is_growing) {
            _ = try_push(&mut self.sums.growing, key);
        }
    }

    fn number_activity(&mut self, row: &Row, key: &'key NamedKey) -> io::Result<u32> {
        let name = (std::ptr::from_ref(key), row.subject.statement.nested, row.subject.is_resumed);
        if let Some(&number) = self.activities.get(&name) {
            return Ok(number);
        }
        let number = Row { key, ..*row }.number_activity(&mut self.sums.items)?;
        _ = self.activities.try_reserve(1).map(|()| self.activities.insert(name, number));
        Ok(number)
    }
}

fn only_activity(key: Key) -> Key {
    let mut bare = Key::default();
    bare[Column::Activity] = key[Column::Activity];
    bare
}
