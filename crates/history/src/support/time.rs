//! Ranges of time: the span of a period, and the window that a reader asks for.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The range of period numbers. Periods are numbered from 1 in the order of recording, even if the wall clock is
    /// set back. `first` and `last` differ only if several periods were merged.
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

    /// A period that only touches an edge of the window does not overlap it.
    pub fn overlaps(self, span: Span) -> bool {
        span.end > self.since && span.start < self.until
    }

    /// Whether an event overlaps the window. An event of zero length belongs to the window that begins at that instant.
    pub fn holds(self, (start, end): (i64, i64)) -> bool {
        (end > self.since || start == self.since) && start < self.until
    }
}
