//! One look at a wait found one root, and the next look found another. This says when the first gave way to the second.

use std::ops::Range;

/// All are times on one clock.
#[derive(Clone, Copy, Debug)]
pub struct Handover {
    /// When the old root was last seen, and when the new one was first.
    pub last_seen: u64,
    pub now: u64,
    /// When the old root's transaction ended, if that is known.
    pub left: Option<u64>,
    /// A time before which the new one was no root: that of the start of its transaction, or of the end of its own wait.
    pub arrived: u64,
}

impl Handover {
    /// The time whose root is not known. The old root has the time before it, and the new one the time after it. It is
    /// empty unless one of the two might otherwise get more than `tolerance` that is not its own.
    pub fn gap(self, tolerance: u64) -> Range<u64> {
        let Self { last_seen, now, .. } = self;
        let between = |time: u64| (time > last_seen).then(|| time.min(now));
        let (old_until, new_from, estimate) = match (self.left.and_then(between), between(self.arrived)) {
            (Some(left), arrived) => (left, arrived.unwrap_or(left), left),
            (None, Some(arrived)) => (last_seen, arrived, arrived),
            (None, None) => (last_seen, now, last_seen.midpoint(now)),
        };
        let doubt = estimate.abs_diff(old_until).max(new_from.saturating_sub(estimate));
        if doubt <= tolerance { estimate..estimate } else { old_until..new_from }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_time_is_taken_and_a_long_doubt_is_left_to_nobody() {
        for (now, left, arrived, expected) in [
            // Two held the lock, and the older has left.
            (1050, Some(1010), 5, 1010..1010),
            (9000, Some(1010), 5, 1010..1010),
            // The next in the queue has been granted the lock.
            (1050, Some(1010), 1011, 1010..1010),
            (1050, None, 1030, 1030..1030),
            // Others may have held it in between.
            (9000, Some(1010), 8000, 1010..8000),
            (9000, None, 8000, 1000..8000),
            // Nothing tells, or only an earlier transaction's end does.
            (1050, None, 5, 1025..1025),
            (1050, Some(900), 5, 1025..1025),
            (9000, None, 5, 1000..9000),
        ] {
            let handover = Handover { last_seen: 1000, now, left, arrived };
            assert_eq!(handover.gap(80), expected, "{handover:?}");
        }
    }
}
