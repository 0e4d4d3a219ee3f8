//! The report for programs.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use crate::digest::timeline::TYPES;
use crate::document::{Body, Cell, Document, Remark, Row, Tree};
use crate::output::Output;
use crate::words::Words;

const TIMELINE_ROWS: usize = 360;

pub fn json(document: &Document, words: &Words) -> io::Result<Vec<u8>> {
    let (mut output, window) = (Output::default(), words.digest.request.window);
    let time = |at| words.source.format_time(at);
    output.write_all(b"{\"notice\":")?;
    output.json(&document.whole_notice())?;
    output.write_all(b",\"findings\":")?;
    output.json(&document.findings)?;
    let heading = [
        ("since", json!(time(window.since))),
        ("until", json!(time(window.until))),
        ("covered_us", json!(words.digest.timeline.covered)),
    ];
    for (name, value) in heading {
        write!(output, ",\"{name}\":")?;
        output.json(&value)?;
    }
    let timeline = words.digest.timeline.at_most(TIMELINE_ROWS).into_iter().map(|column| {
        let types = TYPES.into_iter().zip(column.micros).filter(|&(_, micros)| micros > 0);
        let sessions: Map<_, _> =
            types.map(|(kind, micros)| (kind.into(), json!(column.average(micros)))).collect();
        json!({"since": time(column.time.start), "until": time(column.time.end), "sessions": sessions})
    });
    list(&mut output, "timeline", timeline)?;
    for section in &document.sections {
        match &section.body {
            Body::Table(columns, rows) => list(
                &mut output,
                section.id,
                rows.iter().map(|one| row(columns.iter().map(|&(label, _)| label), one)),
            )?,
            Body::Trees(trees) => list(&mut output, section.id, trees.iter().map(tree))?,
        }
    }
    output.write_all(b"}")?;
    Ok(output.0)
}

fn list(output: &mut Output, name: &str, items: impl Iterator<Item = Value>) -> io::Result<()> {
    write!(output, ",\"{name}\":")?;
    output.list(items)
}

/// A column's heading in lower case names its member. An empty cell has none.
fn row<'a>(labels: impl Iterator<Item = &'a str>, row: &Row) -> Value {
    let members = labels.zip(&row.cells).filter_map(|(label, cell)| {
        let name = label.to_ascii_lowercase().replace(' ', "_");
        Some(match cell {
            Cell::Empty => return None,
            Cell::Text(text) | Cell::Event(text, _) => (name, json!(text)),
            Cell::Query(_, id) => (name, json!(id.as_ref()?)),
            Cell::Count(count) => (name, json!(count)),
            Cell::Micros(micros) => (name + "_us", json!(micros)),
            Cell::Share(value) | Cell::Average(value) => (name, json!(value)),
        })
    });
    let remark = row.remark.as_ref().map(|remark| match remark {
        Remark::Advice(advice) => ("advice".into(), json!(advice)),
        Remark::Query(query) => ("query".into(), json!(*query.text)),
    });
    let key = row.cells.iter().find_map(|cell| if let Cell::Query(key, _) = cell { Some(key) } else { None });
    members.chain(key.map(|key| ("key".into(), json!(key)))).chain(remark).collect::<Map<_, _>>().into()
}

fn tree(tree: &Tree) -> Value {
    let nodes = tree.nodes.iter().map(|node| {
        let queries: Vec<&str> = node.queries.iter().map(|query| &*query.text).collect();
        json!({"depth": node.depth, "text": node.text, "queries": queries})
    });
    json!({"text": tree.heading, "nodes": nodes.collect::<Vec<_>>()})
}
