//! What only the kernel counts: the postmaster's CPU time, and the time that was withheld from the server.

use pgrx::pg_sys;
use waitaccum_history::Metric;
use waitaccum_history::cpu::{ON_CORE, ON_RUN_QUEUE, POSTMASTER, key};
use waitaccum_ledger::{CpuTimes, MachineTimes, throttled_micros};

use super::readings::Readings;

/// The totals as they were last read.
pub struct Kernel {
    postmaster: Option<CpuTimes>,
    throttled: Vec<u64>,
    machine: MachineTimes,
}

impl Kernel {
    pub fn read() -> Self {
        // SAFETY: a plain variable, read on the process's only thread.
        let pid = unsafe { pg_sys::PostmasterPid } as u32;
        Self {
            postmaster: CpuTimes::of(pid),
            throttled: throttled_micros(pid),
            machine: MachineTimes::of(pid),
        }
    }

    pub fn observe(&mut self, readings: &mut Readings) {
        let earlier = std::mem::replace(self, Self::read());
        if let Some(times) = self.postmaster.zip(earlier.postmaster).map(|(now, earlier)| now.since(earlier))
        {
            for (event, micros) in [(ON_CORE, Some(times.on_core)), (ON_RUN_QUEUE, times.on_run_queue)] {
                micros.into_iter().for_each(|micros| readings.add_cpu(key(POSTMASTER, event), micros));
            }
        }
        // Nested groups are often throttled at the same time, so their times must not be added up.
        let growths =
            self.throttled.iter().zip(&earlier.throttled).map(|(now, then)| now.saturating_sub(*then));
        let throttled = growths.max().filter(|_| self.throttled.len() == earlier.throttled.len());
        let growth = |of: fn(MachineTimes) -> Option<u64>| {
            Some(of(self.machine)?.saturating_sub(of(earlier.machine)?))
        };
        let (stolen, idle) = (growth(|times| times.stolen), growth(|times| times.idle));
        for (metric, micros) in
            [(Metric::Throttled, throttled), (Metric::Stolen, stolen), (Metric::IdleCores, idle)]
        {
            micros.into_iter().for_each(|micros| readings.add(metric, b"", micros));
        }
    }
}
