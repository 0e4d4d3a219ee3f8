//! A trace in the Trace Event format, which Perfetto and speedscope read.

use std::collections::HashMap;
use std::io::{self, Write};

use waitaccum_history::try_collect;
use waitaccum_ledger::{EventName, NOT_WAITING, Phase, TraceRow};

use crate::output::ascii_json;
use crate::units::event_label;

const NAME_CHARACTERS: usize = 200;

/// Each process is a thread, with its statements, their phases in them, and the waits in those.
pub fn trace_events(
    rows: &[TraceRow],
    name: impl Fn(u32) -> EventName,
    text: impl Fn(u64) -> Option<String>,
) -> io::Result<Vec<u8>> {
    let mut by_process = try_collect(rows)?;
    by_process.sort_unstable_by_key(|row| (row.pid, row.seq));
    let leader = rows.iter().min_by_key(|row| row.seq).map_or(0, |row| row.pid);
    let (mut json, mut names) = (b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[".to_vec(), HashMap::new());
    // Unlike a start and a length, two times cannot be rounded into an overlap.
    let mut mark = |edge: char, label: &str, rows: &[&TraceRow]| {
        let (first, last) = (rows[0], rows[rows.len() - 1]);
        let nanos = if edge == 'B' { first.start_nanos } else { last.start_nanos + last.duration_nanos };
        json.try_reserve(label.len() + 128)?;
        let comma = if json.ends_with(b"[") { "" } else { "," };
        let (pid, whole, part) = (first.pid, nanos / 1000, nanos % 1000);
        write!(
            json,
            "{comma}\n{{\"ph\":\"{edge}\",\"name\":{label},\"pid\":{leader},\"tid\":{pid},\"ts\":{whole}.{part:03}}}"
        )
    };
    let is_one_execution = |one: &&TraceRow, next: &&TraceRow| {
        (one.pid, one.queryid) == (next.pid, next.queryid)
            && (next.phase != Phase::Plan || one.phase == Phase::Plan)
    };
    for statement in by_process.chunk_by(is_one_execution) {
        let id = statement[0].queryid;
        let shown = || {
            text(id).map_or(format!("statement {}", id as i64), |text| {
                text.chars().take(NAME_CHARACTERS).collect()
            })
        };
        let label = (id != 0).then(|| ascii_json(&shown()));
        label.iter().try_for_each(|label| mark('B', label, statement))?;
        for phase in statement.chunk_by(|one, next| one.phase == next.phase) {
            let label = ascii_json(&phase[0].phase.name());
            mark('B', &label, phase)?;
            for wait in phase.chunks(1).filter(|wait| wait[0].event != NOT_WAITING) {
                let label = names
                    .entry(wait[0].event)
                    .or_insert_with(|| ascii_json(&event_label(&name(wait[0].event))));
                mark('B', label, wait).and_then(|()| mark('E', label, wait))?;
            }
            mark('E', &label, phase)?;
        }
        label.iter().try_for_each(|label| mark('E', label, statement))?;
    }
    json.try_reserve(4)?;
    json.extend(b"\n]}");
    Ok(json)
}
