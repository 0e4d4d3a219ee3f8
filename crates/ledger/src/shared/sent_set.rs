//! Remembers which texts and names any process has sent to the history worker, so that each is sent once.
//! It is a cache: what it forgets is merely sent again.

use crate::model::mix;
use crate::sync::{Array, AtomicU64, Relaxed, sized};

/// Of four entries each. A real application has tens of thousands of texts and origins.
const SETS: usize = sized(16_384, 1);

#[derive(Default)]
pub struct SentSet {
    generation: AtomicU64,
    sets: Array<[AtomicU64; 4], SETS>,
}

impl SentSet {
    /// Calls `send` unless that has succeeded for `key` before. Takes no lock and allocates nothing.
    pub fn send_once<const N: usize>(&self, key: [u64; N], send: impl FnOnce() -> bool) {
        let start = self.generation.load(Relaxed);
        let hash = key.into_iter().fold(start, |hash, word| mix(hash.rotate_left(29) ^ word) | 1);
        let set = &self.sets[(hash >> 40) as usize % SETS];
        if set.iter().all(|way| way.load(Relaxed) != hash) && send() {
            // The oldest drops out.
            set.iter().fold(hash, |newer, way| way.swap(newer, Relaxed));
        }
    }

    pub fn forget_all(&self) {
        self.generation.fetch_add(1, Relaxed);
    }
}
