//! Charges each wait of an explained statement to a plan node.
//!
//! The server notes when it enters a node, also one that it does not call through its pointer. So at a wait, the node that
//! it entered last and has not left is the one. All of this lives in the server's memory, whose reset tells of an error.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};

use pgrx::pg_sys::{
    self, InstrumentOption, List, MemoryContext, MemoryContextCallback, NodeTag, PlanState, QueryDesc,
};
use waitaccum_ledger::{Amount, SlowPathReason};

use super::executor::{End, NEXT_END, NEXT_START, Start};
use crate::capture::recorder::RECORDER;
use crate::node_waits::{self, Entry, NodeWait};
use crate::pg::compat::{planstate_tree_walker, start_of_node};
use crate::pg::local::Local;
use crate::pg::sys;
use crate::queues::Queues;

/// An option for instrumenting that the server passes on to parallel workers, and does not know.
const WITH_WAITS: c_int = 1 << 30;
/// Stands for the waits that a parallel worker had no room for.
const OVERFLOW_NODE: u32 = (1 << 18) - 1;

/// One `EXPLAIN`, which may run inside another's statement. All zeros is a new one.
pub struct Explaining {
    outer: Cell<Option<&'static Explaining>>,
    memory: Cell<MemoryContext>,
    running: Cell<Option<&'static Plan>>,
    is_starting: Cell<bool>,
    /// Of `Plan`. Rules make several.
    ended: Cell<*mut List>,
}

pub struct Plan {
    query: *mut QueryDesc,
    /// Of `PlanState`, and once it has ended of the ids of those that are printed.
    nodes: Cell<*mut List>,
    waits: &'static [Entry],
    open: Cell<Option<(NodeWait, u64)>>,
    pub is_incomplete: Cell<bool>,
}

#[unsafe(link_section = ".data.hot")]
static INNERMOST: Local<Cell<Option<&'static Explaining>>> = Local(Cell::new(None));
static DISPLACED: Local<Cell<Option<(Start, End)>>> = Local(Cell::new(None));
/// For a parallel worker, its leader's pid.
static LEADER: Local<Cell<u32>> = Local(Cell::new(0));

impl Explaining {
    /// It lasts until [`Self::end`], or else as long as the current memory context.
    pub fn begin() -> &'static Self {
        unsafe extern "C-unwind" fn on_reset(explaining: *mut c_void) {
            // SAFETY: callbacks run before the memory is freed.
            unsafe { &*explaining.cast::<Explaining>() }.end();
        }
        // SAFETY: zeros are a valid value, and `on_reset` takes it off the list before it is freed.
        let explaining: &Self = unsafe {
            let (memory, explaining) =
                (pg_sys::CurrentMemoryContext, zeroed::<Self>(pg_sys::CurrentMemoryContext, 1));
            when_reset(memory, on_reset, explaining.cast());
            (*explaining).memory.set(memory);
            &*explaining
        };
        collect_from_workers(INNERMOST.get().and_then(|outer| outer.running.get()));
        explaining.outer.set(INNERMOST.replace(Some(explaining)));
        intercept();
        RECORDER.set_slow_path_only(SlowPathReason::Explaining, true);
        explaining
    }

    /// Those inside it end too.
    pub fn end(&self) {
        if all().any(|explaining| ptr::eq(explaining, self)) {
            INNERMOST.set(self.outer.get());
        }
        if let (None, Some((start, end))) = (INNERMOST.get(), DISPLACED.get()) {
            NEXT_START.set(start);
            NEXT_END.set(end);
            RECORDER.set_slow_path_only(SlowPathReason::Explaining, false);
        }
    }

    pub fn plans(&self) -> impl Iterator<Item = &'static Plan> {
        // SAFETY: the list has such pointers, into this one's memory.
        items(self.ended.get()).map(|plan| unsafe { &*plan.cast() })
    }
}

impl Plan {
    /// The ids of its nodes, in the order in which they are printed.
    pub fn printed(&self) -> impl Iterator<Item = u32> + use<> {
        items(self.nodes.get()).map(|id| id.addr() as u32)
    }

    /// Times are in ticks.
    pub fn take_waits(&self) -> impl Iterator<Item = (NodeWait, Amount)> {
        node_waits::take(self.waits, owner())
    }

    fn add(&self, wait: NodeWait, amount: Amount) {
        if wait.node == OVERFLOW_NODE || !node_waits::add(self.waits, wait, amount) {
            self.is_incomplete.set(true);
        }
    }
}

pub fn listen_as_worker(leader: u32) {
    LEADER.set(leader);
    intercept();
}

#[inline(always)]
pub fn is_explaining() -> bool {
    INNERMOST.get().is_some()
}

/// Call this after each store has been recorded. Takes no lock and allocates nothing.
#[cold]
#[inline(never)]
pub fn after_store(value: u32) {
    let now = RECORDER.last_change();
    for plan in all().filter_map(|explaining| explaining.running.get()) {
        if let Some((wait, since)) = plan.open.take() {
            plan.add(
                wait,
                Amount { calls: 1, time: if RECORDER.mode().timed { now.saturating_sub(since) } else { 0 } },
            );
        }
        // SAFETY: the nodes last as long as the plan is running.
        let started = items(plan.nodes.get()).filter(|_| value != 0).filter_map(|node| unsafe {
            let node = &*node.cast::<PlanState>();
            Some((start_of_node(node.instrument.as_ref()?), (*node.plan).plan_node_id as u32))
        });
        let innermost = started.filter(|&(start, _)| start != 0).max_by_key(|&(start, _)| start);
        plan.open.set(innermost.map(|(_, node)| (NodeWait { owner: owner(), node, event: value }, now)));
    }
}

fn intercept() {
    if DISPLACED.get().is_none() {
        DISPLACED.set(Some((NEXT_START.get(), NEXT_END.get())));
    }
    NEXT_START.set(start);
    NEXT_END.set(end);
}

unsafe extern "C-unwind" fn start(query: *mut QueryDesc, flags: c_int) {
    unsafe extern "C-unwind" fn on_reset(plan: *mut c_void) {
        let is_gone = |explaining: &&Explaining| {
            explaining.running.get().is_some_and(|running| ptr::eq(running, plan.cast()))
        };
        all().filter(is_gone).for_each(|explaining| explaining.running.set(None));
    }
    let Some((next, _)) = DISPLACED.get() else { return };
    // SAFETY: the server passes valid arguments. The plan is not looked at once its executor's memory is reset.
    unsafe {
        let options = (*query).instrument_options;
        if LEADER.get() != 0 && options & WITH_WAITS != 0 {
            Explaining::begin();
        }
        let is_next = |it: &&Explaining| options != 0 && it.running.get().is_none() && !it.is_starting.get();
        let Some(explaining) = INNERMOST.get().filter(is_next) else { return next(query, flags) };
        (*query).instrument_options |= WITH_WAITS | InstrumentOption::INSTRUMENT_TIMER as c_int;
        explaining.is_starting.set(true);
        next(query, flags);
        explaining.is_starting.set(false);

        let (estate, mut nodes) = (&*(*query).estate, ptr::null_mut::<List>());
        let memory = ptr::replace(&raw mut pg_sys::CurrentMemoryContext, estate.es_query_cxt);
        for root in [(*query).planstate.cast()].into_iter().chain(items(estate.es_subplanstates)) {
            gather(root.cast(), (&raw mut nodes).cast());
        }
        pg_sys::CurrentMemoryContext = memory;
        let (count, plan) = (512 + 16 * items(nodes).count(), zeroed::<Plan>(explaining.memory.get(), 1));
        let waits = std::slice::from_raw_parts(zeroed(explaining.memory.get(), count), count);
        plan.write(Plan {
            query,
            nodes: Cell::new(nodes),
            waits,
            open: Cell::new(None),
            is_incomplete: Cell::new(false),
        });
        when_reset(estate.es_query_cxt, on_reset, plan.cast());
        explaining.running.set(Some(&*plan));
    }
}

unsafe extern "C-unwind" fn end(query: *mut QueryDesc) {
    let Some((_, next)) = DISPLACED.get() else { return };
    let running = INNERMOST.get().and_then(|explaining| Some((explaining, explaining.running.get()?)));
    // SAFETY: the server passes a valid argument. Each item of the list is a node of its plan.
    unsafe {
        let Some((explaining, plan)) = running.filter(|(_, plan)| plan.query == query) else {
            return next(query);
        };
        let (mut root, mut printed) = ((*query).planstate, ptr::null_mut::<List>());
        if (*root).type_ == NodeTag::T_GatherState && (*(*root).plan.cast::<pg_sys::Gather>()).invisible {
            root = (*root).lefttree;
        }
        let memory = ptr::replace(&raw mut pg_sys::CurrentMemoryContext, explaining.memory.get());
        gather(root, (&raw mut printed).cast());
        for index in 0..items(printed).count() {
            let item = &mut (*(*printed).elements.add(index)).ptr_value;
            *item = ptr::without_provenance_mut((*(*item.cast::<PlanState>()).plan).plan_node_id as usize);
        }
        explaining.running.set(None);
        plan.nodes.set(printed);
        explaining.ended.set(sys::lappend(explaining.ended.get(), ptr::from_ref(plan).cast_mut().cast()));
        pg_sys::CurrentMemoryContext = memory;
        next(query);
        if LEADER.get() == 0 { collect_from_workers(Some(plan)) } else { send_to_leader(plan) }
    }
}

/// Appends `node` and those below it to the list. A subplan that several nodes use is printed only for the first.
unsafe extern "C-unwind" fn gather(node: *mut PlanState, list: *mut c_void) -> bool {
    // SAFETY: the node is null or valid, and the context is a pointer to a list.
    unsafe {
        let (nodes, Some(state)) = (list.cast::<*mut List>(), node.as_ref()) else { return false };
        let is_in = |list: *mut List| items(list).any(|item| item == node.cast());
        if is_in((*state.state).es_subplanstates) && is_in(*nodes) {
            return false;
        }
        *nodes = sys::lappend(*nodes, node.cast());
        sys::check_stack_depth();
        planstate_tree_walker(node, gather, list)
    }
}

fn send_to_leader(plan: &Plan) {
    let Some(Queues { node_waits: shared, .. }) = Queues::get() else { return };
    // The last entries are kept for saying that the others are taken.
    let (table, spare) = shared.split_at(shared.len() - 16);
    if !plan.take_waits().all(|(wait, amount)| node_waits::add(table, wait, amount))
        || plan.is_incomplete.get()
    {
        node_waits::add(spare, NodeWait { owner: owner(), node: OVERFLOW_NODE, event: 0 }, Amount::default());
    }
}

/// Without a plan, it drops what an error has left.
fn collect_from_workers(plan: Option<&Plan>) {
    for (wait, amount) in Queues::get()
        .filter(|_| LEADER.get() == 0)
        .into_iter()
        .flat_map(|queues| node_waits::take(&queues.node_waits, owner()))
    {
        plan.into_iter().for_each(|plan| plan.add(wait, amount));
    }
}

fn owner() -> u32 {
    // SAFETY: a plain variable, read on the process's only thread.
    Some(LEADER.get()).filter(|&leader| leader != 0).unwrap_or(unsafe { pg_sys::MyProcPid } as u32)
}

fn all() -> impl Iterator<Item = &'static Explaining> {
    std::iter::successors(INNERMOST.get(), |explaining| explaining.outer.get())
}

fn items(list: *mut List) -> impl Iterator<Item = *mut c_void> {
    // SAFETY: callers pass null or a valid list of pointers.
    let cells = NonNull::new(list).map(|list| unsafe {
        std::slice::from_raw_parts(list.as_ref().elements, list.as_ref().length as usize)
    });
    // SAFETY: as above.
    cells.into_iter().flatten().map(|cell| unsafe { cell.ptr_value })
}

/// # Safety
///
/// `memory` must be valid. It may raise an error.
unsafe fn zeroed<T>(memory: MemoryContext, count: usize) -> *mut T {
    // SAFETY: the caller's promise.
    unsafe { sys::MemoryContextAllocZero(memory, count * size_of::<T>()).cast() }
}

/// # Safety
///
/// The same.
unsafe fn when_reset(
    memory: MemoryContext,
    function: unsafe extern "C-unwind" fn(*mut c_void),
    argument: *mut c_void,
) {
    // SAFETY: the caller's promise. The record lasts as long as the context.
    unsafe {
        let callback = zeroed::<MemoryContextCallback>(memory, 1);
        ((*callback).func, (*callback).arg) = (Some(function), argument);
        sys::MemoryContextRegisterResetCallback(memory, callback);
    }
}
