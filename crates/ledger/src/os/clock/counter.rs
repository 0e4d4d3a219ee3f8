//! The processor's own counter.

use std::arch::asm;

use super::source::Ticker;

pub struct Counter;

impl Ticker for Counter {
    const IS_COUNTER: bool = true;

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn now() -> u64 {
        let (low, high): (u64, u64);
        // SAFETY: rdtsc only sets these registers. Without `nomem`, the compiler keeps it
        // in order with the stores around it.
        unsafe { asm!("rdtsc", out("rax") low, out("rdx") high, options(nostack, preserves_flags)) };
        high << 32 | low
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn now() -> u64 {
        let ticks: u64;
        // SAFETY: it only sets this register. Without `nomem`, the compiler keeps it in order with the stores around it.
        unsafe { asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
        ticks
    }
}
