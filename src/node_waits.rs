//! A table of waits by plan node that needs no lock and no allocation, so that a wait can add to it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use waitaccum_ledger::Amount;

const NODE_BITS: u32 = 18;
const EVENT_BITS: u32 = 24;

/// All zeros is a free one.
pub struct Entry {
    key: AtomicU64,
    calls: AtomicU64,
    ticks: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct NodeWait {
    /// The pid of the process that explains.
    pub owner: u32,
    pub node: u32,
    pub event: u32,
}

impl NodeWait {
    /// An event has a class of one byte and an id of two.
    fn pack(self) -> Option<u64> {
        let event = self.event >> 24 << 16 | self.event & 0xffff;
        (self.node >> NODE_BITS == 0).then(|| {
            (u64::from(self.owner) << NODE_BITS | u64::from(self.node)) << EVENT_BITS | u64::from(event)
        })
    }

    fn unpack(key: u64) -> Self {
        let (owner, node) =
            ((key >> (NODE_BITS + EVENT_BITS)) as u32, (key >> EVENT_BITS) as u32 & ((1 << NODE_BITS) - 1));
        Self { owner, node, event: (key as u32 >> 16) << 24 | key as u32 & 0xffff }
    }
}

/// The amount's time is in ticks. False if there is no room.
pub fn add(table: &[Entry], wait: NodeWait, amount: Amount) -> bool {
    let Some(key) = wait.pack() else { return false };
    let (before, from_home) =
        table.split_at((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % table.len());
    let reserve = |entry: &&Entry| {
        entry.key.compare_exchange(0, key, AcqRel, Acquire).map_or_else(|held| held == key, |_| true)
    };
    let entry = from_home.iter().chain(before).find(reserve);
    entry
        .inspect(|entry| {
            entry.calls.fetch_add(amount.calls, Relaxed);
            entry.ticks.fetch_add(amount.time, Relaxed);
        })
        .is_some()
}

/// Removes those of `owner`, to which nobody may be adding. A wait can come twice.
pub fn take(table: &[Entry], owner: u32) -> impl Iterator<Item = (NodeWait, Amount)> {
    table.iter().filter_map(move |entry| {
        let wait = Some(entry.key.load(Acquire))
            .filter(|&key| key != 0)
            .map(NodeWait::unpack)
            .filter(|wait| wait.owner == owner)?;
        let amount = Amount { calls: entry.calls.swap(0, Relaxed), time: entry.ticks.swap(0, Relaxed) };
        entry.key.store(0, Release);
        Some((wait, amount))
    })
}
