//! What history keeps of a statement beside its time. `meter.rs` counts its rows, blocks and WAL, and `outcomes.rs`
//! the durations and the errors of its executions.

pub mod meter;
pub mod outcomes;

use std::cell::Cell;

use crate::pg::local::Local;
use crate::pg::settings;

#[unsafe(link_section = ".data.hot")]
static IS_TRACKING: Local<Cell<bool>> = Local(Cell::new(false));

/// `is_tracking` is false in a parallel worker, whose work the server adds to that of its leader.
pub fn follow_tracking(is_tracking: bool) {
    IS_TRACKING.set(is_tracking);
    meter::unwind_to(None);
}

#[inline(always)]
pub fn is_measured() -> bool {
    IS_TRACKING.get() && settings::has_history()
}
