//! The settings that change what this process records.

use std::ffi::{CStr, c_int, c_void};

use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum};
use waitaccum_ledger::Mode;

use super::lifecycle::set_mode;
use crate::capture::locks;
use crate::capture::recorder::RECORDER;
use crate::capture::slow::{keep_from, list_from, log_from};
use crate::pg::settings::TRACK_WAIT_TIMING_NAME;

#[derive(Clone, Copy, PostgresGucEnum)]
enum Track {
    #[name = c"statements"]
    Statements,
    #[name = c"waits"]
    Waits,
    #[name = c"none"]
    None,
}

static TRACK: GucSetting<Track> = GucSetting::<Track>::new(Track::Statements);
static TRACK_WAIT_TIMING: GucSetting<bool> = GucSetting::<bool>::new(true);
static SLOW_MIN_WAIT: GucSetting<i32> = GucSetting::<i32>::new(100);
static SLOW_MIN_DURATION: GucSetting<i32> = GucSetting::<i32>::new(1000);
static BLOCKING_MIN_WAIT: GucSetting<i32> = GucSetting::<i32>::new(100);
static LOG_MIN_WAIT: GucSetting<i32> = GucSetting::<i32>::new(-1);

pub fn define() {
    // SAFETY: the assign hooks neither raise nor panic.
    unsafe {
        GucRegistry::define_enum_guc_with_hooks(
            c"pg_waitaccum.track",
            c"Selects what pg_waitaccum records.",
            c"\"waits\" keeps totals by event and process; \"statements\" also by phase and statement.",
            &TRACK,
            GucContext::Suset,
            GucFlags::default(),
            None,
            Some(assign_track),
            None,
        );
        GucRegistry::define_bool_guc_with_hooks(
            TRACK_WAIT_TIMING_NAME,
            c"Times waits as well as counting them.",
            c"When off, no clock is read.",
            &TRACK_WAIT_TIMING,
            GucContext::Suset,
            GucFlags::default(),
            None,
            Some(assign_timing),
            None,
        );
    }
    define_thresholds();
}

/// In microseconds. `None` is off.
pub fn lock_wait_threshold() -> Option<u64> {
    u64::try_from(BLOCKING_MIN_WAIT.get()).ok().map(|milliseconds| milliseconds * 1000)
}

fn define_thresholds() {
    const WAITS: &CStr =
        c"The waits of a statement and of its parallel workers are added up. -1 turns this off.";
    let define = |name,
                  [description, detail]: [&'static CStr; 2],
                  setting,
                  assign: extern "C-unwind" fn(c_int, *mut c_void)| {
        // SAFETY: the assign hooks neither raise nor panic.
        unsafe {
            GucRegistry::define_int_guc_with_hooks(
                name,
                description,
                detail,
                setting,
                -1,
                i32::MAX,
                GucContext::Suset,
                GucFlags::UNIT_MS,
                None,
                Some(assign),
                None,
            )
        }
    };
    define(
        c"pg_waitaccum.slow_min_wait",
        [c"Sets the waiting time from which a statement is kept in pg_stat_waitaccum_slow.", WAITS],
        &SLOW_MIN_WAIT,
        assign_slow_min_wait,
    );
    define(
        c"pg_waitaccum.log_min_wait",
        [c"Sets the waiting time from which a statement is logged with its waits.", WAITS],
        &LOG_MIN_WAIT,
        assign_log_min_wait,
    );
    define(
        c"pg_waitaccum.slow_min_duration",
        [c"Sets the duration from which a statement is kept in wait history.", c"-1 turns this off."],
        &SLOW_MIN_DURATION,
        assign_slow_min_duration,
    );
    define(
        c"pg_waitaccum.blocking_min_wait",
        [
            c"Sets the length from which a lock wait gets a row in wait history.",
            c"-1 turns this off. Totals by blocker have every wait.",
        ],
        &BLOCKING_MIN_WAIT,
        assign_blocking_min_wait,
    );
}

extern "C-unwind" fn assign_blocking_min_wait(milliseconds: c_int, _: *mut c_void) {
    locks::keep_from(milliseconds);
}

extern "C-unwind" fn assign_slow_min_duration(milliseconds: c_int, _: *mut c_void) {
    keep_from(milliseconds);
}

extern "C-unwind" fn assign_slow_min_wait(milliseconds: c_int, _: *mut c_void) {
    list_from(milliseconds);
}

extern "C-unwind" fn assign_log_min_wait(milliseconds: c_int, _: *mut c_void) {
    log_from(milliseconds);
}

extern "C-unwind" fn assign_track(track: c_int, _: *mut c_void) {
    let (waits, statements) = (track != Track::None as c_int, track == Track::Statements as c_int);
    set_mode(Mode { waits, statements, ..RECORDER.mode() });
}

extern "C-unwind" fn assign_timing(timed: bool, _: *mut c_void) {
    set_mode(Mode { timed, ..RECORDER.mode() });
}
