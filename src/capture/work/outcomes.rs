//! How long each of the client's executions took, and whether it failed.

use waitaccum_attribution::Execution;
use waitaccum_ledger::Measure;

use super::is_measured;
use crate::capture::recorder::RECORDER;
use crate::capture::slow::SLOW;

/// For an execution that has ended. It is the current one, or else it had been set aside.
#[inline(always)]
pub fn record(execution: &Execution, is_current: bool) {
    if !is_measured() {
        return;
    }
    if execution.sqlstate.is_some() || !is_current || SLOW.was_set_aside(execution.record) {
        record_rarely(execution, is_current);
    } else if execution.has_run && RECORDER.mode().timed {
        RECORDER.measure_duration(execution.handle);
    }
}

#[cold]
#[inline(never)]
fn record_rarely(&Execution { record, handle, has_run, sqlstate, .. }: &Execution, is_current: bool) {
    if let Some(sqlstate) = sqlstate {
        RECORDER.measure(handle, |it| it.add(Measure::Errors(sqlstate), 1, (!has_run).into()));
    }
    // A statement that has only been prepared is no execution.
    if RECORDER.mode().timed && (has_run || sqlstate.is_some()) {
        let profile = SLOW.profile(record.into(), is_current);
        RECORDER.measure(handle, |it| it.add_profile(&profile));
    }
}
