//! A real ledger on a clock that the test moves, and a list of the executions that have ended.

use std::cell::Cell;

use waitaccum_attribution::{Books, Execution, Keep, QuickBooks, RECORDS, Watch};
use waitaccum_ledger::clock::{Clock, Ticker};
use waitaccum_ledger::{Capacity, Handle, Label, Ledger, Mode, Owner, Profile, Recorder, Statement, Switch};

thread_local! {
    pub static MICROS: Cell<u64> = const { Cell::new(1) };
    static LEDGER: Ledger<'static> =
        Ledger::leaked(Capacity { slots: 1, statement_rows: 1000 }, Clock::new::<Manual>(4.0));
}

/// An execution that runs this long is listed, although it has not waited.
pub const LONG_MICROS: u64 = 60;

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
    /// Otherwise an execution that has not waited may be left out of `ended`.
    pub lists_all: bool,
    earlier: [u64; RECORDS],
}

impl Kept {
    pub fn new(lists_all: bool) -> Self {
        let (ledger, recorder) = (LEDGER.with(|ledger| *ledger), Box::new(Recorder::new()));
        MICROS.set(MICROS.get() + 1);
        assert!(ledger.try_reset(0));
        recorder.set_mode(Mode { waits: true, statements: true, timed: true });
        recorder.attach(ledger, 0, Owner { pid: 1, started: 0, process_type: Label::NONE }, |_, _| false);
        Self { ledger, recorder, watch: Watch::Nothing, ended: Vec::new(), lists_all, earlier: [0; RECORDS] }
    }

    fn elapsed(&self) -> u64 {
        (self.recorder.profile() as Profile).elapsed_micros
    }
}

impl Books for &mut Kept {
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

    fn name(&mut self, handle: Handle) {
        self.recorder.name(handle);
    }

    fn switch(&mut self, switch: Switch) {
        self.recorder.switch(switch);
    }

    fn lead(&mut self, handle: Option<Handle>) {
        self.recorder.lead(handle);
    }

    fn watch(&mut self, watch: Watch) {
        self.watch = watch;
    }

    fn list(&mut self, id: u64, may_be_listed: bool) {
        self.recorder.list(id, may_be_listed);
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
        self.recorder.assume_waits();
    }

    fn locate(&mut self, _: i32, _: i32) {}

    fn forget_location(&mut self) {}

    fn keep(&mut self, _: u8, _: Keep) {}

    fn end(&mut self, execution: &Execution, is_current: bool) {
        let elapsed =
            self.earlier[usize::from(execution.record)] + if is_current { self.elapsed() } else { 0 };
        if !is_current || self.lists_all || self.recorder.may_have_waited() || !self.is_brief() {
            self.ended.push((execution.id, execution.sqlstate.is_some(), elapsed));
        }
    }
}

impl QuickBooks for &mut Kept {
    fn find(&self, statement: &Statement) -> Option<Handle> {
        self.recorder.find(statement)
    }

    fn switch_quickly(&mut self, switch: Switch) -> Option<()> {
        self.recorder.switch_quickly::<Manual>(switch).then_some(())
    }

    fn is_quiet(&self) -> bool {
        !self.recorder.may_have_waited()
    }

    fn is_brief(&self) -> bool {
        self.recorder.running_ticks() < 4 * LONG_MICROS
    }

    fn begin_quietly(&mut self) {
        self.recorder.clear_running_time();
    }

    fn is_text_reported(&self) -> bool {
        true
    }

    fn keep_reported(&mut self) {}
}
