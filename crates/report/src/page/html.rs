//! The page's markup. All of it shows without the script.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::{Map, json};
use sha2::{Digest, Sha256};

use super::chart::chart;
use super::cube::Cube;
use crate::document::{Align, Body, Cell, Document, Node, Query, Remark, Row, Scope, Section, TITLE};
use crate::output::{Output, ascii_json};
use crate::prose::{Piece, Prose};
use crate::units::{printable, shortened};
use crate::words::Words;

const MODULES: [&str; 6] = [
    include_str!("../../page/data.js"),
    include_str!("../../page/elements.js"),
    include_str!("../../page/chart.js"),
    include_str!("../../page/tables.js"),
    include_str!("../../page/singles.js"),
    include_str!("../../page/main.js"),
];
const SUMMARY_CHARACTERS: usize = 140;
/// Of a text in a tree or a spare row, of which there are many.
const MOST_CHARACTERS: usize = 1000;

/// The page has no line break, which psql would mark. So its sources have no `//` comments.
fn on_one_line<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.map(str::trim).collect::<Vec<_>>().join(" ")
}

fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines());
    let code = lines.filter(|line| {
        !["import ", "/**", "* ", "*/"].iter().any(|start| line.trim_start().starts_with(start))
    });
    on_one_line(code.map(|line| line.strip_prefix("export ").unwrap_or(line)))
}

pub fn page(document: &Document, words: &Words) -> io::Result<Vec<u8>> {
    let (mut output, script, cube) = (Output::default(), script(), Cube::read(words)?);
    let (hash, extent) = (BASE64_STANDARD.encode(Sha256::digest(&script)), &words.digest.timeline.extent);
    output.markup(html! {
        (DOCTYPE)
        (PreEscaped("<html lang=\"en\">"))
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy"
                content={ "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'unsafe-inline'; script-src 'sha256-" (hash) "'" };
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (TITLE) }
            style { (PreEscaped(on_one_line(include_str!("../../page/report.css").lines()))) }
        }
        (PreEscaped("<body>"))
        h1 { (TITLE) }
        @if let Some(notice) = document.whole_notice() { p #notice { (notice) } }
        ol #findings {
            @for finding in &document.findings {
                li data-start=(finding.time.start) data-end=(finding.time.end) {
                    p { (prose(&finding.text)) }
                    p.advice { (prose(&finding.advice)) }
                    code { (printable(&finding.query)) }
                }
            }
        }
        @if let Some(extent) = extent {
            (chart(&cube.columns, extent, &words.digest.request.marks, &|time| words.source.format_time(time)))
        }
    })?;
    document.sections.iter().try_for_each(|one| section(&mut output, one))?;
    output.markup(html! { dl { @for (label, fact) in &document.facts { dt { (label) } dd { (fact) } } } })?;
    if extent.is_some() {
        output.write_all(b"<script id=\"data\" type=\"application/json\">")?;
        cube.write(words, &mut output)?;
        write!(output, "</script><script type=\"module\">{script}</script>")?;
    }
    output.write_all(b"</body></html>")?;
    Ok(output.0)
}

fn prose(prose: &Prose) -> Markup {
    html! {
        @for piece in prose.pieces() {
            @match piece {
                Piece::Words(words) => (words),
                Piece::Statement(text) => code { (text) },
            }
        }
    }
}

fn section(output: &mut Output, Section { id, title, body, shown }: &Section) -> io::Result<()> {
    write!(output, "<section id=\"{id}\" data-shown=\"{shown}\">")?;
    output.markup(html! { h2 { (title) } })?;
    match body {
        Body::Table(columns, rows) => {
            output.write_all(b"<div class=\"scrolls\" tabindex=\"0\"><table>")?;
            output.markup(html! { thead { tr { @for &(label, align) in columns { th.number[align == Align::Right] { (label) } } } } })?;
            rows.iter()
                .enumerate()
                .try_for_each(|(index, one)| output.markup(row(columns, one, index >= *shown)))?;
            output.write_all(b"</table></div>")?;
        }
        Body::Trees(trees) => {
            for (index, tree) in trees.iter().enumerate() {
                output.markup(html! {
                    div.tree hidden[index >= *shown] data-scope=(scope(&tree.scope)) { h3 { (tree.heading) } (branches(&tree.nodes)) }
                })?;
            }
        }
    }
    output.write_all(b"</section>")
}

fn scope(Scope { time, keys }: &Scope) -> String {
    let keys: Map<_, _> = keys.iter().map(|(name, keys)| (name.to_string(), json!(keys))).collect();
    ascii_json(&json!({"times": [time.start, time.end], "keys": keys}))
}

fn row(columns: &[(&str, Align)], row: &Row, is_spare: bool) -> Markup {
    html! {
        tbody hidden[is_spare] data-scope=[row.scope.as_ref().map(scope)] {
            tr {
                @for (cell, &(_, align)) in row.cells.iter().zip(columns) {
                    td.number[align == Align::Right] {
                        @if let Cell::Event(_, index) = cell { span class={ "swatch type" (index) } {} }
                        (cell)
                    }
                }
            }
            @if let Some(remark) = &row.remark {
                tr { td.remark colspan=(columns.len()) {
                    div { @match remark {
                        Remark::Advice(advice) => (advice),
                        Remark::Query(one) => (query(one, !is_spare)),
                    } }
                } }
            }
        }
    }
}

/// `nodes` begin with one that is as shallow as any.
fn branches(nodes: &[Node]) -> Markup {
    let depth = nodes.first().map_or(0, |node| node.depth);
    html! {
        ul {
            @for family in nodes.chunk_by(|_, next| next.depth > depth) {
                li {
                    (printable(&family[0].text))
                    @for one in &family[0].queries { div.remark { (query(one, false)) } }
                    @if family.len() > 1 { (branches(&family[1..])) }
                }
            }
        }
    }
}

fn query(Query { id, text, .. }: &Query, is_whole: bool) -> Markup {
    let text = printable(text);
    let summary = shortened(text.clone(), SUMMARY_CHARACTERS);
    let shown = if is_whole { text.clone() } else { shortened(text.clone(), MOST_CHARACTERS) };
    html! {
        @if summary == text { code { (text) } } @else {
            details {
                summary { code { (summary) } }
                code { (shown) }
                @if shown != text { " pg_waitaccum_query(" (*id as i64) ") has the rest." }
            }
        }
    }
}
