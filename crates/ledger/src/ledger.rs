//! The layout of the shared memory, and what concerns all of it.

use std::alloc::Layout;

use crate::amount::Charge;
use crate::breakdown::Breakdown;
use crate::clock::Clock;
use crate::directory::Directory;
use crate::epoch::Epoch;
use crate::key::Detail;
use crate::labels::{Label, Text};
use crate::rows::{Row, RowId, RowKey, Table, TableHeader};
use crate::slot::{Card, Owner, Slot};
use crate::slow::{SlowRing, SlowStatement};
use crate::sync::{Acquire, Array, AtomicU32, AtomicU64, Relaxed, Release, SeqCst, fence};
use crate::trace::{Ring, TRACES, Trace};

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Processes that can exist at once.
    pub slots: usize,
    pub statement_rows: usize,
}

impl Capacity {
    pub const MAX_STATEMENT_ROWS: usize = 5_000_000;
    pub const BYTES_PER_SLOT: usize = size_of::<Slot>();

    /// Includes room to align.
    pub fn bytes(self) -> usize {
        let (layout, _) = self.layout();
        layout.size() + layout.align()
    }

    /// The whole, and the offsets of slots, tags and rows.
    fn layout(self) -> (Layout, [usize; 3]) {
        let places = Table::places_for(self.statement_rows);
        let arrays = [
            Layout::array::<Slot>(self.slots),
            Layout::array::<AtomicU32>(places),
            Layout::array::<Row>(places),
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
    /// How many are announced. See the slot's protocol.
    pub readers: AtomicU32,
    pub is_starting_trace: AtomicU32,
    pub traces: Array<Trace, TRACES>,
    table: TableHeader,
    pub directory: Directory,
    pub breakdown: Breakdown,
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

        let (layout, [slots, tags, rows]) = capacity.layout();
        let places = Table::places_for(capacity.statement_rows);
        // SAFETY: the parts are in bounds and aligned by `layout`, and consist of atomic
        // integers alone, for which any bytes are valid and zero is the empty state.
        unsafe {
            let start = memory.add(memory.align_offset(layout.align())).as_ptr();
            Self::from_parts(
                &*start.cast(),
                slice::from_raw_parts(start.add(slots).cast(), capacity.slots),
                slice::from_raw_parts(start.add(tags).cast(), places),
                slice::from_raw_parts(start.add(rows).cast(), places),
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
        let places = Table::places_for(capacity.statement_rows);
        Ledger::from_parts(&leak(1)[0], leak(capacity.slots), leak(places), leak(places), capacity, clock)
    }

    fn from_parts(
        header: &'memory Header,
        slots: &'memory [Slot],
        tags: &'memory [AtomicU32],
        rows: &'memory [Row],
        capacity: Capacity,
        clock: Clock,
    ) -> Self {
        let table = Table {
            header: &header.table,
            directory: &header.directory,
            tags,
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
        self.slots.iter().filter(|slot| !slot.is_unused()).for_each(Slot::alert_to_reset);
        fence(SeqCst);
        let previous = self.epoch();
        let bank = previous.next(0);
        self.header.directory.clear(bank);
        self.table.header.clear(bank);
        self.set_reset_timestamp(timestamp);
        self.header.epoch.store(previous.next(self.clock.now()).0, Release);
        self.header.resetting.store(0, Release);
        true
    }

    /// Has every process intern its statements anew, and so come upon their texts and origins again.
    pub fn forget_handles(&self) {
        self.slots.iter().filter(|slot| !slot.is_unused()).for_each(Slot::alert_to_forget_handles);
    }

    /// Whether the meter should look soon, or origins will be folded.
    pub fn is_breakdown_filling(&self) -> bool {
        self.header.breakdown.is_filling()
    }

    /// Adds to the row for `key`, and to its breakdown.
    pub(crate) fn charge(&self, key: &RowKey, detail: Detail, charge: Charge) -> Option<RowId> {
        self.table.add(key, charge).inspect(|&row| self.header.breakdown.add(row, detail, charge.total))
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

    /// One that lasts. Takes no lock and allocates nothing.
    pub fn label(&self, text: &[u8]) -> Label {
        let (labels, text) = (&self.header.directory.labels, Text::new(text));
        labels.find(&text, true).unwrap_or_else(|| labels.add(&text, true))
    }

    /// The same for a kind of process that may never come again, on behalf of the next owner of `slot`.
    pub fn fleeting_label(&self, slot: usize, text: &[u8]) -> Label {
        let (directory, text) = (&self.header.directory, Text::new(text));
        let is_alive =
            |label| self.slots.iter().filter_map(Slot::owner).any(|owner| owner.process_type == label);
        let trim = || directory.labels.trim(is_alive, |stale| directory.forget(stale, self.epoch()));
        directory.labels.find(&text, false).unwrap_or_else(|| {
            if let Some(slot) = self.slots.get(slot) {
                slot.announce_owner();
                slot.unless_read(&self.header.readers, trim);
            }
            directory.labels.add(&text, false)
        })
    }

    pub fn text(&self, label: Label) -> Option<String> {
        self.header.directory.labels.text(label)
    }

    /// Takes no lock and allocates nothing.
    pub fn add_slow_statement(&self, statement: &SlowStatement) {
        self.header.slow.add(statement, self.epoch());
    }

    /// Those since the last reset, oldest first.
    pub fn slow_statements(&self) -> impl Iterator<Item = SlowStatement> {
        self.header.slow.statements(self.epoch())
    }

    /// Tells all processes an event's name. Takes no lock and allocates nothing.
    pub fn publish_name(&self, event: u32, name: &[u8]) {
        self.header.directory.set_name(event, self.label(name));
    }

    pub fn published_name(&self, event: u32) -> Option<String> {
        self.text(self.header.directory.name(event))
    }

    /// That of the process in the slot `index`, if there is one. Takes no lock and allocates nothing.
    pub fn card(&self, index: usize) -> Option<(Owner, Card<'memory>)> {
        let slot = self.slots.get(index)?;
        Some((slot.owner()?, slot.card()))
    }

    pub fn cards(self) -> impl Iterator<Item = Card<'memory>> {
        (0..self.slots.len()).filter_map(move |index| Some(self.card(index)?.1))
    }

    pub(crate) fn slot_of(&self, pid: u32) -> Option<&'memory Slot> {
        self.slots.iter().find(|slot| slot.owner().is_some_and(|owner| owner.pid == pid))
    }

    #[inline(always)]
    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.header.epoch.load(Acquire))
    }
}
