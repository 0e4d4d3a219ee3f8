//! The window as a whole: what history covers, how busy it was when, and the cores.

use std::cmp::Reverse;

use crate::digest::timeline::{Column, TYPES, type_label};
use crate::document::Align::{Left, Right};
use crate::document::{Cell, Row, Section};
use crate::units::duration;
use crate::words::Words;

const TIMELINE_ROWS: usize = 24;
const BAR_WIDTH: f64 = 48.0;
/// In the order of [`TYPES`].
const LETTERS: [char; TYPES.len()] = ['#', 'I', 'L', 'W', 'P', 'C', 'T', 'B', '?'];

pub fn facts(words: &Words) -> Vec<(&'static str, String)> {
    let (request, timeline, whole) = (words.digest.request, &words.digest.timeline, words.digest.whole());
    let time = |at| words.source.format_time(at);
    let between = |start, end| format!("{} to {}", time(start), time(end));
    let mut facts = vec![("Asked for", between(request.window.since, request.window.until))];
    let filtered: Vec<&str> = request.filter.0.iter().map(|(dimension, _)| dimension.name()).collect();
    facts.extend((!filtered.is_empty()).then(|| ("Filtered by", filtered.join(", "))));
    facts.extend(request.outage.clone().map(|outage| ("History", outage)));
    let Some(extent) = &timeline.extent else { return facts };
    let (covered, periods) = (duration(timeline.covered), timeline.periods);
    facts.push(("Covered", format!("{} ({covered}, periods: {periods})", between(extent.start, extent.end))));
    for gap in &timeline.gaps {
        facts.push((
            "Gap",
            format!("{} ({})", between(gap.start, gap.end), duration(gap.end.abs_diff(gap.start))),
        ));
    }
    if let unlisted @ 1.. = timeline.gap_count - timeline.gaps.len() as u64 {
        facts.push(("Gap", format!("and {unlisted} shorter")));
    }
    if timeline.overlaps {
        facts.push(("Clock", "was set back, so some periods overlap".into()));
    }
    let busiest = timeline.columns.iter().max_by(|one, other| one.sessions().total_cmp(&other.sessions()));
    let peak =
        busiest.map(|column| format!(", peak {:.2} at {}", column.sessions(), time(column.time.start)));
    let average = whole.sessions(whole.sum(|part| part.is_active()).micros);
    facts.push(("Active sessions", format!("average {average:.2}{}", peak.unwrap_or_default())));
    facts
}

pub fn timeline(words: &Words) -> Section {
    let columns = words.digest.timeline.at_most(TIMELINE_ROWS);
    let highest = columns.iter().map(Column::sessions).fold(1.0, f64::max);
    let has_seconds = columns.iter().any(|column| column.time.end - column.time.start < 120_000_000);
    let rows = columns.iter().enumerate().map(|(index, column)| {
        let (mut bar, mut stacked) = (String::new(), 0);
        for (letter, micros) in LETTERS.into_iter().zip(column.micros) {
            stacked += micros;
            let length = (column.average(stacked) / highest * BAR_WIDTH).round() as usize;
            bar.extend(std::iter::repeat_n(letter, length - bar.len()));
        }
        // One in a gap goes with what came before.
        let time = column.time.start..columns.get(index + 1).map_or(column.time.end, |next| next.time.start);
        let marks = words.digest.request.marks.iter().filter(|mark| time.contains(&mark.at));
        let heaviest = marks.map(|mark| mark.kind).max_by_key(|kind| kind.importance());
        let mark =
            heaviest.filter(|kind| !kind.is_routine()).map_or(Cell::Empty, |kind| Cell::text(kind.name()));
        let start = words.clock(column.time.start, has_seconds);
        Row::new(vec![Cell::Text(start), Cell::Average(column.sessions()), Cell::Text(bar), mark], None)
    });
    let is_seen = |&index: &usize| {
        columns.iter().any(|column| column.average(column.micros[index]) * BAR_WIDTH >= highest / 20.0)
    };
    let legend: Vec<String> = (0..TYPES.len())
        .filter(is_seen)
        .map(|index| format!("{} {}", LETTERS[index], type_label(index)))
        .collect();
    let title =
        if legend.is_empty() { "Timeline".into() } else { format!("Timeline ({})", legend.join(", ")) };
    Section::table(
        "timeline",
        title,
        &[("From", Left), ("Sessions", Right), ("By wait type", Left), ("Mark", Left)],
        rows.collect(),
    )
}

pub fn cpu(words: &Words) -> Section {
    let whole = words.digest.whole();
    let mut kinds: Vec<_> = words.digest.cpu.iter().collect();
    kinds.sort_by_key(|(_, times)| Reverse(times.on_core));
    let rows = kinds.into_iter().take(5).map(|(kind, times)| {
        let both = |micros: Option<u64>| match micros {
            Some(micros) => [Cell::Micros(micros), Cell::Average(whole.sessions(micros))],
            None => [Cell::Empty, Cell::Empty],
        };
        Row::new(
            [Cell::text(kind)]
                .into_iter()
                .chain(both(Some(times.on_core)))
                .chain(both(times.on_run_queue))
                .collect(),
            None,
        )
    });
    let [used, all] = [whole.load.on_core, whole.load.capacity].map(|micros| whole.sessions(micros));
    let columns = [
        ("Process", Left),
        ("On a core", Right),
        ("Cores", Right),
        ("On the run queue", Right),
        ("Queued", Right),
    ];
    Section::table("cpu", format!("CPU: {used:.2} of {all:.2} cores"), &columns, rows.collect())
}
