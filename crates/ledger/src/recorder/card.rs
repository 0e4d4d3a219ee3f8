//! The owner's side of its card.

use super::state::{COUNT, Recorder};
use crate::key::Statement;
use crate::slot::Card;

impl<'memory> Recorder<'memory> {
    /// Lists a statement of the client's. One that `may_be_listed` is, if the latest is the same or has no id yet.
    #[inline(always)]
    pub fn list(&self, id: u64, may_be_listed: bool) {
        let Some(card) = self.attachment_for::<COUNT>().map(|attachment| attachment.slot.card()) else {
            return;
        };
        match self.listed.get() {
            1.. if may_be_listed && id == 0 => {}
            1.. if may_be_listed && [0, id].contains(&card.statement().0) => card.rename(id),
            before => {
                card.add(id, before);
                self.listed.set(before.wrapping_add(1));
            }
        }
    }

    /// The list stays until the next statement, since locks go only after this.
    #[inline(always)]
    pub fn end_transaction(&self) {
        self.listed.set(0);
    }

    pub fn card(&self) -> Option<Card<'memory>> {
        self.attachment().map(|attachment| attachment.slot.card())
    }

    /// That of the open account.
    pub fn statement(&self) -> Statement {
        self.attachment().map_or(Statement::NONE, |attachment| attachment.slot.statement())
    }

    /// Keeps the next store from the quick way.
    pub fn insist(&self) {
        self.attachment().into_iter().for_each(|attachment| attachment.slot.alert_to_reset());
    }
}
