//! The tables that add up the window.

use std::io;

use waitaccum_history::Value;
use waitaccum_ledger::{EventName, Phase};

use crate::advice::advice;
use crate::digest::keys::{Facet, Id, LIGHT, REMAINDER, Tally};
use crate::digest::profile::{Part, View};
use crate::digest::timeline::type_index;
use crate::document::Align::{Left, Right};
use crate::document::{Cell, Remark, Row, Section};
use crate::units::{duration, labelled_event};
use crate::words::Words;

const ROWS: usize = 10;
const FEW_ROWS: usize = 5;

pub fn active_events(words: &Words) -> io::Result<Section> {
    events(words.digest.whole(), "events", "Top events", Phase::is_active)
}

pub fn idle_events(words: &Words) -> io::Result<Section> {
    events(words.digest.whole(), "idle", "Idle waits", |phase| phase == Phase::Idle)
}

fn events(whole: View, id: &'static str, title: &str, is_wanted: fn(Phase) -> bool) -> io::Result<Section> {
    let all = whole.sum(|part| is_wanted(part.activity.phase)).micros;
    let ranked =
        whole.ranked(|part| is_wanted(part.activity.phase).then(|| (part.event(), part.is_workers())))?;
    let rows = ranked.into_iter().take(ROWS).map(|((event, is_workers), sum)| {
        let [waits, mean] = waits_and_mean(event, sum);
        let sessions = Cell::Average(whole.sessions(sum.micros));
        Row::new(
            vec![
                event_cell(event, is_workers),
                Cell::share(sum.micros, all),
                sessions,
                Cell::Micros(sum.micros),
                waits,
                mean,
            ],
            advice(event).filter(|_| !is_wanted(Phase::Idle) && !is_workers).map(Remark::Advice),
        )
    });
    let columns = [
        ("Event", Left),
        ("Share", Right),
        ("Sessions", Right),
        ("Time", Right),
        ("Waits", Right),
        ("Mean", Right),
    ];
    Ok(Section::table(id, title, &columns, rows.collect()))
}

pub fn statements(words: &Words) -> io::Result<Section> {
    let (whole, mut rows) = (words.digest.whole().of(Facet::Query), Vec::new());
    let all = whole.sum(|part| part.is_active()).micros;
    for (id, sum) in heaviest(words, whole.by(Facet::Query)?, ROWS) {
        let mut cells = vec![
            key(words, id),
            Cell::share(sum.micros, all),
            Cell::Micros(sum.micros),
            Cell::Count(sum.executions),
        ];
        cells.extend(main_wait(whole, Facet::Query, id, sum)?);
        rows.push(Row::new(cells, text_of(words, id)?));
    }
    let columns = [
        ("Query id", Right),
        ("Share", Right),
        ("Time", Right),
        ("Runs", Right),
        ("Mostly", Left),
        ("Of its time", Right),
        ("Phase", Left),
    ];
    Ok(Section::table("statements", "Top statements", &columns, rows))
}

/// Applications, tags or tables. It is empty if none has a name.
pub fn named(words: &Words, facet: Facet, id: &'static str, title: &str) -> io::Result<Section> {
    let (whole, mut rows) = (words.digest.whole().of(facet), Vec::new());
    let (all, ranked) = (whole.sum(|part| part.has(facet)).micros, whole.by(facet)?);
    let has_names =
        ranked.iter().any(|&(id, _)| words.value(id).is_some_and(|value| *value != Value::Name("".into())));
    let is_table = facet == Facet::Relation;
    for (id, sum) in heaviest(words, ranked, FEW_ROWS).filter(|_| has_names) {
        let count = Cell::Count(if is_table { sum.waits } else { sum.executions });
        let ([event, ..], sessions) =
            (main_wait(whole, facet, id, sum)?, Cell::Average(whole.sessions(sum.micros)));
        let name = Cell::text(words.label(facet, id)?);
        rows.push(Row::new(
            vec![name, Cell::share(sum.micros, all), sessions, Cell::Micros(sum.micros), count, event],
            None,
        ));
    }
    let count = if is_table { "Waits" } else { "Runs" };
    let columns = [
        ("Name", Left),
        ("Share", Right),
        ("Sessions", Right),
        ("Time", Right),
        (count, Right),
        ("Mostly", Left),
    ];
    Ok(Section::table(id, title, &columns, rows))
}

pub fn blockers(words: &Words) -> io::Result<Section> {
    let (whole, mut rows) = (words.digest.whole().of(Facet::Blocker), Vec::new());
    let all = whole.sum(|part| part.has(Facet::Blocker)).micros;
    let root = |part: Part| part.named(Facet::Blocker).zip(part.named(Facet::BlockerApplication));
    for ((statement, application), sum) in whole.ranked(root)?.into_iter().take(FEW_ROWS) {
        let application = Cell::text(words.label(Facet::BlockerApplication, application)?);
        let cells = vec![
            key(words, statement),
            application,
            Cell::share(sum.micros, all),
            Cell::Micros(sum.micros),
            // A wait is counted under its first root.
            if sum.waits == 0 { Cell::Empty } else { Cell::Count(sum.waits) },
        ];
        rows.push(Row::new(
            cells,
            words.text_key(statement).map(|key| words.query(key)).transpose()?.flatten().map(Remark::Query),
        ));
    }
    let columns =
        [("Query id", Right), ("Application", Left), ("Share", Right), ("Time", Right), ("Waits", Right)];
    Ok(Section::table("blockers", "Blockers: what others waited for them", &columns, rows))
}

pub fn idle_in_transaction(words: &Words) -> io::Result<Section> {
    let (whole, mut rows) = (words.digest.whole().of(Facet::Query), Vec::new());
    let is_wanted = |part: Part| part.activity.phase == Phase::IdleInTransaction;
    let all = whole.sum(is_wanted).micros;
    for (id, sum) in whole
        .ranked(|part| Some(part.id(Facet::Query)).filter(|&id| is_wanted(part) && id != LIGHT))?
        .into_iter()
        .take(FEW_ROWS)
    {
        rows.push(Row::new(
            vec![key(words, id), Cell::share(sum.micros, all), Cell::Micros(sum.micros)],
            text_of(words, id)?,
        ));
    }
    let title = format!("Idle in a transaction: {}, or {:.2} sessions", duration(all), whole.sessions(all));
    Ok(Section::table(
        "idle_in_transaction",
        title,
        &[("After query id", Right), ("Share", Right), ("Time", Right)],
        rows,
    ))
}

pub fn background(words: &Words) -> io::Result<Section> {
    let ranked = words.digest.whole().ranked(|part| {
        (part.activity.phase == Phase::Background)
            .then(|| (part.activity.process_type.as_str(), part.event()))
    })?;
    // Replay decides a standby's lag, however little it waits beside the others.
    let kept = ranked
        .into_iter()
        .enumerate()
        .filter(|(rank, ((process, _), _))| *rank < ROWS || *process == "startup");
    let rows = kept.take(ROWS + FEW_ROWS).map(|(_, ((process, event), sum))| {
        let [waits, mean] = waits_and_mean(event, sum);
        let process = Cell::text(if process == "startup" { "startup (replay)" } else { process });
        Row::new(vec![process, event_cell(event, false), Cell::Micros(sum.micros), waits, mean], None)
    });
    let columns = [("Process", Left), ("Event", Left), ("Time", Right), ("Waits", Right), ("Mean", Right)];
    Ok(Section::table("background", "Background processes", &columns, rows.collect()))
}

pub fn event_cell(event: &EventName, is_workers: bool) -> Cell {
    Cell::Event(labelled_event(event, is_workers), type_index(&event.kind))
}

/// The event that has most of its time, that event's share, and the phase that has most of the event's time.
fn main_wait(whole: View, facet: Facet, id: Id, all: Tally) -> io::Result<[Cell; 3]> {
    let is_its = |part: Part| part.has(facet) && part.id(facet) == id;
    let events = whole.ranked(|part| is_its(part).then(|| (part.event(), part.is_workers())))?;
    let Some(&((event, is_workers), sum)) = events.first() else {
        return Ok([Cell::Empty, Cell::Empty, Cell::Empty]);
    };
    let phases =
        whole.ranked(|part| (is_its(part) && part.event() == event).then_some(part.activity.phase))?;
    let phase = phases.first().map_or(Cell::Empty, |(phase, _)| Cell::text(phase.name()));
    Ok([event_cell(event, is_workers), Cell::share(sum.micros, all.micros), phase])
}

/// Under a filter the remainder is always among them, so that what history did not keep is not taken for nothing.
fn heaviest(words: &Words, ranked: Vec<(Id, Tally)>, count: usize) -> impl Iterator<Item = (Id, Tally)> {
    let is_filtered = !words.digest.request.filter.0.is_empty();
    let is_shown =
        move |&(rank, (id, _)): &(usize, (Id, Tally))| rank < count || is_filtered && id == REMAINDER;
    ranked.into_iter().enumerate().filter(is_shown).map(|(_, row)| row)
}

fn key(words: &Words, query: Id) -> Cell {
    let id = words.digest.names.statement(query).map(|id| Value::Statement(id).to_string());
    words.value(query).map_or(Cell::Empty, |key| Cell::Query(key.to_string(), id))
}

fn text_of(words: &Words, statement: Id) -> io::Result<Option<Remark>> {
    Ok(match words.text_key(statement) {
        None if words.digest.doubtful_micros() > 0 => Some(Remark::Advice(
            "Time that history did not keep apart. Some of it may not belong to the filter at all.".into(),
        )),
        None => Some(Remark::Advice(
            "Time that history did not keep by statement. Some of it may belong to the other rows.".into(),
        )),
        Some(key) if key.id == 0 => {
            Some(Remark::Advice("Time of no statement, or of one that had neither an id nor a text.".into()))
        }
        Some(key) => words.query(key)?.map(Remark::Query),
    })
}

fn waits_and_mean(event: &EventName, sum: Tally) -> [Cell; 2] {
    match event.kind.as_str() {
        "None" => [Cell::Empty, Cell::Empty],
        _ => [Cell::Count(sum.waits), sum.micros.checked_div(sum.waits).map_or(Cell::Empty, Cell::Micros)],
    }
}
