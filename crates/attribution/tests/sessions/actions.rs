//! A real ledger on a clock that the test moves, and a list of the executions that have ended.

use std::cell::Cell;

use waitaccum_attribution::{Actions, Execution, Keep, RECORDS, Watch};
use waitaccum_ledger::clock::{Clock, Ticker};
use waitaccum_ledger::{
    Account, Capacity, Handle, Identity, Label, Ledger, Listed, Mode, Origin, Owner, Profile, Recorder,
    Statement, Switch,
};

thread_local! {
    pub static MICROS: Cell<u64> = const { Cell::new(1) };
    static LEDGER: Ledger<'static> =
        Ledger::leaked(Capacity { slots: 1, statement_rows: 1000 }, Clock::new::<Manual>(4.0));
}

pub struct Manual;

impl Ticker for Manual {
    fn now() -> u64 {
        MICROS.get() * 4
    }
}

/// An execution's id, whether it failed, and its active time.
pub type Ended = (u64, bool, u64);

pub struct Kept {
    pub ledger: Ledger<'static>,
    pub recorder: Box<Recorder<'static>>,
    pub watch: Watch,
    pub ended: Vec<Ended>,
    /// What the text of the present message gives.
    pub texts_variant: u32,
    earlier: [u64; RECORDS],
}

impl Kept {
    pub fn new() -> Self {
        let (ledger, recorder) = (LEDGER.with(|ledger| *ledger), Box::new(Recorder::new()));
        MICROS.set(MICROS.get() + 1);
        assert!(ledger.try_reset(0));
        recorder.set_mode(Mode { waits: true, statements: true, timed: true });
        recorder.attach(ledger, 0, Owner { pid: 1, started: 0, process_type: Label::NONE }, |_, _| false);
        Self {
            ledger,
            recorder,
            watch: Watch::Nothing,
            ended: Vec::new(),
            texts_variant: 0,
            earlier: [0; RECORDS],
        }
    }

    fn elapsed(&self) -> u64 {
        (self.recorder.profile() as Profile).elapsed_micros
    }
}

impl Actions for Kept {
    fn find(&self, statement: &Statement) -> Option<Handle> {
        self.recorder.find(statement)
    }

    fn intern<I: Iterator<Item = Handle>>(
        &mut self,
        statement: &Statement,
        in_use: impl FnOnce() -> I,
    ) -> Option<Handle> {
        self.recorder.intern(statement, in_use)
    }

    fn begin_unnamed(&mut self, statement: &Statement) {
        self.recorder.begin_unnamed(statement);
    }

    fn assign_id(&mut self, handle: Handle) {
        self.recorder.assign_id(handle);
    }

    fn origin_of_failed(&mut self) -> Origin {
        self.recorder.unnamed_origin()
    }

    fn switch(&mut self, switch: Switch) {
        self.recorder.switch(switch);
    }

    fn backdate(&mut self, account: Account) {
        if !self.recorder.backdate_fast(account) {
            self.recorder.switch(Switch { unassigned: Some(account), next: account, counts: false });
        }
    }

    fn set_parallel_statement(&mut self, handle: Option<Handle>) {
        self.recorder.set_parallel_statement(handle);
    }

    fn watch(&mut self, watch: Watch) {
        self.watch = watch;
    }

    fn variant_by_text(&mut self, _: u64) -> u32 {
        self.texts_variant
    }

    fn list(&mut self, id: Identity, listed: Listed) {
        self.recorder.list::<true>(id, listed);
    }

    fn end_transaction(&mut self) {
        self.recorder.end_transaction();
    }

    fn begin(&mut self, record: u8) {
        self.earlier[usize::from(record)] = 0;
        self.recorder.clear_profile();
    }

    fn set_aside(&mut self, record: u8) {
        self.earlier[usize::from(record)] += self.elapsed();
    }

    fn resume(&mut self) {
        self.recorder.clear_profile();
    }

    fn locate(&mut self, _: i32, _: i32) {}

    fn forget_location(&mut self) {}

    fn keep(&mut self, _: u8, _: Keep) {}

    fn end(&mut self, execution: &Execution, is_current: bool) {
        let elapsed =
            self.earlier[usize::from(execution.record)] + if is_current { self.elapsed() } else { 0 };
        self.ended.push((execution.id.queryid, execution.sqlstate.is_some(), elapsed));
    }
}
