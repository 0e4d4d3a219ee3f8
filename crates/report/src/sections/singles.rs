//! The sections of single events: pile-ups, slow executions and marks.

use std::cmp::Reverse;
use std::io;

use waitaccum_history::{Event, MarkKind, Slow, StatementId, TextKey, Value, Wait};
use waitaccum_ledger::EventName;

use super::totals::event_cell;
use crate::digest::pile_ups::{Branch, PileUp};
use crate::document::Align::{Left, Right};
use crate::document::{Body, Cell, Node, Remark, Row, Scope, Section, Tree};
use crate::marks::mark_detail;
use crate::units::{counted, duration};
use crate::words::Words;

const ROWS: usize = 10;
const TREES: usize = 3;
const BRANCHES: usize = 6;
/// The page holds so many times what it shows at once.
const SPARES: usize = 8;

fn kept(shown: usize, has_spares: bool) -> usize {
    if has_spares { shown * SPARES } else { shown }
}

pub fn pile_ups(words: &Words, has_spares: bool) -> io::Result<Section> {
    let all = &words.digest.pile_ups;
    let kept = &all[..all.len().min(kept(TREES, has_spares))];
    let shown = kept.iter().flat_map(|pile_up| pile_up.branches.iter().take(BRANCHES));
    words.fetch(shown.flat_map(|branch| branch.first.text_keys()))?;
    let trees = kept.iter().map(|pile_up| tree(words, pile_up)).collect::<io::Result<_>>()?;
    Ok(Section {
        id: "pile_ups",
        title: "Longest pile-ups".into(),
        body: Body::Trees(trees),
        shown: all.len().min(TREES),
    })
}

fn tree(words: &Words, pile_up: &PileUp) -> io::Result<Tree> {
    let (root, shown) = (pile_up.root, &pile_up.branches[..pile_up.branches.len().min(BRANCHES)]);
    let queries = |keys: &[TextKey]| {
        keys.iter().filter_map(|&key| words.query(key).transpose()).collect::<io::Result<_>>()
    };
    let mut roots_keys: Vec<TextKey> = root.text_keys(pile_up.typical.wait.dbid).collect();
    let state = match (root.held_since, &root.state) {
        (Some(_), _) => ", holding a lock for its session".into(),
        (None, state) => state.as_ref().map(|state| format!(", {state}")).unwrap_or_default(),
    };
    // The statement that took the lock may be one of those between the first and the last.
    let taker = root.lock_text_key(pile_up.typical.wait.dbid).filter(|key| !roots_keys.contains(key));
    if let Some(taker) = taker {
        roots_keys.insert(if root.held_since.is_some() { 0 } else { roots_keys.len() / 2 }, taker);
    }
    let mut nodes = vec![Node { depth: 0, text: words.root(root) + &state, queries: queries(&roots_keys)? }];
    for &Branch { first, depth, waits, micros, .. } in shown {
        let who = match (waits, words.name(&first.application)) {
            (1, _) => words.process(Some(&first.application), None, first.pid),
            (_, name) if name.is_empty() => counted(waits, "wait"),
            (_, name) => format!("{} of {name}", counted(waits, "wait")),
        };
        let place = if first.is_in_commit { ", in the commit" } else { "" };
        let text = format!("{who}: {} for {}{place}", duration(micros), words.awaited(first));
        nodes.push(Node { depth: depth + 1, text, queries: queries(&[first.text_key()])? });
    }
    if let others @ 1.. = pile_up.waits - shown.iter().map(|branch| branch.waits).sum::<u64>() {
        nodes.push(Node { depth: 1, text: counted(others, "other wait"), queries: Vec::new() });
    }
    let waits = || shown.iter().map(|branch| branch.first);
    let keys = vec![
        ("event", waits().map(|wait| format!("Lock:{}", wait.lock.kind)).collect()),
        (
            "query",
            waits()
                .map(|wait| words.query_key(wait.statement, wait.text_key()))
                .collect::<io::Result<_>>()?,
        ),
        ("application", waits().map(|wait| words.name(&wait.application).to_string()).collect()),
        (
            "blocker",
            roots_keys
                .iter()
                .map(|&key| words.query_key(StatementId::Query(key.id), key))
                .collect::<io::Result<_>>()?,
        ),
        (
            "relation",
            waits().filter_map(|wait| Some(Value::Relation(wait.lock.relation?).to_string())).collect(),
        ),
    ];
    let heading = format!(
        "{}: {}, {} in all",
        words.span(&pile_up.time),
        counted(pile_up.waits, "wait"),
        duration(pile_up.micros)
    );
    Ok(Tree { heading, nodes, scope: Scope { time: pile_up.time.clone(), keys } })
}

pub fn slow(words: &Words, has_spares: bool) -> io::Result<Section> {
    let all = &words.digest.slow;
    let kept = &all[..all.len().min(kept(ROWS, has_spares))];
    words.fetch(kept.iter().flat_map(|slow| slow.text_keys()))?;
    let rows = kept.iter().map(|slow| slow_row(words, slow)).collect::<io::Result<_>>()?;
    let columns = [
        ("Ended", Left),
        ("Pid", Right),
        ("Elapsed", Right),
        ("Waited", Right),
        ("Mostly", Left),
        ("Error", Left),
        ("Application", Left),
    ];
    let shown = all.len().min(ROWS);
    Ok(Section {
        shown,
        ..Section::table("slow", format!("Slow statements: {shown} of {}", all.len()), &columns, rows)
    })
}

fn slow_row(words: &Words, slow: &Slow) -> io::Result<Row> {
    let running =
        Wait { kind: "None".into(), name: "NotWaiting".into(), calls: 0, micros: slow.not_waiting_micros };
    let own = slow.waits.iter().chain([&running]).map(|wait| (wait, false));
    let all = own.chain(slow.worker_waits.iter().map(|wait| (wait, true)));
    let (main, is_workers) = all.clone().max_by_key(|(wait, _)| wait.micros).unwrap_or((&running, false));
    let application = words.name(&slow.application).to_string();
    let mut keys = vec![
        ("event", all.map(|(wait, _)| format!("{}:{}", wait.kind, wait.name)).collect()),
        ("query", vec![words.query_key(slow.statement, slow.text_key())?]),
        ("application", vec![application.clone()]),
    ];
    keys.extend(slow.tag.as_ref().map(|tag| ("tag", vec![words.name(tag).to_string()])));
    let cells = vec![
        Cell::Text(words.source.format_time(slow.ended_at)),
        Cell::Count(slow.pid.into()),
        Cell::Micros(slow.elapsed_micros),
        Cell::Micros(slow.waits.iter().map(|wait| wait.micros).sum()),
        event_cell(&EventName { kind: main.kind.clone(), name: main.name.clone() }, is_workers),
        slow.sqlstate.map_or(Cell::Empty, |code| Cell::text(String::from_utf8_lossy(&code))),
        Cell::Text(application),
    ];
    let (start, end) = slow.times();
    let remark = words.query(slow.text_key())?.map(Remark::Query);
    Ok(Row { cells, remark, scope: Some(Scope { time: start..end, keys }) })
}

/// The weightiest kinds, and of a kind the latest. Routine ones only fill up a page's spare rows.
pub fn marks(words: &Words, has_spares: bool) -> Section {
    let all = || words.digest.request.marks.iter();
    let mut marks = Vec::new();
    for mark in all().filter(|mark| has_spares || !mark.kind.is_routine()) {
        let rank = Reverse((mark.kind.importance(), mark.at));
        marks.insert(marks.partition_point(|(other, _)| *other <= rank), (rank, mark));
        marks.truncate(kept(ROWS, has_spares));
    }
    let shown = all().filter(|mark| !mark.kind.is_routine()).take(ROWS).count();
    marks[..shown].sort_by_key(|(_, mark)| (mark.at, mark.kind == MarkKind::Start));
    let rows = marks.into_iter().map(|(_, mark)| {
        let (start, end) = mark.times();
        let decode = |encoding, bytes: &[u8]| words.source.reader().decode(encoding, bytes);
        let detail = mark_detail(mark, &decode).map_or(Cell::Empty, Cell::Text);
        let cells = vec![Cell::Text(words.source.format_time(start)), Cell::text(mark.kind.name()), detail];
        Row { cells, remark: None, scope: Some(Scope { time: start..end, keys: Vec::new() }) }
    });
    Section {
        shown,
        ..Section::table("marks", "Marks", &[("At", Left), ("Kind", Left), ("Detail", Left)], rows.collect())
    }
}
