//! Finished waits by duration.

use crate::sync::{Array, AtomicU64, sized};

const BUCKETS: usize = sized(32, 2);
/// No wait below this lands beyond the last bucket's lower bound.
pub(crate) const BOUNDED_MICROS: u64 = 1 << 30;

pub type Histogram = [u64; BUCKETS];
pub(crate) type Buckets = Array<AtomicU64, BUCKETS>;

/// Bucket 0 is below one microsecond, and each further one is twice as wide as the last.
#[inline]
pub(crate) fn bucket_of(micros: u64) -> usize {
    ((micros << 1 | 1).ilog2() as usize).min(BUCKETS - 1)
}

/// [`bucket_of`] in fewer instructions, for waits up to [`BOUNDED_MICROS`].
#[inline(always)]
pub(crate) fn bounded_bucket_of(micros: u64) -> usize {
    ((micros as u32) << 1 | 1).ilog2() as usize % BUCKETS
}

/// In microseconds. The last bucket has no upper bound.
pub fn bucket_bounds(bucket: usize) -> (u64, Option<u64>) {
    (1 << bucket >> 1, (bucket + 1 < BUCKETS).then_some(1 << bucket))
}
