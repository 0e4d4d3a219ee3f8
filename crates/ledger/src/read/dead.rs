//! What a process that has died left in its slot.

use crate::ledger::Ledger;
use crate::model::{Label, Phase, Statement};
use crate::slot::SessionInfo;
use crate::sync::RetryBudget;

pub struct DeadSlot<'memory> {
    pub process_type: Label,
    /// Its open account, unless it died in the middle of an update.
    pub account: Option<(Phase, Statement)>,
    pub session: &'memory SessionInfo,
}

impl<'memory> Ledger<'memory> {
    /// `None` if the process `pid` never had a slot, or had left it.
    pub fn dead_slot(&self, pid: u32) -> Option<DeadSlot<'memory>> {
        let slot = self.slot_of(pid)?;
        let account =
            slot.open_state(&mut RetryBudget::new()).map(|open| (open.account.phase(), open.statement));
        Some(DeadSlot { process_type: slot.owner()?.process_type, account, session: &slot.session })
    }
}
