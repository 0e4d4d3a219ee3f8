//! The CPU time of a period. It is stored in ordinary rows, as pseudo-events in the phase `Untracked`, which no real
//! wait in history has.

use std::collections::BTreeMap;

use waitaccum_ledger::{Amount, CpuTimes, EventName, NamedKey, Phase};

use crate::periods::segment::{Period, Segment};

/// The names of the pseudo-events, whose type is `None`. The time of `Cores` is the number of cores times the period's
/// length.
pub const ON_CORE: &str = "OnCore";
pub const ON_RUN_QUEUE: &str = "OnRunQueue";
const CORES: &str = "Cores";
pub const POSTMASTER: &str = "postmaster";

#[derive(Default)]
pub struct Cpu<'a> {
    pub by_kind: BTreeMap<&'a str, CpuTimes>,
    pub core_micros: u64,
}

pub fn cores_key() -> NamedKey {
    key("", CORES)
}

pub fn key(process_type: &str, event: &str) -> NamedKey {
    let event = EventName { kind: "None".into(), name: event.into() };
    NamedKey { process_type: process_type.into(), phase: Phase::Untracked, event }
}

impl<'a> Cpu<'a> {
    pub fn of(segment: &'a Segment, period: &Period) -> Self {
        let mut cpu = Self::default();
        period.totals().for_each(|(key, amount)| cpu.add(&segment.activity(key).key, amount));
        cpu
    }

    /// Ignores a key that is not one of the pseudo-events.
    pub fn add(&mut self, key: &'a NamedKey, amount: Amount) {
        if key.phase != Phase::Untracked {
            return;
        }
        match key.event.name.as_str() {
            ON_CORE => self.by_kind.entry(&key.process_type).or_default().on_core += amount.time,
            ON_RUN_QUEUE => {
                *self.by_kind.entry(&key.process_type).or_default().on_run_queue.get_or_insert(0) +=
                    amount.time
            }
            CORES => self.core_micros += amount.time,
            _ => {}
        }
    }
}
