//! Chooses which summaries of a period are written, and which of their groups, within a budget of bytes.

use std::io;

use foldhash::HashSet;

use super::grouping::{GroupId, Grouping};
use super::kind::Kind;
use super::packing::{StoredRow, row_bytes};
use super::ranking::{MARGIN, Ranking, UNNAMED};
use super::sums::Sums;
use super::table::Table;
use crate::model::items::Items;
use crate::model::key::{Column, Columns, Key};
use crate::support::memory::{try_collect, try_collect_set, try_push};

/// However small the budget is, the heaviest groups get this much beside the totals.
const LEAST_BYTES: u64 = 1024;
/// Every summary repeats the rows that have no names, such as CPU times. Up to this much of them is added to that least room.
const UNNAMED_BYTES: u64 = 2048;
const LEAST_OWNERS: usize = 8;
/// A detail with no more rows is read as fast as any summary.
const FEW_ROWS: usize = 64;

/// A summary that is to be written.
pub struct Chosen {
    pub kind: Kind,
    pub is_complete: bool,
    pub rows: Vec<StoredRow>,
}

impl Chosen {
    fn all_of(kind: Kind, table: &Table) -> io::Result<Self> {
        let rows = try_collect(table.iter().map(|(key, amount)| StoredRow { key, amount, is_whole: true }))?;
        Ok(Self { kind, is_complete: true, rows })
    }

    fn of_groups(kind: Kind, table: Table, grouping: &Grouping) -> io::Result<Self> {
        let is_whole = |key| table.is_whole(|| grouping.group(kind, key));
        let rows = try_collect(table.iter().map(|(key, amount)| StoredRow {
            key,
            amount,
            is_whole: is_whole(key),
        }))?;
        Ok(Self { kind, is_complete: table.is_complete(), rows })
    }
}

/// What is to be written of a period. Its rows are copied for one summary at a time, which bounds the memory that they take.
pub enum Choice {
    /// All of it, and these coarser summaries.
    Detail(Vec<(Kind, Table)>),
    /// For each kind, the groups that are kept, or `None` for all rows.
    Groups(Box<Grouping>, Vec<(Kind, Option<HashSet<GroupId>>)>),
}

impl Choice {
    /// `sums` must be as [`fit`] has left them.
    pub fn each_summary(
        self,
        sums: &Sums,
        mut write: impl FnMut(Chosen) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Self::Detail(shortcuts) => {
                shortcuts.into_iter().try_for_each(|(kind, table)| write(Chosen::all_of(kind, &table)?))?;
                write(Chosen::all_of(Kind::Detail, &sums.detail)?)
            }
            Self::Groups(grouping, kinds) => kinds.into_iter().try_for_each(|(kind, kept)| {
                let table = &sums.tables[kind as usize];
                let Some(kept) = kept else { return write(Chosen::all_of(kind, table)?) };
                let chosen = Chosen::of_groups(kind, table.with_only(kept, kind, &grouping)?, &grouping)?;
                // Without any group, it would say no more than the totals do.
                match chosen.is_complete || chosen.rows.iter().any(|row| row.key.known() != Columns::NONE) {
                    true => write(chosen),
                    false => Ok(()),
                }
            }),
        }
    }
}

/// The detail if it fits, and otherwise the heaviest groups. `defined` has the items that the file has already.
pub fn fit(sums: &mut Sums, budget: u64, defined: &Items) -> io::Result<Choice> {
    sums.fold_plans()?;
    if !sums.has_spilled()
        && let Some(shortcuts) = beside_detail(sums, budget.max(LEAST_BYTES), defined)?
    {
        return Ok(Choice::Detail(shortcuts));
    }
    sums.spill()?;
    sums.drop_unused_items()?;
    let ranking = Ranking::new(&sums.items, &sums.tables[Kind::Totals as usize])?;
    fit_owners(sums, &ranking, budget / 2)?;
    fit_groups(sums, ranking, budget, defined)
}

/// The summaries that spare readers the detail for their commonest questions. `None` if those and the detail do not fit.
fn beside_detail(sums: &Sums, budget: u64, defined: &Items) -> io::Result<Option<Vec<(Kind, Table)>>> {
    let (mut cost, mut shortcuts) = (Cost::new(&sums.items, defined)?, Vec::<(Kind, Table)>::new());
    cost.add_table(&sums.detail);
    let kinds = [Kind::Statements, Kind::Queries, Kind::Applications, Kind::Tags, Kind::Causes, Kind::Totals];
    for kind in kinds.into_iter().filter(|_| sums.detail.len() > FEW_ROWS) {
        if cost.bytes > budget {
            break;
        }
        let finer =
            shortcuts.iter().filter(|(finer, _)| finer.covers(kind.columns())).map(|(_, finer)| finer);
        let smallest = finer.min_by_key(|finer| finer.len()).unwrap_or(&sums.detail);
        let table = sums.project(smallest, kind)?;
        if 2 * table.len() <= smallest.len() {
            cost.add_table(&table);
            shortcuts.push((kind, table));
        }
    }
    Ok((cost.bytes <= budget).then_some(shortcuts))
}

fn fit_owners(sums: &mut Sums, ranking: &Ranking, mut room: u64) -> io::Result<()> {
    // An owner's definition, and its copy.
    const OWNER_BYTES: u64 = 16;
    let mut has_all = true;
    let kept = ranking.heaviest_owners(&sums.tables[Kind::Totals as usize], LEAST_OWNERS, |owner| {
        has_all &= room.checked_sub(owner.bytes + OWNER_BYTES).inspect(|&left| room = left).is_some();
        has_all
    })?;
    if has_all { Ok(()) } else { sums.keep_owners(&kept) }
}

fn fit_groups(sums: &Sums, ranking: Ranking, budget: u64, defined: &Items) -> io::Result<Choice> {
    let table = |kind: Kind| &sums.tables[kind as usize];
    let cost_of = |kinds: &[Kind]| {
        let mut cost = Cost::new(&sums.items, defined)?;
        kinds.iter().for_each(|&kind| cost.add_table(table(kind)));
        io::Result::Ok(cost)
    };
    let mut groups = Vec::new();
    for kind in Kind::COARSE.into_iter().skip(1) {
        ranking
            .groups(kind, table(kind).iter(), &sums.tables)?
            .into_iter()
            .try_for_each(|group| try_push(&mut groups, (kind, group)))?;
    }
    groups.sort_unstable_by(|(_, one), (_, other)| {
        other.priority.total_cmp(&one.priority).then(one.id.cmp(&other.id))
    });
    let (mut in_full, mut cost) = (&[Kind::Totals][..], cost_of(&[Kind::Totals])?);
    let unnamed = groups.iter().filter(|(_, group)| group.priority == UNNAMED).map(|(_, group)| group.bytes);
    let budget = budget.max(cost.bytes + unnamed.sum::<u64>().min(UNNAMED_BYTES) + LEAST_BYTES);

    // Most queries have one statement each. If all statements fit beside what matters more, they serve for both.
    let (with_statements, is_other) = (cost_of(&[Kind::Totals, Kind::Statements])?, |kind| {
        !matches!(kind, Kind::Statements | Kind::Queries)
    });
    let important = groups.iter().filter(|(kind, group)| is_other(*kind) && group.priority >= MARGIN);
    let has_all_statements = table(Kind::Statements).is_complete()
        && table(Kind::Statements).len() <= 2 * table(Kind::Queries).len()
        && with_statements.bytes + important.map(|(_, group)| group.bytes).sum::<u64>() <= budget;
    if has_all_statements {
        (in_full, cost) = (&[Kind::Totals, Kind::Statements], with_statements);
        groups.retain(|&(kind, _)| is_other(kind));
    }
    let mut chosen = Vec::from_iter(in_full.iter().map(|&kind| (kind, None)));

    groups.retain(|(_, group)| {
        let fits = cost.bytes + group.bytes <= budget;
        if fits {
            cost.add(group.key, group.bytes);
        }
        fits
    });
    for kind in Kind::COARSE.into_iter().skip(1).filter(|&kind| is_other(kind) || !has_all_statements) {
        let kept = try_collect_set(groups.iter().filter(|(its, _)| *its == kind).map(|(_, group)| group.id))?;
        chosen.push((kind, Some(kept)));
    }
    Ok(Choice::Groups(Box::new(ranking.grouping), chosen))
}

/// An estimate of the bytes that rows add to a segment and its `.keys` file.
struct Cost<'a> {
    bytes: u64,
    items: &'a Items,
    defined: &'a Items,
    is_counted: [Vec<bool>; Column::ALL.len()],
}

impl<'a> Cost<'a> {
    fn new(items: &'a Items, defined: &'a Items) -> io::Result<Self> {
        let mut is_counted: [Vec<bool>; Column::ALL.len()] = Default::default();
        for column in Column::ALL {
            is_counted[column as usize] = items.for_each(column, false)?;
            is_counted[column as usize][0] = true;
        }
        Ok(Self { bytes: 0, items, defined, is_counted })
    }

    fn add_table(&mut self, table: &Table) {
        // On average, for the columns in which a row differs from the one before.
        let steps = |key: Key| key.known().iter().count().div_ceil(2) as u64;
        table.iter().for_each(|(key, amount)| self.add(key, row_bytes(amount) + steps(key)));
    }

    /// Adds `bytes`, and the definitions that `key` needs.
    fn add(&mut self, key: Key, bytes: u64) {
        self.bytes += bytes;
        for column in Column::ALL {
            if !std::mem::replace(&mut self.is_counted[column as usize][key[column] as usize], true) {
                let item = self.items.bytes(column, key[column]);
                self.bytes += self.defined.find(column, item).map_or(2 * (item.len() as u64 + 1), |_| 0);
            }
        }
    }
}
