//! Finds a statement's measures in this process's slot.

use waitaccum_ledger::{Handle, Measuring};

use crate::capture::recorder::RECORDER;
use crate::pg::settings;

pub type Measures = Measuring<'static, 'static>;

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
