//! Turns causes into findings: crashes first, and then by time lost. One that came back is told once.

use std::ops::Range;

use super::evidence::{Evidence, More, overlap};
use crate::document::Finding;
use crate::prose::Prose;
use crate::units::counted;
use crate::words::Words;

pub const MOST_FINDINGS: usize = 5;
/// So that a line of SQL fits the text report, which never cuts it.
const QUERY_WIDTH: usize = 93;
const MOST_PIDS: usize = 3;

/// Evidence, and the other times that it was there.
struct Trouble {
    heaviest: Evidence,
    /// Of all times together.
    weight: f64,
    times: Vec<Range<i64>>,
    /// Since when another time is going on, and in which processes.
    later: Option<(i64, Vec<u32>)>,
}

pub fn findings(words: &Words, mut causes: Vec<Evidence>, slack: i64) -> Vec<Finding> {
    causes.sort_by(|one, other| other.weight().total_cmp(&one.weight()));
    let mut troubles: Vec<Trouble> = Vec::new();
    for cause in causes {
        let is_like = |known: &&mut Trouble| {
            (known.heaviest.kind, &known.heaviest.identity) == (cause.kind, &cause.identity)
        };
        match troubles.iter_mut().find(is_like) {
            Some(known) if overlap(&known.heaviest.time, &cause.time).abs() <= slack => {
                known.continue_with(cause)
            }
            Some(known) if known.times.iter().any(|time| overlap(time, &cause.time) >= -slack) => {}
            Some(known) => {
                known.weight += cause.weight();
                known.later =
                    known.later.take().or(cause.is_going_on.then_some((cause.time.start, cause.pids)));
                known.times.push(cause.time);
            }
            None => troubles.push(Trouble {
                weight: cause.weight(),
                times: vec![cause.time.clone()],
                heaviest: cause,
                later: None,
            }),
        }
    }
    troubles.sort_by(|one, other| other.weight.total_cmp(&one.weight));
    troubles.into_iter().take(MOST_FINDINGS).map(|trouble| finding(words, trouble)).collect()
}

impl Trouble {
    /// For evidence of the time just before or just after its own.
    fn continue_with(&mut self, other: Evidence) {
        let heaviest = &mut self.heaviest;
        self.weight += other.weight();
        heaviest.lost += other.lost;
        heaviest.time = heaviest.time.start.min(other.time.start)..heaviest.time.end.max(other.time.end);
        self.times[0] = heaviest.time.clone();
        if other.is_going_on {
            (heaviest.is_going_on, heaviest.pids) = (true, other.pids);
        }
    }
}

fn finding(words: &Words, Trouble { heaviest, times, later, .. }: Trouble) -> Finding {
    let sessions = (heaviest.sessions() * 100.0).round() / 100.0;
    let Evidence { kind, time, is_going_on, text, advice, mut culprit, pids, more, .. } = heaviest;
    let repeats = match times.len() as u64 - 1 {
        0 => String::new(),
        others if words.digest.is_partial => format!(" (and at least {})", counted(others, "other time")),
        others => format!(" (and {})", counted(others, "other time")),
    };
    let present = match later {
        _ if is_going_on => format!(", and still going on{}", in_processes(&pids)),
        Some((since, pids)) => {
            format!(", and going on again since {}{}", words.clock(since, true), in_processes(&pids))
        }
        None => String::new(),
    };
    if let (true, &[pid]) = (is_going_on, &pids[..]) {
        culprit.pid.get_or_insert(pid);
    }
    let [since, until] = words.bounds(&time);
    Finding {
        kind,
        text: Prose::new(&format!("{}{repeats}{present}: {text}", words.dated_span(&time))),
        sessions,
        query: sql(words, more, &time),
        since,
        until,
        advice: Prose::new(&advice),
        culprit,
        time,
    }
}

/// Such as ` (pid 4711)`, or nothing.
fn in_processes(pids: &[u32]) -> String {
    let listed = Vec::from_iter(pids.iter().take(MOST_PIDS).map(u32::to_string)).join(", ");
    match pids.len() {
        0 => String::new(),
        1 => format!(" (pid {listed})"),
        2..=MOST_PIDS => format!(" (pids {listed})"),
        all => format!(" (pids {listed} and {} more)", all - MOST_PIDS),
    }
}

fn sql(words: &Words, More { function, arguments, condition, since }: More, time: &Range<i64>) -> String {
    let arguments = if arguments.is_empty() { arguments } else { format!(",\n  {arguments}") };
    let condition = condition.map(|condition| format!("\n  WHERE {condition}")).unwrap_or_default();
    let call = format!("SELECT * FROM {}.pg_waitaccum_{function}(", words.digest.request.schema);
    // It must include a mark at the very end.
    let [since, until] =
        words.bounds(&(since.unwrap_or(time.start).min(time.start)..time.end.max(time.start + 1)));
    let window = format!("'{since}', '{until}'");
    let separator = if call.len() + window.len() + ");".len() > QUERY_WIDTH { "\n  " } else { "" };
    format!("{call}{separator}{window}{arguments}){condition};")
}
