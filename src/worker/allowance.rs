//! Bounds the CPU time that readers can make the worker spend, with a token bucket.

use std::time::{Duration, Instant};

/// The share of a core that readers may use.
const SHARE: f64 = 0.02;
/// The size of the bucket, in seconds of CPU time. A reader who comes now and then is answered at once.
const BURST: f64 = 0.1;

pub struct Allowance {
    /// In seconds. It is negative after an answer that took more than there was.
    left: f64,
    as_of: Instant,
}

impl Allowance {
    pub fn full() -> Self {
        Self { left: BURST, as_of: Instant::now() }
    }

    pub fn spend(&mut self, time: Duration) {
        *self = Self { left: self.left_now() - time.as_secs_f64(), as_of: Instant::now() };
    }

    /// How long it will be until something can be spent. `None` if it can now.
    pub fn rest(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(-self.left_now() / SHARE).ok()
    }

    fn left_now(&self) -> f64 {
        (self.left + self.as_of.elapsed().as_secs_f64() * SHARE).min(BURST)
    }
}

/// What this process has used so far.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only fills its last argument.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
