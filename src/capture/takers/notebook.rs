//! This transaction's notes.

use std::cell::Cell;

use waitaccum_locks::{Note, Notes, Target};

use crate::capture::recorder::RECORDER;
use crate::capture::server;
use crate::locks::shared;
use crate::pg::compat::HAS_VARIANTS;
use crate::pg::local::Local;

/// Whether the transaction is known to be a block. The statements of one query string are one too, from the first on.
#[unsafe(link_section = ".data.hot")]
static IS_IN_BLOCK: Local<Cell<bool>> = Local(Cell::new(false));

#[inline(always)]
pub fn after_analysis() {
    IS_IN_BLOCK.set(server::is_in_transaction_block());
}

#[inline(always)]
pub fn after_transaction() {
    IS_IN_BLOCK.set(false);
}

/// False while the transaction has had one statement, and is likely to have no other. Whatever it holds then, that statement has taken.
#[inline(always)]
pub fn is_needed() -> bool {
    RECORDER.listed() > 1 || IS_IN_BLOCK.get()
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
        let notes = shared::own_block()?.notes().enter(shared::transaction(me.pid(), me.transaction()));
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
