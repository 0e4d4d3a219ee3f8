//! The last slow statements, in a ring buffer.
//!
//! A writer takes the next *ticket* from a counter, and writes the entry at `ticket % ENTRIES`. The entry's `state` is twice its
//! latest ticket, plus one while it is being written. A writer that finds `state` odd takes another ticket, and a reader checks
//! `state` before and after it reads. So nobody waits.

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use crate::model::{Epoch, Origin, Profile};
use crate::sync::{Acquire, Array, AtomicU64, Relaxed, Release, fence, sized};

const ENTRIES: usize = sized(1000, 1);
pub const QUERY_BYTES: usize = 1024;
/// Holds the longest encoding of a [`SlowStatement`].
const WORDS: usize = sized(416, 1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlowStatement {
    pub ended_at: i64,
    pub pid: u32,
    /// The current role, who may see the row.
    pub userid: u32,
    /// The role that logged in, who may see `query`.
    pub login_userid: u32,
    pub dbid: u32,
    pub queryid: u64,
    pub variant: u32,
    pub origin: Origin,
    /// Of `query` and `application_name`.
    pub encoding: i32,
    pub query: Option<ArrayVec<u8, QUERY_BYTES>>,
    pub application_name: ArrayVec<u8, 64>,
    pub sqlstate: Option<[u8; 5]>,
    pub profile: Profile,
}

#[derive(Default)]
struct Entry {
    state: AtomicU64,
    epoch: AtomicU64,
    words: Array<AtomicU64, WORDS>,
}

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct SlowRing {
    tickets: AtomicU64,
    entries: Array<Entry, ENTRIES>,
}

impl SlowRing {
    pub fn add(&self, statement: &SlowStatement, epoch: Epoch) {
        let mut bytes = [0; WORDS * 8];
        let Ok(length) = postcard::to_slice(statement, &mut bytes).map(|used| used.len()) else { return };
        let reserve = |_| {
            let ticket = self.tickets.fetch_add(1, Relaxed) + 1;
            let entry = &self.entries[ticket as usize % ENTRIES];
            let is_free = |state: u64| state & 1 == 0 && state < 2 * ticket;
            let taken =
                entry.state.fetch_update(Acquire, Relaxed, |state| is_free(state).then_some(2 * ticket + 1));
            taken.is_ok().then_some((ticket, entry))
        };
        let Some((ticket, entry)) = (0..ENTRIES).find_map(reserve) else { return };
        fence(Release);
        entry.epoch.store(epoch.0, Relaxed);
        for (word, chunk) in entry.words.iter().zip(bytes.as_chunks().0).take(length.div_ceil(8)) {
            word.store(u64::from_le_bytes(*chunk), Relaxed);
        }
        entry.state.store(2 * ticket, Release);
    }

    pub fn statements(&self, epoch: Epoch) -> impl Iterator<Item = SlowStatement> {
        let newest = self.tickets.load(Relaxed);
        (newest.saturating_sub(ENTRIES as u64) + 1..=newest).filter_map(move |ticket| {
            let entry = &self.entries[ticket as usize % ENTRIES];
            (entry.state.load(Acquire) == 2 * ticket && entry.epoch.load(Relaxed) == epoch.0).then_some(())?;
            let words = entry.words.each_ref().map(|word| word.load(Relaxed).to_le_bytes());
            fence(Acquire);
            (entry.state.load(Relaxed) == 2 * ticket).then_some(())?;
            postcard::from_bytes(words.as_flattened()).ok()
        })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::model::Amount;

    #[test]
    fn the_largest_statement_fits_and_the_last_thousand_are_kept() {
        // SAFETY: it consists of atomic integers, for which zero is valid. It is too big for a thread's stack.
        let ring = unsafe { Box::<SlowRing>::new_zeroed().assume_init() };
        let mut profile = Profile { elapsed_micros: u64::MAX, ..Profile::default() };
        for event in (0..100).map(|index| u32::MAX - index) {
            profile.waits.add(event, Amount { calls: u64::MAX, time: u64::MAX });
        }
        profile.worker_waits = profile.waits.clone();
        let largest = |pid| SlowStatement {
            ended_at: i64::MIN,
            pid: u32::MAX - pid,
            userid: u32::MAX,
            login_userid: u32::MAX,
            dbid: u32::MAX,
            queryid: u64::MAX,
            variant: u32::MAX,
            origin: Origin(u64::MAX),
            encoding: i32::MIN,
            query: Some([255; 1024].into()),
            application_name: [255; 64].into(),
            sqlstate: Some([255; 5]),
            profile: profile.clone(),
        };
        (0..1200).for_each(|pid| ring.add(&largest(pid), Epoch::default()));
        assert!(ring.statements(Epoch::default()).eq((200..1200).map(largest)));
    }
}
