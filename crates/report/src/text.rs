//! The report as plain text.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::document::{Align, Body, Document, Query, Remark, Row, TITLE, Tree};
use crate::prose::{Piece, Prose};
use crate::units::printable;

/// With the space that psql puts before a line and the mark after it, that makes 100.
const WIDTH: usize = 98;
const GUTTER: &str = "  ";

const QUERY_LINES: usize = 3;
/// Of a root's statements.
const LAST_QUERIES: usize = 4;

pub fn text(document: &Document) -> String {
    let mut lines = vec![TITLE.to_owned()];
    lines.extend(document.notice.iter().flat_map(|sentence| wrap(sentence, WIDTH)));
    for (index, finding) in document.findings.iter().enumerate() {
        let mut own = prose(&finding.text).into_iter().chain(prose(&finding.advice));
        lines.extend(own.next().map(|first| format!("{}. {first}", index + 1)));
        lines.extend(own.map(|line| format!("   {line}")));
        // Never cut, since it is there to be run.
        lines.extend(finding.query.lines().map(|line| format!("     {line}")));
    }
    lines.push(String::new());
    lines.extend(
        document.facts.iter().map(|(label, fact)| cut(&format!("{:<17}{fact}", format!("{label}:")), WIDTH)),
    );
    for section in &document.sections {
        lines.extend([String::new(), section.title.clone(), "-".repeat(section.title.len())]);
        match &section.body {
            Body::Table(columns, rows) => lines.extend(table(columns, rows)),
            Body::Trees(trees) => lines.extend(trees.iter().flat_map(tree)),
        }
    }
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
}

/// Each statement has lines of its own, which take the place of the punctuation after it.
fn prose(prose: &Prose) -> Vec<String> {
    const INDENT: &str = "    ";
    let lines = |piece| match piece {
        Piece::Words(words) => wrap(words.trim_start_matches(['.', ',', ';']).trim(), WIDTH - 3),
        Piece::Statement(text) => {
            wrap(text, WIDTH - 3 - INDENT.len()).into_iter().map(|line| format!("{INDENT}{line}")).collect()
        }
    };
    prose.pieces().flat_map(lines).filter(|line| !line.is_empty()).collect()
}

fn tree(tree: &Tree) -> Vec<String> {
    let mut lines = vec![tree.heading.clone()];
    for node in &tree.nodes {
        let indent = 2 + 3 * node.depth;
        let twig = if node.depth == 0 { "" } else { "`- " };
        lines.push(cut(&format!("{twig:>indent$}{}", printable(&node.text)), WIDTH));
        let earlier = node.queries.len().saturating_sub(LAST_QUERIES);
        lines.extend((earlier > 0).then(|| format!("{:1$}... and then", "", indent + 2)));
        lines.extend(node.queries[earlier..].iter().flat_map(|one| query(one, indent + 2)));
    }
    lines
}

fn query(Query { id, text, .. }: &Query, indent: usize) -> Vec<String> {
    let width = WIDTH - indent;
    let mut lines = wrap(&cut(&printable(text), (QUERY_LINES + 1) * width), width);
    if lines.len() > QUERY_LINES {
        lines.truncate(QUERY_LINES);
        lines.push(format!("... pg_waitaccum_query({}) has the rest", *id as i64));
    }
    lines.into_iter().map(|line| format!("{:indent$}{line}", "")).collect()
}

/// At spaces, and within a word that is longer than a line.
fn wrap(mut rest: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    while let Some(end) = overflow(rest, width) {
        let end = if rest[end..].starts_with(' ') { end } else { rest[..end].rfind(' ').unwrap_or(end) };
        lines.push(rest[..end].into());
        rest = rest[end..].trim_start();
    }
    lines.push(rest.into());
    lines
}

/// Where the first character is that does not fit.
fn overflow(text: &str, width: usize) -> Option<usize> {
    let mut used = 0;
    let is_beyond = |(_, character): &(usize, char)| {
        used += character.width().unwrap_or(1).max(1);
        used > width
    };
    text.char_indices().find(is_beyond).map(|(at, _)| at)
}

fn table(columns: &[(&str, Align)], whole_rows: &[Row]) -> Vec<String> {
    let heading: Vec<String> = columns.iter().map(|&(label, _)| label.into()).collect();
    let rows: Vec<Vec<String>> =
        whole_rows.iter().map(|row| row.cells.iter().map(ToString::to_string).collect()).collect();
    let mut widths: Vec<usize> = (0..heading.len())
        .map(|column| rows.iter().chain([&heading]).map(|row| row[column].width()).max().unwrap_or(0))
        .collect();
    // Names give way, never numbers.
    while widths.iter().sum::<usize>() + GUTTER.len() * (widths.len() - 1) > WIDTH
        && let Some(widest) = (0..widths.len())
            .filter(|&column| columns[column].1 == Align::Left && widths[column] > heading[column].len())
            .max_by_key(|&column| widths[column] * (column + 1))
    {
        widths[widest] -= 1;
    }
    let line = |cells: &[String]| {
        let padded = cells.iter().zip(&widths).zip(columns).map(|((cell, &width), &(_, align))| {
            let cell = cut(cell, width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if align == Align::Left { cell + &padding } else { padding + &cell }
        });
        padded.collect::<Vec<_>>().join(GUTTER)
    };
    let body = rows.iter().zip(whole_rows).flat_map(|(cells, row)| {
        let remark = match &row.remark {
            Some(Remark::Advice(advice)) => vec![format!("    {advice}")],
            Some(Remark::Query(one)) => query(one, 4),
            None => Vec::new(),
        };
        [line(cells)].into_iter().chain(remark)
    });
    [line(&heading)].into_iter().chain(body).collect()
}

fn cut(text: &str, width: usize) -> String {
    const ELLIPSIS: &str = "...";
    match overflow(text, width).and_then(|_| overflow(text, width.saturating_sub(ELLIPSIS.len()))) {
        Some(end) => format!("{}{ELLIPSIS}", &text[..end]),
        None => text.into(),
    }
}
