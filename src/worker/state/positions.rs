//! Remembers when a growing number, such as a position in the WAL, had which value.

use std::collections::VecDeque;

/// When there are more, every second one is dropped.
const MOST: usize = 4096;

/// Each value that was seen, with the time at which it was first seen.
pub struct Positions<Time>(VecDeque<(u64, Time)>);

impl<Time> Default for Positions<Time> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<Time: Copy> Positions<Time> {
    pub fn add(&mut self, position: u64, now: Time) {
        if self.0.back().is_none_or(|&(last, _)| position > last) {
            self.0.push_back((position, now));
        }
        if self.0.len() > MOST {
            // The two oldest tell when the laggard was passed.
            let mut indexes = 0..;
            self.0.retain(|_| indexes.next().is_some_and(|index| index < 2 || index % 2 == 0));
        }
    }

    /// When it was first seen beyond `position`, and whether it had been seen before it got there.
    pub fn passed(&self, position: u64) -> Option<(Time, bool)> {
        let index = self.0.partition_point(|&(seen, _)| seen <= position);
        self.0.get(index).map(|&(_, time)| (time, index != 0))
    }

    /// Nobody will ask about anything before `position` again.
    pub fn forget_before(&mut self, position: u64) {
        self.0.drain(..self.0.partition_point(|&(seen, _)| seen <= position).saturating_sub(1));
    }
}
