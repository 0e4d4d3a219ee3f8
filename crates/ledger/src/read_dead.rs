//! What a process that has died left in its slot.

use crate::key::{Phase, Statement};
use crate::labels::Label;
use crate::ledger::Ledger;
use crate::slot::Card;
use crate::sync::Patience;

pub struct DeadSlot<'memory> {
    pub process_type: Label,
    /// Its open account, unless it died in the midst of changing that.
    pub account: Option<(Phase, Statement)>,
    pub card: Card<'memory>,
}

impl<'memory> Ledger<'memory> {
    /// `None` if the process `pid` never had a slot, or had left it.
    pub fn dead_slot(&self, pid: u32) -> Option<DeadSlot<'memory>> {
        let slot = self.slot_of(pid)?;
        let account = slot.running(&mut Patience::new()).map(|open| (slot.account().phase(), open.statement));
        Some(DeadSlot { process_type: slot.owner()?.process_type, account, card: slot.card() })
    }
}
