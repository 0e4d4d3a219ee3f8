//! How long each of the client's executions took, and whether it failed.

use waitaccum_attribution::Execution;

use super::measures::measures_of;
use crate::capture::recorder::RECORDER;
use crate::capture::slow::SLOW;

/// For an execution that has ended. It is the current one, or else it had been set aside.
#[inline(always)]
pub fn record(execution: &Execution, is_current: bool) {
    let is_ordinary = is_current && execution.sqlstate.is_none() && !SLOW.was_set_aside(execution.record);
    match measures_of(execution.handle) {
        Some(_) if is_ordinary && !execution.has_run => {}
        Some(measures) if is_ordinary && RECORDER.mode().timed && measures.try_add_present_execution() => {}
        Some(_) => record_rarely(execution, is_current),
        None => {}
    }
}

#[cold]
#[inline(never)]
fn record_rarely(&Execution { record, handle, has_run, sqlstate, .. }: &Execution, is_current: bool) {
    let Some(measures) = measures_of(handle) else { return };
    sqlstate.into_iter().for_each(|sqlstate| measures.add_error(sqlstate, has_run));
    // A statement that has only been prepared is no execution.
    if RECORDER.mode().timed && (has_run || sqlstate.is_some()) {
        measures.add_execution(&SLOW.profile(record.into(), is_current));
    }
}
