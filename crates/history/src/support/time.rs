//! Stretches of time.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Periods are numbered from 1 as they are metered, whatever the wall clock does.
    /// One that was merged has a range.
    pub first: u64,
    pub last: u64,
    /// Microseconds on the wall clock.
    pub start: i64,
    pub end: i64,
}

/// Microseconds on the wall clock.
#[derive(Clone, Copy)]
pub struct Window {
    pub since: i64,
    pub until: i64,
}

impl Window {
    pub const ALL: Self = Self { since: i64::MIN, until: i64::MAX };

    /// A period that only touches an edge does not.
    pub fn overlaps(self, span: Span) -> bool {
        span.end > self.since && span.start < self.until
    }

    /// The same for an event. An instant belongs to the window that begins with it.
    pub fn holds(self, (start, end): (i64, i64)) -> bool {
        (end > self.since || start == self.since) && start < self.until
    }
}
