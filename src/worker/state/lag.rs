//! Follows the volume of WAL, and how far behind its replay is.
//!
//! A standby's lag is the time for which the oldest WAL that it has not replayed has been on this server. That goes on
//! growing while a standby says nothing. `replay_lag` does not, but is finer, and so counts too whenever it changes.
//! The server goes on showing its last value for a while after the standby has caught up.

use std::time::Instant;

use foldhash::HashMap;
use pgrx::pg_sys;
use waitaccum_history::Metric;
use waitaccum_ledger::Ledger;

use super::positions::Positions;
use super::readings::Readings;
use super::sessions::Session;
use crate::pg::proc::Proc;
use crate::pg::replication::{Progress, progress, senders};

/// WAL that ends with a page may end in the middle of a record, which cannot be replayed yet. Few records are longer
/// than this.
const RECORD_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Lag {
    positions: Positions<Instant>,
    flushed: Option<u64>,
    /// By each sender's pid, its last `replay_lag`.
    reported: HashMap<u32, Option<u64>>,
}

impl Lag {
    pub fn observe(&mut self, ledger: &Ledger, now: Instant, readings: &mut Readings) {
        let (end, replayed) = match progress() {
            None => return,
            Some(Progress::Standby { received, replayed }) => (received, Some(replayed)),
            Some(Progress::Primary(flushed)) => {
                let earlier = self.flushed.replace(flushed).unwrap_or(flushed);
                readings.add(Metric::WalBytes, b"", flushed.saturating_sub(earlier));
                (flushed, None)
            }
        };
        let may_be_torn = end.is_multiple_of(pg_sys::XLOG_BLCKSZ.into());
        self.positions.add(end.saturating_sub(if may_be_torn { RECORD_BYTES } else { 0 }), now);
        let behind =
            |replayed| self.positions.passed(replayed).map_or(0, |(at, _)| (now - at).as_micros() as u64);
        replayed
            .into_iter()
            .for_each(|replayed| readings.raise(Metric::ReplicationLag, b"", behind(replayed)));
        let (earlier, mut oldest) = (std::mem::take(&mut self.reported), replayed.unwrap_or(end));
        for sender in senders() {
            let is_new = earlier.get(&sender.pid) != Some(&sender.lag);
            let lag = behind(sender.replayed).max(sender.lag.filter(|_| is_new).unwrap_or(0));
            // A PGPROC that is not in use may still have that pid.
            let mut procs = Proc::all().filter(|proc| proc.pid() == sender.pid);
            if let Some(session) = procs.find_map(|proc| Session::of(ledger, proc)) {
                // An empty subject is this server itself.
                let name = Some(session.application()).filter(|name| !name.is_empty());
                readings.raise(Metric::ReplicationLag, name.unwrap_or(b"(no name)"), lag);
            }
            self.reported.insert(sender.pid, sender.lag);
            oldest = oldest.min(sender.replayed);
        }
        // A standby that connects again may be further behind.
        self.positions.forget_before(oldest.saturating_sub(1 << 30));
    }
}
