//! Counts the connections of each application, by their state.

use std::time::Duration;

use foldhash::HashMap;
use pgrx::pg_sys::{BackendState, BackendType, TimestampTz};
use waitaccum_history::{Metric, Name};
use waitaccum_ledger::Ledger;
use waitaccum_text::without_client_address;

use super::readings::Readings;
use crate::locks::record::{ApplicationName, application};
use crate::pg::proc::Proc;
use crate::pg::status::with_status;

/// A process's row in `pg_stat_activity`.
pub struct Session {
    /// Without an address that a pooler has added.
    name: Name,
    state: BackendState::Type,
    pub kind: BackendType::Type,
    /// 0 outside a transaction.
    pub xact_start: TimestampTz,
}

impl Session {
    /// `None` if the PGPROC has no process, or one that has not logged in yet.
    pub fn of(ledger: &Ledger, proc: Proc) -> Option<Self> {
        let (_, session) = (proc.pid() != 0).then(|| ledger.session(proc.index()))??;
        // SAFETY: see `with_status`. The name has room for that many bytes.
        let mut found = with_status(session, proc, |status| unsafe {
            Self {
                name: application(&(*status).st_appname.cast::<ApplicationName>().read()),
                state: (*status).st_state,
                kind: (*status).st_backendType,
                xact_start: (*status).st_xact_start_timestamp,
            }
        })?;
        found.name.bytes.truncate(without_client_address(&found.name.bytes).len());
        Some(found)
    }

    pub fn application(&self) -> &[u8] {
        &self.name.bytes
    }
}

/// Takes the present numbers for those of the time that has `elapsed` since the last call.
pub fn count(ledger: &Ledger, elapsed: Duration, readings: &mut Readings) {
    const METRICS: [Metric; 3] = [Metric::Connections, Metric::Idle, Metric::IdleInTransaction];
    let (micros, mut counts) = (elapsed.as_micros() as u64, HashMap::<Name, [u64; 3]>::default());
    let sessions = Proc::all().filter_map(|proc| Session::of(ledger, proc));
    for session in sessions.filter(|session| session.kind == BackendType::B_BACKEND) {
        let [all, idle, in_transaction] = counts.entry(session.name).or_default();
        *all += 1;
        match session.state {
            BackendState::STATE_IDLE => *idle += 1,
            BackendState::STATE_IDLEINTRANSACTION | BackendState::STATE_IDLEINTRANSACTION_ABORTED => {
                *in_transaction += 1
            }
            _ => {}
        }
    }
    let mut counts = Vec::from_iter(counts);
    // If there are too many names, those with the most connections are kept.
    counts.sort_unstable_by_key(|&(_, [all, ..])| std::cmp::Reverse(all));
    readings.add(Metric::Observed, b"", micros);
    for (name, counts) in counts {
        for (metric, count) in METRICS.into_iter().zip(counts).filter(|&(_, count)| count != 0) {
            readings.add(metric, &name.bytes, count * micros);
        }
    }
}
