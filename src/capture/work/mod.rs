//! What history keeps of a statement beside its time. `meter.rs` counts its rows, blocks and WAL, and `outcomes.rs`
//! the durations and the errors of its executions.

mod measures;
pub mod meter;
pub mod outcomes;

pub use self::measures::{Measures, install, is_measured, present_measures};

/// `is_tracking` is false in a parallel worker, whose work the server adds to that of its leader.
pub fn follow_tracking(is_tracking: bool) {
    meter::unwind_to(None);
    measures::follow_tracking(is_tracking);
}
