//! Time on a core and on the run queue, as the kernel tells it.
//!
//! Anyone may read a process's times and move what is new to the totals. A word in its slot says how much has
//! been moved, and for which owner, so nothing is moved twice. A process moves the rest itself as it exits.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;

use arrayvec::ArrayString;

use crate::amount::Amount;
use crate::key::{Key, ON_CORE, ON_RUN_QUEUE, Phase};
use crate::ledger::Ledger;
use crate::slot::Slot;
use crate::sync::{AcqRel, Acquire, AtomicU64, Relaxed, Release};

const MICROS_BITS: u32 = 48;

/// In microseconds, since the process began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTimes {
    pub on_core: u64,
    /// `None` where the kernel does not tell.
    pub on_run_queue: Option<u64>,
}

impl CpuTimes {
    /// `None` if the process is gone. It allocates nothing.
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self { on_core: micros_on_core(pid)?, on_run_queue: micros_on_run_queue(pid) })
    }

    pub fn since(self, earlier: Self) -> Self {
        let on_run_queue =
            self.on_run_queue.zip(earlier.on_run_queue).map(|(now, then)| now.saturating_sub(then));
        Self { on_core: self.on_core.saturating_sub(earlier.on_core), on_run_queue }
    }
}

/// Unlike `schedstat`, the process's clock includes the present time slice.
fn micros_on_core(pid: u32) -> Option<u64> {
    // Linux's number for that clock. `clock_getcpuclockid` would make a system call only to check it.
    let (clock, mut time) = (!(pid as i32) << 3 | 2, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: it only fills its last argument.
    (unsafe { libc::clock_gettime(clock, &mut time) } == 0)
        .then(|| time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000)
}

fn micros_on_run_queue(pid: u32) -> Option<u64> {
    let (mut path, mut text) = (ArrayString::<32>::new(), [0; 80]);
    _ = write!(path, "/proc/{pid}/schedstat");
    let length = File::open(&*path).and_then(|mut file| file.read(&mut text)).ok()?;
    run_queue_micros(str::from_utf8(&text[..length]).ok()?)
}

/// A kernel that keeps no such statistics counts no time slices.
fn run_queue_micros(schedstat: &str) -> Option<u64> {
    let mut numbers = schedstat.split_whitespace().skip(1).map(str::parse::<u64>);
    let (nanos, slices) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    (slices != 0).then_some(nanos / 1000)
}

/// For each of the two times, a count of the slot's owners above the microseconds that have been moved.
#[derive(Default)]
pub(crate) struct Moved([AtomicU64; 2]);

impl Moved {
    /// Due before a new owner shows.
    pub fn begin(&self) {
        self.0.iter().for_each(|word| {
            word.store((word.load(Relaxed) >> MICROS_BITS).wrapping_add(1) << MICROS_BITS, Release)
        });
    }
}

impl Ledger<'_> {
    /// Brings the totals up to the present.
    pub fn read_cpu(&self) {
        self.slots.iter().for_each(|slot| _ = self.read_cpu_of(slot));
    }

    pub(crate) fn read_cpu_of(&self, slot: &Slot) -> Option<()> {
        slot.owner()?;
        let words = slot.cpu.0.each_ref().map(|word| word.load(Acquire));
        let owners = words.map(|word| word >> MICROS_BITS);
        let owner = slot.owner()?;
        let on_core = micros_on_core(owner.pid)?;
        // The kernel adds time on the run queue when the process gets a core, so a sleeper's file need not be read.
        let on_run_queue = match words.map(|word| word & ((1 << MICROS_BITS) - 1)) {
            [was_on_core, was_on_run_queue] if was_on_core == on_core && was_on_run_queue != 0 => {
                Some(was_on_run_queue)
            }
            _ => micros_on_run_queue(owner.pid),
        };
        for (index, event, micros) in [(0, ON_CORE, Some(on_core)), (1, ON_RUN_QUEUE, on_run_queue)] {
            let Some(now) = micros.map(|micros| owners[index] << MICROS_BITS | micros) else { continue };
            let raise = |moved: u64| (moved >> MICROS_BITS == owners[index]).then_some(moved.max(now));
            let moved = slot.cpu.0[index].fetch_update(AcqRel, Acquire, raise).ok()?;
            let key = Key { process_type: owner.process_type, phase: Phase::Untracked, event };
            let growth = Amount { calls: index as u64, time: self.clock.ticks(now.saturating_sub(moved)) };
            self.header.directory.add(key, self.epoch(), growth);
        }
        Some(())
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_does_not_tell_gives_no_time_rather_than_none_spent() {
        let texts = ["569317 114130 3\n", "9 0 1\n", "0 0 0\n", ""];
        assert_eq!(texts.map(run_queue_micros), [Some(114), Some(0), None, None]);
    }
}
