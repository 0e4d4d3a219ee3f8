//! Finds the other side of a deadlock, while that is still waiting for this process.

use pgrx::pg_sys;
use waitaccum_ledger::Ledger;

use super::{begin, chain};
use crate::locks::record::{LockRecord, LockWaitRecord};
use crate::locks::root::{self, Link};
use crate::pg::compat::holds_lock;
use crate::pg::lock_manager::{Blocker, Obstacle, bits, conflicting_modes};
use crate::pg::proc::Proc;

/// Call this just before the server checks for a deadlock. If the chain leads back to this process, it makes the next
/// side the record's root, and returns the number of sides. Otherwise it returns 0.
#[cold]
#[inline(never)]
pub fn describe_partner(ledger: &Ledger, me: Proc, record: &mut LockWaitRecord) -> u8 {
    let step = |waiter: Proc| match chain::obstacle(ledger, waiter) {
        Obstacle::Blocker(blocker) => Some(Link { waiter, blocker }),
        _ => None,
    };
    let (mut first, mut partner, mut others) = (None, None, 0);
    for link in
        std::iter::successors(step(me), |link| step(link.blocker.proc.queued_member()?)).take(chain::LONGEST)
    {
        if link.root() == me.leader() {
            let Some((first, partner)) = first.zip(partner.or(first)) else { break };
            describe(ledger, me, first, partner, record);
            return 1 + others.max(1);
        }
        let held = Some(link).filter(|link| !link.is_only_ahead());
        (first, partner, others) =
            (first.or(Some(link)), partner.or(held), others + u8::from(held.is_some()));
    }
    0
}

/// Two holders that both want a stronger lock are a deadlock at once, and the second never sleeps. For that one, this fills
/// in the lock and the root. False if there is no such other holder.
#[cold]
#[inline(never)]
pub fn describe_immediate(ledger: &Ledger, me: Proc, record: &mut LockWaitRecord) -> bool {
    let is_blocked_by_me = |proc: Proc, tag: &_| {
        let conflicts = conflicting_modes(tag, proc.wanted_mode());
        (1..=pg_sys::AccessExclusiveLock)
            .any(|mode| conflicts >> mode & 1 != 0 && holds_lock(tag, mode as i32))
    };
    let upgrading = Proc::all().filter(|&proc| proc != me && proc.modes_held_while_waiting() != 0);
    let mut blocked =
        upgrading.filter_map(|proc| Some((proc, proc.wanted().filter(|tag| is_blocked_by_me(proc, tag))?)));
    // If they wait for different locks, nothing tells which this process has asked for.
    let Some((proc, tag)) =
        blocked.next().filter(|(_, tag)| blocked.all(|(_, other)| bits(&other) == bits(tag)))
    else {
        return false;
    };
    let link = Link { waiter: me, blocker: Blocker { proc, modes: proc.modes_held_while_waiting() } };
    (record.lock, record.mode) = (LockRecord::of_tag(&tag), 0);
    describe(ledger, me, link, link, record);
    true
}

fn describe(ledger: &Ledger, me: Proc, first: Link, partner: Link, record: &mut LockWaitRecord) {
    (record.blocker_pid, record.has_details) = (first.root().pid(), 0);
    let waiter = partner.blocker.proc.queued_member();
    let published =
        waiter.and_then(|waiter| root::published_lock(waiter, &LockRecord::of_tag(&waiter.wanted()?)));
    root::describe(ledger, partner, &mut record.root);
    begin::add_details(ledger, me, partner, record);
    // Readers take the last of these for the statement that waits. One that is being parsed is listed only once its wait is published.
    if published.is_none() {
        record.root.statement_count = 0;
    }
}
