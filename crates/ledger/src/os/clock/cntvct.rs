//! Whether to trust aarch64's virtual counter.

use super::source::Source;

pub const SOURCE: Source = Source::Cntvct;

/// The architecture promises one steady counter for all cores. Where a chip breaks that,
/// the kernel traps each read and mends it, which shows as a slow clock.
pub fn distrust() -> Option<&'static str> {
    None
}
