//! Whether this process records measures: only while it tracks statements and history is on.

use std::cell::Cell;
use std::ffi::c_void;

use pgrx::pg_sys::config_real;
use waitaccum_ledger::Measuring;

use crate::capture::recorder::RECORDER;
use crate::pg::local::Local;
use crate::pg::{servers_settings, settings};

pub type Measures = Measuring<'static, 'static>;

#[unsafe(link_section = ".data.hot")]
static IS_TRACKING: Local<Cell<bool>> = Local(Cell::new(false));

pub fn install() {
    extern "C-unwind" fn assign(interval: f64, _: *mut c_void) {
        RECORDER.want_measures(IS_TRACKING.get() && interval != 0.0);
    }
    let name = c"pg_waitaccum.history_interval";
    // SAFETY: the setting is a real number that has no such hook yet. Its record is changed during start-up, on the only thread.
    unsafe { (*servers_settings::find::<config_real>(name)).assign_hook = Some(assign) };
}

pub(super) fn follow_tracking(is_tracking: bool) {
    IS_TRACKING.set(is_tracking);
    RECORDER.want_measures(is_tracking && settings::has_history());
}

/// Those of the statement of the open account.
#[inline(always)]
pub fn present_measures() -> Option<Measures> {
    RECORDER.measuring_now()
}

pub fn is_measured() -> bool {
    present_measures().is_some()
}
