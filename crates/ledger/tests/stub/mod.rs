use waitaccum_ledger::clock::Ticker;
use waitaccum_ledger::{Account, Handle, Origin, Phase, Recorder, Statement, Switch};

/// Records a store as the server's stubs do. Returns whether the quick way took it.
pub fn store<T: Ticker>(recorder: &Recorder, value: u32) -> bool {
    let is_quick = if value == 0 { recorder.end_quickly::<T>() } else { recorder.start_quickly::<T>(value) };
    if !is_quick {
        recorder.record(value);
    }
    is_quick
}

/// The high half of `id` is its origin.
pub fn statement(id: u64) -> Statement {
    let queryid = u64::from(id as u32);
    Statement { queryid, top_queryid: queryid, origin: Origin(id >> 32), ..Statement::NONE }
}

pub fn handle(recorder: &Recorder, id: u64) -> Handle {
    recorder.intern(&statement(id), std::iter::empty).unwrap()
}

pub fn switch(recorder: &Recorder, phase: Phase, id: u64, counts: bool) {
    recorder.switch(Switch { unclaimed: None, next: Account::new(handle(recorder, id), phase), counts });
}

/// No process has one from here on, so none's time on a core joins the totals.
pub const FIRST_PID: u32 = 1 << 23;
