//! The settings that are read when needed. Those that take effect at once are in `capture`.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsString, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting, PostgresGucEnum};
use pgrx::{pg_guard, pg_sys};
use waitaccum_ledger::Capacity;
use waitaccum_ledger::clock::Source;

use super::local::Local;

#[derive(Clone, Copy, PostgresGucEnum)]
enum ClockChoice {
    #[name = c"auto"]
    Auto,
    #[name = c"rdtsc"]
    Rdtsc,
    #[name = c"cntvct"]
    Cntvct,
    #[name = c"clock_gettime"]
    ClockGettime,
}

pub const TRACK_WAIT_TIMING_NAME: &CStr = c"pg_waitaccum.track_wait_timing";

static CLOCK: GucSetting<ClockChoice> = GucSetting::<ClockChoice>::new(ClockChoice::Auto);
pub static SAVE: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static MAX: GucSetting<i32> = GucSetting::<i32>::new(20_000);
/// In seconds. As an integer, "400ms" would be rounded to off.
#[unsafe(link_section = ".data.hot")]
static HISTORY_INTERVAL: Local<Cell<f64>> = Local(Cell::new(10.0));
/// In kilobytes.
pub static HISTORY_SIZE: GucSetting<i32> = GucSetting::<i32>::new(256 * 1024);
/// In milliseconds.
static HISTORY_TIMEOUT: GucSetting<i32> = GucSetting::<i32>::new(2000);
#[unsafe(link_section = ".data.hot")]
static SAVE_TEXT: Local<Cell<bool>> = Local(Cell::new(true));
#[unsafe(link_section = ".data.hot")]
static TRACK_PLANS: Local<Cell<bool>> = Local(Cell::new(true));
/// Base backups leave out what `pg_stat_tmp` holds.
const USUAL_DIRECTORY: &CStr = c"pg_stat_tmp/pg_waitaccum";
static HISTORY_DIRECTORY: GucSetting<Option<CString>> =
    GucSetting::<Option<CString>>::new(Some(USUAL_DIRECTORY));

/// Absolute, or relative to the data directory.
pub fn history_directory() -> PathBuf {
    let directory = HISTORY_DIRECTORY.get().filter(|directory| !directory.is_empty());
    OsString::from_vec(directory.unwrap_or(USUAL_DIRECTORY.into()).into_bytes()).into()
}

/// Safe to call from the recorder.
#[inline(always)]
pub fn has_history() -> bool {
    // This is the cheapest test for either zero.
    HISTORY_INTERVAL.get().to_bits() << 1 != 0
}

/// The same.
#[inline(always)]
pub fn saves_text() -> bool {
    SAVE_TEXT.get()
}

/// The same.
#[inline(always)]
pub fn tracks_plans() -> bool {
    TRACK_PLANS.get()
}

/// `None` is off.
pub fn history_interval() -> Option<Duration> {
    Some(Duration::from_secs_f64(HISTORY_INTERVAL.get())).filter(|interval| !interval.is_zero())
}

pub fn history_timeout() -> Duration {
    Duration::from_millis(HISTORY_TIMEOUT.get() as u64)
}

/// `None` leaves the choice to us.
pub fn requested_clock() -> Option<Source> {
    match CLOCK.get() {
        ClockChoice::Auto => None,
        ClockChoice::Rdtsc => Some(Source::Rdtsc),
        ClockChoice::Cntvct => Some(Source::Cntvct),
        ClockChoice::ClockGettime => Some(Source::ClockGettime),
    }
}

pub fn define() {
    define_recording();
    define_history();
}

fn define_recording() {
    GucRegistry::define_enum_guc(
        c"pg_waitaccum.clock",
        c"Selects the clock that times waits.",
        c"\"auto\" takes the processor's cycle counter where that is safe.",
        &CLOCK,
        GucContext::Postmaster,
        GucFlags::default(),
    );
    GucRegistry::define_bool_guc(
        c"pg_waitaccum.save",
        c"Keeps wait totals over a clean restart.",
        c"After a crash they always start at zero.",
        &SAVE,
        GucContext::Sighup,
        GucFlags::default(),
    );
    GucRegistry::define_int_guc(
        c"pg_waitaccum.max",
        c"Sets the number of rows in pg_stat_waitaccum_statements.",
        c"Beyond it, the rows with the least time are evicted.",
        &MAX,
        100,
        Capacity::MAX_STATEMENT_ROWS as i32,
        GucContext::Postmaster,
        GucFlags::default(),
    );
}

fn define_history() {
    // SAFETY: the variables are static, and only the server writes to them. pgrx takes no hook for a real number,
    // and its own settings cannot be read in the recorder.
    unsafe {
        pg_sys::DefineCustomRealVariable(
            c"pg_waitaccum.history_interval".as_ptr(),
            c"Sets the length of a period of wait history.".as_ptr(),
            c"0 turns history off.".as_ptr(),
            HISTORY_INTERVAL.as_ptr(),
            HISTORY_INTERVAL.get(),
            0.0,
            86_400.0,
            pg_sys::GucContext::PGC_SIGHUP,
            pg_sys::GUC_UNIT_S as c_int,
            Some(check_history_interval),
            None,
            None,
        );
    }
    define_switch(
        c"pg_waitaccum.save_text",
        [
            c"Keeps statements' normalised texts with wait history.",
            c"When off, no further text is written to disk.",
        ],
        &SAVE_TEXT,
    );
    define_switch(
        c"pg_waitaccum.track_plans",
        [c"Keeps statements' plans with wait history.", c"When off, no plan is looked at."],
        &TRACK_PLANS,
    );
    GucRegistry::define_int_guc(
        c"pg_waitaccum.history_size",
        c"Sets the disk space for wait history.",
        c"Old periods are merged, then dropped.",
        &HISTORY_SIZE,
        64,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_KB,
    );
    GucRegistry::define_int_guc(
        c"pg_waitaccum.history_timeout",
        c"Sets how long a reader of history waits for the worker to write the latest seconds.",
        c"After that, the reader gets a warning and what is already on disk.",
        &HISTORY_TIMEOUT,
        1,
        i32::MAX,
        GucContext::Userset,
        GucFlags::UNIT_MS,
    );
    GucRegistry::define_string_guc(
        c"pg_waitaccum.history_directory",
        c"Sets the directory for wait history.",
        c"A relative path starts in the data directory.",
        &HISTORY_DIRECTORY,
        GucContext::Postmaster,
        GucFlags::SUPERUSER_ONLY,
    );
}

/// For a setting that a superuser can change, and that the recorder can read.
fn define_switch(
    name: &'static CStr,
    [description, detail]: [&'static CStr; 2],
    variable: &'static Cell<bool>,
) {
    // SAFETY: all of these are static, and only the server writes to the variable.
    unsafe {
        pg_sys::DefineCustomBoolVariable(
            name.as_ptr(),
            description.as_ptr(),
            detail.as_ptr(),
            variable.as_ptr(),
            variable.get(),
            pg_sys::GucContext::PGC_SUSET,
            0,
            None,
            None,
            None,
        );
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn check_history_interval(
    seconds: *mut f64,
    _extra: *mut *mut c_void,
    _source: pg_sys::GucSource::Type,
) -> bool {
    // SAFETY: the server passes a valid value, and only reads the detail.
    unsafe {
        let is_valid = *seconds == 0.0 || (*seconds * 1e6).round() >= 100_000.0;
        if !is_valid {
            pg_sys::GUC_check_errdetail_string = c"It must be 0, or at least 100ms.".as_ptr().cast_mut();
        }
        is_valid
    }
}
