//! Statements' texts without their literals, as this session's server has read them.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use pgrx::pg_sys::{GucBoolAssignHook, config_bool};
use waitaccum_text::{NORMALISED_BYTES, normalise};

use crate::pg::local::Local;
use crate::pg::servers_settings;

/// Once `standard_conforming_strings` has been off, it is not known how the server read a text.
static HAS_HAD_ESCAPES: Local<Cell<bool>> = Local(Cell::new(false));
static NEXT_STRINGS: Local<Cell<GucBoolAssignHook>> = Local(Cell::new(None));
static BUFFER: Local<RefCell<[u8; NORMALISED_BYTES]>> = Local(RefCell::new([0; _]));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Accepted,
    /// The statement has failed, or this is only its start.
    Doubtful,
}

pub fn install() {
    unsafe extern "C-unwind" fn assign(is_standard: bool, extra: *mut c_void) {
        HAS_HAD_ESCAPES.update(|has| has || !is_standard);
        // SAFETY: it is the hook that ours displaced.
        NEXT_STRINGS.get().into_iter().for_each(|next| unsafe { next(is_standard, extra) });
    }
    // SAFETY: the setting is a Boolean, and its record is changed during start-up, on the only thread.
    unsafe {
        let setting = servers_settings::find::<config_bool>(c"standard_conforming_strings");
        NEXT_STRINGS.set((*setting).assign_hook.replace(assign));
        HAS_HAD_ESCAPES.set(!*(*setting).variable);
    }
}

/// The result is the start of `buffer`.
pub fn normalise_into<'a>(text: &[u8], syntax: Syntax, buffer: &'a mut [u8]) -> &'a [u8] {
    let is_standard = (syntax == Syntax::Accepted && !HAS_HAD_ESCAPES.get()).then_some(true);
    let text = normalise(text, is_standard, buffer);
    text.strip_suffix(b";").unwrap_or(text).trim_ascii_end()
}

/// For a statement that the server has accepted. `None` in a signal handler that has interrupted this.
pub fn with_normalised<R>(text: &[u8], work: impl FnOnce(&[u8]) -> R) -> Option<R> {
    with_normalised_as(text, Syntax::Accepted, work)
}

pub fn with_normalised_as<R>(text: &[u8], syntax: Syntax, work: impl FnOnce(&[u8]) -> R) -> Option<R> {
    Some(work(normalise_into(text, syntax, &mut *BUFFER.try_borrow_mut().ok()?)))
}
