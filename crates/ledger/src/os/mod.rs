//! The clock, and what the kernel tells of a process.

mod cgroups;
pub mod clock;
mod cores;
mod cpu_times;
mod helper;
mod withheld;

pub use cores::cores;
pub use cpu_times::CpuTimes;
pub(crate) use cpu_times::{micros_on_core, micros_on_run_queue};
pub use helper::in_helper_process;
pub use withheld::{MachineTimes, throttled_micros};
