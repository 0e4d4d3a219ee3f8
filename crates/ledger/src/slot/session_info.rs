//! What a session publishes about itself, for the sessions that it blocks: above all, the statements of its transaction.
//!
//! Only the owner writes. The statements are single words, and a reader checks their count before and after.

use crate::model::{Identity, Statement};
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Own, Relaxed, Release, bump, sized};

/// This many of a transaction's first statements are kept, and this many of its last.
const ENDS: usize = sized(8, 1);
pub const LISTED: usize = 2 * ENDS;

#[derive(Default)]
#[repr(C)]
pub struct SessionInfo {
    /// The id of the client's present or last statement, and how many statements its transaction has had.
    latest: AtomicU64,
    count: AtomicU32,
    /// One more than the encoding's number, or 0.
    text_encoding: AtomicU32,
    /// The text ids of the statements before the latest.
    earlier: Array<AtomicU64, LISTED>,
    /// The latest statement's variant in the high half. The low half repeats that of its id, so that a reader
    /// never pairs the variant with another id.
    variant: AtomicU64,
    text: AtomicU64,
    status: AtomicU64,
    /// One more than the position of a client's address in the application's name, or 0.
    address_start: AtomicU32,
    /// How many transactions the slot's owners have ended, and when the last ended, in ticks.
    ended: AtomicU64,
    ended_at: AtomicU64,
}

impl SessionInfo {
    /// Adds the client's next statement. Its transaction has had `before` others.
    #[inline(always)]
    pub(crate) fn add<const HAS_VARIANTS: bool>(&self, id: Identity, before: u32) {
        if before != 0 {
            self.earlier[position_of(before - 1)].store(self.latest_text_id::<HAS_VARIANTS>(), Release);
        }
        self.rename::<HAS_VARIANTS>(id);
        self.count.store(before.wrapping_add(1), Release);
    }

    /// For the owner. Without `HAS_VARIANTS`, no statement may ever have one.
    #[inline(always)]
    pub fn latest_text_id<const HAS_VARIANTS: bool>(&self) -> u64 {
        if HAS_VARIANTS { self.latest().text_id() } else { self.latest.own() }
    }

    #[inline(always)]
    pub(crate) fn rename<const HAS_VARIANTS: bool>(&self, id: Identity) {
        if HAS_VARIANTS {
            self.variant.store(u64::from(id.variant) << 32 | u64::from(id.queryid as u32), Relaxed);
        }
        self.latest.store(id.queryid, Release);
    }

    pub(crate) fn clear(&self) {
        self.count.store(0, Relaxed);
        self.rename::<true>(Identity::NONE);
        self.set_text(0);
        self.set_status(0);
        self.set_address_start(None);
        self.set_text_encoding(None);
    }

    /// The hash of the latest statement's text, for as long as that has no id.
    pub fn set_text(&self, text: u64) {
        self.text.store(text, Relaxed);
    }

    /// The client's present or last statement, and if that has no id perhaps the hash of its text.
    #[inline(always)]
    pub fn statement(&self) -> (Identity, u64) {
        (self.latest(), self.text.load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn latest(&self) -> Identity {
        let (queryid, word) = (self.latest.load(Acquire), self.variant.load(Relaxed));
        Identity { queryid, variant: if word as u32 == queryid as u32 { (word >> 32) as u32 } else { 0 } }
    }

    /// The variant of the top-level statement of `running`, which this session or one of its parallel workers runs.
    #[inline(always)]
    pub fn top_variant(&self, running: &Statement) -> u32 {
        match self.latest() {
            _ if !running.nested => running.variant,
            Identity { queryid, variant } if queryid == running.top_queryid => variant,
            _ => 0,
        }
    }

    /// Copies the text ids of the present or last transaction, in order, to the start of a list of zeros, and returns
    /// their number. If they keep changing, the list stays all zeros.
    #[inline(always)]
    pub fn copy_statements(&self, ids: &mut [u64; LISTED]) -> usize {
        for _ in 0..3 {
            let count = self.count.load(Acquire);
            let Some(last) = (count as usize).min(LISTED).checked_sub(1) else { break };
            let skipped = count.saturating_sub(LISTED as u32);
            for (number, id) in (0..).zip(&mut ids[..last]) {
                *id = self.earlier[position_of(if number < ENDS as u32 { number } else { number + skipped })]
                    .load(Acquire);
            }
            ids[last] = match self.statement() {
                (Identity { queryid: 0, .. }, text) => text,
                (id, _) => id.text_id(),
            };
            if self.count.load(Acquire) == count {
                return last + 1;
            }
            *ids = [0; LISTED];
        }
        0
    }

    /// The address of the process's entry for `pg_stat_activity`.
    #[inline]
    pub fn set_status(&self, address: usize) {
        self.status.store(address as u64, Release);
    }

    #[inline]
    pub fn status(&self) -> usize {
        self.status.load(Acquire) as usize
    }

    /// Where the client's address begins that a pooler has appended to the application's name.
    #[inline]
    pub fn set_address_start(&self, position: Option<usize>) {
        self.address_start.store(position.map_or(0, |position| position as u32 + 1), Relaxed);
    }

    /// If there is none, the position is beyond any name.
    #[inline(always)]
    pub fn address_start(&self) -> usize {
        self.address_start.load(Relaxed).wrapping_sub(1) as usize
    }

    /// The encoding of the query string that the server reports. `None` if the string must not be kept after a crash.
    pub fn set_text_encoding(&self, encoding: Option<u8>) {
        self.text_encoding.store(encoding.map_or(0, |number| u32::from(number) + 1), Relaxed);
    }

    pub fn text_encoding(&self) -> Option<u8> {
        self.text_encoding.load(Relaxed).checked_sub(1)?.try_into().ok()
    }

    #[inline(always)]
    pub(crate) fn end_transaction(&self, at: u64) {
        self.ended_at.store(at, Release);
        bump(&self.ended, 1);
    }

    /// A number for the present transaction, or between transactions for the next.
    #[inline(always)]
    pub fn transaction_number(&self) -> u32 {
        self.ended.load(Acquire) as u32
    }

    /// When the transaction with that number ended. `None` if it goes on, or if a later one has ended too.
    pub fn end_of(&self, number: u32) -> Option<u64> {
        let is_last = || self.transaction_number() == number.wrapping_add(1);
        is_last().then(|| self.ended_at.load(Acquire)).filter(|_| is_last())
    }
}

#[inline(always)]
fn position_of(number: u32) -> usize {
    number as usize % ENDS + if (number as usize) < ENDS { 0 } else { ENDS }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_lists_its_first_eight_statements_and_its_last_eight() {
        let info = SessionInfo::default();
        for length in [40, 0, 1, 8, 9, 16, 17, 3] {
            let all: Vec<u64> = (100..100 + length).collect();
            info.clear();
            (0..).zip(&all).for_each(|(before, &id)| info.add::<false>(Identity::plain(id), before));
            let is_kept = |&id: &u64| id < 108 || id + 8 >= 100 + length;
            let mut ids = [0; LISTED];
            info.copy_statements(&mut ids);
            assert!(
                ids.into_iter().take_while(|&id| id != 0).eq(all.into_iter().filter(is_kept)),
                "{length}"
            );
        }
    }

    #[test]
    fn the_list_has_text_ids_and_the_latest_statement_keeps_its_query_id() {
        let (info, all) = (SessionInfo::default(), [7, 0, 8].map(|variant| Identity { queryid: 5, variant }));
        (0..).zip(all).for_each(|(before, id)| info.add::<true>(id, before));
        let mut ids = [0; LISTED];
        info.copy_statements(&mut ids);
        assert_eq!((&ids[..3], info.statement().0), (&all.map(Identity::text_id)[..], all[2]));
    }
}
