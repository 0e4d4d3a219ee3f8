//! The protocol between a slot's one writer, its recorder, and any number of readers. The recorder never waits for a reader.
//!
//! **What is open.** One *account* is open, and perhaps a wait. Each has a cell, which gets the time when it ends. An account's
//! *running time* is the time since it was opened, less its waits. All this changes under a sequence lock: the recorder makes
//! `sequence` odd, reads the clock, writes, and makes it even. A reader accepts what it has read if `sequence` was even and has
//! not changed. It gives up after a bounded time, since a process can be stopped in the middle of an update. A recorder that
//! finds `sequence` odd is running in a signal handler that has interrupted it.
//!
//! **Alerts.** The recorder's fast path touches no shared page but the slot's, because each costs a miss in the TLB. Others tell
//! it of a change by setting a bit in `alerts`, which sends its next update down the slow path.
//!
//! **Reset** alerts every slot, and then replaces the ledger's epoch. The slow path compares that with the slot's own epoch. When
//! they differ, the recorder clears its totals and then publishes the new epoch. Until then, readers count only the time that has
//! passed since the reset in what is open. So each wait falls on the same side of a reset in every view. History is not affected.
//!
//! **Spilling.** When a new owner finds too few free counters, or a slot runs out of histograms, the recorder moves their totals to
//! the directory. A reader must not see those totals in both places or in neither. So it registers in the ledger's `readers`, and waits
//! briefly for slots that are `spilling`. The recorder sets `spilling`, and then leaves the job for later if there is a reader.
//!
//! **Owners.** A slot outlives its process. A new owner notes what each counter has, and then publishes `pid`.
//! While `pid` is 0, nothing is open.

use std::sync::atomic::compiler_fence;

use super::cell::Cell;
use super::cells::Cells;
use super::counters::Counters;
use super::cpu_marks::CpuMark;
use super::handles::Handles;
use super::histograms::Histograms;
use super::measures::Measures;
use super::session_info::SessionInfo;
use super::worker_waits::WorkerWaits;
use crate::model::{Account, Cause, Epoch, EventKey, Handle, HistoryKey, Label, Phase, Plan, Statement};
use crate::sync::{
    Acquire, AtomicU8, AtomicU32, AtomicU64, Own, Relaxed, Release, RetryBudget, SeqCst, bump, cold_path,
    fence, prefetch,
};

/// The process that writes a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub pid: u32,
    pub started: i64,
    pub process_type: Label,
}

/// An ordinary statement touches three of its pages. One has the first fields and the first hundred cells, one the measures,
/// and one the session, the handles and the first histogram.
#[derive(Default)]
#[cfg_attr(not(loom), repr(C, align(4096)))]
pub(crate) struct Slot {
    sequence: AtomicU64,
    /// When the open wait began, or else when the last wait or the last running time ended.
    since: AtomicU64,
    /// When the account was opened, plus the length of its finished waits.
    start: AtomicU64,
    /// The indexes of the cells for the open wait and for the account's running time, or 0.
    wait: AtomicU8,
    running: AtomicU8,
    account: AtomicU32,
    alerts: AtomicU32,
    has_had_owner: AtomicU32,
    spilling: AtomicU32,
    epoch: AtomicU64,
    pub cells: Cells,
    pub counters: Counters,
    pub worker_waits: WorkerWaits,
    /// For the time on a core, and on the run queue.
    pub cpu_marks: [CpuMark; 2],
    /// The statement that parallel workers work for, if not that of the open account. From the highest bit
    /// down: a count of changes, [`IS_OVERRIDDEN`], and the handle.
    parallel: AtomicU64,
    login: AtomicU32,
    /// Each makes the following fields begin on a new page.
    _measures_page: PageStart,
    pub measures: Measures,
    _handles_page: PageStart,
    pid: AtomicU32,
    process_type: AtomicU32,
    started: AtomicU64,
    pub session: SessionInfo,
    pub handles: Handles,
    pub histograms: Histograms,
}

#[derive(Default)]
#[cfg_attr(not(loom), repr(align(4096)))]
struct PageStart;

#[cfg(not(loom))]
const _: () = assert!(size_of::<Slot>() == 48 << 10);

const IS_OVERRIDDEN: u64 = 1 << 32;

/// Why a recorder must take the slow path. Each is a bit of `alerts`.
#[derive(Clone, Copy)]
pub(crate) enum Alert {
    Reset = 1,
    /// A cell's row has been evicted.
    Eviction = 2,
    /// History lacks a text or a name, which is sent only when a handle is made.
    ForgetHandles = 4,
    /// A trace has started or stopped.
    Traces = 8,
    /// A parallel worker has added its waits to `worker_waits`.
    WorkerWaits = 16,
    /// The extension has a question for the process, and answers that itself.
    Question = 32,
    /// A statement has been running for a while, and history wants the work that it has done so far.
    Work = 64,
}

#[derive(Clone, Copy)]
pub(crate) struct Alerts(u32);

impl Alerts {
    pub fn has(self, alert: Alert) -> bool {
        self.0 & alert as u32 != 0
    }
}

/// Time that is passing, and will be added to a cell when it ends.
#[derive(Clone, Copy)]
pub(crate) struct OpenTime<'a> {
    pub cell: Cell<'a>,
    /// The cell's total without it.
    ticks_before: u64,
    from: u64,
    /// Running time stands still during a wait.
    until: u64,
}

impl OpenTime<'_> {
    pub fn ticks(&self, now: u64) -> u64 {
        now.min(self.until).saturating_sub(self.from)
    }

    pub fn total_at(&self, now: u64) -> u64 {
        self.ticks_before.wrapping_add(self.ticks(now))
    }
}

/// What a slot had open at one moment.
#[derive(Clone, Copy)]
pub(crate) struct OpenState<'a> {
    pub sequence: u64,
    pub epoch: Epoch,
    pub wait: Option<OpenTime<'a>>,
    pub running: Option<OpenTime<'a>>,
    pub account: Account,
    pub statement: Statement,
    /// The event that is waited for, or else [`NOT_WAITING`]. `None` if no time is being recorded.
    pub key: Option<EventKey>,
}

impl<'a> OpenState<'a> {
    pub fn times(&self) -> impl Iterator<Item = OpenTime<'a>> + use<'a> {
        self.wait.into_iter().chain(self.running)
    }
}

/// The recorder's side.
impl Slot {
    /// For a process that may just have woken up. The misses on the slot's three pages then overlap.
    #[inline(always)]
    pub fn prefetch(&self) {
        self.histograms.prefetch();
        prefetch(&self.measures);
    }

    /// Returns false, having done nothing, if an update is already under way.
    #[inline(always)]
    pub fn begin_update(&self) -> bool {
        if self.sequence.own() & 1 == 1 {
            cold_path();
            return false;
        }
        bump(&self.sequence, 1);
        fence(Release);
        compiler_fence(SeqCst);
        true
    }

    #[inline(always)]
    pub fn end_update(&self) {
        compiler_fence(SeqCst);
        self.sequence.store(self.sequence.load(Relaxed).wrapping_add(1), Release);
    }

    /// An update on the fast path. False if `change` gives up, the slot has been alerted, or an update is under way.
    #[inline(always)]
    pub fn try_update(&self, change: impl FnOnce() -> Option<()>) -> bool {
        if !self.begin_update() {
            return false;
        }
        if !self.is_alerted() && change().is_some() {
            self.end_update();
            return true;
        }
        cold_path();
        self.end_update();
        false
    }

    #[inline(always)]
    pub fn is_alerted(&self) -> bool {
        self.alerts.load(Relaxed) != 0
    }

    /// Call this before looking at the ledger's epoch.
    pub fn take_alerts(&self) -> Alerts {
        let alerts = self.alerts.swap(0, Relaxed);
        fence(SeqCst);
        Alerts(alerts)
    }

    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.wait.own() != 0
    }

    #[inline(always)]
    pub fn wait_cell(&self) -> Option<Cell<'_>> {
        self.cells.at(&self.wait)
    }

    #[inline(always)]
    pub fn running_cell(&self) -> Option<Cell<'_>> {
        self.cells.at(&self.running)
    }

    pub fn is_open(&self, cell: Cell) -> bool {
        [self.wait.own(), self.running.own()].contains(&(cell.index as u8))
    }

    #[inline(always)]
    pub fn account(&self) -> Account {
        Account(self.account.own())
    }

    #[inline(always)]
    pub fn since(&self) -> u64 {
        self.since.own()
    }

    #[inline(always)]
    pub fn start(&self) -> u64 {
        self.start.own()
    }

    #[inline(always)]
    pub fn open_wait(&self, cell: Cell, now: u64) {
        self.since.store(now, Relaxed);
        self.wait.store(cell.index as u8, Relaxed);
    }

    #[inline(always)]
    pub fn close_wait(&self, now: u64, ticks: u64) {
        self.since.store(now, Relaxed);
        self.wait.store(0, Relaxed);
        bump(&self.start, ticks);
    }

    /// No wait may be open. `running` is the cell for the account's running time, if that is recorded.
    #[inline(always)]
    pub fn open_account(&self, account: Account, running: Option<Cell>, now: u64) {
        self.since.store(now, Relaxed);
        self.start.store(now, Relaxed);
        self.running.store(running.map_or(0, |cell| cell.index as u8), Relaxed);
        self.set_account(account);
    }

    #[inline(always)]
    pub fn set_account(&self, account: Account) {
        self.account.store(account.0, Release);
    }

    /// The statement of the open account.
    #[inline]
    pub fn statement(&self) -> Statement {
        self.handles.statement(self.account().handle())
    }

    /// Stores the role that has logged in. Returns true if the last owner had another.
    pub fn log_in(&self, role: u32) -> bool {
        self.login.swap(role, Relaxed) != role
    }

    pub fn set_parallel_statement(&self, handle: Option<Handle>) {
        let before = self.parallel.load(Relaxed);
        let changes = ((before >> 33) + 1) << 33;
        let parallel = handle.map_or(u64::from(before as u32), |handle| IS_OVERRIDDEN | u64::from(handle.0));
        self.parallel.store(changes | parallel, Release);
    }

    /// Runs `spill`, which moves totals to the directory, unless a reader is running.
    pub fn unless_read<R>(&self, readers: &AtomicU32, spill: impl FnOnce() -> R) -> Option<R> {
        self.spilling.store(1, Relaxed);
        fence(SeqCst);
        let result = (readers.load(Acquire) == 0).then(spill);
        self.spilling.store(0, Release);
        result
    }

    /// The last step in catching up with a reset. The cells must hold nothing unflushed from before it.
    pub fn begin_epoch(&self, epoch: Epoch) {
        self.counters.clear();
        self.histograms
            .in_use()
            .flat_map(|(_, buckets)| buckets.iter())
            .for_each(|count| count.store(0, Relaxed));
        self.epoch.store(epoch.0, Release);
        // A reader that sees a counter grow from here on must see the epoch too.
        fence(Release);
    }

    /// Begins an update, and closes whatever was open. That keeps only the time that readers have observed.
    /// False if an earlier update never ended, which happens if a signal handler interrupts it and exits.
    pub fn begin_afresh(&self) -> bool {
        let was_whole = self.begin_update();
        if !was_whole {
            self.handles.forget_all();
            self.cells.repair();
        }
        self.spilling.store(0, Release);
        self.wait_cell().into_iter().chain(self.running_cell()).for_each(|cell| cell.change(|| {}));
        self.wait.store(0, Relaxed);
        self.open_account(Account::UNTRACKED, None, self.since());
        was_whole
    }

    #[inline]
    pub fn last_process_type(&self) -> Label {
        Label(self.process_type.load(Relaxed))
    }

    /// Publishes a new owner, whose own totals start at zero.
    pub fn take_over(&self, owner: Owner) {
        self.worker_waits.clear();
        self.session.clear();
        self.cpu_marks.iter().for_each(CpuMark::restart);
        self.parallel.store(0, Relaxed);
        let cells = self.cells.all().filter(|cell| cell.is_bound());
        self.counters
            .inherit(cells.map(|cell| (cell.counter(), cell.total().saturating_sub(cell.flushed()))));
        self.started.store(owner.started as u64, Relaxed);
        self.process_type.store(owner.process_type.0, Relaxed);
        self.measures.note_change();
        self.pid.store(owner.pid, Release);
    }

    /// Call this before the first write to the slot, so that readers and resets do not skip it.
    pub fn mark_used(&self) {
        self.has_had_owner.store(1, Relaxed);
        self.alert(Alert::Reset);
    }

    pub fn vacate(&self) {
        self.pid.store(0, Release);
    }
}

/// The readers' side.
impl Slot {
    pub fn epoch(&self) -> Epoch {
        Epoch(self.epoch.load(Acquire))
    }

    pub fn alert(&self, alert: Alert) {
        self.alerts.fetch_or(alert as u32, Release);
    }

    pub fn is_unused(&self) -> bool {
        self.has_had_owner.load(Relaxed) == 0
    }

    pub fn is_spilling(&self) -> bool {
        self.spilling.load(Acquire) != 0
    }

    #[inline]
    pub fn owner(&self) -> Option<Owner> {
        let pid = self.pid.load(Acquire);
        let process_type = Label(self.process_type.load(Relaxed));
        (pid != 0).then(|| Owner { pid, started: self.started.load(Relaxed) as i64, process_type })
    }

    /// Reads what a handle stands for, and returns what makes the key of each of its measures.
    #[inline]
    pub fn measure_key(&self, handle: Handle) -> impl Fn(u32) -> HistoryKey + use<> {
        let (process_type, statement, plan) =
            (self.last_process_type(), self.handles.statement(handle), self.handles.plan(handle));
        move |event| {
            let key = EventKey { process_type, phase: Phase::Untracked, event };
            HistoryKey::new(key, statement, Cause::NONE).with_plan(plan)
        }
    }

    /// The key of a cell of `handle`.
    pub fn history_key(&self, handle: Handle, key: EventKey, cause: Cause) -> HistoryKey {
        HistoryKey::new(key, self.handles.statement(handle), cause).with_plan(self.handles.plan(handle))
    }

    /// The statement that the owner's parallel workers work for. It needs no lock, because a handle that is in use does not change.
    pub fn parallel_statement(&self) -> (Statement, Plan) {
        let (before, account, after) =
            (self.parallel.load(Acquire), self.account.load(Acquire), self.parallel.load(Acquire));
        let is_overridden = before != after || after & IS_OVERRIDDEN != 0;
        let handle = if is_overridden { Handle(after as u32) } else { Account(account).handle() };
        (self.handles.statement(handle), self.handles.plan(handle))
    }

    /// The phase and the statement of the open account, without the sequence lock.
    pub fn open_account_now(&self) -> (Phase, Statement) {
        let account = Account(self.account.load(Acquire));
        (account.phase(), self.handles.statement(account.handle()))
    }

    /// The sequence number, which changes with every update.
    pub fn sequence(&self) -> u64 {
        self.sequence.load(Acquire)
    }

    /// Returns once the update that is under way, if any, has ended.
    pub fn await_update(&self, retries: &mut RetryBudget) {
        let sequence = self.sequence();
        retries.retry(|| (sequence & 1 == 0 || self.sequence() != sequence).then_some(()));
    }

    /// `None` if the recorder stays in the middle of an update.
    pub fn open_state(&self, retries: &mut RetryBudget) -> Option<OpenState<'_>> {
        retries.retry(|| {
            let sequence = self.sequence();
            let (is_owned, since) = (self.pid.load(Relaxed) != 0, self.since.load(Relaxed));
            let open_time = |index: &AtomicU8, from, until| {
                let cell = self.cells.get(index.load(Relaxed)).filter(|_| is_owned)?;
                Some(OpenTime { cell, ticks_before: cell.ticks(), from, until })
            };
            let wait = open_time(&self.wait, since, u64::MAX);
            let running =
                open_time(&self.running, self.start.load(Relaxed), wait.map_or(u64::MAX, |_| since));
            let account = Account(self.account.load(Relaxed));
            let (statement, key) =
                (self.handles.statement(account.handle()), wait.or(running).map(|it| it.cell.key()));
            let state = OpenState { sequence, epoch: self.epoch(), wait, running, account, statement, key };
            fence(Acquire);
            (sequence & 1 == 0 && self.sequence.load(Relaxed) == sequence).then_some(state)
        })
    }

    /// Makes the time that has passed up to `now`, in what is open, part of every later reading of those cells.
    /// The clock must have been read before this call.
    pub fn observe(&self, now: u64, retries: &mut RetryBudget) -> Option<OpenState<'_>> {
        let state = self.open_state(retries)?;
        state.times().for_each(|time| time.cell.observe(time.total_at(now)));
        fence(SeqCst);
        Some(state)
    }
}
