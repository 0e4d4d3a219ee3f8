//! The recorder: the one writer of a slot.
//!
//! It runs in critical sections, in spinlock back-off and in signal handlers, which can interrupt the recorder itself. So it
//! never allocates, waits for a lock or panics. Starts and ends of waits do not come in pairs: every store closes the open wait,
//! and one that is not 0 opens another.
//!
//! There are two paths. The *fast path* handles a wait or a change of account whose cells exist and have room. It uses a few
//! general registers and calls nothing. In any other case it changes nothing and returns false, and the caller takes the
//! *slow path*, which does everything. `tests/model.rs` checks that both leave the same totals.
//!
//! | File | Does |
//! | --- | --- |
//! | `waits.rs`, `accounts.rs` | Starts and ends waits; makes handles and changes the account |
//! | `cells.rs` | Binds a cell to a key, flushes it, and retires it |
//! | `update.rs` | Begins each update on the slow path: answers alerts, catches up with a reset, and ends the open wait |
//! | `interrupted.rs` | Records the waits of a signal handler that has interrupted an update |
//! | `lifecycle.rs` | Takes a slot over, changes what is recorded, and leaves |
//! | `tally.rs`, `profile.rs` | Adds up the waits of the present execution |
//! | `measures.rs` | Records work, errors, durations and plans |
//! | `tracing.rs`, `trace.rs` | Writes the trace, while the process is traced |

mod accounts;
mod cells;
mod interrupted;
mod lifecycle;
mod measures;
mod profile;
mod session_info;
mod state;
mod tally;
mod trace;
mod tracing;
mod update;
mod waits;

pub use measures::Measuring;
pub use profile::WholeProfile;
pub use session_info::Listed;
pub use state::{Mode, Recorder, SlowPathReason};
