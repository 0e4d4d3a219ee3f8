//! The source of ticks, and their worth in microseconds.

mod counter;
mod monotonic;
mod sample;
mod source;
#[cfg_attr(target_arch = "aarch64", path = "cntvct.rs")]
#[cfg_attr(target_arch = "x86_64", path = "tsc.rs")]
mod trust;

use std::hint::black_box;

pub use counter::Counter;
pub use monotonic::Monotonic;
use sample::Sample;
pub use source::{Source, Ticker};

use crate::model::{Amount, Ticks};
use crate::sync::cold_path;

/// Why a requested source deserves a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    /// It does not exist here, and another took its place.
    Absent,
    /// It is used all the same.
    Untrustworthy(&'static str),
}

/// Picks the source for a request; `None` asks for the best that is safe.
pub fn choose(request: Option<Source>) -> (Source, Option<Concern>) {
    choose_given(request, trust::distrust)
}

fn choose_given(
    request: Option<Source>,
    distrust: impl Fn() -> Option<&'static str>,
) -> (Source, Option<Concern>) {
    let best = || if distrust().is_none() { trust::SOURCE } else { Source::ClockGettime };
    match request {
        None => (best(), None),
        Some(Source::ClockGettime) => (Source::ClockGettime, None),
        Some(trust::SOURCE) => (trust::SOURCE, distrust().map(Concern::Untrustworthy)),
        Some(_) => (best(), Some(Concern::Absent)),
    }
}

/// A source whose rate is being measured. Other start-up work can pass the time.
pub struct Calibration {
    source: Source,
    first: Sample,
}

impl Calibration {
    pub fn begin(source: Source) -> Self {
        monotonic::bind();
        Self { source, first: Sample::take() }
    }

    pub fn finish(self) -> Clock {
        match self.source {
            Source::ClockGettime => Clock::new::<Monotonic>(1000.0),
            _ => Clock::new::<Counter>(self.first.ticks_per_microsecond_since()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Clock {
    /// `None` for the processor's counter, which is not worth a call.
    read: Option<fn() -> u64>,
    /// Microseconds in a tick, as a fraction of 2⁶⁴.
    scale: u64,
}

impl Clock {
    pub fn new<T: Ticker>(ticks_per_microsecond: f64) -> Self {
        // Rounded up, so that a whole number of microseconds never reads one short.
        Self {
            read: (!T::IS_COUNTER).then_some(T::now),
            scale: (2f64.powi(64) / ticks_per_microsecond).next_up() as u64,
        }
    }

    #[inline(always)]
    pub fn now(&self) -> u64 {
        self.read.map_or_else(Counter::now, |read| {
            cold_path();
            read()
        })
    }

    pub(crate) fn is_counter(&self) -> bool {
        self.read.is_none()
    }

    #[inline(always)]
    pub fn micros(&self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.scale)) >> 64) as u64
    }

    pub fn wide_micros(&self, ticks: u128) -> u64 {
        ((ticks >> 64) as u64).saturating_mul(self.scale).saturating_add(self.micros(ticks as u64))
    }

    /// Rounds down.
    pub fn in_micros(&self, amount: Amount<Ticks>) -> Amount {
        Amount { calls: amount.calls, time: self.wide_micros(amount.time) }
    }

    /// The fewest ticks that read as `micros`.
    pub fn ticks(&self, micros: u64) -> u128 {
        (u128::from(micros) << 64).div_ceil(self.scale.into())
    }

    /// What one reading takes, in nanoseconds: the best of a few short runs.
    pub fn cost_ns(&self) -> f64 {
        const READS: u32 = 200;
        let run = || {
            let start = Monotonic::now();
            (0..READS).for_each(|_| _ = black_box(self.now()));
            Monotonic::now() - start
        };
        (0..5).map(|_| run()).min().unwrap_or(0) as f64 / f64::from(READS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_untrustworthy_counter_is_used_only_on_request() {
        let foreign = if trust::SOURCE == Source::Rdtsc { Source::Cntvct } else { Source::Rdtsc };
        let drifts = || Some("drifts");
        assert_eq!(choose_given(None, || None), (trust::SOURCE, None));
        assert_eq!(choose_given(None, drifts), (Source::ClockGettime, None));
        assert_eq!(
            choose_given(Some(trust::SOURCE), drifts),
            (trust::SOURCE, Some(Concern::Untrustworthy("drifts")))
        );
        assert_eq!(choose_given(Some(foreign), drifts), (Source::ClockGettime, Some(Concern::Absent)));
    }

    #[test]
    fn a_thousand_processes_waiting_ten_years_do_not_overflow() {
        let clock = Clock::new::<Monotonic>(3000.0);
        let micros: u64 = 1000 * 10 * 365 * 86_400 * 1_000_000;
        assert!(clock.wide_micros(u128::from(micros) * 3000).abs_diff(micros) < 1000);
        for micros in [0, 1, 999, micros] {
            assert_eq!(clock.wide_micros(clock.ticks(micros)), micros);
        }
    }
}
