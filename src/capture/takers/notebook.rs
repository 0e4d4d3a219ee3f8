//! This transaction's notes.

use std::cell::Cell;

use waitaccum_locks::{Note, Notes, Target};

use crate::capture::recorder::RECORDER;
use crate::capture::server;
use crate::locks::shared;
use crate::pg::compat::HAS_VARIANTS;
use crate::pg::local::Local;

/// False while the transaction has had one statement, and is no block. Whatever it holds then, that statement has taken.
#[unsafe(link_section = ".data.hot")]
static IS_NEEDED: Local<Cell<bool>> = Local(Cell::new(false));

/// Call this when a statement has been listed.
#[inline(always)]
pub fn follow_list() {
    IS_NEEDED.set(RECORDER.listed() > 1 || server::is_in_transaction_block());
}

#[inline(always)]
pub fn is_needed() -> bool {
    IS_NEEDED.get()
}

#[derive(Clone, Copy)]
pub struct Notebook {
    pub notes: Notes<'static>,
    /// The text id of the client's statement.
    pub statement: u64,
}

impl Notebook {
    /// `None` if statements are not tracked.
    #[inline(always)]
    pub fn open() -> Option<Self> {
        let (me, session) = (server::me()?, RECORDER.session().filter(|_| RECORDER.mode().statements)?);
        let notes = shared::block(me)?.notes().enter(shared::transaction(me.pid(), me.transaction()));
        if is_needed() && RECORDER.listed() <= 1 {
            notes.cover_first();
        }
        Some(Self { notes, statement: session.latest_text_id::<HAS_VARIANTS>() })
    }

    #[inline(always)]
    pub fn add(self, target: Target, id: u32, mode: u32) {
        self.add_for_command(target, id, mode, server::command());
    }

    #[inline(always)]
    pub fn add_for_command(self, target: Target, id: u32, mode: u32, command: u32) {
        self.notes.add(Note {
            target,
            id,
            mode: mode as u8,
            statement: self.statement,
            command,
            subtransaction: server::subtransaction(),
        });
    }
}

/// Its locks are released.
pub fn after_abort_of(subtransaction: u32) {
    Notebook::open().into_iter().for_each(|notebook| notebook.notes.roll_back(subtransaction));
}
