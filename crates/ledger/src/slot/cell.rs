//! A cell collects the calls and the time of one [`crate::HistoryKey`]. It stores that as an account, an event and a cause.
//! Every wait is recorded in exactly one cell, except for those in `recorder/interrupted.rs`.
//!
//! A cell has two totals, calls and ticks. Like an odometer they only ever grow, even when the cell is given to another key.
//! Three marks say what has become of them. This is one possible order; during a long wait, `collected` passes the total.
//!
//! ```text
//!          flushed     collected     total             observed
//!   ──────────┼────────────┼───────────┼┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┤
//!             │            │            a wait in progress
//!             │            └─ what history gets next ─────┘
//!             └─ what a view adds to the counter or row ──┘
//! ```
//!
//! - **observed**: a reader raises this mark to include the wait in progress. The greater of it and the total counts as the
//!   total. So time is seen while it passes, and is not counted again when the wait ends and the recorder adds it.
//! - **flushed**: the counter and the row have everything up to here. Only the recorder moves it.
//! - **collected**: history has everything up to here. Whoever raises it, with a `fetch_max` for each total, has *taken the delta*
//!   between the old mark and the new, and must deliver it. That is the collector at each visit, and the recorder just before
//!   it changes the cell's key. So each call and each tick is in exactly one delta. The collector reads the totals, then the
//!   key, and then raises the mark to those totals. If the key has changed in between, the recorder has already raised the mark
//!   at least that far, and the collector's delta is empty. So no delta goes under a wrong key.
//!
//! The recorder adds to the totals with plain stores. It makes any other change under the cell's own sequence lock, `version`.
//! The exception is the cause of a lock wait that is going on, which the collector changes when the wait's root has changed.
//! A reader's clock can be a few nanoseconds ahead of the recorder's, so `observed` can exceed the true total by that much.

use crate::model::{Account, Amount, Cause, Charge, EventKey, StoredAmount, Ticks};
use crate::shared::RowId;
use crate::sync::{
    AcqRel, Acquire, AtomicU16, AtomicU32, AtomicU64, Own, Relaxed, Release, RetryBudget, SeqCst, bump,
    cold_path, fence,
};

/// In a cell's copy of its account. It keeps the fast path, which knows of no causes, from finding the cell.
const HAS_CAUSE: u16 = 1 << 15;
const HISTOGRAM_BITS: u32 = 7;
/// [`Cell::counter`] is below this.
pub(crate) const COUNTER_INDEXES: usize = 1 << (16 - HISTOGRAM_BITS);
/// In `kind`, above the key's type of process and phase.
const IS_BOUND: u32 = 1 << 31;

/// The part of a cell that every wait touches.
#[derive(Default)]
#[repr(C, align(32))]
pub(super) struct HotPart {
    event: AtomicU32,
    account: AtomicU16,
    /// The indexes of its counter and its histogram in the slot. One that is out of range is absent.
    counter_and_histogram: AtomicU16,
    calls: AtomicU64,
    /// The ticks that may be added before the next flush. The total of ticks is `limit - room`, so one
    /// subtraction both adds a wait's time and keeps track of when to flush.
    room: AtomicU64,
    /// The longest wait since the last flush.
    max_ticks: AtomicU64,
}

#[derive(Default)]
pub(super) struct ColdPart {
    version: AtomicU32,
    kind: AtomicU32,
    /// Its [`RowId`], or 0.
    row: AtomicU64,
    cause: AtomicU64,
    limit: AtomicU64,
    observed_ticks: AtomicU64,
    flushed: StoredAmount,
    collected: StoredAmount,
}

#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub index: usize,
    pub(super) hot: &'a HotPart,
    pub(super) cold: &'a ColdPart,
}

/// A cell at one moment.
#[derive(Clone, Copy)]
pub(crate) struct CellReading {
    pub account: Account,
    pub key: EventKey,
    pub cause: Cause,
    pub counter: usize,
    pub row: Option<RowId>,
    /// Includes what has been observed.
    pub total: Amount<Ticks>,
    pub flushed: Amount<Ticks>,
    pub max_ticks: u64,
}

/// What the recorder does for every wait.
impl Cell<'_> {
    #[inline(always)]
    pub(super) fn is_for(self, account: Account, event: u32, cause: Cause) -> bool {
        self.hot.event.own() == event
            && self.hot.account.own() == account_word(account, cause)
            && (cause == Cause::NONE || self.cause() == cause)
    }

    #[inline(always)]
    pub fn event(self) -> u32 {
        self.hot.event.own()
    }

    #[inline(always)]
    pub fn count(self) {
        bump(&self.hot.calls, 1);
    }

    #[inline(always)]
    pub fn unflushed_calls(self) -> u64 {
        self.hot.calls.own().wrapping_sub(self.cold.flushed.calls.own())
    }

    /// A cell for a wait has room only if it has a histogram.
    #[inline(always)]
    pub fn has_room(self, ticks: u64) -> bool {
        ticks < self.hot.room.own()
    }

    /// The cell must have room.
    #[inline(always)]
    pub fn add(self, ticks: u64) {
        self.hot.room.store(self.hot.room.own().wrapping_sub(ticks), Relaxed);
        self.note_length(ticks);
    }

    /// Adds ticks whether or not the cell has room. The caller must update `max_ticks`.
    pub fn add_beyond_room(self, ticks: u64) {
        bump(&self.cold.limit, ticks);
    }

    #[inline(always)]
    pub fn note_length(self, ticks: u64) {
        if ticks > self.hot.max_ticks.own() {
            cold_path();
            self.hot.max_ticks.store(ticks, Relaxed);
        }
    }

    #[inline(always)]
    pub fn counter(self) -> usize {
        usize::from(self.hot.counter_and_histogram.load(Relaxed) >> HISTOGRAM_BITS)
    }

    #[inline(always)]
    pub fn histogram(self) -> usize {
        usize::from(self.hot.counter_and_histogram.load(Relaxed)) % (1 << HISTOGRAM_BITS)
    }
}

/// What the recorder and readers both ask.
impl Cell<'_> {
    pub fn is_bound(self) -> bool {
        self.cold.kind.load(Relaxed) & IS_BOUND != 0
    }

    pub fn account(self) -> Account {
        Account((self.hot.account.load(Relaxed) & !HAS_CAUSE).into())
    }

    pub fn key(self) -> EventKey {
        EventKey::unpack(
            u64::from(self.cold.kind.load(Relaxed)) << 32 | u64::from(self.hot.event.load(Relaxed)),
        )
    }

    #[inline(always)]
    pub fn cause(self) -> Cause {
        Cause(self.cold.cause.load(Relaxed))
    }

    #[inline(always)]
    pub fn row(self) -> Option<RowId> {
        let row = self.cold.row.load(Relaxed);
        (row != 0).then_some(RowId { index: (row >> 32) as usize, incarnation: row as u32 })
    }

    /// The total that the recorder has added, without a wait in progress.
    pub fn ticks(self) -> u64 {
        self.cold.limit.load(Relaxed).wrapping_sub(self.hot.room.load(Relaxed))
    }

    pub fn total(self) -> Amount<Ticks> {
        Amount::of_ticks(
            self.hot.calls.load(Relaxed),
            self.ticks().max(self.cold.observed_ticks.load(Relaxed)),
        )
    }

    pub fn flushed(self) -> Amount<Ticks> {
        self.cold.flushed.get()
    }

    pub fn has_delta(self, total: Amount<Ticks>) -> bool {
        !total.saturating_sub(self.cold.collected.get()).is_zero()
    }

    pub fn uncollected_ticks(self) -> Ticks {
        self.total().saturating_sub(self.cold.collected.get()).time
    }

    /// Raises the `collected` mark to `total`, and returns by how much. The caller must have read the key by now.
    pub fn take_delta(self, total: Amount<Ticks>) -> Amount<Ticks> {
        let raise = |mark: &AtomicU64, total: u64| match mark.load(Acquire) {
            collected if collected >= total => 0,
            _ => total.saturating_sub(mark.fetch_max(total, AcqRel)),
        };
        fence(Acquire);
        let StoredAmount { calls, ticks } = &self.cold.collected;
        let amount = Amount::of_ticks(raise(calls, total.calls), raise(ticks, total.time as u64));
        fence(Release);
        amount
    }
}

/// What only readers do.
impl Cell<'_> {
    pub(super) fn observe(self, ticks: u64) {
        self.cold.observed_ticks.fetch_max(ticks, Relaxed);
    }

    /// For the collector, which must have taken the delta for the old cause. `reading` must be from before that.
    /// False, having changed nothing, if another wait has begun in the cell since.
    pub fn replace_cause(self, reading: &CellReading, cause: Cause) -> bool {
        let replace =
            |old: Cause, new: Cause| self.cold.cause.compare_exchange(old.0, new.0, SeqCst, Relaxed).is_ok();
        let is_same_wait = || self.hot.calls.load(SeqCst) == reading.total.calls;
        if !is_same_wait() || !replace(reading.cause, cause) {
            return false;
        }
        let is_done = is_same_wait();
        if !is_done {
            replace(cause, reading.cause);
        }
        is_done
    }

    /// `None` if the cell is free, or if the recorder has been stopped while it was changing the cell.
    pub fn read(self, retries: &mut RetryBudget) -> Option<CellReading> {
        retries.retry(|| {
            let version = self.cold.version.load(Acquire);
            let reading = self.is_bound().then(|| CellReading {
                account: self.account(),
                key: self.key(),
                cause: self.cause(),
                counter: self.counter(),
                row: self.row(),
                total: self.total(),
                flushed: self.flushed(),
                max_ticks: self.hot.max_ticks.load(Relaxed),
            });
            fence(Acquire);
            (version & 1 == 0 && self.cold.version.load(Relaxed) == version).then_some(reading)
        })?
    }
}

/// The recorder's other changes. All but [`Self::change`] and [`Self::repair`] must be made inside [`Self::change`].
impl Cell<'_> {
    /// Runs `change` under the cell's sequence lock. First it makes any observed time part of the total, so the
    /// time of a wait that has ended must have been added before. Otherwise its observed part would count twice.
    #[inline(always)]
    pub fn change(self, change: impl FnOnce()) {
        let version = self.cold.version.own();
        self.cold.version.store(version | 1, Relaxed);
        // Either this sees a reader's `observed`, or that reader sees the cell as it is after the change.
        fence(SeqCst);
        self.add_beyond_room((self.total().time as u64).wrapping_sub(self.ticks()));
        change();
        self.cold.version.store((version | 1).wrapping_add(1), Release);
        fence(Release);
    }

    /// For a cell whose recorder never finished a change: drops what may be only half written.
    pub fn repair(self) {
        if self.cold.version.own() & 1 == 1 {
            self.hot.room.store(0, Relaxed);
            let [flushed, collected] =
                [&self.cold.flushed, &self.cold.collected].map(|mark| mark.ticks.load(Relaxed));
            self.cold.limit.store(flushed.max(collected), Relaxed);
            self.change(|| {});
        }
    }

    pub(super) fn set_key(self, account: Account, key: EventKey, cause: Cause) {
        self.hot.event.store(key.event, Relaxed);
        self.hot.account.store(account_word(account, cause), Relaxed);
        self.cold.cause.store(cause.0, Relaxed);
        self.cold.kind.store((key.pack() >> 32) as u32 | IS_BOUND, Relaxed);
        self.set_row(None);
    }

    pub(super) fn clear_key(self) {
        self.cold.kind.store(0, Relaxed);
    }

    pub fn set_row(self, row: Option<RowId>) {
        self.cold.row.store(row.map_or(0, |id| (id.index as u64) << 32 | u64::from(id.incarnation)), Relaxed);
    }

    pub fn set_counter_and_histogram(self, counter: usize, histogram: usize) {
        self.hot.counter_and_histogram.store((counter << HISTOGRAM_BITS | histogram) as u16, Relaxed);
    }

    pub fn set_room(self, room: u64) {
        self.cold.limit.store(self.ticks().wrapping_add(room), Relaxed);
        self.hot.room.store(room, Relaxed);
    }

    /// Moves the `flushed` mark to the total, and gives what lay between them. The mark moves before that amount
    /// arrives anywhere, so a reader who finds it there also finds that the mark has moved.
    pub fn take_unflushed(self) -> Charge {
        let total = Amount::of_ticks(self.hot.calls.own(), self.ticks());
        let unflushed =
            Charge { total: total.saturating_sub(self.flushed()), max_ticks: self.hot.max_ticks.own() };
        self.cold.flushed.set(total);
        self.hot.max_ticks.store(0, Relaxed);
        fence(Release);
        unflushed
    }

    /// For a reset: hides all calls from the cumulative views, and the ticks up to that total. History still gets them.
    pub fn discard_up_to(self, ticks: u64) {
        self.cold.flushed.set(Amount::of_ticks(self.hot.calls.own(), ticks));
        self.hot.max_ticks.store(self.ticks().saturating_sub(ticks), Relaxed);
        self.set_row(None);
    }
}

#[inline(always)]
fn account_word(account: Account, cause: Cause) -> u16 {
    account.0 as u16 | if cause == Cause::NONE { 0 } else { HAS_CAUSE }
}
