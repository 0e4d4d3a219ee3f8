//! Deadlocks, and the waits that they explain. Nobody in a deadlock is its culprit, so those waits are in no pile-up.

use std::io;
use std::ops::Range;

use waitaccum_history::{Event, LockWait, Outcome, Root, try_collect};

use super::pile_ups::Waiting;

const MOST_SIDES: usize = 5;

pub struct Deadlock<'a> {
    /// The wait that the server has ended.
    pub victim: &'a LockWait,
    /// Whom that was waiting for then.
    pub partner: Option<&'a Root>,
    /// The waits of that one and of the further sides, if they were long enough to be kept and lead back to the victim.
    pub others: Vec<&'a LockWait>,
}

pub struct Deadlocks<'a> {
    /// In the order of their ends.
    pub all: Vec<Deadlock<'a>>,
    /// The starts and the ends of the waiting that they explain.
    explained: Vec<(i64, i64)>,
}

impl<'a> Deadlocks<'a> {
    /// `admitted` are the parts of `waits` that the filter admits.
    pub fn new(waits: &'a [LockWait], admitted: &[Waiting<'a>]) -> io::Result<Self> {
        let mut victims =
            try_collect(admitted.iter().map(|it| it.wait).filter(|wait| wait.outcome == Outcome::Deadlock))?;
        victims.dedup_by(|one, other| std::ptr::eq(*one, *other));
        victims.sort_unstable_by_key(|victim| victim.times().1);
        let mut by_process = try_collect(waits.iter().take_while(|_| !victims.is_empty()))?;
        by_process.sort_unstable_by_key(|wait| (wait.pid, wait.started_at));
        let all = try_collect(victims.into_iter().map(|victim| {
            let (partner, end) = (victim.parts.last().and_then(|part| part.root.as_ref()), victim.times().1);
            // The victim's wait ends only after the others have been in the deadlock for a while.
            let during = victim.started_at.midpoint(end);
            let wait_of = |root: &Root| {
                let earlier = &by_process
                    [..by_process.partition_point(|wait| (wait.pid, wait.started_at) <= (root.pid, end))];
                earlier
                    .last()
                    .copied()
                    .filter(|wait| wait.pid == root.pid && wait.pid != victim.pid && wait.times().1 >= during)
            };
            let next = |&wait: &&'a LockWait| {
                let part =
                    wait.parts.iter().find(|part| wait.times_of(part).1 >= during).or(wait.parts.last());
                wait_of(part?.root.as_ref()?)
            };
            let mut others: Vec<_> = std::iter::successors(partner.and_then(wait_of), next)
                .take(usize::from(victim.deadlock_sides).clamp(2, MOST_SIDES) - 1)
                .collect();
            // A side's wait may have been too short to keep. Then this has found an earlier one, which leads elsewhere.
            let is_behind_victim = |wait: &&LockWait| wait.roots().any(|root| root.pid == victim.pid);
            if others.len() < MOST_SIDES - 1 && !others.last().is_some_and(is_behind_victim) {
                others.clear();
            }
            Deadlock { victim, partner, others }
        }))?;
        let mut deadlocks = Self { all, explained: Vec::new() };
        deadlocks.explained =
            try_collect(admitted.iter().filter(|&&it| deadlocks.explain(it)).map(|it| it.times()))?;
        Ok(deadlocks)
    }

    /// Whether it is the wait of one side of a deadlock, or was mostly spent behind one.
    pub fn explain(&self, Waiting { wait, part }: Waiting) -> bool {
        /// A deadlock is found this long after the end of a part that it explains, at most.
        const REACH: i64 = 60_000_000;
        let (start, end) = wait.times_of(part);
        let later = &self.all[self.all.partition_point(|deadlock| deadlock.victim.times().1 < start)..];
        let mut nearby =
            later.iter().take_while(|deadlock| deadlock.victim.times().1 <= end.saturating_add(REACH));
        let is_in = |Deadlock { victim, partner, others }: &Deadlock| {
            let (from, until) = victim.times();
            let mut sides = others
                .iter()
                .map(|other| other.pid)
                .chain(partner.map(|partner| partner.pid))
                .chain([victim.pid]);
            let is_behind = part.root.as_ref().is_some_and(|root| sides.any(|pid| pid == root.pid));
            is_behind
                && (others.iter().any(|&other| std::ptr::eq(other, wait))
                    || (until.min(end) - from.max(start)) * 2 >= end - start)
        };
        wait.outcome == Outcome::Deadlock || nearby.any(is_in)
    }

    /// How much waiting they explain in that time.
    pub fn micros_within(&self, time: &Range<i64>) -> u64 {
        self.explained
            .iter()
            .map(|&(start, end)| (end.min(time.end) - start.max(time.start)).max(0) as u64)
            .sum()
    }
}
