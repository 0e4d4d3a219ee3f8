//! Tells whether this process's query string may be kept if it dies, and in which encoding that is.
//!
//! `save_text` can differ between sessions, and can change within one query string. So a process in which it has
//! ever been off withholds its text for good.

use std::ffi::c_void;

use pgrx::pg_sys::config_bool;

use crate::capture::recorder::RECORDER;
use crate::pg::{servers_settings, settings, sys};

pub fn install() {
    extern "C-unwind" fn assign(saves_text: bool, _: *mut c_void) {
        RECORDER
            .session()
            .filter(|_| !saves_text)
            .into_iter()
            .for_each(|session| session.set_text_encoding(None));
    }
    // SAFETY: the setting is a Boolean that has no hook yet. Its record is changed during start-up, on the only thread.
    unsafe { (*servers_settings::find::<config_bool>(c"pg_waitaccum.save_text")).assign_hook = Some(assign) };
}

/// Call this once, when the process has logged in.
pub fn allow() {
    // SAFETY: it reads a plain variable.
    let encoding = settings::saves_text().then(|| unsafe { sys::GetDatabaseEncoding() } as u8);
    RECORDER.session().into_iter().for_each(|session| session.set_text_encoding(encoding));
}
