//! Finds every 32-bit store through one pointer variable in an ELF file, and
//! makes each of them call a handler in the running process.
//!
//! bytes → [`Image`] → `survey` → `flow` → [`Plan`] → [`process::Diversion`].
//! Everything up to the plan is a pure function of the file.

mod aarch64;
mod audit;
mod body;
mod boundaries;
mod flow;
mod image;
mod instruction;
mod machine;
mod mention;
mod plan;
pub mod process;
mod refusal;
mod survey;
mod value;
mod x86_64;

pub use image::{Image, map_file};
pub use mention::mentions;
pub use plan::{Plan, Site};
pub use refusal::{Obstacle, Problem, Refusal};

#[cfg(not(all(
    target_os = "linux",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("pg_waitaccum runs only on Linux, on x86-64 or aarch64");

/// PostgreSQL's pointer to the word that says what a process waits for.
pub const WAIT_POINTER: &str = "my_wait_event_info";
