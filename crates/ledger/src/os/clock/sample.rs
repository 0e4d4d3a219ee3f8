//! Measuring the rate of the processor's counter.

use std::time::Duration;

use super::counter::Counter;
use super::monotonic::Monotonic;
use super::source::Ticker;

/// Both clocks at one moment.
pub(super) struct Sample {
    pub ticks: u64,
    pub nanos: u64,
}

impl Sample {
    pub fn take() -> Self {
        let attempt = |_| {
            let (before, nanos, after) = (Counter::now(), Monotonic::now(), Counter::now());
            (after.wrapping_sub(before), Self { ticks: before.midpoint(after), nanos })
        };
        // The tightest bracket is one that no interrupt fell into.
        (0..16).map(attempt).min_by_key(|&(width, _)| width).expect("there were attempts").1
    }

    /// Good to a few parts in a million.
    pub fn ticks_per_microsecond_since(&self) -> f64 {
        const BASELINE: Duration = Duration::from_millis(10);
        std::thread::sleep(BASELINE.saturating_sub(Duration::from_nanos(Monotonic::now() - self.nanos)));
        let last = Self::take();
        last.ticks.wrapping_sub(self.ticks) as f64 * 1000.0 / (last.nanos - self.nanos) as f64
    }
}
