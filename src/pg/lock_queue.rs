//! Who stands in the way of all the waiters for one lock, from a single copy of its two lists. It is for a process that
//! is not waiting itself. It holds one partition's lock while it copies, where `pg_blocking_pids` holds all and copies more.

use pgrx::pg_sys::{LOCKTAG, TimestampTz};

use super::lock_manager::{Blocker, Obstacle, conflicting_grants, conflicting_modes, holders, waiters};
use super::proc::Proc;
use super::sys;

/// It never queues for the partition, whose holder may have been stopped.
const MOST_ATTEMPTS: usize = 20;

pub struct LockQueue {
    /// Each with its transaction, and its age once that is known.
    holders: Vec<(Blocker, u32, TimestampTz)>,
    /// Each with the mode that it wants.
    waiters: Vec<(Proc, u16)>,
}

impl LockQueue {
    /// It has room for all processes and prepared transactions, so that nothing is allocated under the partition's lock.
    pub fn new() -> Self {
        // SAFETY: the setting is fixed at the start.
        let room = Proc::all().count() + unsafe { sys::max_prepared_xacts } as usize;
        Self { holders: Vec::with_capacity(room), waiters: Vec::with_capacity(room) }
    }

    /// Calls `visit` for each process that waits for the same lock as `waiter`, with what [`Proc::obstacle`] would give and the
    /// blocker's transaction. It does nothing if `waiter` has been granted its lock, or the partition stays busy.
    pub fn examine(
        &mut self,
        waiter: Proc,
        since: impl Fn(Proc, &LOCKTAG) -> TimestampTz,
        mut visit: impl FnMut(Proc, Obstacle, u32),
    ) {
        let Some(tag) = self.copy(waiter) else { return };
        if self.holders.len() > 1 {
            self.holders.iter_mut().for_each(|(holder, _, age)| *age = since(holder.proc, &tag));
            self.holders.sort_by_key(|&(.., age)| age);
        }
        let all_held = self.holders.iter().fold(0, |modes, (holder, ..)| modes | holder.modes);
        for (position, &(waiter, mode)) in self.waiters.iter().enumerate() {
            let conflicts = conflicting_modes(&tag, mode);
            let blocks = |other: Proc, modes: u32| modes & conflicts != 0 && !waiter.shares_with(other, &tag);
            let holder = (self.holders.iter().take_while(|_| all_held & conflicts != 0))
                .find(|(holder, ..)| blocks(holder.proc, holder.modes))
                .map(|&(Blocker { proc, modes }, transaction, _)| {
                    (Blocker { proc, modes: modes & conflicts }, transaction)
                });
            let ahead = || {
                let &(proc, _) =
                    self.waiters[..position].iter().find(|&&(other, mode)| blocks(other, 1 << mode))?;
                Some((Blocker { proc, modes: 0 }, proc.leader().transaction()))
            };
            match holder.or_else(ahead) {
                _ if waiter.is_idle_on(&tag) => visit(waiter, Obstacle::None, 0),
                Some((blocker, transaction)) => visit(waiter, Obstacle::Blocker(blocker), transaction),
                None => visit(waiter, Obstacle::Unknown, 0),
            }
        }
    }

    fn copy(&mut self, waiter: Proc) -> Option<LOCKTAG> {
        let room = self.waiters.capacity();
        self.holders.clear();
        self.waiters.clear();
        for _ in 0..MOST_ATTEMPTS {
            // SAFETY: it is called under the partition's lock. Both lists have room.
            let tag = waiter.with_wanted_lock(waiter.wanted_lock()?, |lock| unsafe {
                let mut unseen = conflicting_grants(lock, -1);
                let holders = holders(lock, -1, &mut unseen, room);
                self.holders.extend(holders.map(|holder| (holder, holder.proc.leader().transaction(), 0)));
                self.waiters.extend(waiters(lock, room).map(|waiter| (waiter, waiter.wanted_mode())));
                lock.tag
            });
            if tag.is_some() {
                return tag;
            }
            std::thread::yield_now();
        }
        None
    }
}
