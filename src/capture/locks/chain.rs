//! Follows this process's lock wait to its root. Takes no lock that it would wait for, and allocates nothing.

use arrayvec::ArrayVec;
use pgrx::pg_sys::ProcWaitStatus;
use waitaccum_ledger::Ledger;

use crate::locks::root::{Link, holding_since};
use crate::pg::lock_manager::{Blocker, Obstacle};
use crate::pg::proc::Proc;

pub const LONGEST: usize = 64;

#[inline(always)]
pub fn obstacle(ledger: &Ledger, waiter: Proc) -> Obstacle {
    waiter.obstacle(|holder, tag| holding_since(ledger, holder, Some(tag)))
}

/// Returns the process that blocks `me` directly, and the link to the *root*: the end of the chain of blockers, which waits for no lock.
/// In a deadlock, or behind one, it is the first side on the chain that holds a lock.
#[inline(always)]
pub fn find(ledger: &Ledger, me: Proc) -> (Option<Proc>, Option<Link>) {
    let Obstacle::Blocker(blocker) = obstacle(ledger, me) else { return (None, None) };
    let first = Link { waiter: me, blocker };
    let (mut passed, mut last) = (ArrayVec::<Link, LONGEST>::new(), first);
    let root = loop {
        let Some(waiter) = last.blocker.proc.queued_member() else { break Some(last) };
        let entry = if waiter.leader() == me.leader() {
            Some(0)
        } else {
            passed.iter().position(|link| link.blocker.proc == last.blocker.proc)
        };
        if let Some(entry) = entry {
            break Some(first_holder(&passed[entry..], last));
        }
        match obstacle(ledger, waiter) {
            Obstacle::None => break Some(last),
            Obstacle::Blocker(blocker) if passed.try_push(last).is_ok() => last = Link { waiter, blocker },
            _ => break None,
        }
    };
    (Some(first.root()), root.filter(|link| !has_given_up(link.blocker)))
}

/// Whether it was only ahead in the queue, and has left that without the lock.
#[inline(always)]
fn has_given_up(blocker: Blocker) -> bool {
    blocker.modes == 0 && blocker.proc.wait_status() == ProcWaitStatus::PROC_WAIT_STATUS_ERROR
}

#[cold]
#[inline(never)]
fn first_holder(links: &[Link], last: Link) -> Link {
    links.iter().copied().find(|link| !link.is_only_ahead()).unwrap_or(last)
}
