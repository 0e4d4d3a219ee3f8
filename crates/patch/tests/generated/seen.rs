//! The values that handlers were given. Quick handlers are written in assembly, and so use the statics.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

pub static SEEN: [AtomicU32; 8] = [const { AtomicU32::new(0) }; 8];
pub static SEEN_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Which of them came to the full handler, as bits.
static SLOW: AtomicUsize = AtomicUsize::new(0);

pub fn note_slow(value: u32) {
    let index = SEEN_COUNT.fetch_add(1, Relaxed);
    SEEN[index].store(value, Relaxed);
    SLOW.fetch_or(1 << index, Relaxed);
}

/// Each value since the last call, and whether it came to the full handler.
pub fn take() -> Vec<(u32, bool)> {
    let slow = SLOW.swap(0, Relaxed);
    (0..SEEN_COUNT.swap(0, Relaxed))
        .map(|index| (SEEN[index].load(Relaxed), slow >> index & 1 == 1))
        .collect()
}
