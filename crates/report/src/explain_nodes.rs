//! Finds where each plan node's waits go in the finished output of `EXPLAIN (ANALYZE)`.

use memchr::memmem;

use crate::execution::Waits;
use crate::explain::{Format, list};

/// The start of a line, and the indentation of a node's properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub offset: usize,
    indent: usize,
}

impl Place {
    pub fn addition(self, format: Format, waits: &Waits, timed: bool) -> String {
        list(format, "Node Waits", waits, timed)
            .lines()
            .map(|line| format!("{:1$}{line}\n", "", self.indent))
            .collect()
    }
}

/// One for each node, in the order in which they are printed.
pub fn places(output: &[u8], format: Format) -> impl Iterator<Item = Place> {
    let mut lines = lines(output, format == Format::Text).peekable();
    std::iter::from_fn(move || {
        let key: &[u8] = match format {
            Format::Text => {
                let (mut end, heading) = lines.find(|(_, line)| is_heading(line))?;
                let indent =
                    indentation(heading) + if heading.trim_ascii_start().starts_with(ARROW) { 6 } else { 2 };
                while let Some((next, _)) = lines.next_if(|(_, line)| is_property(line, indent)) {
                    end = next;
                }
                return Some(Place { offset: end, indent });
            }
            Format::Json => b"\"Node Type\": ",
            Format::Xml => b"<Node-Type>",
            Format::Yaml => b"Node Type: ",
        };
        lines.find_map(|(end, line)| {
            let indent = line.iter().position(|byte| !b" -".contains(byte))?;
            line[indent..].starts_with(key).then_some(Place { offset: end, indent })
        })
    })
}

const ARROW: &[u8] = b"->  ";

fn is_heading(line: &[u8]) -> bool {
    let last = memmem::rfind(line, b" (").map_or(line, |start| &line[start..]);
    last.ends_with(b")\n")
        && !last.contains(&b'\'')
        && !last.contains(&b'"')
        && (last.starts_with(b" (actual ") || last == b" (never executed)\n")
}

fn is_property(line: &[u8], indent: usize) -> bool {
    let leads_to_child = [ARROW, b"InitPlan ", b"SubPlan ", b"CTE "]
        .iter()
        .any(|start| line.trim_ascii_start().starts_with(start));
    indentation(line) >= indent && !leads_to_child
}

fn indentation(line: &[u8]) -> usize {
    line.iter().take_while(|&&byte| byte == b' ').count()
}

/// Each with the offset of its end. Only text can have a newline within a constant or a name, and that ends no line.
fn lines(output: &[u8], has_raw_quotes: bool) -> impl Iterator<Item = (usize, &[u8])> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = output.get(start..).filter(|rest| !rest.is_empty())?;
        // A trigger's name is not quoted, and may have one quote.
        let (mut quote, has_quotes) = (None, has_raw_quotes && !rest.starts_with(b"Trigger "));
        let ends = |&byte: &u8| {
            quote = match (quote, byte) {
                (None, b'\'' | b'"') if has_quotes => Some(byte),
                (Some(open), _) if open != byte => quote,
                _ => None,
            };
            byte == b'\n' && quote.is_none()
        };
        let length = rest.iter().position(ends).map_or(rest.len(), |last| last + 1);
        start += length;
        Some((start, &rest[..length]))
    })
}
