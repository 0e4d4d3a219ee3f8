//! A [`Measure`] is stored in ordinary rows, as a pseudo-event in the phase `Untracked`. These names are part of format version 3.

use waitaccum_ledger::{Counters, DurationRange, EventName, Measure, NamedKey, Phase};

/// With the name of its type of wait.
pub type NamedMeasure = Measure<String>;

const WORK: &str = "Work";
const ERRORS: &str = "Error";
/// Its events are the number of a [`DurationRange`], perhaps followed by a space and a type of wait.
const DURATIONS: &str = "Took";
const OTHER: &str = "Other";

/// In the order of [`Counters::ALL`].
const COUNTERS: [&str; 5] = ["Hit", "Read", "Temp", "WAL", "JIT"];
const OTHERS: [(NamedMeasure, &str); 4] = [
    (Measure::Longest, "Longest"),
    (Measure::PlanStarts, "Starts"),
    (Measure::FirstStart, "First"),
    (Measure::LastStart, "Last"),
];

/// `wait_type` gives the name of a type of wait.
pub fn measure_name(measure: Measure, wait_type: impl FnOnce(u8) -> String) -> EventName {
    let other = |index: usize| (OTHER, OTHERS[index].1.into());
    let (kind, name) = match measure {
        Measure::Work(counters) => (WORK, COUNTERS[counters as usize].into()),
        Measure::Errors(sqlstate) => (ERRORS, String::from_utf8_lossy(&sqlstate).into()),
        Measure::Durations(range) => (DURATIONS, range.0.to_string()),
        Measure::Waited(range, kind) => (DURATIONS, format!("{} {}", range.0, wait_type(kind))),
        Measure::Longest => other(0),
        Measure::PlanStarts => other(1),
        Measure::FirstStart => other(2),
        Measure::LastStart => other(3),
    };
    EventName { kind: kind.into(), name }
}

pub(crate) fn measure_of(NamedKey { phase, event, .. }: &NamedKey) -> Option<NamedMeasure> {
    let (name, range) = (event.name.as_str(), |number: &str| number.parse().ok().map(DurationRange));
    match event.kind.as_str() {
        _ if *phase != Phase::Untracked => None,
        WORK => {
            COUNTERS.iter().position(|&known| known == name).map(|index| Measure::Work(Counters::ALL[index]))
        }
        ERRORS => name.as_bytes().try_into().ok().map(Measure::Errors),
        DURATIONS => match name.split_once(' ') {
            Some((number, kind)) => Some(Measure::Waited(range(number)?, kind.into())),
            None => range(name).map(Measure::Durations),
        },
        OTHER => OTHERS.into_iter().find(|&(_, known)| known == name).map(|(measure, _)| measure),
        _ => None,
    }
}

/// The key of a row whose time says for how much of its period measures were recorded. Earlier releases recorded none.
pub fn measured_key() -> NamedKey {
    let event = EventName { kind: OTHER.into(), name: "Measured".into() };
    NamedKey { process_type: String::new(), phase: Phase::Untracked, event }
}
