//! Sends statements' normalised texts to history. One is looked at only when a handle has just been made, and
//! history has not had it. Nothing here takes a lock, allocates or raises an error.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_void};

use pgrx::pg_sys::{self, GucBoolAssignHook, config_bool};
use waitaccum_history::SentText;
use waitaccum_text::{NORMALISED_BYTES, first_statement, normalise, without_wrapper};

use super::facts::message;
use super::location::{LOCATION, text_from};
use crate::pg::local::Local;
use crate::pg::{servers_settings, settings, sys};
use crate::post::Post;

#[unsafe(link_section = ".data.hot")]
static HAS_NEW_HANDLE: Local<Cell<bool>> = Local(Cell::new(false));
/// Once `standard_conforming_strings` has been off, it is not known how the server read a text.
static HAS_HAD_ESCAPES: Local<Cell<bool>> = Local(Cell::new(false));
static NEXT_STRINGS: Local<Cell<GucBoolAssignHook>> = Local(Cell::new(None));
static BUFFER: Local<RefCell<[u8; NORMALISED_BYTES]>> = Local(RefCell::new([0; _]));

/// A statement as a hook is given it.
pub struct Source {
    pub id: u64,
    pub text: *const c_char,
    /// -1 if it is not known, and a length of 0 means the rest.
    pub location: i32,
    pub length: i32,
    pub is_utility: bool,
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

pub fn note_new_handle() {
    HAS_NEW_HANDLE.set(true);
}

/// Due after a hook has told the machine of its statement.
///
/// # Safety
///
/// The text must be null or a C string.
#[inline(always)]
pub unsafe fn offer(source: impl FnOnce() -> Source) {
    if HAS_NEW_HANDLE.get() {
        // SAFETY: the caller's promise.
        unsafe { send(source()) }
    }
}

/// Sends that of the client's statement, which the server has read but given no id, and gives its hash.
pub fn send_blocked() -> Option<u64> {
    let mut buffer = BUFFER.try_borrow_mut().ok()?;
    let text = normalised(LOCATION.statement()?, &mut *buffer);
    let id = sys::hash(text, 0).max(1);
    send_once(id, |send| send(text));
    Some(id)
}

/// Sends what stands for a blocker that runs no statement, and gives its hash. Only roles that read all statistics see it.
pub fn send_label(bytes: &[u8]) -> u64 {
    let id = sys::hash(bytes, 0).max(1);
    if let Some(post) = Post::get().filter(|_| settings::saves_text()) {
        // SAFETY: it reads a plain variable.
        let encoding = unsafe { sys::GetDatabaseEncoding() } as u8;
        let sent = SentText { id, userid: 0, login_userid: 0, encoding, bytes };
        post.known_texts.send_once([id, 0], || post.texts.push(&sent));
    }
    id
}

#[cold]
unsafe fn send(Source { id, text, location, length, is_utility }: Source) {
    HAS_NEW_HANDLE.set(id == 0);
    let length =
        usize::try_from(length).ok().filter(|&length| length > 0 && location >= 0).unwrap_or(usize::MAX);
    send_once(id, |send| {
        // SAFETY: the promise of `offer`'s caller.
        let text = unsafe { text_from(text, usize::try_from(location).unwrap_or(0), length) };
        // The query inside EXPLAIN has no bounds of its own, and a text may have several statements.
        let text = match text.filter(|text| {
            location <= 0
                && length == usize::MAX
                && first_statement(text).len() < text.trim_ascii_start().len()
        }) {
            Some(several) => LOCATION.statement().filter(|_| several.as_ptr() == message().cast()),
            None => text,
        };
        let (Some(text), Ok(mut buffer)) = (text, BUFFER.try_borrow_mut()) else { return false };
        send(normalised(if is_utility { text } else { without_wrapper(text) }, &mut *buffer))
    });
}

fn normalised<'a>(text: &[u8], buffer: &'a mut [u8]) -> &'a [u8] {
    let text = normalise(text, (!HAS_HAD_ESCAPES.get()).then_some(true), buffer);
    text.strip_suffix(b";").unwrap_or(text).trim_ascii_end()
}

/// `make` is given the function that sends a text.
fn send_once(id: u64, make: impl FnOnce(&dyn Fn(&[u8]) -> bool) -> bool) {
    let Some(post) = Post::get().filter(|_| id != 0 && settings::has_history() && settings::saves_text())
    else {
        return;
    };
    // SAFETY: these read plain variables, and `MyProc` is valid in a process that has a handle.
    let (userid, login_userid, encoding) = unsafe {
        (sys::GetUserId().to_u32(), (*pg_sys::MyProc).roleId.to_u32(), sys::GetDatabaseEncoding() as u8)
    };
    post.known_texts.send_once([id, u64::from(userid) << 32 | u64::from(login_userid)], || {
        match post.texts.room() {
            ..NORMALISED_BYTES => post.texts.drop_one(),
            _ => make(&|bytes| post.texts.push(&SentText { id, userid, login_userid, encoding, bytes })),
        }
    });
}
