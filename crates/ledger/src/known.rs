//! Remembers, for all processes, what one of them has sent to history. It may forget, which only has that sent again.

use crate::key::mix;
use crate::sync::{Array, AtomicU64, Relaxed, sized};

const SETS: usize = sized(4096, 1);

#[derive(Default)]
pub struct Known {
    generation: AtomicU64,
    sets: Array<[AtomicU64; 4], SETS>,
}

impl Known {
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
