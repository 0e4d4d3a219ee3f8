//! Sends statements' normalised texts to history. A text is normalised only when its handle has just been made, and
//! no process has sent it before. Nothing here takes a lock, allocates or raises an error.

use std::cell::Cell;

use pgrx::pg_sys::{self, Oid};
use waitaccum_history::{Author, SentText, Standing};
use waitaccum_ledger::Identity;
use waitaccum_text::{NORMALISED_BYTES, is_one_statement, is_prepare, is_utility_command, without_wrapper};

use super::location::{LOCATION, text_from};
use super::normalised::{Syntax, with_normalised, with_normalised_as};
use super::source::Source;
use crate::capture::names;
use crate::capture::server::message;
use crate::pg::local::Local;
use crate::pg::{settings, sys};
use crate::queues::Queues;

#[unsafe(link_section = ".data.hot")]
static HAS_NEW_HANDLE: Local<Cell<bool>> = Local(Cell::new(false));

pub fn note_new_handle() {
    HAS_NEW_HANDLE.set(true);
}

/// Call this after a hook has told the machine of its statement.
///
/// # Safety
///
/// The text must be null or a C string.
#[inline(always)]
pub unsafe fn offer(source: impl FnOnce() -> Source) {
    #[cold]
    #[inline(never)]
    unsafe fn send_made(source: impl FnOnce() -> Source) {
        // SAFETY: the promise of `offer`'s caller.
        unsafe { send(source()) }
    }
    if HAS_NEW_HANDLE.get() {
        // SAFETY: the caller's promise.
        unsafe { send_made(source) }
    }
}

/// Sends the text of the client's statement, which the server has parsed but given no id yet. Returns the text's hash.
#[cold]
#[inline(never)]
pub fn send_blocked() -> Option<u64> {
    with_normalised(LOCATION.statement()?, send_by_hash)
}

/// The same for a statement that has failed before it had an id.
pub fn send_failed() -> Option<u64> {
    // What the parser has refused may be anything, such as a password.
    match LOCATION.is_unparsed.get() {
        true => Some(send_by_hash(b"(not parsed)")),
        false => with_normalised_as(LOCATION.statement()?, Syntax::Doubtful, send_by_hash),
    }
}

fn send_by_hash(text: &[u8]) -> u64 {
    let id = sys::hash(text, 0).max(1);
    send_once(Identity::plain(id), false, |send| send(text));
    id
}

/// Who runs the present statement. Only for a process that has a handle.
pub fn author() -> Author {
    // SAFETY: these read plain variables, and `MyProc` is valid in such a process.
    let [dbid, userid, login_userid] =
        unsafe { [pg_sys::MyDatabaseId, sys::GetUserId(), (*pg_sys::MyProc).roleId] }.map(Oid::to_u32);
    Author { dbid, userid, login_userid }
}

/// Sends the text of the query that the present message binds, under a variant that is a hash of that text. Returns the variant.
pub fn send_bound(queryid: u64) -> Option<u32> {
    // SAFETY: the message is null or a C string.
    let text = unsafe { text_from(message(), 0, usize::MAX) }.filter(|text| is_one_statement(text))?;
    // EXPLAIN has an id of its own, but PREPARE has left its query.
    let text = if is_prepare(text) { without_wrapper(text) } else { text };
    with_normalised(text, |text| {
        let variant = (sys::hash(text, 0) as u32).max(1);
        send_once(Identity { queryid, variant }, false, |send| send(text));
        variant
    })
}

/// Sends the text even if no handle has just been made.
///
/// # Safety
///
/// The text must be null or a C string.
#[cold]
#[inline(never)]
pub unsafe fn send(source: Source) {
    HAS_NEW_HANDLE.set(source.id.queryid == 0);
    send_once(source.id, false, |send| {
        // SAFETY: the promise of `offer`'s caller.
        let Some(text) = (unsafe { source.own_text() }) else { return false };
        if source.is_utility || !is_utility_command(text) {
            return with_normalised(text, send) == Some(true);
        }
        // The server has made a query from this, and the query by itself may yet come.
        send_once(source.id, true, |send| with_normalised(text, send) == Some(true));
        false
    });
}

/// `make` is given the function that sends a text. The text of a variant also goes under the plain query id.
fn send_once(identity: Identity, is_borrowed: bool, make: impl FnOnce(&dyn Fn(&[u8]) -> bool) -> bool) {
    let Some(queues) =
        Queues::get().filter(|_| identity.queryid != 0 && settings::has_history() && settings::saves_text())
    else {
        return;
    };
    // SAFETY: it reads a plain variable.
    let (author, encoding) = (author(), unsafe { sys::GetDatabaseEncoding() } as u8);
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let key =
        [identity.text_id(), pair(author.userid, author.login_userid), pair(author.dbid, is_borrowed.into())];
    let ids = match is_borrowed {
        true => [(identity.text_id(), Standing::Borrowed), (identity.queryid, Standing::Borrowed)],
        false => [(identity.text_id(), Standing::Own), (identity.queryid, Standing::Rival)],
    };
    let ids = &ids[..if identity.variant == 0 { 1 } else { 2 }];
    let push = |bytes: &[u8]| {
        ids.iter()
            .all(|&(id, standing)| queues.texts.push(&SentText { id, author, standing, encoding, bytes }))
    };
    queues.sent_texts.send_once(key, || match queues.texts.room() < ids.len() * NORMALISED_BYTES {
        true => queues.texts.drop_one(),
        false => {
            names::note_sent_text();
            make(&push)
        }
    });
}
