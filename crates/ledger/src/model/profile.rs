//! What one execution of a statement waited for.

use std::ops::Deref;

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use super::amount::Amount;
use super::key::EventKey;
use crate::sync::sized;

/// Events that a profile tells apart by default. The lightest of more are added up as one unknown event.
pub(crate) const PROFILE_EVENTS: usize = sized(40, 2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EventAmounts<const N: usize = PROFILE_EVENTS>(ArrayVec<(u32, Amount), N>);

impl<const N: usize> EventAmounts<N> {
    pub fn add(&mut self, event: u32, amount: Amount) {
        let is_named = |&(known, _): &(u32, Amount)| known != EventKey::OVERFLOW.event;
        if let Some((_, sum)) = self.0.iter_mut().find(|(known, _)| *known == event) {
            return *sum += amount;
        }
        let mut entry = (event, amount);
        if !is_named(&entry) || self.iter().copied().filter(is_named).count() < N - 1 {
            return self.0.try_push(entry).unwrap_or_default();
        }
        let lightest =
            self.0.iter_mut().filter(|entry| is_named(entry)).min_by_key(|(_, amount)| amount.time);
        if let Some(lightest) = lightest.filter(|(_, lightest)| lightest.time < amount.time) {
            std::mem::swap(lightest, &mut entry);
        }
        self.add(EventKey::OVERFLOW.event, entry.1);
    }

    pub fn micros(&self) -> u64 {
        self.iter().map(|(_, amount)| amount.time).sum()
    }

    fn since(&self, earlier: &Self) -> Self {
        let growth = self.iter().map(|&(event, amount)| {
            let before = earlier.iter().find(|&&(known, _)| known == event);
            (event, before.map_or(amount, |&(_, before)| amount.saturating_sub(before)))
        });
        Self(growth.filter(|(_, amount)| amount.calls != 0).collect())
    }
}

impl<const N: usize> Deref for EventAmounts<N> {
    type Target = [(u32, Amount)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile<const N: usize = PROFILE_EVENTS> {
    /// Time in active phases, waiting or not.
    pub elapsed_micros: u64,
    pub waits: EventAmounts<N>,
    pub worker_waits: EventAmounts<N>,
}

impl<const N: usize> Profile<N> {
    /// Adds another part of the same execution.
    pub fn absorb(&mut self, other: &Self) {
        self.elapsed_micros += other.elapsed_micros;
        other.waits.iter().for_each(|&(event, amount)| self.waits.add(event, amount));
        other.worker_waits.iter().for_each(|&(event, amount)| self.worker_waits.add(event, amount));
    }

    pub fn waited_micros(&self) -> u64 {
        self.waits.micros() + self.worker_waits.micros()
    }

    pub fn not_waiting_micros(&self) -> u64 {
        self.elapsed_micros.saturating_sub(self.waits.micros())
    }

    /// What was added after `earlier` was taken of the same statement.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            elapsed_micros: self.elapsed_micros.saturating_sub(earlier.elapsed_micros),
            waits: self.waits.since(&earlier.waits),
            worker_waits: self.worker_waits.since(&earlier.worker_waits),
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_heaviest_events_keep_their_names_and_nothing_is_lost() {
        let mut amounts = EventAmounts::<3>::default();
        [(1, 5), (2, 70), (3, 1), (4, 900), (2, 10)]
            .into_iter()
            .for_each(|(event, micros)| amounts.add(event, Amount { calls: 1, time: micros }));
        let kept: Vec<_> =
            amounts.iter().map(|&(event, amount)| (event, amount.calls, amount.time)).collect();
        assert_eq!(kept, [(4, 1, 900), (2, 2, 80), (EventKey::OVERFLOW.event, 2, 6)]);
    }
}
