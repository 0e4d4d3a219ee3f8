//! Observes the state of the server, for `pg_waitaccum_metrics()`.
//!
//! What sessions count (connects, refusals, overflows) and what the kernel counts is exact. What is a level, such as
//! the number of connections, is read from shared memory a few times a second. `sessions.rs` reads the processes,
//! `horizon.rs` finds who holds back vacuum, `lag.rs` follows replication, and `kernel.rs` reads CPU times. All add to
//! `readings.rs`.

mod horizon;
mod kernel;
mod lag;
mod owners;
mod positions;
mod readings;
mod sessions;

use std::time::{Duration, Instant};

use pgrx::pg_sys;
use waitaccum_history::{Metric, Sums};
use waitaccum_ledger::Ledger;

use self::horizon::Horizon;
use self::kernel::Kernel;
use self::lag::Lag;
use self::readings::Readings;
use crate::pg::time::now;
use crate::queues::{Counted, Queues, SentCount};

/// The least time between two looks at the levels, unless the period is about to be written.
const PAUSE: Duration = Duration::from_millis(200);

pub struct State {
    ledger: Ledger<'static>,
    queues: &'static Queues,
    readings: Readings,
    observed: Instant,
    horizon: Horizon,
    lag: Lag,
    kernel: Kernel,
}

impl State {
    /// What has happened so far belongs to no period.
    pub fn new(ledger: Ledger<'static>, queues: &'static Queues) -> Self {
        queues.counts.drain(|_| {});
        let (readings, horizon, lag) = Default::default();
        Self { ledger, queues, readings, observed: Instant::now(), horizon, lag, kernel: Kernel::read() }
    }

    /// Returns how many counts were dropped.
    pub fn observe(&mut self, is_thorough: bool) -> u64 {
        let readings = &mut self.readings;
        let dropped = self.queues.counts.drain(|message| {
            let Ok(SentCount { counted, application }) = postcard::from_bytes(message) else { return };
            let metric = match counted {
                Counted::Connect => Metric::Connects,
                Counted::Refusal => Metric::Refused,
                Counted::RefusalByOwnLimit => Metric::RefusedByOwnLimit,
                Counted::SubxactOverflow => Metric::SubxactOverflows,
            };
            readings.add(metric, application, 1);
        });
        if is_thorough || self.observed.elapsed() >= PAUSE {
            let earlier = std::mem::replace(&mut self.observed, Instant::now());
            sessions::count(&self.ledger, self.observed - earlier, readings);
            self.horizon.observe(&self.ledger, now(), readings);
            self.lag.observe(&self.ledger, self.observed, readings);
        }
        if is_thorough {
            // SAFETY: a plain variable, read on the process's only thread.
            readings.raise(Metric::MaxConnections, b"", unsafe { pg_sys::MaxConnections } as u64);
            self.kernel.observe(readings);
        }
        dropped
    }

    /// Adds what has been observed since the last call to each of `all`.
    pub fn move_to(&mut self, all: &mut [&mut Sums]) {
        self.readings.take(|row| all.iter_mut().for_each(|sums| sums.add(row)));
    }

    pub fn begin_period(&mut self) {
        self.readings = Readings::default();
    }
}
