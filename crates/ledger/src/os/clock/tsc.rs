//! Whether to trust x86's time-stamp counter.

use std::arch::x86_64::__cpuid;

use super::sample::Sample;
use super::source::Source;
use crate::os::helper::in_helper_process;

pub const SOURCE: Source = Source::Rdtsc;

/// Why differences between two readings might not be elapsed time.
pub fn distrust() -> Option<&'static str> {
    const POWER_MANAGEMENT: u32 = 0x8000_0007;
    if __cpuid(0x8000_0000).eax < POWER_MANAGEMENT || __cpuid(POWER_MANAGEMENT).edx & 1 << 8 == 0 {
        return Some("The processor does not promise that the counter runs at a constant rate.");
    }
    let clocksource = |which: &str| {
        std::fs::read_to_string(format!("/sys/devices/system/clocksource/clocksource0/{which}_clocksource"))
    };
    if clocksource("current").is_ok_and(|current| current.trim() == "tsc") {
        return None;
    }
    if clocksource("available").is_ok_and(|available| !available.split_whitespace().any(|name| name == "tsc"))
    {
        return Some("The kernel has found the counter unstable.");
    }
    (!in_helper_process(cores_agree).unwrap_or(false))
        .then_some("The counter could not be shown to agree between cores.")
}

/// Visits every core twice, and compares its counter with the monotonic clock. Pins the caller.
fn cores_agree() -> bool {
    const TOLERANCE_MICROS: f64 = 5.0;
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let visit = |&core| core_affinity::set_for_current(core).then(Sample::take);
    let Some(samples) = cores.iter().chain(&cores).map(visit).collect::<Option<Vec<Sample>>>() else {
        return false;
    };
    let (Some(first), true) = (samples.first(), cores.first().and_then(visit).is_some()) else {
        return false;
    };
    let rate = first.ticks_per_microsecond_since();
    samples.iter().all(|sample| {
        let by_counter = sample.ticks.wrapping_sub(first.ticks) as i64 as f64 / rate;
        (by_counter - (sample.nanos - first.nanos) as f64 / 1000.0).abs() < TOLERANCE_MICROS
    })
}
