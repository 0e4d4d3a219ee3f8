//! Shares out each row's growth among its origins and causes.
//!
//! Each of those claims what the breakdown has had for it and what slots hold for it now, less what it has been
//! given. A row and its parts are not read at one instant, so growth that nothing claims waits for the next look.

use std::collections::{BTreeMap, TryReserveError};

use crate::amount::{Amount, Ticks};
use crate::key::{Cause, Detail, Key, Origin, Statement};
use crate::ledger::Ledger;

/// A writer that is held up in mid-update hides its parts. They are remembered for so many looks.
const MOST_ABSENCES: u8 = 3;
/// Rounding, and readers' clocks, leave a row this far ahead of its parts.
const SLACK_MICROS: u64 = 10;

pub(crate) type Row = (Statement, Key);

/// Some of a row's total.
pub(crate) struct Part {
    pub row: Row,
    pub detail: Detail,
    pub total: Amount<Ticks>,
    /// It has left its slot, and will not be seen again.
    pub is_settled: bool,
}

struct Share {
    row: Row,
    detail: Detail,
    settled: Amount<Ticks>,
    in_slots: Amount<Ticks>,
    given: Amount,
    absences: u8,
}

impl Share {
    fn new(row: Row, detail: Detail) -> Self {
        let (settled, in_slots, given) = Default::default();
        Self { row, detail, settled, in_slots, given, absences: 0 }
    }

    fn total(&self, ledger: &Ledger) -> Amount {
        let mut total = self.settled;
        total += self.in_slots;
        ledger.amount(total)
    }
}

#[derive(Default)]
pub(crate) struct Shares {
    /// In the order of their rows.
    shares: Vec<Share>,
    /// What nothing claimed at the last look, and at this one.
    unclaimed: [BTreeMap<Row, Amount>; 2],
    /// The breakdown has lost amounts, so there is no point in waiting for them.
    has_lost: bool,
}

impl Shares {
    /// For a row that has been evicted.
    pub fn forget(&mut self, row: Row) {
        for share in self.of(row) {
            (share.settled, share.in_slots, share.given) = Default::default();
        }
    }

    /// Begins a look. `moved` was given before it reached its row.
    pub fn take_in(
        &mut self,
        ledger: &Ledger,
        parts: Vec<Part>,
        moved: Vec<(Row, Detail, Amount)>,
        has_lost: bool,
    ) -> Result<(), TryReserveError> {
        self.shares.retain_mut(|share| {
            let (total, was_in_slots) = (share.total(ledger), !std::mem::take(&mut share.in_slots).is_zero());
            let is_even = is_slack(total.beyond(share.given)) && is_slack(share.given.beyond(total));
            share.absences += 1;
            was_in_slots || !is_even && share.absences <= MOST_ABSENCES
        });
        self.shares.try_reserve(parts.len() + moved.len())?;
        self.shares.extend(parts.into_iter().map(
            |Part { row, detail, total, is_settled }| match is_settled {
                true => Share { settled: total, ..Share::new(row, detail) },
                false => Share { in_slots: total, ..Share::new(row, detail) },
            },
        ));
        self.shares
            .extend(moved.into_iter().map(|(row, detail, given)| Share { given, ..Share::new(row, detail) }));
        self.shares.sort_unstable_by_key(|share| (share.row, share.detail));
        self.shares.dedup_by(|next, kept| {
            let is_same = (next.row, next.detail) == (kept.row, kept.detail);
            if is_same {
                kept.settled += next.settled;
                kept.in_slots += next.in_slots;
                kept.given += next.given;
                kept.absences = kept.absences.min(next.absences);
            }
            is_same
        });
        if has_lost {
            self.shares.iter_mut().for_each(|share| share.given = share.given.up_to(share.total(ledger)));
        }
        (self.unclaimed, self.has_lost) =
            ([std::mem::take(&mut self.unclaimed[1]), BTreeMap::new()], has_lost);
        Ok(())
    }

    /// Meets all claims with nothing, where the growth has been reported otherwise.
    pub fn waive(&mut self, ledger: &Ledger) {
        self.shares.iter_mut().for_each(|share| share.given = share.total(ledger));
    }

    /// Gives how much of `growth` it has passed on.
    pub fn share_out(
        &mut self,
        ledger: &Ledger,
        row: Row,
        growth: Amount,
        mut add: impl FnMut(Detail, Amount),
    ) -> Amount {
        let (mut left, shares) = (growth, self.of(row));
        let mut give = |share: &mut Share, amount: Amount| {
            share.given += amount;
            if !amount.is_zero() {
                add(share.detail, amount);
            }
        };
        // The oldest claims go first. Under load the newest are ahead of the row, and an old one would be forgotten.
        for absences in (0..=MOST_ABSENCES).rev() {
            for share in shares.iter_mut().filter(|share| share.absences == absences) {
                let amount = share.total(ledger).beyond(share.given).up_to(left);
                left = left.beyond(amount);
                give(share, amount);
            }
        }
        let is_rounding = is_slack(left.beyond(Amount { calls: 0, time: shares.len() as u64 }));
        if let (true, Some(heaviest)) = (is_rounding, shares.iter_mut().max_by_key(|share| share.given.time))
        {
            give(heaviest, std::mem::take(&mut left));
        }
        if left.is_zero() {
            return growth;
        }
        // Under load there is always something new to wait for, and the claims that were met are the older ones.
        let earlier = self.unclaimed[0].get(&row).copied().unwrap_or_default();
        let overdue = if left == growth { earlier.up_to(left) } else { Amount::default() };
        let folded = if self.has_lost { left } else { overdue };
        if !folded.is_zero() {
            add((Origin::FOLDED, Cause::NONE), folded);
        }
        let held = left.beyond(folded);
        if !held.is_zero() {
            self.unclaimed[1].insert(row, held);
        }
        growth.beyond(held)
    }

    pub fn is_holding_back(&self) -> bool {
        !self.unclaimed[1].is_empty()
    }

    pub fn details(&self) -> impl Iterator<Item = (Statement, Detail)> {
        self.shares.iter().map(|share| (share.row.0, share.detail))
    }

    fn of(&mut self, row: Row) -> &mut [Share] {
        let first = self.shares.partition_point(|share| share.row < row);
        let count = self.shares[first..].iter().take_while(|share| share.row == row).count();
        &mut self.shares[first..][..count]
    }
}

fn is_slack(amount: Amount) -> bool {
    amount.calls == 0 && amount.time <= SLACK_MICROS
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::clock::{Clock, Monotonic};
    use crate::ledger::Capacity;

    /// One look at a row, which finds a wait of `claimant`'s. Gives the origin of each wait that is passed on.
    fn look(shares: &mut Shares, claimant: Option<u64>, growth: u64, has_lost: bool) -> Vec<Origin> {
        let ledger =
            Ledger::leaked(Capacity { slots: 1, statement_rows: 1 }, Clock::new::<Monotonic>(1000.0));
        let (row, total, mut given) = ((Statement::NONE, Key::OVERFLOW), Amount::of_ticks(1, 0), Vec::new());
        let part =
            claimant.map(|id| Part { row, detail: (Origin(id), Cause::NONE), total, is_settled: true });
        shares.take_in(&ledger, part.into_iter().collect(), Vec::new(), has_lost).unwrap();
        shares.share_out(&ledger, row, Amount { calls: growth, time: 0 }, |(origin, _), amount| {
            given.extend((0..amount.calls).map(|_| origin))
        });
        given
    }

    #[test]
    fn no_claim_is_lost_while_a_row_lags_behind_its_parts() {
        let mut shares = Shares::default();
        assert_eq!(look(&mut shares, Some(20), 0, false), []);
        // Each look finds a new origin, which sorts before the others, and the growth for the one before.
        for id in (10..20).rev() {
            assert_eq!(look(&mut shares, Some(id), 1, false), [Origin(id + 1)]);
        }
    }

    #[test]
    fn a_loss_that_an_early_claim_has_hidden_is_held_back_for_one_look() {
        let mut shares = Shares::default();
        // The row has the lost wait, and not yet the claimed one.
        assert_eq!(look(&mut shares, Some(10), 1, true), [Origin(10)]);
        assert_eq!(look(&mut shares, Some(11), 2, false), [Origin(11)]);
        assert!(shares.is_holding_back());
        assert_eq!(look(&mut shares, None, 1, false), [Origin::FOLDED]);
        assert!(!shares.is_holding_back());
    }
}
