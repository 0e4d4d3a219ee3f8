//! The course of one lock wait: who was its root, and when. Times are in ticks.

use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

use waitaccum_history::{LockWait, Outcome, Part, RootId};
use waitaccum_ledger::Ledger;

use super::record::{LockWaitRecord, RootRecord, UNKNOWN};
use super::sighting::{Sighting, wait_in_words};

/// A wait remembers this many of its earlier roots, and its record in history has this many.
const MOST_REMEMBERED: usize = 16;
const MOST_KEPT: usize = 4;

/// What one look has found.
#[derive(Clone, Default)]
pub struct View {
    pub blocker_pid: Option<u32>,
    pub root: Option<Rc<Sighting>>,
}

impl View {
    pub fn in_record(record: &LockWaitRecord) -> Self {
        let blocker_pid = (record.blocker_pid != UNKNOWN).then_some(record.blocker_pid);
        Self { blocker_pid, root: Sighting::in_record(record).map(Rc::new) }
    }

    pub fn id(&self) -> Option<RootId> {
        self.root.as_deref().map(Sighting::id)
    }

    pub fn root_record(&self) -> &RootRecord {
        self.root.as_ref().map_or(&RootRecord::UNKNOWN, |sighting| &sighting.root)
    }

    pub fn has_same_root(&self, later: &Self) -> bool {
        let (before, now) = (self.root_record(), later.root_record());
        // A root loses the marks of its transaction just before it releases its locks.
        let is_ending = now.transaction == 0;
        // Its entry of `pg_stat_activity` was being changed.
        let is_blurred =
            now.state == UNKNOWN && (now.transaction == before.transaction || before.held_since != 0);
        self.id() == later.id() || before.pid == now.pid && (is_ending || is_blurred)
    }
}

/// Time for which a wait has had one root.
#[derive(Clone)]
pub struct Share {
    pub during: Range<u64>,
    pub ticks: u64,
    pub view: View,
}

#[derive(Clone)]
pub struct Course {
    pub record: LockWaitRecord,
    /// When its present root was last seen.
    pub seen_at: u64,
    /// Since when it has had that root.
    from: u64,
    /// The latest view of that root, and since when it has been so.
    latest: (View, u64),
    /// The view that has lasted longest, and for how long. A root that was idle for an hour is not described by its `COMMIT`.
    typical: (View, u64),
    /// One for each earlier root, in the order of their ends.
    earlier: Vec<Share>,
}

impl Course {
    pub fn new(record: LockWaitRecord) -> Self {
        let (view, start) = (View::in_record(&record), record.start_ticks);
        Self {
            record,
            seen_at: start,
            from: start,
            latest: (view.clone(), start),
            typical: (view, 0),
            earlier: Vec::new(),
        }
    }

    pub fn latest(&self) -> &View {
        &self.latest.0
    }

    /// Whether it has had no known root so far.
    pub fn is_blank(&self) -> bool {
        self.earlier.is_empty() && self.latest().root.is_none()
    }

    /// For a view of the present root.
    pub fn confirm(&mut self, view: View, now: u64) {
        self.seen_at = now;
        let (Some(new), Some(latest), Some(typical)) =
            (&view.root, &self.latest.0.root, &self.typical.0.root)
        else {
            return;
        };
        if new.id() != latest.id() {
            return;
        }
        let is_unchanged = view.blocker_pid == self.latest.0.blocker_pid
            && (Rc::ptr_eq(new, latest) || new.root == latest.root);
        // What the waiter has found lacks the details, and a command's locks are noted only when it ends.
        if !typical.has_details
            || typical.details.taker == 0
                && new.details.taker != 0
                && typical.details.lock == new.details.lock
        {
            self.typical.0.root = Some(if typical.root == new.root {
                new.clone()
            } else {
                Rc::new(Sighting { root: typical.root, ..**new })
            });
        }
        self.latest = (view, if is_unchanged { self.latest.1 } else { now });
        let lasted = now.saturating_sub(self.latest.1);
        if lasted > self.typical.1 {
            self.typical = (self.latest.0.clone(), lasted);
        }
    }

    /// The present root's time up to `until`, and whether this is its first share of the wait.
    pub fn present(&self, until: u64) -> (Share, bool) {
        let (during, id) = (self.from..until.max(self.from), self.latest().id());
        let share = Share { ticks: during.end - during.start, during, view: self.typical.0.clone() };
        (share, self.earlier.iter().all(|earlier| earlier.view.id() != id))
    }

    /// Ends the present root's time at `at`, and begins that of `view`.
    pub fn hand_over(&mut self, at: u64, view: View, now: u64) {
        let (mut share, _) = self.present(at);
        self.from = share.during.end;
        if let Some(position) = self.earlier.iter().position(|earlier| earlier.view.id() == share.view.id()) {
            let Share { during, ticks, view } = self.earlier.remove(position);
            share = Share {
                during: during.start..share.during.end,
                ticks: ticks + share.ticks,
                view: if ticks > share.ticks { view } else { share.view },
            };
        }
        if self.earlier.len() == MOST_REMEMBERED {
            let lightest = (0..MOST_REMEMBERED).min_by_key(|&position| self.earlier[position].ticks);
            self.earlier.remove(lightest.unwrap_or(0));
        }
        self.earlier.push(share);
        (self.seen_at, self.latest, self.typical) = (now, (view.clone(), now), (view, 0));
    }

    /// As if it ended at `until`. The last root is described by `last`, if that is given.
    pub fn in_words(&self, ledger: Ledger, outcome: Outcome, until: u64, last: Option<&View>) -> LockWait {
        let mut ended = self.clone();
        ended.hand_over(until, View::default(), until);
        let micros = |ticks: u64| ledger.clock.micros(ticks);
        let elapsed = |tick: u64| micros(tick.saturating_sub(self.record.start_ticks));
        let (shares, final_one) = (&ended.earlier, ended.earlier.len() - 1);
        let mut kept: Vec<usize> = (0..final_one).collect();
        kept.sort_by_key(|&position| Reverse(shares[position].ticks));
        // Beside the costliest, one that was brief is of no interest.
        let is_long = |position: usize| micros(shares[position].ticks) >= self.record.threshold;
        kept = (0..)
            .zip(kept)
            .take_while(|&(rank, position)| rank == 0 || rank < MOST_KEPT - 1 && is_long(position))
            .map(|(_, position)| position)
            .collect();
        kept.retain(|&position| shares[position].ticks != 0);
        kept.sort_unstable();
        let parts = kept.into_iter().chain([final_one]).map(|position| {
            let Share { during, ticks, view } = &shares[position];
            let view = last.filter(|_| position == final_one).unwrap_or(view);
            Part {
                during: (elapsed(during.start), elapsed(during.end)),
                micros: micros(*ticks),
                blocker_pid: view.blocker_pid,
                root: view.root.as_ref().map(|sighting| sighting.in_words(ledger)),
            }
        });
        wait_in_words(&self.record, outcome, elapsed(until), parts.collect())
    }
}
