//! Keeps the list of the transaction's statements in the slot, for the sessions that this one blocks.

use super::state::{COUNT, Recorder};
use crate::model::Statement;
use crate::slot::SessionInfo;

impl<'memory> Recorder<'memory> {
    /// Adds a client's statement to those of its transaction. One that `may_be_listed` is taken to be there already
    /// if the latest is the same or has no id yet.
    #[inline(always)]
    pub fn list(&self, id: u64, may_be_listed: bool) {
        let Some(session) = self.attachment_for::<COUNT>().map(|attachment| &attachment.slot.session) else {
            return;
        };
        match self.listed.get() {
            0 => {
                session.add(id, 0);
                self.listed.set(1);
            }
            _ if may_be_listed && id == 0 => {}
            _ if may_be_listed && [0, id].contains(&session.statement().0) => session.rename(id),
            before => {
                session.add(id, before);
                self.listed.set(before.wrapping_add(1));
            }
        }
    }

    /// The list stays readable until the next statement, because the server releases the transaction's locks only after this call.
    #[inline(always)]
    pub fn end_transaction(&self) {
        self.listed.set(0);
    }

    #[inline]
    pub fn session(&self) -> Option<&'memory SessionInfo> {
        self.attachment().map(|attachment| &attachment.slot.session)
    }

    /// The statement of the open account.
    #[inline]
    pub fn statement(&self) -> Statement {
        self.attachment().map_or(Statement::NONE, |attachment| attachment.slot.statement())
    }
}
