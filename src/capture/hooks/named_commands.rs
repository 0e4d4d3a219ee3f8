//! The commands for savepoints and cursors. Drivers make up a new name for each of those, and the server's id
//! mostly depends on the name, so they are recorded under other ids.

use std::ffi::c_char;

use pgrx::pg_sys::{self, Node, NodeTag, PlannedStmt, Query};
use waitaccum_attribution::{Event, Step, Token, Utility};
use waitaccum_ledger::Identity;

use super::chain::around;
use crate::capture::machine::send;
use crate::capture::recorder::RECORDER;
use crate::capture::server::{computes_query_ids, token};
use crate::capture::texts::savepoints::Savepoint;
use crate::capture::texts::{self, Source, command_ids, cursors};

/// How a command is recorded.
struct Recorded {
    kind: Utility,
    source: Source,
}

/// # Safety
///
/// `command` must be valid.
#[inline(always)]
pub unsafe fn is_one(command: *mut Node) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        matches!((*command).type_, NodeTag::T_DeclareCursorStmt | NodeTag::T_FetchStmt)
            || Savepoint::of(command).is_some()
    }
}

/// Tells the machine that the command has been analysed. False if it is to be recorded as any other command.
///
/// # Safety
///
/// `query` must be a valid utility statement, and `text` its text.
#[inline(never)]
pub unsafe fn after_analysis(query: *mut Query, text: *const c_char, servers_id: u64) -> bool {
    // SAFETY: the caller's promise.
    let (command, source) = unsafe { ((*query).utilityStmt, Source::of_query(Identity::NONE, query, text)) };
    // SAFETY: the same.
    let savepoints_id =
        unsafe { Savepoint::of(command) }.map(|savepoint| savepoint.note_analysed(servers_id));
    // SAFETY: the same.
    let Some(recorded) = (unsafe { Recorded::new(command, source) }) else { return false };
    command_ids::note_advertised(servers_id, savepoints_id.unwrap_or(0));
    let Recorded { kind, source: Source { location, length, .. } } = recorded;
    send(|| Event::Analysed { step: recorded.step(), kind, location, length });
    // SAFETY: the same.
    unsafe { recorded.offer_text() };
    true
}

/// Tells the machine of the command, and runs it by `call`. False, having done neither, if it is to be recorded as any other.
///
/// # Safety
///
/// `statement` must be a valid utility statement, and `text` its text.
pub unsafe fn run(statement: *mut PlannedStmt, text: *const c_char, call: &dyn Fn()) -> bool {
    // SAFETY: the caller's promise.
    let (command, is_main) = unsafe { ((*statement).utilityStmt, (*statement).canSetTag) };
    // SAFETY: the same.
    let Some(recorded) =
        (unsafe { Recorded::new(command, Source::of_plan(Identity::NONE, statement, text)) })
    else {
        return false;
    };
    let to = send(|| Event::Utility { step: recorded.step(), kind: recorded.kind, is_main });
    // SAFETY: the same.
    unsafe { recorded.offer_text() };
    around(to, call);
    if recorded.kind == Utility::Declare {
        // SAFETY: the cast follows the kind. The command outlives its DECLARE.
        unsafe {
            cursors::remember((*command.cast::<pg_sys::DeclareCursorStmt>()).portalname, &recorded.source)
        };
    }
    true
}

impl Recorded {
    /// # Safety
    ///
    /// `command` must be valid, and `source` its text. The id that `source` has is not used.
    unsafe fn new(command: *mut Node, source: Source) -> Option<Self> {
        // SAFETY: the caller's promise.
        if let Some(savepoint) = unsafe { Savepoint::of(command) } {
            return Some(Self {
                kind: Utility::Savepoint,
                source: Source { id: Identity::plain(savepoint.id()), ..source },
            });
        }
        (RECORDER.mode().statements && computes_query_ids()).then_some(())?;
        // SAFETY: the caller's promise. The casts follow the tag.
        let (kind, source) = unsafe {
            match (*command).type_ {
                NodeTag::T_DeclareCursorStmt => {
                    (Utility::Declare, cursors::declared(command.cast(), source)?)
                }
                NodeTag::T_FetchStmt => match cursors::fetched(command.cast()) {
                    Some(id) => (Utility::Fetch, Source { id, ..source }),
                    None => (Utility::Ordinary, Source { id: cursors::own_id(command.cast()), ..source }),
                },
                _ => return None,
            }
        };
        Some(Self { kind, source })
    }

    fn step(&self) -> Step {
        Step { id: self.source.id, text: token(self.source.text), query: Token::NONE }
    }

    /// A FETCH does not have its query's text. That was sent by whoever opened the cursor.
    ///
    /// # Safety
    ///
    /// The source's text must still be valid.
    unsafe fn offer_text(&self) {
        if self.kind != Utility::Fetch {
            // SAFETY: the caller's promise.
            unsafe { texts::offer(|| self.source) };
        }
    }
}
