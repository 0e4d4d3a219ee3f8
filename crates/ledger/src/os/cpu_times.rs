//! A process's time on a core and on the run queue, as the kernel tells it.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;

use arrayvec::ArrayString;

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
pub(crate) fn micros_on_core(pid: u32) -> Option<u64> {
    // Linux's number for that clock. `clock_getcpuclockid` would make a system call only to check it.
    let (clock, mut time) = (!(pid as i32) << 3 | 2, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: it only fills its last argument.
    (unsafe { libc::clock_gettime(clock, &mut time) } == 0)
        .then(|| time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000)
}

pub(crate) fn micros_on_run_queue(pid: u32) -> Option<u64> {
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

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_does_not_tell_gives_no_time_rather_than_none_spent() {
        let texts = ["569317 114130 3\n", "9 0 1\n", "0 0 0\n", ""];
        assert_eq!(texts.map(run_queue_micros), [Some(114), Some(0), None, None]);
    }
}
