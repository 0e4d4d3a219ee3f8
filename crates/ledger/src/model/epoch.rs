//! The times between resets.

/// The time from one reset to the next. It is identified by the tick at which it began, and a bit that alternates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Epoch(pub u64);

impl Epoch {
    pub fn start(self) -> u64 {
        self.0 >> 1
    }

    pub fn next(self, now: u64) -> Self {
        Self(now.max(self.start() + 1) << 1 | (!self.0 & 1))
    }
}

/// A value kept twice. A reset clears the copy that is out of use and then switches to
/// it, so that no addition is cut in half by the reset or lands on the wrong side of it.
#[derive(Default)]
pub(crate) struct DoubleBuffered<T>([T; 2]);

impl<T> DoubleBuffered<T> {
    /// Consecutive epochs alternate between the two.
    pub fn of(&self, epoch: Epoch) -> &T {
        &self.0[(epoch.0 & 1) as usize]
    }
}
