//! Adds up stored periods, to make one longer period of them.

use std::io;

use super::kind::Kind;
use super::plans::fold_lightest;
use super::projection::Projection;
use super::ranking::Ranking;
use super::stored::{Part, Summary};
use super::sums::{MOST_ROWS, Sums};
use super::table::Table;
use crate::model::items::Items;
use crate::support::memory::{try_collect, try_collect_set};

/// Of each kind, which is more than the default size has room for.
const MOST_PAIRS: usize = 6000;

/// `parts` refer to `items`. The result has their detail if all have one, and it has a chance to fit in `budget` bytes.
pub fn merge(parts: &[&Part], items: &Items, budget: u64) -> io::Result<Sums> {
    const LEAST_ROW_BYTES: u64 = 5;
    let mut sums = Sums::default();
    sums.items = items.try_clone()?;
    let most_rows = ((budget / LEAST_ROW_BYTES) as usize).clamp(1000, MOST_ROWS);
    if let Some(detail) = add_details(parts, items, most_rows)? {
        sums.detail = detail;
        return Ok(sums);
    }
    sums.spill()?;
    // The totals come first, because groups are ranked by their shares of those.
    let totals = sources(parts, Kind::Totals)?.into_iter().flatten().flat_map(Summary::amounts);
    Projection::new(items, Kind::Totals, &[])?.add(totals, &mut sums.tables[Kind::Totals as usize])?;
    let ranking = Ranking::new(items, &sums.tables[Kind::Totals as usize])?;
    // Ranking the pairs takes the most memory, and does not need this large table.
    const LAST: Kind = Kind::Queries;
    for kind in Kind::COARSE.into_iter().filter(|&kind| kind != LAST).chain([LAST]) {
        let (sources, projection) = (sources(parts, kind)?, Projection::new(items, kind, &sums.tables)?);
        if kind.is_pair() {
            // There are too many to add them all up, and one part does not show which are heavy. So they are read twice.
            let rows = || projection.apply(sources.iter().flatten().flat_map(|source| source.amounts()));
            let mut groups = ranking.groups(kind, rows(), &sums.tables)?;
            groups.sort_unstable_by(|one, other| other.priority.total_cmp(&one.priority));
            let kept = try_collect_set(groups.into_iter().take(MOST_PAIRS).map(|group| group.id))?;
            sums.tables[kind as usize] = Table::of_groups(rows(), kept, kind, &ranking.grouping)?;
        } else if kind != Kind::Totals {
            for source in sources.iter().flatten() {
                projection.add(source.amounts(), &mut sums.tables[kind as usize])?;
                sums.shrink(kind)?;
            }
        }
        for source in sources.into_iter().filter(|source| !source.is_some_and(|source| source.is_complete)) {
            let whole = source.iter().flat_map(|source| source.rows()).filter(|row| row.is_whole);
            let spared = try_collect_set(whole.map(|row| ranking.grouping.group(kind, row.key)))?;
            sums.tables[kind as usize].note_loss(spared);
        }
        sums.tables[kind as usize].drop_index();
    }
    Ok(sums)
}

/// For each part, the summary that gives its rows of `kind`, if it has one.
fn sources<'a, 'file>(parts: &[&'a Part<'file>], kind: Kind) -> io::Result<Vec<Option<&'a Summary<'file>>>> {
    let is_usable = |source: &&Summary| source.is_complete || source.kind == kind;
    try_collect(parts.iter().map(|part| part.best_for(kind.columns()).filter(is_usable)))
}

fn add_details(parts: &[&Part], items: &Items, most_rows: usize) -> io::Result<Option<Table>> {
    let Some(details) = parts.iter().map(|part| part.detail()).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let mut table = Table::default();
    for detail in details {
        detail.amounts().try_for_each(|(key, amount)| table.add(key, amount))?;
        if table.len() > most_rows {
            fold_lightest(&mut table, items)?;
        }
        if table.len() > most_rows {
            return Ok(None);
        }
    }
    Ok(Some(table))
}
