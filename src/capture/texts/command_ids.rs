//! The ids under which utility commands are recorded.
//!
//! The server's id for a command can depend on the values of its literals, so whoever reads it could test guesses at a
//! password. Such a command gets the hash of its normalised text instead. The server's own copy of the id is left alone.

use std::cell::Cell;
use std::ffi::c_char;

use pgrx::pg_sys::{self, Node, NodeTag};
use waitaccum_text::{id_depends_on_literal, is_one_statement, is_prepare, is_utility_command};

use super::location::text_from;
use super::normalised::{Syntax, normalise_into, with_normalised};
use super::savepoints::Savepoint;
use super::source::Source;
use crate::pg::local::Local;
use crate::pg::sys;

const REMEMBERED: usize = 32;

#[unsafe(link_section = ".data.hot")]
static HAS_REPLACED: Local<Cell<bool>> = Local(Cell::new(false));
/// A cache from the server's id to ours, because several hooks ask for the id of one command.
static RECENT: Local<[Cell<(u64, u64)>; REMEMBERED]> = Local([const { Cell::new((0, 0)) }; REMEMBERED]);

/// Our id for a command. A command that is not `is_main` may be the `NOTIFY` of a rule, which has the id of the query that fired it.
///
/// # Safety
///
/// `command` must be valid, and `source` its text.
#[inline(always)]
pub unsafe fn of_command(
    command: *mut Node,
    is_main: bool,
    servers_id: u64,
    source: impl FnOnce() -> Source,
) -> u64 {
    // SAFETY: the caller's promise. The cast follows the tag.
    unsafe {
        let tag = (*command).type_;
        // Only the commands of two-phase commit have a literal.
        if tag == NodeTag::T_TransactionStmt && (*command.cast::<pg_sys::TransactionStmt>()).gid.is_null() {
            return servers_id;
        }
        if tag == NodeTag::T_NotifyStmt && !is_main {
            return servers_id;
        }
        of_other_command(tag, servers_id, &source())
    }
}

/// Our id for the one that the server advertises for the client's `message`, which is null or a C string.
#[inline(always)]
pub unsafe fn of_advertised(servers_id: u64, message: *const c_char) -> u64 {
    // SAFETY: the caller's promise.
    if HAS_REPLACED.get() { unsafe { of_message(servers_id, message) } } else { servers_id }
}

/// Sets what [`of_advertised`] gives for a command of a savepoint or a cursor. For a cursor that is 0, because the
/// same name may later belong to another query.
pub fn note_advertised(servers_id: u64, id: u64) {
    if id != servers_id {
        HAS_REPLACED.set(true);
        RECENT[servers_id as usize % REMEMBERED].set((servers_id, id));
    }
}

#[inline(never)]
unsafe fn of_other_command(tag: NodeTag, servers_id: u64, source: &Source) -> u64 {
    let id = remembered(servers_id, || {
        // SAFETY: the promise of `of_command`'s caller.
        let by_text = unsafe { source.bytes() }.and_then(|text| by_text(servers_id, text));
        by_text.or(Some(sys::hash(&(tag as u32).to_le_bytes(), 0)))
    });
    HAS_REPLACED.update(|has| has || id != servers_id);
    id
}

#[inline(never)]
unsafe fn of_message(servers_id: u64, message: *const c_char) -> u64 {
    remembered(servers_id, || {
        // SAFETY: the promise of `of_advertised`'s caller.
        let text = unsafe { text_from(message, 0, usize::MAX) }?;
        // With PREPARE's text, the id may be that of the command or that of its query.
        (is_one_statement(text) && !is_prepare(text)).then_some(())?;
        match is_utility_command(text) {
            true => by_first_words(text).or_else(|| by_text(servers_id, text)),
            false => Some(servers_id),
        }
    })
}

/// What [`note_advertised`] was told of this command, for when the cache has forgotten it.
fn by_first_words(command: &[u8]) -> Option<u64> {
    let mut buffer = [0; 64];
    let length = normalise_into(command, Syntax::Accepted, &mut buffer).len();
    buffer.make_ascii_lowercase();
    let mut words =
        buffer[..length].split(|byte| !byte.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    match words.next()? {
        b"declare" | b"fetch" | b"move" => Some(0),
        b"savepoint" => Some(Savepoint::Define.id()),
        b"release" => Some(Savepoint::Release.id()),
        b"rollback" => words.take(2).any(|word| word == b"to").then(|| Savepoint::RollBackTo.id()),
        _ => None,
    }
}

/// 0 if it is not known.
fn remembered(servers_id: u64, find: impl FnOnce() -> Option<u64>) -> u64 {
    let place = &RECENT[servers_id as usize % REMEMBERED];
    match place.get() {
        _ if servers_id == 0 => 0,
        (known, id) if known == servers_id => id,
        _ => find().inspect(|&id| place.set((servers_id, id))).unwrap_or(0),
    }
}

fn by_text(servers_id: u64, command: &[u8]) -> Option<u64> {
    match id_depends_on_literal(command, pg_sys::PG_MAJORVERSION_NUM) {
        true => with_normalised(command, |text| sys::hash(text, 0).max(1)),
        false => Some(servers_id),
    }
}
