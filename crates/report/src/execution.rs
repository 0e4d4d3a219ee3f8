//! One execution's waits, by name.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use waitaccum_ledger::{Amount, CpuTimes, EventAmounts, EventName, Profile};

use crate::units::{event_label, milliseconds};

pub type Waits = Vec<(EventName, Amount)>;

/// Longest first. Several events can share a name.
pub fn by_name(amounts: impl Iterator<Item = (u32, Amount)>, name: impl Fn(u32) -> EventName) -> Waits {
    let mut sums: BTreeMap<EventName, Amount> = BTreeMap::new();
    amounts.for_each(|(event, amount)| *sums.entry(name(event)).or_default() += amount);
    let mut waits: Waits = sums.into_iter().collect();
    waits.sort_by_key(|(_, amount)| Reverse((amount.time, amount.calls)));
    waits
}

/// An object with a member for each label.
pub fn waits_as_json(waits: impl Iterator<Item = (String, Amount)>) -> String {
    let members = waits.map(|(label, amount)| (label, json!({"calls": amount.calls, "times": amount.time})));
    Value::from(members.collect::<Map<_, _>>()).to_string()
}

/// Waits are listed longest first.
pub struct Execution {
    pub elapsed_micros: u64,
    pub not_waiting_micros: u64,
    pub waits: Waits,
    pub worker_waits: Waits,
    /// Only `EXPLAIN` measures this.
    pub cpu: Option<CpuTimes>,
}

impl Execution {
    pub fn new<const N: usize>(profile: &Profile<N>, name: impl Fn(u32) -> EventName) -> Self {
        let named = |amounts: &EventAmounts<N>| by_name(amounts.iter().copied(), &name);
        Self {
            elapsed_micros: profile.elapsed_micros,
            not_waiting_micros: profile.not_waiting_micros(),
            waits: named(&profile.waits),
            worker_waits: named(&profile.worker_waits),
            cpu: None,
        }
    }

    /// The leader's waits and the workers', each as a JSON object.
    pub fn to_json(&self) -> [String; 2] {
        [&self.waits, &self.worker_waits]
            .map(|waits| waits_as_json(waits.iter().map(|(event, amount)| (event_label(event), *amount))))
    }

    /// For the server log.
    pub fn to_line(&self) -> String {
        let list = |waits: &Waits| {
            let item = |(event, amount): &(EventName, Amount)| {
                format!("{} calls={} time={} ms", event_label(event), amount.calls, milliseconds(amount.time))
            };
            if waits.is_empty() {
                "none".into()
            } else {
                waits.iter().map(item).collect::<Vec<_>>().join(", ")
            }
        };
        let workers = if self.worker_waits.is_empty() {
            String::new()
        } else {
            format!("; worker waits: {}", list(&self.worker_waits))
        };
        format!(
            "duration: {} ms; not waiting: {} ms; waits: {}{workers}",
            milliseconds(self.elapsed_micros),
            milliseconds(self.not_waiting_micros),
            list(&self.waits)
        )
    }
}
