//! The quick way's frame around a change.

use super::state::Attachment;
use crate::slot::Slot;
use crate::sync::cold_path;

impl Attachment<'_> {
    /// False if `change` gives up, the slot has been alerted, or a signal handler has interrupted an update.
    /// The slot is passed along so that it stays in a register.
    #[inline(always)]
    pub fn update_quickly(&self, change: impl FnOnce(&Slot) -> Option<()>) -> bool {
        let slot = self.slot;
        if !slot.begin_update() {
            cold_path();
            return false;
        }
        if !slot.is_alerted() && change(slot).is_some() {
            slot.end_update();
            return true;
        }
        cold_path();
        slot.end_update();
        false
    }
}
