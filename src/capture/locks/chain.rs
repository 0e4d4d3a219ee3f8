//! Follows this process's lock wait to its root. Takes no lock that it would wait for, and allocates nothing.

use arrayvec::ArrayVec;
use waitaccum_ledger::Ledger;

use crate::locks::root::{Link, holding_since};
use crate::pg::lock_manager::Obstacle;
use crate::pg::proc::Proc;

pub const LONGEST: usize = 64;

#[inline(always)]
pub fn obstacle(ledger: &Ledger, waiter: Proc) -> Obstacle {
    waiter.obstacle(|holder, tag| holding_since(ledger, holder, Some(tag)))
}

/// Returns the process that blocks `me` directly, and the link to the *root*: the end of the chain of blockers, which waits for no lock.
/// In a deadlock that is the blocker, and behind one it is the first of its members.
#[inline(always)]
pub fn find(ledger: &Ledger, me: Proc) -> (Option<Proc>, Option<Link>) {
    let Obstacle::Blocker(blocker) = obstacle(ledger, me) else { return (None, None) };
    let first = Link { waiter: me, blocker };
    let (mut passed, mut last) = (ArrayVec::<Link, LONGEST>::new(), first);
    let root = loop {
        let Some(waiter) = last.blocker.proc.queued_member() else { break Some(last) };
        if waiter.leader() == me.leader() {
            break Some(first);
        }
        if let Some(&entry) = passed.iter().find(|link| link.blocker.proc == last.blocker.proc) {
            break Some(entry);
        }
        match obstacle(ledger, waiter) {
            Obstacle::None => break Some(last),
            Obstacle::Blocker(blocker) if passed.try_push(last).is_ok() => last = Link { waiter, blocker },
            _ => break None,
        }
    };
    (Some(first.root()), root)
}
