//! The page's data: for each column of the chart, the time of each combination of event, query, application, tag,
//! blocker and table.
//!
//! If those combinations are few, there is one table with all of them. Otherwise there are several, as in history
//! itself: a complete one for each facet, and the heaviest rows of some pairs. `page/data.js` works out the remainders.

use std::cmp::Reverse;
use std::io::{self, Write};

use foldhash::HashMap;
use serde_json::json;
use waitaccum_history::Column::{Activity, Application, Cause, Query, Tag};
use waitaccum_history::{Columns, Found, Period, Selection, Window, try_collect, try_push};
use waitaccum_ledger::Amount;

use super::legend::{Combination, FACETS, Indexer, Legend, NO_VALUE};
use crate::digest::sifting::tally;
use crate::digest::timeline::Column;
use crate::output::Output;
use crate::words::Words;

/// About 1.2 MB.
const MOST_CELLS: usize = 80_000;
/// Of all tables, before light pairs are dropped. They take about 30 MB.
const MOST_ROWS: usize = 30_000;
const FEWEST_COLUMNS: usize = 60;
const MOST_COLUMNS: usize = 240;

const SINGLES: [Columns; 5] = [
    Columns::NONE,
    Columns::of(&[Query]),
    Columns::of(&[Application]),
    Columns::of(&[Tag]),
    Columns::of(&[Cause]),
];
const PAIRS: [Columns; 4] = [
    Columns::of(&[Application, Query]),
    Columns::of(&[Tag, Query]),
    Columns::of(&[Application, Tag]),
    Columns::of(&[Cause, Application, Query]),
];

/// A time, and the number of its waits or executions.
type Cell = [u64; 2];
type Sums = HashMap<Combination, Cell>;

pub struct Cube<'a> {
    legend: Legend<'a>,
    pub columns: Vec<Column>,
    tables: Vec<Columns>,
    /// By table, whether rows are missing from it. Only pairs can lack any.
    lacks_rows: [bool; SINGLES.len() + PAIRS.len()],
    /// A table's index and a combination, with a cell for each column.
    rows: HashMap<(usize, Combination), Vec<Cell>>,
}

impl<'a> Cube<'a> {
    /// Reads history once more, or twice if one table turns out not to do.
    pub fn read(words: &Words<'a>) -> io::Result<Self> {
        let timeline = &words.digest.timeline;
        let (legend, columns) = (Legend::new(words)?, timeline.at_most(MOST_COLUMNS));
        let (lacks_rows, rows) = Default::default();
        let mut cube = Self { legend, columns, tables: vec![Columns::ALL], lacks_rows, rows };
        if words.digest.has_detail && cube.fill(words, Self::add_joint)? {
            cube.join_columns((cube.rows.len() * cube.columns.len()).div_ceil(MOST_CELLS).max(1));
        } else {
            (cube.columns, cube.rows) = (timeline.at_most(FEWEST_COLUMNS), HashMap::default());
            cube.tables = [&SINGLES[..], &PAIRS].concat();
            cube.fill(words, Self::add_singles_and_pairs)?;
            cube.drop_light_pairs()?;
        }
        Ok(cube)
    }

    /// `page/data.js` describes what it writes.
    pub fn write(&self, words: &Words, output: &mut Output) -> io::Result<()> {
        let mut rows = try_collect(&self.rows)?;
        rows.sort_unstable_by_key(|&(key, _)| key);
        output.write_all(b"{\"tables\":")?;
        output.list(self.tables.iter().enumerate().map(|(index, table)| {
            let facets = FACETS.iter().map(|(facet, _)| facet.dimension()).filter(|one| table.has(one.column()));
            json!({"facets": Vec::from_iter(facets.map(|one| one.name())), "isComplete": !self.lacks_rows[index]})
        }))?;
        output.write_all(b",\"rows\":")?;
        output.list(rows.iter().map(|&(&(table, combination), _)| {
            let indexes =
                combination.into_iter().map(|index| (index != NO_VALUE).then_some(usize::from(index)));
            Vec::from_iter(indexes.chain([Some(table)]))
        }))?;
        output.write_all(b",\"columns\":")?;
        output.list(self.columns.iter().enumerate().map(|(at, column)| {
            let cells =
                rows.iter().map(|(_, cells)| cells[at]).enumerate().filter(|(_, cell)| *cell != [0; 2]);
            let cells = cells.flat_map(|(row, [micros, count])| [row as u64, micros, count]).collect();
            let load = [column.load.on_core, column.load.on_run_queue, column.load.capacity]
                .map(|micros| column.average(micros) as f32);
            let times = [column.time.start, column.time.end];
            let labels = times.map(|time| words.source.format_time(time));
            Written { times, labels, covered: column.covered, load, cells }
        }))?;
        output.write_all(b",\"values\":")?;
        self.legend.write(words, output)?;
        output.write_all(b"}")
    }

    /// Calls `add` with the periods of each segment and column, until it returns false. Returns whether it never did.
    fn fill(
        &mut self,
        words: &Words,
        add: impl Fn(&mut Self, &mut Gatherer, &[Period], usize) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let (Some(extent), mut goes_on) = (&words.digest.timeline.extent, true) else { return Ok(true) };
        let times = Vec::from_iter(self.columns.iter().map(|column| column.time.clone()));
        let column_of = |period: &Period| times.iter().position(|time| time.contains(&period.span.start));
        words.source.scan(Window { since: extent.start, until: extent.end }, &mut |segment| {
            let selection =
                Selection::new(segment, &words.digest.request.filter, false, words.source.reader())?;
            let mut gatherer = Gatherer { indexer: Indexer::new(&self.legend, selection.values)?, selection };
            let is_alike = |one: &Period, next: &Period| {
                column_of(one) == column_of(next) && one.has_detail() == next.has_detail()
            };
            for periods in segment.periods.chunk_by(is_alike) {
                if let (Some(column), true) = (column_of(&periods[0]), goes_on) {
                    goes_on = add(self, &mut gatherer, periods, column)?;
                }
            }
            Ok(())
        })?;
        Ok(goes_on)
    }

    fn add_joint(&mut self, gatherer: &mut Gatherer, periods: &[Period], column: usize) -> io::Result<bool> {
        let [sums, remainders] = gatherer.sums(&self.legend, periods, Columns::ALL)?;
        let fits = remainders.is_empty() && sums.len().max(self.rows.len()) * FEWEST_COLUMNS <= MOST_CELLS;
        if fits {
            self.add(0, column, &sums)?;
        }
        Ok(fits && self.rows.len() * FEWEST_COLUMNS <= MOST_CELLS)
    }

    fn add_singles_and_pairs(
        &mut self,
        gatherer: &mut Gatherer,
        periods: &[Period],
        column: usize,
    ) -> io::Result<bool> {
        // The detail is large, so it is read once for all pairs.
        let detail = periods[0]
            .has_detail()
            .then(|| gatherer.sums(&self.legend, periods, Columns::ALL))
            .transpose()?;
        for (table, columns) in self.tables.clone().into_iter().enumerate() {
            if let Some([sums, remainders]) = detail.as_ref().filter(|_| table >= SINGLES.len()) {
                self.add(table, column, sums)?;
                self.lacks_rows[table] |= !remainders.is_empty();
            } else if !columns.has(Cause) || self.legend.has_locks {
                let [sums, remainders] = gatherer.sums(&self.legend, periods, columns)?;
                self.add(table, column, &sums)?;
                if table >= SINGLES.len() {
                    self.lacks_rows[table] |= !remainders.is_empty();
                } else if columns != Columns::NONE {
                    self.add(table, column, &remainders)?;
                }
            }
        }
        Ok(true)
    }

    fn add(&mut self, table: usize, column: usize, sums: &Sums) -> io::Result<()> {
        let columns = self.tables[table];
        for (&(mut combination), &[micros, count]) in sums {
            let mut is_lock = false;
            for ((facet, _), index) in FACETS.iter().zip(&mut combination[1..]) {
                is_lock |= facet.dimension().is_for_locks() && *index != NO_VALUE;
                *index = if columns.has(facet.dimension().column()) { *index } else { NO_VALUE };
            }
            if table >= SINGLES.len()
                && self.rows.len() >= MOST_ROWS
                && !self.rows.contains_key(&(table, combination))
            {
                self.lacks_rows[table] = true;
            } else if is_lock || columns == Columns::ALL || !columns.has(Cause) {
                self.rows.try_reserve(1)?;
                let cells = self.rows.entry((table, combination)).or_default();
                cells.try_reserve_exact(self.columns.len() - cells.len())?;
                cells.resize(self.columns.len(), [0; 2]);
                cells[column] = [cells[column][0] + micros, cells[column][1] + count];
            }
        }
        Ok(())
    }

    /// Makes one column of every `count`.
    fn join_columns(&mut self, count: usize) {
        self.columns = self.columns.chunks(count).map(Column::joined).collect();
        for cells in self.rows.values_mut() {
            let sum = |cells: &[Cell]| [0, 1].map(|part| cells.iter().map(|cell| cell[part]).sum());
            *cells = cells.chunks(count).map(sum).collect();
        }
    }

    /// Keeps or drops all events of a pair together. Pairs are ranked by their peaks, so that a brief culprit stays.
    fn drop_light_pairs(&mut self) -> io::Result<()> {
        let pair_of = |&(table, mut combination): &(usize, Combination)| {
            combination[0] = NO_VALUE;
            (table, combination)
        };
        let mut pairs = HashMap::<_, (u64, usize)>::default();
        for (key, cells) in &self.rows {
            pairs.try_reserve(1)?;
            let (micros, size) = pairs.entry(pair_of(key)).or_default();
            *micros += cells.iter().map(|cell| cell[0]).max().unwrap_or(0);
            *size += 2 + cells.iter().filter(|&&cell| cell != [0; 2]).count();
        }
        let (mut ranked, mut kept, mut used) = (try_collect(pairs)?, Vec::new(), 0);
        ranked.sort_unstable_by_key(|&(pair, (micros, _))| (pair.0 >= SINGLES.len(), Reverse(micros), pair));
        for (pair, (_, size)) in ranked {
            used += size;
            if pair.0 < SINGLES.len() || used <= MOST_CELLS {
                try_push(&mut kept, pair)?;
            } else {
                self.lacks_rows[pair.0] = true;
            }
        }
        kept.sort_unstable();
        self.rows.retain(|key, _| kept.binary_search(&pair_of(key)).is_ok());
        Ok(())
    }
}

/// Adds up the rows of one segment by combination.
struct Gatherer<'a> {
    selection: Selection<'a>,
    indexer: Indexer<'a>,
}

impl Gatherer<'_> {
    /// The rows that were found, and the remainders.
    fn sums(&mut self, legend: &Legend, periods: &[Period], columns: Columns) -> io::Result<[Sums; 2]> {
        // By activity too, since that decides what the amounts count. One number hashes far faster than its parts.
        let mut amounts = HashMap::<u128, (Combination, Found, Amount)>::default();
        self.selection.rows(periods, columns, &mut |found, amount| {
            let combination = self.indexer.combination(legend, found.key, columns);
            let activity = u128::from(found.key[Activity]) << 1 | u128::from(found.is_remainder);
            let name = combination.iter().fold(activity, |name, &index| name << 8 | u128::from(index));
            match amounts.get_mut(&name) {
                Some((.., sum)) => *sum += amount,
                None => {
                    amounts.try_reserve(1).map(|()| _ = amounts.insert(name, (combination, found, amount)))?
                }
            }
            Ok(())
        })?;
        let mut sums = [Sums::default(), Sums::default()];
        for (combination, Found { key, is_remainder }, amount) in amounts.into_values() {
            let (sums, tally) = (&mut sums[usize::from(is_remainder)], tally(&self.selection, key, amount));
            sums.try_reserve(1)?;
            let cell = sums.entry(combination).or_default();
            *cell = [cell[0] + tally.micros, cell[1] + tally.waits + tally.executions];
        }
        Ok(sums)
    }
}

#[derive(serde::Serialize)]
struct Written {
    times: [i64; 2],
    labels: [String; 2],
    covered: u64,
    load: [f32; 3],
    cells: Vec<u64>,
}
