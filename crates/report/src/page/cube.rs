//! The page's data: for each column of the chart, the time of each combination of event, statement, application, tag,
//! blocker and table. The lightest values of each are one, so every figure that the page shows of the others is whole.

use std::io::{self, Write};

use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};
use waitaccum_history::{Window, try_collect};
use waitaccum_ledger::EventName;

use crate::advice::advice;
use crate::digest::keys::{Facet, Id, Names, REMAINDER};
use crate::digest::profile::{Part, View};
use crate::digest::timeline::{Column, TYPES, type_index, type_label};
use crate::output::Output;
use crate::units::{event_label, labelled_event, printable};
use crate::words::Words;

/// About 1.2 MB.
const MOST_CELLS: usize = 80_000;
const FEWEST_COLUMNS: usize = 60;
pub const MOST_COLUMNS: usize = 240;
/// With how many values of each are told apart, at most. Events come before them in a combination.
const FACETS: [(Facet, usize); 5] = [
    (Facet::Statement, 60),
    (Facet::Application, 15),
    (Facet::Tag, 15),
    (Facet::Blocker, 15),
    (Facet::Relation, 15),
];
const EVENTS: usize = 24;

/// Indexes into the lists of a [`Legend`]. `None` where a facet is for locks, and the event is no lock.
type Combination = [Option<usize>; 1 + FACETS.len()];

/// The values that are told apart. One index past a list stands for the others, and for events one for each type.
struct Legend<'a> {
    events: Vec<(&'a EventName, bool)>,
    facets: Vec<Vec<Id>>,
}

impl<'a> Legend<'a> {
    /// The heaviest of each incident come first, and then those of the window.
    fn new(words: &Words<'a>, share: f64) -> io::Result<Self> {
        let digest = words.digest;
        let views = || {
            digest
                .incidents
                .iter()
                .map(|incident| (incident.during.view(&digest.names), 2))
                .chain([(digest.whole(), usize::MAX)])
        };
        fn heaviest<'a, K: PartialEq, T>(
            views: impl Iterator<Item = (View<'a>, usize)>,
            room: f64,
            rank: impl Fn(View<'a>) -> io::Result<Vec<(K, T)>>,
        ) -> io::Result<Vec<K>> {
            let mut kept = Vec::new();
            for (view, count) in views {
                for (key, _) in rank(view)?.into_iter().take(count) {
                    if kept.len() < room as usize && !kept.contains(&key) {
                        kept.push(key);
                    }
                }
            }
            Ok(kept)
        }
        let event = |part: Part<'a>| part.is_active().then(|| (part.event(), part.is_workers()));
        let facets = FACETS.iter().map(|&(facet, room)| {
            heaviest(views(), room as f64 * share, |view| {
                view.ranked(|part| (part.has(facet) && part.id(facet) != REMAINDER).then(|| part.id(facet)))
            })
        });
        Ok(Self {
            events: heaviest(views(), EVENTS as f64 * share, |view| view.ranked(event))?,
            facets: facets.collect::<io::Result<_>>()?,
        })
    }

    fn combination(&self, part: Part) -> Combination {
        let event = self.events.iter().position(|&known| known == (part.event(), part.is_workers()));
        let mut combination =
            [Some(event.unwrap_or(self.events.len() + type_index(&part.event().kind))); 1 + FACETS.len()];
        for (index, (&(facet, _), ids)) in FACETS.iter().zip(&self.facets).enumerate() {
            combination[1 + index] =
                part.has(facet).then(|| ids.iter().position(|&id| id == part.id(facet)).unwrap_or(ids.len()));
        }
        combination
    }
}

pub struct Cube<'a> {
    legend: Legend<'a>,
    pub columns: Vec<Column>,
}

impl<'a> Cube<'a> {
    pub fn plan(words: &Words<'a>) -> io::Result<Self> {
        let mut share = 1.0;
        loop {
            let (legend, mut combinations) = (Legend::new(words, share)?, HashSet::default());
            for (part, _) in words.digest.whole().parts().filter(|(part, _)| part.is_active()) {
                combinations.try_reserve(1)?;
                combinations.insert(legend.combination(part));
            }
            let room = MOST_CELLS / combinations.len().max(1);
            if room >= FEWEST_COLUMNS {
                return Ok(Self { legend, columns: words.digest.timeline.at_most(room.min(MOST_COLUMNS)) });
            }
            share *= 0.8;
        }
    }

    /// Reads history once more. `page/data.js` describes what it writes.
    pub fn write(&self, words: &Words, output: &mut Output) -> io::Result<()> {
        let Cells { combinations, columns } = self.cells(words)?;
        output.write_all(b"{\"rows\":")?;
        output.list(combinations.iter())?;
        output.write_all(b",\"columns\":")?;
        output.list(self.columns.iter().zip(columns).map(|(column, (covered, cells))| {
            let cells = cells.iter().enumerate().filter(|(_, cell)| **cell != [0; 2]);
            let cells: Vec<u64> =
                cells.flat_map(|(row, &[micros, count])| [row as u64, micros, count]).collect();
            let load = [column.load.on_core, column.load.on_run_queue, column.load.capacity]
                .map(|micros| column.average(micros) as f32);
            let times = [column.time.start, column.time.end];
            Written { times, labels: times.map(|time| words.source.format_time(time)), covered, load, cells }
        }))?;
        output.write_all(b",\"values\":{\"event\":")?;
        let events = self.legend.events.iter().map(|&(event, is_workers)| {
            let label = printable(&labelled_event(event, is_workers));
            json!({"key": event_label(event), "label": label, "type": type_index(&event.kind), "advice": advice(event)})
        });
        let others = (0..TYPES.len()).map(
            |index| json!({"key": null, "label": format!("{} (others)", type_label(index)), "type": index}),
        );
        output.list(events.chain(others))?;
        let facets = FACETS.iter().zip(&self.legend.facets);
        words.fetch(
            facets.flat_map(|(&(facet, _), ids)| ids.iter().filter_map(move |&id| words.text_key(facet, id))),
        )?;
        for (&(facet, _), ids) in FACETS.iter().zip(&self.legend.facets) {
            write!(output, ",\"{}\":[", facet.dimension().name())?;
            for &id in ids {
                let key = words.value(id).map(ToString::to_string);
                output.json(&json!({"key": key, "label": printable(&words.label(facet, id)?)}))?;
                output.write_all(b",")?;
            }
            output.json(&json!({"key": Value::Null, "label": "(others)"}))?;
            output.write_all(b"]")?;
        }
        output.write_all(b"}}")
    }

    fn cells(&self, words: &Words) -> io::Result<Cells> {
        let (digest, mut numbers) = (words.digest, HashMap::default());
        let mut cells =
            Cells { combinations: Vec::new(), columns: vec![(0, Vec::new()); self.columns.len()] };
        // Numbers that the digest has given stay the same in a copy.
        let mut names: Names = digest.names.try_clone()?;
        let Some(extent) = &digest.timeline.extent else { return Ok(cells) };
        words.source.scan(Window { since: extent.start, until: extent.end }, &mut |segment| {
            let sifted = names.sift(segment, &digest.request.filter, words.source)?;
            let mut rows = try_collect(sifted.iter().map(|_| None))?;
            for period in &segment.periods {
                let Some(at) =
                    self.columns.iter().position(|column| column.time.contains(&period.span.start))
                else {
                    continue;
                };
                let (covered, column) = &mut cells.columns[at];
                *covered += period.span.end.abs_diff(period.span.start);
                for (number, amount) in period.rows() {
                    let Some(sifted) = &sifted[number] else { continue };
                    let row = *rows[number].get_or_insert_with(|| {
                        let part = Part { key: sifted.key, activity: names.activity(sifted.key.activity) };
                        let combination = part.is_active().then(|| self.legend.combination(part))?;
                        Some(*numbers.entry(combination).or_insert_with(|| {
                            cells.combinations.push(combination);
                            cells.combinations.len() - 1
                        }))
                    });
                    let Some(row) = row else { continue };
                    if column.len() <= row {
                        column.try_reserve_exact(cells.combinations.len() - column.len())?;
                        column.resize(cells.combinations.len(), [0; 2]);
                    }
                    let tally = sifted.tally(amount);
                    column[row] =
                        [column[row][0] + tally.micros, column[row][1] + tally.waits + tally.executions];
                }
            }
            Ok(())
        })?;
        Ok(cells)
    }
}

struct Cells {
    combinations: Vec<Combination>,
    /// The time that each covers, and for each combination its time and its waits or executions.
    columns: Vec<(u64, Vec<[u64; 2]>)>,
}

#[derive(serde::Serialize)]
struct Written {
    times: [i64; 2],
    labels: [String; 2],
    covered: u64,
    load: [f32; 3],
    cells: Vec<u64>,
}
