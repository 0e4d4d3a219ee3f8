//! Numbers and names as people read them.

use waitaccum_ledger::EventName;

/// Three significant digits or so, in the unit that suits.
pub fn duration(micros: u64) -> String {
    let (value, unit) = match micros as f64 {
        ..1e3 => return format!("{micros} us"),
        micros @ ..1e6 => (micros / 1e3, "ms"),
        micros @ ..6e8 => (micros / 1e6, "s"),
        micros @ ..3.6e10 => (micros / 6e7, "min"),
        micros => (micros / 3.6e9, "h"),
    };
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$} {unit}")
}

pub fn milliseconds(micros: u64) -> String {
    format!("{}.{:03}", micros / 1000, micros % 1000)
}

pub fn event_label(event: &EventName) -> String {
    format!("{}:{}", event.kind, event.name)
}

/// An average number of sessions or of cores.
pub fn average(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 9.95) + usize::from((0.005..0.095).contains(&value)))
}

/// A rate or a factor. A whole number has no decimals.
pub fn amount(value: f64) -> String {
    if value < 9.95 { average(value).trim_end_matches(".0").into() } else { count(value.round() as u64) }
}

/// Of 1.
pub fn percent(part: f64) -> String {
    format!("{}%", amount(100.0 * part.min(1.0)))
}

/// In PostgreSQL's units, which are powers of 1,024.
pub fn bytes(value: f64) -> String {
    let power = (value.max(1.0).log2() as i32 / 10).min(4);
    format!("{} {}", amount(value / 1024_f64.powi(power)), ["bytes", "kB", "MB", "GB", "TB"][power as usize])
}

/// With commas between the thousands.
pub fn count(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

pub fn counted(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { "s" })
}

/// Such as `IO:DataFileRead (workers)`.
pub fn labelled_event(event: &EventName, is_workers: bool) -> String {
    let label = if event.kind == "None" { "CPU".into() } else { event_label(event) };
    if is_workers { label + " (workers)" } else { label }
}

pub fn shortened(text: String, characters: usize) -> String {
    match text.chars().nth(characters) {
        Some(_) => text.chars().take(characters - 3).chain("...".chars()).collect(),
        None => text,
    }
}

/// Users' text on one line, without anything that a terminal would obey or that reorders it.
pub fn printable(text: &str) -> String {
    let is_hidden =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace(is_hidden, "?")
}
