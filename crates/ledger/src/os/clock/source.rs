//! The clocks that there are.

/// A clock that the wait path can read without a function pointer.
pub trait Ticker {
    const IS_COUNTER: bool = false;

    fn now() -> u64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Rdtsc,
    Cntvct,
    ClockGettime,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rdtsc => "rdtsc",
            Self::Cntvct => "cntvct",
            Self::ClockGettime => "clock_gettime",
        }
    }
}
