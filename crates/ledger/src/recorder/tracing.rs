//! What a recorder knows of its trace.

use std::cell::Cell;

use crate::shared::{Change, Context, Ring};
use crate::slot::Slot;

#[derive(Default)]
pub(super) struct Tracing<'memory> {
    pub ring: Cell<Option<&'memory Ring>>,
    pub context: Cell<Context>,
    /// The ticket with which the trace began.
    pub first: Cell<u64>,
    /// For a parallel worker, the pid of its leader.
    pub leader: Cell<u32>,
}

impl Tracing<'_> {
    pub fn is_on(&self) -> bool {
        self.ring.get().is_some()
    }

    /// Notes that a wait for `event` has just begun, or with 0 that one has ended.
    #[inline(always)]
    pub fn note(&self, slot: &Slot, event: u32) {
        if let Some(ring) = self.ring.get() {
            ring.add(
                #[inline(always)]
                || Change { tick: slot.since(), event, context: self.context.get() },
            );
        }
    }

    /// This process's changes in the ring, the latest first.
    pub fn own_changes(&self) -> impl Iterator<Item = (u64, Change)> {
        let changes = self.ring.get().into_iter().flat_map(|ring| ring.changes(self.first.get()));
        changes.filter(|(_, change)| change.context.pid() == self.context.get().pid())
    }

    pub fn rewrite(&self, ticket: u64, change: Change) {
        self.ring.get().into_iter().for_each(|ring| ring.write(ticket, || change));
    }
}
