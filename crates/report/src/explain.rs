//! Adds an execution's waits to the finished output of `EXPLAIN`, laid out as the server would.
//!
//! They go into the last plan, or into an item of their own if there is none. The output is in
//! the database's encoding, in which a byte below 128 is always that ASCII character.

use serde_json::Value;

use crate::execution::{Execution, Waits};
use crate::units::{event_label, milliseconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Xml,
    Yaml,
}

/// A label, and a value that is a number unless it is quoted.
type Property = (&'static str, Value);

enum Item {
    List(&'static str, Vec<Vec<Property>>),
    Single(Property),
}

/// How many bytes of `output` stay, and what follows them. Times are left out unless `timed`.
pub fn splice(output: &[u8], format: Format, execution: &Execution, timed: bool) -> (usize, String) {
    let items = items(execution, timed);
    let (kept, addition) = match format {
        Format::Text => (output, text(execution, timed)),
        Format::Json => match (output.strip_suffix(b"\n  }\n]"), output.strip_suffix(b"\n]")) {
            (Some(plan), _) => (plan, format!(",\n{}\n  }}\n]", json(&items))),
            (None, list) => {
                let comma = if list == Some(b"[") { "" } else { "," };
                (list.unwrap_or(output), format!("{comma}\n  {{\n{}\n  }}\n]", json(&items)))
            }
        },
        Format::Xml => {
            let list = output.strip_suffix(b"</explain>").unwrap_or(output);
            let plan = list.strip_suffix(b"  </Query>\n");
            let opening = if plan.is_some() { "" } else { "  <Query>\n" };
            (plan.unwrap_or(list), format!("{opening}{}  </Query>\n</explain>", xml(&items)))
        }
        Format::Yaml => {
            let last_line = output.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
            let lead = match last_line {
                [] => "- ",
                [b' ', ..] => "\n  ",
                _ => "\n- ",
            };
            (output, format!("{lead}{}", yaml(&items)))
        }
    };
    (kept.len(), addition)
}

fn text(execution: &Execution, timed: bool) -> String {
    let mut lines = String::new();
    for (title, waits) in lists(execution) {
        match (waits.is_empty(), title) {
            (true, "Waits") => lines += "Waits: none\n",
            (true, _) => {}
            (false, _) => lines += &format!("{title}:\n"),
        }
        lines += &text_of(waits, timed);
    }
    for (label, micros) in times(execution).filter(|_| timed) {
        lines += &format!("{label}: {} ms\n", milliseconds(micros));
    }
    lines
}

/// Each line ends with a newline, and is as the outermost level would have it.
pub(crate) fn list(format: Format, title: &'static str, waits: &Waits, timed: bool) -> String {
    let items = [list_item(title, waits, timed)];
    let outdent = |lines: String, by: usize| {
        lines.lines().map(|line| format!("{}\n", line.get(by..).unwrap_or(line))).collect()
    };
    match format {
        Format::Text => format!("{title}:\n{}", text_of(waits, timed)),
        Format::Json => outdent(json(&items) + ",", 4),
        Format::Xml => outdent(xml(&items), 4),
        Format::Yaml => outdent(format!("  {}", yaml(&items)), 2),
    }
}

fn text_of(waits: &Waits, timed: bool) -> String {
    joined(waits, "", |(event, amount)| {
        let time = if timed { format!(" time={} ms", milliseconds(amount.time)) } else { String::new() };
        format!("  {}: calls={}{time}\n", event_label(event), amount.calls)
    })
}

fn times(execution: &Execution) -> impl Iterator<Item = (&'static str, u64)> {
    let times = [
        ("CPU Time", execution.cpu.map(|cpu| cpu.on_core)),
        ("Run Queue Time", execution.cpu.and_then(|cpu| cpu.on_run_queue)),
        ("Not Waiting Time", Some(execution.not_waiting_micros)),
    ];
    times.into_iter().filter_map(|(label, micros)| Some((label, micros?)))
}

fn lists(execution: &Execution) -> [(&'static str, &Waits); 2] {
    [("Waits", &execution.waits), ("Worker Waits", &execution.worker_waits)]
}

fn items(execution: &Execution, timed: bool) -> Vec<Item> {
    let lists = lists(execution).map(|(title, waits)| list_item(title, waits, timed));
    lists
        .into_iter()
        .chain(times(execution).filter_map(|(label, micros)| time(label, micros, timed)).map(Item::Single))
        .collect()
}

fn time(label: &'static str, micros: u64, timed: bool) -> Option<Property> {
    timed.then(|| (label, Value::from(micros as f64 / 1000.0)))
}

fn list_item(title: &'static str, waits: &Waits, timed: bool) -> Item {
    let entries = waits.iter().map(|(event, amount)| {
        let always = [
            ("Wait Event Type", event.kind.as_str().into()),
            ("Wait Event", event.name.as_str().into()),
            ("Calls", amount.calls.into()),
        ];
        always.into_iter().chain(time("Time", amount.time, timed)).collect()
    });
    Item::List(title, entries.collect())
}

/// As JSON and YAML both write it, times with the server's three decimals.
fn scalar(value: &Value) -> String {
    value.as_f64().filter(|_| value.is_f64()).map_or_else(|| value.to_string(), |time| format!("{time:.3}"))
}

fn joined<T>(items: &[T], separator: &str, write: impl Fn(&T) -> String) -> String {
    items.iter().map(write).collect::<Vec<_>>().join(separator)
}

fn json(items: &[Item]) -> String {
    let property = |(label, value): &Property| format!("\"{label}\": {}", scalar(value));
    let entry = |entry: &Vec<Property>| {
        format!("\n      {{\n        {}\n      }}", joined(entry, ",\n        ", property))
    };
    joined(items, ",\n", |item| match item {
        Item::List(title, entries) => format!("    \"{title}\": [{}\n    ]", joined(entries, ",", entry)),
        Item::Single(single) => format!("    {}", property(single)),
    })
}

fn xml(items: &[Item]) -> String {
    let property = |indent: &str, (label, value): &Property| {
        let content = value.as_str().map_or_else(|| scalar(value), |text| maud::html!((text)).into_string());
        format!("{indent}<{0}>{content}</{0}>\n", label.replace(' ', "-"))
    };
    let entry = |entry: &Vec<Property>| {
        format!("      <Wait>\n{}      </Wait>\n", joined(entry, "", |one| property("        ", one)))
    };
    joined(items, "", |item| match item {
        Item::List(title, entries) => {
            format!("    <{0}>\n{1}    </{0}>\n", title.replace(' ', "-"), joined(entries, "", entry))
        }
        Item::Single(single) => property("    ", single),
    })
}

fn yaml(items: &[Item]) -> String {
    let property = |(label, value): &Property| format!("{label}: {}", scalar(value));
    let entry = |entry: &Vec<Property>| format!("\n    - {}", joined(entry, "\n      ", property));
    joined(items, "\n  ", |item| match item {
        Item::List(title, entries) => format!("{title}: {}", joined(entries, "", entry)),
        Item::Single(single) => property(single),
    })
}
