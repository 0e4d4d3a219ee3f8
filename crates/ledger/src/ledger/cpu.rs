//! Adds the processes' time on a core and on the run queue to the totals, and to history.

use super::layout::Ledger;
use crate::model::{Amount, EventKey, ON_CORE, ON_RUN_QUEUE, Phase};
use crate::os::{micros_on_core, micros_on_run_queue};
use crate::slot::{CpuMark, CpuMarkReading, Slot};

impl Ledger<'_> {
    /// Brings the totals up to the present. A process that exits adds its last part itself.
    pub fn read_cpu(&self) {
        self.slots.iter().for_each(|slot| _ = self.read_cpu_of(slot));
    }

    pub(crate) fn read_cpu_of(&self, slot: &Slot) -> Option<()> {
        slot.owner()?;
        let before = slot.cpu_marks.each_ref().map(CpuMark::read);
        let owner = slot.owner()?;
        let on_core = micros_on_core(owner.pid)?;
        // The kernel adds time on the run queue when the process gets a core, so a sleeper's file need not be read.
        let on_run_queue = match before.map(CpuMarkReading::micros) {
            [was_on_core, was_on_run_queue] if was_on_core == on_core && was_on_run_queue != 0 => {
                Some(was_on_run_queue)
            }
            _ => micros_on_run_queue(owner.pid),
        };
        for (index, event, micros) in [(0, ON_CORE, Some(on_core)), (1, ON_RUN_QUEUE, on_run_queue)] {
            let Some(micros) = micros else { continue };
            let growth = slot.cpu_marks[index].raise(before[index], micros)?;
            let key = EventKey { process_type: owner.process_type, phase: Phase::Untracked, event };
            let growth = Amount { calls: index as u64, time: self.clock.ticks(growth) };
            self.header.directory.add(key, self.epoch(), growth);
            self.header.directory.add_for_history(key, growth);
        }
        Some(())
    }
}
