//! What history keeps of a statement beside its time. `meter.rs` counts its rows, blocks and WAL, and `outcomes.rs`
//! the durations and the errors of its executions.

pub mod meter;
pub mod outcomes;

use waitaccum_ledger::{Handle, Measuring};

use crate::capture::recorder::RECORDER;
use crate::pg::settings;

pub type Measures = Measuring<'static, 'static>;

/// `is_tracking` is false in a parallel worker, whose work the server adds to that of its leader.
pub fn follow_tracking(is_tracking: bool) {
    meter::unwind_to(None);
    RECORDER.want_measures(is_tracking);
}

/// `None` unless statements are tracked and history is on.
#[inline(always)]
pub fn measures_of(handle: Handle) -> Option<Measures> {
    RECORDER.measuring(handle).filter(|_| settings::has_history())
}

/// The same for the statement of the open account.
#[inline(always)]
pub fn present_measures() -> Option<Measures> {
    RECORDER.measuring_now().filter(|_| settings::has_history())
}

pub fn is_measured() -> bool {
    present_measures().is_some()
}
