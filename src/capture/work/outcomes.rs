//! How long each of the client's executions took, and whether it failed.

use waitaccum_attribution::Execution;

use crate::capture::recorder::RECORDER;
use crate::capture::slow::SLOW;

/// The fast path of [`record`], for the current execution if it has never been set aside. False if it has done nothing.
#[inline(always)]
pub fn try_record_ordinary(execution: &Execution) -> bool {
    let Some(measures) = RECORDER.measuring(execution.handle) else { return true };
    execution.sqlstate.is_none()
        && (!execution.has_run || !RECORDER.mode().timed || measures.try_add_present_execution())
}

/// For an execution that has ended. It is the current one, or else it had been set aside.
pub fn record(
    execution @ &Execution { record, handle, has_run, sqlstate, .. }: &Execution,
    is_current: bool,
) {
    if is_current && !SLOW.was_set_aside(record) && try_record_ordinary(execution) {
        return;
    }
    let Some(measures) = RECORDER.measuring(handle) else { return };
    sqlstate.into_iter().for_each(|sqlstate| measures.add_error(sqlstate, has_run));
    // A statement that has only been prepared is no execution.
    if RECORDER.mode().timed && (has_run || sqlstate.is_some()) {
        measures.add_execution(&SLOW.profile(record.into(), is_current));
    }
}
