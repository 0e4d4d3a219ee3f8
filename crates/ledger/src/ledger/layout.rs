//! The layout of the shared memory, and what concerns all of it.

use std::alloc::Layout;

use crate::model::{Amount, Epoch, HistoryKey, Phase, Plan, Statement, Ticks};
use crate::os::clock::Clock;
use crate::shared::{
    DeltaTable, Directory, Process, Queue, Ring, Row, SlowRing, SlowStatement, TRACES, Table, TableHeader,
    Trace,
};
use crate::slot::{Alert, Owner, SessionInfo, Slot};
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Relaxed, Release, SeqCst, fence, sized};

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Processes that can exist at once.
    pub slots: usize,
    pub statement_rows: usize,
}

impl Capacity {
    pub const MAX_STATEMENT_ROWS: usize = 5_000_000;
    pub const BYTES_PER_SLOT: usize = size_of::<Slot>();

    /// The size of the shared memory, including padding for alignment.
    pub fn bytes(self) -> usize {
        let (layout, _) = self.layout();
        layout.size() + layout.align()
    }

    /// The layout of the whole, and the offsets of slots, fingerprints and rows.
    fn layout(self) -> (Layout, [usize; 3]) {
        let positions = Table::positions_for(self.statement_rows);
        let arrays = [
            Layout::array::<Slot>(self.slots),
            Layout::array::<AtomicU32>(positions),
            Layout::array::<Row>(positions),
        ];
        let mut whole = Layout::new::<Header>();
        let offsets = arrays.map(|array| {
            let offset;
            (whole, offset) = array.and_then(|array| whole.extend(array)).expect("capacities are bounded");
            offset
        });
        (whole, offsets)
    }
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Header {
    epoch: AtomicU64,
    resetting: AtomicU32,
    reset_timestamp: AtomicU64,
    /// How many readers are adding up counters or histograms. See "Spilling" in `slot/protocol.rs`.
    pub readers: AtomicU32,
    pub is_starting_trace: AtomicU32,
    pub traces: Array<Trace, TRACES>,
    table: TableHeader,
    pub directory: Directory,
    /// False while history is off. Nothing is added to `deltas` then.
    pub wants_deltas: AtomicU32,
    pub deltas: DeltaTable<{ sized(8192, 1) }>,
    /// The same for measures, so that they take no room from times.
    pub measures: DeltaTable<{ sized(6144, 1) }>,
    /// For history: pairs of a [`crate::HistoryKey::pending`] number and the query id that its statement has got.
    pub later_ids: Queue<{ sized(64 << 10, 32) }>,
    slow: SlowRing,
    pub rings: Array<Ring, TRACES>,
}

#[derive(Clone, Copy)]
pub struct Ledger<'memory> {
    pub(crate) header: &'memory Header,
    pub(crate) slots: &'memory [Slot],
    pub(crate) table: Table<'memory>,
    pub clock: Clock,
}

impl<'memory> Ledger<'memory> {
    /// # Safety
    ///
    /// `memory` must be `capacity.bytes()` long, zeroed before its first use, and for
    /// `'memory` touched only through ledgers of the same capacity.
    #[cfg(not(loom))]
    pub unsafe fn in_memory(memory: std::ptr::NonNull<u8>, capacity: Capacity, clock: Clock) -> Self {
        use std::slice;

        let (layout, [slots, fingerprints, rows]) = capacity.layout();
        let positions = Table::positions_for(capacity.statement_rows);
        // SAFETY: the parts are in bounds and aligned by `layout`, and consist of atomic
        // integers alone, for which any bytes are valid and zero is the empty state.
        unsafe {
            let start = memory.add(memory.align_offset(layout.align())).as_ptr();
            Self::from_parts(
                &*start.cast(),
                slice::from_raw_parts(start.add(slots).cast(), capacity.slots),
                slice::from_raw_parts(start.add(fingerprints).cast(), positions),
                slice::from_raw_parts(start.add(rows).cast(), positions),
                capacity,
                clock,
            )
        }
    }

    /// A ledger for the threads of one process, which is never freed.
    #[cfg(not(loom))]
    pub fn leaked(capacity: Capacity, clock: Clock) -> Ledger<'static> {
        let memory = vec![0_u8; capacity.bytes()].leak();
        // SAFETY: the memory is zero, and nothing else knows of it.
        unsafe { Ledger::in_memory(std::ptr::NonNull::from(memory).cast(), capacity, clock) }
    }

    /// Loom's atomics are not plain bytes.
    #[cfg(loom)]
    pub fn leaked(capacity: Capacity, clock: Clock) -> Ledger<'static> {
        fn leak<T: Default>(count: usize) -> &'static [T] {
            (0..count).map(|_| T::default()).collect::<Vec<T>>().leak()
        }
        let positions = Table::positions_for(capacity.statement_rows);
        Ledger::from_parts(
            &leak(1)[0],
            leak(capacity.slots),
            leak(positions),
            leak(positions),
            capacity,
            clock,
        )
    }

    fn from_parts(
        header: &'memory Header,
        slots: &'memory [Slot],
        fingerprints: &'memory [AtomicU32],
        rows: &'memory [Row],
        capacity: Capacity,
        clock: Clock,
    ) -> Self {
        let table = Table {
            header: &header.table,
            directory: &header.directory,
            fingerprints,
            rows,
            limit: capacity.statement_rows,
        };
        Self { header, slots, table, clock }
    }

    /// Sets every total to zero. Returns false, having done nothing, while another reset is under way.
    pub fn try_reset(&self, timestamp: i64) -> bool {
        if self.header.resetting.swap(1, Acquire) != 0 {
            return false;
        }
        fence(SeqCst);
        self.alert_all(Alert::Reset);
        fence(SeqCst);
        let previous = self.epoch();
        let next = previous.next(0);
        self.header.directory.clear(next);
        self.table.header.clear(next);
        self.set_reset_timestamp(timestamp);
        self.header.epoch.store(previous.next(self.clock.now()).0, Release);
        self.header.resetting.store(0, Release);
        true
    }

    /// Makes every process create new handles for its statements, and so send their texts and names again.
    pub fn forget_handles(&self) {
        self.alert_all(Alert::ForgetHandles);
    }

    /// For an amount that the collector cannot take from a cell. It never waits for a lock, and allocates nothing.
    pub(crate) fn send_to_history(&self, key: HistoryKey, amount: Amount<Ticks>) {
        if !amount.is_zero()
            && self.header.wants_deltas.load(Relaxed) != 0
            && !self.header.deltas.add(key, amount)
        {
            self.header.directory.add_for_history(key.key, amount);
        }
    }

    /// The same for a measure.
    #[inline]
    pub(crate) fn send_measure(&self, key: HistoryKey, amount: Amount) {
        if !amount.is_zero() {
            self.header.measures.add_or_drop(key, Amount::of_ticks(amount.calls, amount.time));
        }
    }

    pub(crate) fn used_slots(&self) -> impl Iterator<Item = &'memory Slot> + use<'memory> {
        self.slots.iter().filter(|slot| !slot.is_unused())
    }

    pub(crate) fn alert_all(&self, alert: Alert) {
        self.used_slots().for_each(|slot| slot.alert(alert));
    }

    pub(crate) fn is_resetting(&self) -> bool {
        self.header.resetting.load(Acquire) != 0
    }

    pub fn reset_timestamp(&self) -> i64 {
        self.header.reset_timestamp.load(Relaxed) as i64
    }

    pub fn set_reset_timestamp(&self, timestamp: i64) {
        self.header.reset_timestamp.store(timestamp as u64, Relaxed);
    }

    /// Takes no lock and allocates nothing.
    pub fn add_slow_statement(&self, statement: &SlowStatement) {
        self.header.slow.add(statement, self.epoch());
    }

    /// The slow statements since the last reset, oldest first.
    pub fn slow_statements(&self) -> impl Iterator<Item = SlowStatement> {
        self.header.slow.statements(self.epoch())
    }

    /// The process in the slot `index`, if there is one. Takes no lock and allocates nothing.
    #[inline]
    pub fn session(&self, index: usize) -> Option<(Owner, &'memory SessionInfo)> {
        let slot = self.slots.get(index)?;
        Some((slot.owner()?, &slot.session))
    }

    /// The same whether or not its process has gone.
    pub fn session_in(&self, index: usize) -> Option<&'memory SessionInfo> {
        Some(&self.slots.get(index)?.session)
    }

    /// The phase and the statement of that slot's open account. They may belong to different moments.
    pub fn account(&self, index: usize) -> Option<(Phase, Statement)> {
        Some(self.slots.get(index)?.open_account_now())
    }

    /// Makes the process in that slot take the slow path at its next update.
    pub fn ask_for_slow_path(&self, index: usize) {
        self.slots.get(index).into_iter().for_each(|slot| slot.alert(Alert::Question));
    }

    /// The statement for which the process `pid` has started parallel workers. It never waits.
    pub fn parallel_statement_of(&self, pid: u32) -> Option<(Statement, Plan)> {
        self.slot_of(pid).map(Slot::parallel_statement)
    }

    pub(crate) fn traces(&self) -> impl Iterator<Item = (&'memory Trace, &'memory Ring)> + use<'memory> {
        self.header.traces.iter().zip(self.header.rings.iter())
    }

    pub(crate) fn process(&self, pid: u32) -> Option<Process> {
        self.slot_of(pid)?.owner().map(|owner| (owner.pid, owner.started))
    }

    pub(crate) fn slot_of(&self, pid: u32) -> Option<&'memory Slot> {
        self.slots.iter().find(|slot| slot.owner().is_some_and(|owner| owner.pid == pid))
    }

    #[inline(always)]
    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.header.epoch.load(Acquire))
    }
}
