//! The settings that label a session's work: `application_name`, `tag` and `tag_key`, and those that change its role.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use pgrx::pg_sys::{self, GucContext, GucSource, GucStringAssignHook, config_string};
use waitaccum_attribution::Event;
use waitaccum_history::TAG_BYTES;

use crate::capture::machine::send;
use crate::capture::texts::origin::{self, Label};
use crate::capture::{locks, server};
use crate::pg::local::Local;
use crate::pg::{servers_settings, sys};

static TAG: Local<Cell<*mut c_char>> = Local(Cell::new(ptr::null_mut()));
static TAG_KEY: Local<Cell<*mut c_char>> = Local(Cell::new(ptr::null_mut()));
#[unsafe(link_section = ".data.hot")]
static NEXT_APPLICATION: Local<Cell<GucStringAssignHook>> = Local(Cell::new(None));
static NEXT_ROLE: Local<Cell<GucStringAssignHook>> = Local(Cell::new(None));
static NEXT_AUTHORIZATION: Local<Cell<GucStringAssignHook>> = Local(Cell::new(None));

pub fn define_settings() {
    let define =
        |name: &'static CStr, [short, long]: [&'static CStr; 2], value: &Cell<_>, context, assign| {
            // SAFETY: the variable is static, and only the server writes to it. The hooks neither raise nor panic.
            unsafe {
                let (name, short, long, empty) = (name.as_ptr(), short.as_ptr(), long.as_ptr(), c"".as_ptr());
                pg_sys::DefineCustomStringVariable(
                    name,
                    short,
                    long,
                    value.as_ptr(),
                    empty,
                    context,
                    0,
                    Some(check_length),
                    assign,
                    None,
                );
            }
        };
    define(
        c"pg_waitaccum.tag",
        [
            c"Labels this session's work in wait history.",
            c"It may name a tenant or a job. SET LOCAL passes a pooler.",
        ],
        &TAG,
        GucContext::PGC_USERSET,
        Some(assign_tag),
    );
    define(
        c"pg_waitaccum.tag_key",
        [
            c"Takes the tag from this key of a statement's sqlcommenter comment.",
            c"A statement without that key has the session's tag.",
        ],
        &TAG_KEY,
        GucContext::PGC_SUSET,
        Some(assign_tag_key),
    );
}

/// Asking for the application's name at each statement would cost more than hearing of its changes.
pub fn install() {
    // SAFETY: the settings are strings, and their records are changed during start-up, on the only thread.
    unsafe {
        let setting = servers_settings::find::<config_string>(c"application_name");
        NEXT_APPLICATION.set((*setting).assign_hook.replace(assign_application));
        assign(Label::Application, *(*setting).variable);
        NEXT_ROLE.set((*servers_settings::find::<config_string>(c"role")).assign_hook.replace(assign_role));
        let setting = servers_settings::find::<config_string>(c"session_authorization");
        NEXT_AUTHORIZATION.set((*setting).assign_hook.replace(assign_authorization));
    }
}

unsafe extern "C-unwind" fn check_length(
    value: *mut *mut c_char,
    _: *mut *mut c_void,
    _: GucSource::Type,
) -> bool {
    const _: () = assert!(TAG_BYTES == 127);
    // SAFETY: the server passes null or a C string, and only reads the detail.
    unsafe {
        let is_valid = (*value).is_null() || libc::strnlen(*value, TAG_BYTES + 1) <= TAG_BYTES;
        if !is_valid {
            pg_sys::GUC_check_errdetail_string = c"It must not be longer than 127 bytes.".as_ptr().cast_mut();
        }
        is_valid
    }
}

unsafe extern "C-unwind" fn assign_application(name: *const c_char, extra: *mut c_void) {
    // SAFETY: the server passes null or a C string, which goes on unchanged.
    unsafe {
        assign(Label::Application, name);
        if let Some(next) = NEXT_APPLICATION.get() {
            next(name, extra);
        }
    }
}

unsafe extern "C-unwind" fn assign_role(name: *const c_char, extra: *mut c_void) {
    // SAFETY: it is the hook that ours displaced.
    NEXT_ROLE.get().into_iter().for_each(|next| unsafe { next(name, extra) });
    follow_role();
}

/// Logging in comes here too.
unsafe extern "C-unwind" fn assign_authorization(name: *const c_char, extra: *mut c_void) {
    // SAFETY: the same.
    NEXT_AUTHORIZATION.get().into_iter().for_each(|next| unsafe { next(name, extra) });
    follow_role();
}

fn follow_role() {
    if server::me().is_some_and(|me| me.login() != 0) {
        send(|| {
            // SAFETY: a process that has logged in has a role.
            origin::set_role(unsafe { sys::GetOuterUserId() }.to_u32());
            Event::Relabelled
        });
    }
}

unsafe extern "C-unwind" fn assign_tag(tag: *const c_char, _: *mut c_void) {
    // SAFETY: the server passes null or a C string.
    unsafe { assign(Label::Tag, tag) }
}

unsafe extern "C-unwind" fn assign_tag_key(key: *const c_char, _: *mut c_void) {
    // SAFETY: the same.
    unsafe { assign(Label::TagKey, key) }
}

/// # Safety
///
/// `value` must be null or a C string.
#[inline(never)]
#[unsafe(link_section = ".text.warm")]
unsafe fn assign(label: Label, value: *const c_char) {
    // SAFETY: the caller's promise.
    let mut value = if value.is_null() { c"" } else { unsafe { CStr::from_ptr(value) } }.to_bytes();
    if matches!(label, Label::Application) {
        value = locks::show_application(value);
        locks::set_application(value);
    }
    send(|| {
        origin::set(label, value);
        Event::Relabelled
    });
}
