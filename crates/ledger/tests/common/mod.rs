#![allow(dead_code, reason = "each test uses a part")]

use waitaccum_ledger::clock::Ticker;
use waitaccum_ledger::{
    Account, Handle, Label, Ledger, Mode, Origin, Owner, Phase, Recorder, Statement, Switch,
};

/// Records a store as the server's stubs do. Returns whether the fast path took it.
pub fn store<T: Ticker>(recorder: &Recorder, value: u32) -> bool {
    let is_fast = if value == 0 { recorder.end_fast::<T>() } else { recorder.start_fast::<T>(value) };
    if !is_fast {
        recorder.record(value);
    }
    is_fast
}

/// The highest byte of `id` is its variant, and the rest of the high half is its origin.
pub fn statement(id: u64) -> Statement {
    let queryid = u64::from(id as u32);
    let (variant, origin) = ((id >> 56) as u32, Origin(id << 8 >> 40));
    Statement { queryid, top_queryid: queryid, variant, origin, ..Statement::NONE }
}

pub fn handle(recorder: &Recorder, id: u64) -> Handle {
    recorder.intern(&statement(id), std::iter::empty).unwrap()
}

pub fn switch(recorder: &Recorder, phase: Phase, id: u64, counts: bool) {
    recorder.switch(Switch { unassigned: None, next: Account::new(handle(recorder, id), phase), counts });
}

/// Opens an account for the waits of a statement that has no id yet.
pub fn open_unnamed(recorder: &Recorder) {
    recorder.begin_unnamed(&statement(0));
    let next = Account::new(Handle::UNNAMED, Phase::Plan).for_waits_only();
    recorder.switch(Switch { unassigned: None, next, counts: false });
}

/// No process has one from here on, so none's time on a core joins the totals.
pub const FIRST_PID: u32 = 1 << 23;

/// A recorder that times statements, in that slot.
pub fn connect(ledger: Ledger<'static>, slot: usize, process_type: Label) -> Box<Recorder<'static>> {
    let recorder = Box::new(Recorder::new());
    recorder.set_mode(Mode { waits: true, statements: true, timed: true });
    recorder.attach(
        ledger,
        slot,
        Owner { pid: FIRST_PID + slot as u32, started: 0, process_type },
        |_, _| false,
    );
    recorder
}
