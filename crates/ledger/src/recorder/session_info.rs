//! Keeps the list of the transaction's statements in the slot, for the sessions that this one blocks.

use super::state::{Attachment, COUNT, Recorder};
use crate::model::{Handle, Identity, Phase, Statement};
use crate::slot::SessionInfo;

/// Whether a statement may be the latest in the list already. If so, it also takes the place of one that has no id yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listed {
    No,
    /// It has been prepared, and may have had another variant then.
    IfSameQueryId,
    /// It has run, and goes on.
    IfSame,
}

impl<'memory> Recorder<'memory> {
    /// Adds a client's statement to those of its transaction. Without `HAS_VARIANTS`, no statement may ever have one.
    #[inline(always)]
    pub fn list<const HAS_VARIANTS: bool>(&self, id: Identity, listed: Listed) {
        let Some(session) = self.attachment_for::<COUNT>().map(|attachment| &attachment.slot.session) else {
            return;
        };
        let is_latest = || {
            let latest = session.latest();
            let has_other_tables =
                HAS_VARIANTS && listed == Listed::IfSame && ![0, latest.variant].contains(&id.variant);
            latest.queryid == 0 || latest.queryid == id.queryid && !has_other_tables
        };
        match self.listed.get() {
            0 => {
                session.add::<HAS_VARIANTS>(id, 0);
                self.listed.set(1);
            }
            _ if listed != Listed::No && id.queryid == 0 => {}
            _ if listed != Listed::No && is_latest() => {
                // A step that does not know the variant leaves it as it is.
                if !HAS_VARIANTS || id.variant != 0 || session.latest().queryid == 0 {
                    session.rename::<HAS_VARIANTS>(id);
                }
            }
            before => {
                session.add::<HAS_VARIANTS>(id, before);
                self.listed.set(before.wrapping_add(1));
            }
        }
    }

    /// The list stays readable until the next statement, because the server releases the transaction's locks only after this call.
    #[inline(always)]
    pub fn end_transaction(&self) {
        self.listed.set(0);
        if let Some(&Attachment { slot, .. }) = self.attachment_for::<COUNT>() {
            // A commit's last wait is that for its flush, and so this is about when it ended. It needs no clock.
            slot.session.end_transaction(slot.since());
        }
    }

    /// How many statements the present transaction has had.
    #[inline(always)]
    pub fn listed(&self) -> u32 {
        self.listed.get()
    }

    /// The handle of the open account.
    #[inline(always)]
    pub fn handle(&self) -> Option<Handle> {
        Some(self.attachment_for::<COUNT>()?.slot.account().handle())
    }

    /// The phase of the open account.
    #[inline(always)]
    pub fn phase(&self) -> Phase {
        self.attachment().map_or(Phase::Untracked, |attachment| attachment.slot.account().phase())
    }

    /// Cheaper than comparing [`Self::phase`].
    #[inline(always)]
    pub fn is_in(&self, phase: Phase) -> bool {
        self.attachment().is_some_and(|attachment| attachment.slot.account().is_in(phase))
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
