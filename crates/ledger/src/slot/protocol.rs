//! The protocol between a slot's one writer and any number of readers.
//!
//! **Counters.** Each is a few words that only grow within an epoch. The writer stores them
//! and readers load them, all relaxed. A counter outlives its process.
//!
//! **What is running.** One *account* is open, and perhaps a wait. The account's time not waiting
//! is the time since it was opened, less its waits, and reaches its counter when it closes. All of
//! this changes under a sequence lock: the writer makes `sequence` odd, fences (release), reads
//! the clock, writes, and makes it even (release). A reader loads `sequence` (acquire) and the
//! fields, fences (acquire), and accepts them if `sequence` is even and unchanged. It gives up
//! after a bounded time, since a writer can be stopped in mid-update. No writer ever waits. One
//! that finds `sequence` odd is a signal handler that has interrupted it.
//!
//! **Floors.** A reader adds running time to a counter by raising that counter's `floor`, and
//! every reader shows the greater of `ticks` and `floor`. So no total falls, although a reader's
//! clock can overshoot the end of a wait, or a reader can give up.
//!
//! **Alerts.** The quick way touches no shared page but the slot's, since each costs a miss in the TLB. It
//! gives up while `alert` is set. A reset sets that beforehand, and a reader when a cell's row has been
//! evicted, history lacks a text or a trace starts or stops. The writer clears it, fences, and sets it again if a reset is still under way.
//!
//! **Reset** only replaces the ledger's epoch. The general way compares that with the slot's own
//! at each update, while `sequence` is odd. When they differ it first clears or marks its
//! counters, then publishes the new epoch (release). Until then readers take the slot for
//! empty, but for the part of its running time that followed the reset. Each wait thus
//! falls on the same side of a reset in every view.
//!
//! **Moves.** A reader cannot see two places at one instant, so it must not be overtaken by an
//! amount that leaves the slot for a row or the directory. It announces itself in the ledger's
//! `readers`, and waits briefly for slots that are `moving`. A writer sets `moving`, and then
//! moves nothing if there is a reader (all sequentially consistent). It does without, so even a
//! reader that is stopped holds nobody up. An amount leaves before it arrives, so a reader that gives
//! up on a stopped writer finds too little, and shows what an earlier reader did.
//!
//! **Owners.** A new owner marks where it found each counter, then publishes `pid` (release).
//! While `pid` is 0 nothing is running.

use std::sync::atomic::compiler_fence;

use super::card::{Card, Latest, Rest};
use super::cells::{Cell, Cells};
use super::chains::Chains;
use super::counters::{Counter, Counters};
use super::handles::Handles;
use super::histograms::Histograms;
use super::place::{CELLS, Place};
use crate::account::{Account, Handle};
use crate::amount::{Amount, Ticks};
use crate::cpu::Moved;
use crate::epoch::Epoch;
use crate::histogram::Buckets;
use crate::key::{Cause, Key, Statement};
use crate::labels::Label;
use crate::profile::Inbox;
use crate::sync::{Acquire, AtomicU32, AtomicU64, Own, Patience, Relaxed, Release, SeqCst, bump, fence};

/// The process that writes a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub pid: u32,
    pub started: i64,
    pub process_type: Label,
}

/// One page has all that a wait needs but its cell and its histogram: the index of cells, these
/// words, the handles and the first counters.
#[derive(Default)]
#[cfg_attr(not(loom), repr(C, align(4096)))]
pub(crate) struct Slot {
    pub inbox: Inbox,
    pub cells: Cells,
    sequence: AtomicU64,
    /// When the open wait began, or else when the last wait or the last running time ended.
    since: AtomicU64,
    /// When the account was opened, plus the length of its finished waits.
    start: AtomicU64,
    /// Tells one opening of an account from the next.
    opened: AtomicU64,
    wait: AtomicU32,
    not_waiting: AtomicU32,
    account: AtomicU32,
    /// Set by the owner and its parallel workers once the execution at hand may have waited.
    pub has_waited: AtomicU32,
    alert: AtomicU32,
    has_had_owner: AtomicU32,
    latest: Latest,
    epoch: AtomicU64,
    /// The part of the account's time not waiting that the last reset erased.
    erased: AtomicU64,
    /// That of the open wait. One that has a cause has no cell.
    cause: AtomicU64,
    pid: AtomicU32,
    process_type: AtomicU32,
    moving: AtomicU32,
    started: AtomicU64,
    login: AtomicU32,
    pub cpu: Moved,
    /// A count of changes, whether it is in force, and the handle that parallel workers go by.
    led: AtomicU64,
    pub handles: Handles,
    pub counters: Counters,
    pub histograms: Histograms,
    card: Rest,
    /// Cells, by the index of their handle.
    cells_of_handles: Chains<CELLS>,
}

#[cfg(not(loom))]
const _: () = assert!(std::mem::offset_of!(Slot, sequence) % 4096 == 512 && size_of::<Slot>() == 48 << 10);

/// Time that is passing for one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub place: Place,
    pub key: Key,
    /// What the counter had without it.
    counted: u64,
    from: u64,
    until: u64,
}

impl Stretch {
    pub fn ticks(&self, now: u64) -> u64 {
        now.min(self.until).saturating_sub(self.from)
    }
}

/// What a slot had open at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Running {
    pub wait: Option<Stretch>,
    pub not_waiting: Option<Stretch>,
    pub since: u64,
    pub opened: u64,
    pub erased: u64,
    pub epoch: Epoch,
    pub handle: Handle,
    pub statement: Statement,
    pub cause: Cause,
    /// The serial number of a statement that has no id yet, open or not, and what is known of it.
    pub unnamed: Option<(u64, Statement)>,
}

/// All that a place leads to.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub place: Place,
    pub cell: &'a Cell,
    pub counter: Counter<'a>,
    pub buckets: &'a Buckets,
}

const IS_LED: u64 = 1 << 32;
/// The bits of `alert`.
const RESET: u32 = 1;
const EVICTION: u32 = 2;
const FORGET_HANDLES: u32 = 4;
const TRACES: u32 = 8;

/// The writer's side.
impl Slot {
    /// False, having done nothing, if an update is under way.
    #[inline(always)]
    pub fn begin_update(&self) -> bool {
        if self.sequence.own() & 1 == 1 {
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

    #[inline(always)]
    pub fn is_alerted(&self) -> bool {
        self.alert.load(Relaxed) != 0
    }

    /// Due before the ledger's epoch is looked at. Gives whether a trace has started or stopped.
    pub fn answer_alert(&self, tags: &[AtomicU32], is_resetting: impl FnOnce() -> bool) -> bool {
        let alert = self.alert.swap(0, Relaxed);
        fence(SeqCst);
        if is_resetting() {
            self.alert_to_reset();
        }
        if alert & FORGET_HANDLES != 0 {
            self.handles.forget_all();
        }
        for index in (alert & EVICTION != 0).then(|| self.cells.orphans(tags)).into_iter().flatten() {
            self.cells.make_unready(index);
            self.release_cell(Some(index));
        }
        alert & TRACES != 0
    }

    /// `None` for a place that has no cell.
    #[inline(always)]
    pub fn parts(&self, place: Place) -> Option<Parts<'_>> {
        Some(self.whole(place, self.cells.get(place)?))
    }

    /// The same for that event of that account.
    #[inline(always)]
    pub fn find_parts(&self, account: Account, event: u32) -> Option<Parts<'_>> {
        let cell = self.cells.find_ready(account, event)?;
        Some(self.whole(cell.place(), cell))
    }

    /// For a place that has a cell.
    #[inline(always)]
    fn whole<'a>(&'a self, place: Place, cell: &'a Cell) -> Parts<'a> {
        // SAFETY: only `Cells::bind` gives a place a cell, and only if it has both of these.
        unsafe {
            Parts {
                place,
                cell,
                counter: self.counters.get_unchecked(place),
                buckets: self.histograms.get(place).unwrap_unchecked(),
            }
        }
    }

    #[inline(always)]
    pub fn may_have_waited(&self) -> bool {
        self.has_waited.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn wait(&self) -> Place {
        Place(self.wait.own())
    }

    #[inline(always)]
    pub fn not_waiting(&self) -> Place {
        Place(self.not_waiting.own())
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

    // These store with release, and in this order, so that a reader who gives up on the lock
    // never finds too little time before a reset. See `stretches`.

    #[inline(always)]
    pub fn open_wait(&self, place: Place, now: u64) {
        self.since.store(now, Release);
        self.wait.store(place.0, Release);
    }

    #[inline(always)]
    pub fn close_wait(&self, now: u64, ticks: u64) {
        self.open_wait(Place::NONE, now);
        self.start.store(self.start.load(Relaxed).wrapping_add(ticks), Release);
    }

    /// No wait may be open.
    #[inline(always)]
    pub fn open_account(&self, account: Account, not_waiting: Place, now: u64) {
        self.since.store(now, Release);
        self.start.store(now, Release);
        self.opened.store(now, Relaxed);
        self.not_waiting.store(not_waiting.0, Release);
        self.set_account(account);
    }

    #[inline(always)]
    pub fn set_account(&self, account: Account) {
        self.account.store(account.0, Release);
    }

    #[inline(always)]
    pub fn card(&self) -> Card<'_> {
        Card { latest: &self.latest, rest: &self.card }
    }

    /// The statement of the open account.
    pub fn statement(&self) -> Statement {
        self.handles.statement(self.account().handle())
    }

    /// Whether it is another role than the last owner's.
    pub fn log_in(&self, role: u32) -> bool {
        self.login.swap(role, Relaxed) != role
    }

    pub fn cause(&self) -> Cause {
        Cause(self.cause.load(Relaxed))
    }

    pub fn set_cause(&self, cause: Cause) {
        self.cause.store(cause.0, Relaxed);
    }

    pub fn take_erased(&self) -> u64 {
        let erased = self.erased.load(Relaxed);
        self.erased.store(0, Relaxed);
        erased
    }

    /// Due before the cell at `index` is bound to `account`.
    pub fn hand_cell_to(&self, index: usize, account: Account) {
        self.release_cell(Some(index));
        self.cells_of_handles.unlink(self.cells.nth(index).account().handle().index() as u8, index);
        self.cells_of_handles.link(account.handle().index() as u8, index);
    }

    pub fn cells_of(&self, handle: Handle) -> impl Iterator<Item = &Cell> {
        let cells = self.cells_of_handles.all(handle.index() as u8).map(|index| self.cells.nth(index));
        cells.filter(move |cell| cell.account().handle() == handle)
    }

    /// Due before the cell at `index` is bound anew, or with `None` before any is.
    pub fn release_cell(&self, index: Option<usize>) {
        if index.is_none_or(|index| index == self.not_waiting().cell()) {
            self.not_waiting.store(self.not_waiting().without_cell().0, Relaxed);
        }
    }

    pub fn lead(&self, handle: Option<Handle>) {
        let before = self.led.load(Relaxed);
        let changes = ((before >> 33) + 1) << 33;
        let led = handle.map_or(u64::from(before as u32), |handle| IS_LED | u64::from(handle.0));
        self.led.store(changes | led, Release);
    }

    /// Runs `change`, which moves amounts elsewhere, unless a reader is about.
    pub fn unless_read<R>(&self, readers: &AtomicU32, change: impl FnOnce() -> R) -> Option<R> {
        self.moving.store(1, Relaxed);
        fence(SeqCst);
        let result = (readers.load(Acquire) == 0).then(change);
        self.moving.store(0, Release);
        result
    }

    /// Catches up with a reset.
    pub fn begin_epoch(&self, epoch: Epoch) {
        let stretches = self.stretches();
        for (index, counter) in self.counters.in_use().enumerate() {
            counter.restart(
                match stretches.iter().flatten().find(|stretch| stretch.place.counter() == index) {
                    Some(stretch) => stretch.counted.wrapping_add(stretch.ticks(epoch.start())),
                    None => counter.absorb_floor(),
                },
            );
        }
        self.histograms.hand_in(|_, _, _| {});
        self.cells.clear();
        self.release_cell(None);
        self.erased.store(stretches[1].map_or(0, |stretch| stretch.ticks(epoch.start())), Relaxed);
        self.wait.store(self.wait().across_reset().0, Release);
        self.epoch.store(epoch.0, Release);
        // A reader that sees a counter grow from here on must see the epoch too.
        fence(Release);
    }

    /// Begins an update in which all that was open has been abandoned. An earlier one may never have ended.
    pub fn begin_afresh(&self) {
        if !self.begin_update() {
            self.handles.forget_all();
            self.cells.retire_all();
            self.cells_of_handles.clear();
        }
        self.moving.store(0, Release);
        self.open_wait(Place::NONE, self.since());
        self.open_account(Account::UNTRACKED, Place::NONE, self.since());
        self.take_erased();
        self.counters.in_use().for_each(|counter| _ = counter.absorb_floor());
    }

    pub fn take_over(&self, owner: Owner) {
        // A cell knows its counter, which is for one kind of process.
        if self.process_type.load(Relaxed) != owner.process_type.0 {
            self.cells.retire_all();
        }
        self.inbox.clear();
        self.card().clear();
        self.cpu.begin();
        self.led.store(0, Relaxed);
        self.counters.in_use().for_each(|counter| counter.mark_for_new_owner());
        self.started.store(owner.started as u64, Relaxed);
        self.process_type.store(owner.process_type.0, Relaxed);
        self.pid.store(owner.pid, Release);
    }

    /// Due before the slot first moves anything, so that readers look at it.
    pub fn announce_owner(&self) {
        self.has_had_owner.store(1, Relaxed);
        self.alert_to_reset();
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

    pub fn alert_to_reset(&self) {
        self.alert.fetch_or(RESET, Relaxed);
    }

    pub fn alert_to_traces(&self) {
        self.alert.fetch_or(TRACES, Release);
    }

    pub fn alert_to_forget_handles(&self) {
        self.alert.fetch_or(FORGET_HANDLES, Relaxed);
    }

    /// Running time that a reader has shown in a new row must not also reach the cell of an evicted one.
    pub fn alert_to_evictions(&self, tags: &[AtomicU32]) {
        if self.cells.orphans(tags).next().is_some() {
            self.alert.fetch_or(EVICTION, Relaxed);
            fence(SeqCst);
        }
    }

    pub fn is_unused(&self) -> bool {
        self.has_had_owner.load(Relaxed) == 0
    }

    pub fn is_moving(&self) -> bool {
        self.moving.load(Acquire) != 0
    }

    pub fn owner(&self) -> Option<Owner> {
        let pid = self.pid.load(Acquire);
        let process_type = Label(self.process_type.load(Relaxed));
        (pid != 0).then(|| Owner { pid, started: self.started.load(Relaxed) as i64, process_type })
    }

    /// Whom the owner's parallel workers work for. It never waits: that handle is in use, and so stays as it is.
    pub fn led(&self) -> Statement {
        let (before, account, after) =
            (self.led.load(Acquire), self.account.load(Acquire), self.led.load(Acquire));
        let is_led = before != after || after & IS_LED != 0;
        self.handles.statement(if is_led { Handle(after as u32) } else { Account(account).handle() })
    }

    /// `None` if the slot is vacant, or its writer stays in mid-update.
    pub fn running(&self, patience: &mut Patience) -> Option<Running> {
        self.owner()?;
        patience.retry(|| {
            let sequence = self.sequence.load(Acquire);
            let ([wait, not_waiting], handle) =
                (self.stretches(), Account(self.account.load(Relaxed)).handle());
            let running = Running {
                wait,
                not_waiting,
                since: self.since.load(Relaxed),
                opened: self.opened.load(Relaxed),
                erased: self.erased.load(Relaxed),
                epoch: self.epoch(),
                handle,
                statement: self.handles.statement(handle),
                cause: self.cause(),
                unnamed: self
                    .handles
                    .unnamed()
                    .map(|serial| (serial, self.handles.statement(Handle::UNNAMED))),
            };
            fence(Acquire);
            (sequence & 1 == 0 && self.sequence.load(Relaxed) == sequence).then_some(running)
        })
    }

    /// Adds what is running, up to `now`, to every later reading.
    pub fn observe(&self, now: u64, patience: &mut Patience) -> Option<Running> {
        let running = self.running(patience)?;
        for stretch in [running.wait, running.not_waiting].into_iter().flatten() {
            let floor = stretch.counted.wrapping_add(stretch.ticks(now));
            self.counters.get(stretch.place)?.floor().fetch_max(floor, Relaxed);
        }
        Some(running)
    }

    /// Calls `visit` with each key and its total in `epoch`: that of all owners, or with
    /// `owner_only` that of the present one.
    pub fn read(&self, epoch: Epoch, owner_only: bool, mut visit: impl FnMut(Key, Amount<Ticks>)) {
        if self.epoch() != epoch {
            // It has not caught up. Each open counter has its floor, less the mark that it will get.
            let later_parts = self.stretches().map(|stretch| {
                let (stretch, counter) =
                    stretch.zip(stretch.and_then(|open| self.counters.get(open.place)))?;
                let mark = stretch.counted.wrapping_add(stretch.ticks(epoch.start()));
                Some((stretch.key, Amount::of_ticks(0, counter.floor().load(Relaxed).saturating_sub(mark))))
            });
            fence(Acquire);
            if self.epoch() != epoch {
                return later_parts.into_iter().flatten().for_each(|(key, total)| visit(key, total));
            }
        }
        self.counters.in_use().for_each(|counter| visit(counter.key(), counter.total(owner_only)));
    }

    /// The wait, and the time not waiting. They are loaded in the reverse order of their stores.
    fn stretches(&self) -> [Option<Stretch>; 2] {
        let (not_waiting, start) = (Place(self.not_waiting.load(Acquire)), self.start.load(Acquire));
        let (wait, since) = (Place(self.wait.load(Acquire)), self.since.load(Acquire));
        let stretch = |place, from, until| {
            let counter = self.counters.get(place)?;
            Some(Stretch { place, key: counter.key(), counted: counter.ticks.load(Relaxed), from, until })
        };
        let paused_at = if wait == Place::NONE { u64::MAX } else { since };
        [stretch(wait, since, u64::MAX), stretch(not_waiting, start, paused_at)]
    }
}
