//! Who has the pin that replay waits for. Shared memory only counts a buffer's pins, so the processes are asked.
//!
//! The question is a number that stands for replay's wait. A process that finds one takes the slow path for as long as replay
//! waits for a pin, and keeps its answer up to date: twice the question, plus 1 if it has the pin.

use std::sync::atomic::Ordering::Relaxed;

use pgrx::pg_sys;
use waitaccum_ledger::Ledger;

use super::root::holding_since;
use super::shared;
use crate::pg::proc::Proc;
use crate::pg::replay;

/// For the history worker, at each look. Only a process in a transaction can have a pin for long.
pub fn ask(ledger: &Ledger, startup: Proc, question: u64) {
    for (proc, block) in candidates(startup).filter_map(|proc| Some((proc, shared::block(proc)?))) {
        let [asked, answer] = block.pin();
        asked.store(question, Relaxed);
        ledger.ask_for_slow_path(proc.index());
        if answer.load(Relaxed) >> 1 != question {
            replay::wake(proc);
        }
    }
}

/// The oldest process that says that it has the pin. A process that never waits cannot answer. It is named if
/// `may_infer` is set, and all others have denied it.
pub fn holder(ledger: &Ledger, startup: Proc, question: u64, may_infer: bool) -> Option<Proc> {
    let answer = |proc| {
        shared::block(proc).map(|block| block.pin()[1].load(Relaxed)).filter(|answer| answer >> 1 == question)
    };
    let holders = candidates(startup).filter(|&proc| answer(proc).is_some_and(|answer| answer & 1 != 0));
    holders.min_by_key(|&proc| holding_since(ledger, proc, None)).or_else(|| {
        let mut silent = candidates(startup).filter(|&proc| answer(proc).is_none());
        silent.next().filter(|_| may_infer && silent.next().is_none() && !Proc::all().any(is_writing_buffer))
    })
}

/// The checkpointer pins a buffer while it writes that, and needs no transaction.
fn is_writing_buffer(proc: Proc) -> bool {
    proc.wait_event() == pg_sys::WaitEventIO::WAIT_EVENT_DATA_FILE_WRITE
}

fn candidates(startup: Proc) -> impl Iterator<Item = Proc> {
    Proc::all().filter(move |&proc| proc != startup && proc.pid() != 0 && proc.transaction() != 0)
}
