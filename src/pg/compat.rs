//! All that differs between PostgreSQL's major versions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::offset_of;

use pgrx::pg_sys;

#[cfg(any(feature = "pg14", feature = "pg15", feature = "pg16"))]
pub use before_17::*;
#[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))]
pub use since_17::*;

#[cfg(not(any(feature = "pg18", feature = "pg19")))]
pub use before_18::*;
#[cfg(any(feature = "pg18", feature = "pg19"))]
pub use since_18::*;

#[cfg(not(feature = "pg19"))]
pub use before_19::*;
#[cfg(feature = "pg19")]
pub use since_19::*;

/// The event of a process that backs off from a spinlock, where the server reports one.
#[cfg(any(feature = "pg14", feature = "pg15"))]
pub const SPIN_DELAY: Option<u32> = None;
#[cfg(not(any(feature = "pg14", feature = "pg15")))]
pub const SPIN_DELAY: Option<u32> = Some(pg_sys::WaitEventTimeout::WAIT_EVENT_SPIN_DELAY);

pub fn reserve_setting_prefix(prefix: &CStr) {
    // SAFETY: the prefix is a C string.
    unsafe {
        #[cfg(feature = "pg14")]
        pg_sys::EmitWarningsOnPlaceholders(prefix.as_ptr());
        #[cfg(not(feature = "pg14"))]
        pg_sys::MarkGUCPrefixReserved(prefix.as_ptr());
    }
}

/// Calls `request` at the time when shared memory may be asked for.
#[cfg(feature = "pg14")]
pub fn on_shmem_request(request: fn()) {
    request();
}

#[cfg(not(feature = "pg14"))]
pub fn on_shmem_request(request: fn()) {
    use std::sync::OnceLock;

    static CHAIN: OnceLock<(pg_sys::shmem_request_hook_type, fn())> = OnceLock::new();

    #[pgrx::pg_guard]
    extern "C-unwind" fn hook() {
        let Some(&(previous, request)) = CHAIN.get() else { return };
        if let Some(previous) = previous {
            // SAFETY: it is the hook that ours displaced.
            unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| previous()) };
        }
        request();
    }

    // SAFETY: hooks are set during preloading, on the only thread.
    unsafe {
        CHAIN.get_or_init(|| (pg_sys::shmem_request_hook, request));
        pg_sys::shmem_request_hook = Some(hook);
    }
}

/// How many PGPROCs can belong to a running process. Good from the time of the request on.
pub fn process_count() -> usize {
    // SAFETY: these settings are fixed before any library loads.
    let backends = unsafe {
        match pg_sys::MaxBackends {
            // Before 15 the request comes first. The 1 is the autovacuum launcher.
            #[cfg(feature = "pg14")]
            0 => {
                unsafe extern "C" {
                    static autovacuum_max_workers: i32;
                }
                pg_sys::MaxConnections
                    + autovacuum_max_workers
                    + 1
                    + pg_sys::max_worker_processes
                    + pg_sys::max_wal_senders
            }
            known => known,
        }
    };
    backends as usize + pg_sys::NUM_AUXILIARY_PROCS as usize
}

pub fn all_settings() -> Vec<*mut pg_sys::config_generic> {
    // SAFETY: the server gives an array and its length. From 16 on, that is a copy.
    unsafe {
        #[cfg(any(feature = "pg14", feature = "pg15"))]
        return std::slice::from_raw_parts(
            pg_sys::get_guc_variables(),
            pg_sys::GetNumConfigOptions() as usize,
        )
        .to_vec();
        #[cfg(not(any(feature = "pg14", feature = "pg15")))]
        {
            let mut count = 0;
            let array = pg_sys::get_guc_variables(&mut count);
            let all = std::slice::from_raw_parts(array, count as usize).to_vec();
            pg_sys::pfree(array.cast());
            all
        }
    }
}

/// The start of the server's `Port`, which pgrx does not declare.
#[repr(C)]
pub struct Port {
    socket: c_int,
    does_not_block: bool,
    protocol: u32,
    addresses: [pg_sys::SockAddr; 2],
    remote_host_and_name: [*const c_char; 2],
    resolution: [c_int; 2],
    remote_port: *const c_char,
    #[cfg(any(feature = "pg14", feature = "pg15", feature = "pg16"))]
    can_accept_connections: c_int,
    #[cfg(any(feature = "pg18", feature = "pg19"))]
    local_host: [c_char; 64],
    database_user_and_options: [*const c_void; 4],
    /// As the client has sent it, or null.
    pub application_name: *const c_char,
}

/// The next transaction's id, with its epoch. It takes no lock.
pub fn next_xid() -> u64 {
    // SAFETY: an aligned word of shared memory.
    unsafe {
        #[cfg(any(feature = "pg14", feature = "pg15", feature = "pg16"))]
        let variables = pg_sys::ShmemVariableCache;
        #[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))]
        let variables = pg_sys::TransamVariables;
        (&raw const (*variables).nextXid.value).read_volatile()
    }
}

/// The length of the server's array of replication slots.
pub fn replication_slot_count() -> usize {
    // SAFETY: plain variables, which never change.
    unsafe {
        #[cfg(feature = "pg19")]
        return (pg_sys::max_replication_slots + pg_sys::max_repack_replication_slots) as usize;
        #[cfg(not(feature = "pg19"))]
        return pg_sys::max_replication_slots as usize;
    }
}

/// # Safety
///
/// `slot` must be one of the server's.
pub unsafe fn is_invalidated(slot: *const pg_sys::ReplicationSlot) -> bool {
    // SAFETY: the caller's promise. The fields are aligned integers.
    unsafe {
        #[cfg(any(feature = "pg14", feature = "pg15"))]
        return (&raw const (*slot).data.invalidated_at).read_volatile() != 0
            && (&raw const (*slot).data.restart_lsn).read_volatile() == 0;
        #[cfg(not(any(feature = "pg14", feature = "pg15")))]
        return (&raw const (*slot).data.invalidated).read_volatile()
            != pg_sys::ReplicationSlotInvalidationCause::RS_INVAL_NONE;
    }
}

/// How far a server that is not in recovery has flushed its WAL.
pub fn flushed_wal() -> u64 {
    // SAFETY: it reads a word of shared memory.
    unsafe {
        #[cfg(feature = "pg14")]
        return pg_sys::GetFlushRecPtr();
        #[cfg(not(feature = "pg14"))]
        return pg_sys::GetFlushRecPtr(std::ptr::null_mut());
    }
}

/// 0 for a node that is not running.
pub fn start_of_node(instrument: &NodeInstrumentation) -> i64 {
    #[cfg(feature = "pg19")]
    let instrument = &instrument.instr;
    ticks(instrument.starttime)
}

/// They are nanoseconds before 19.
fn ticks(time: pg_sys::instr_time) -> i64 {
    #[cfg(any(feature = "pg14", feature = "pg15"))]
    return time.tv_sec * 1_000_000_000 + time.tv_nsec;
    #[cfg(not(any(feature = "pg14", feature = "pg15")))]
    return time.ticks;
}

/// The time that JIT compilation has taken for one executor.
#[cold]
#[inline(never)]
pub fn jit_micros(pg_sys::JitContext { instr, .. }: &pg_sys::JitContext) -> u64 {
    let steps = [
        instr.generation_counter,
        instr.inlining_counter,
        instr.optimization_counter,
        instr.emission_counter,
    ];
    nanoseconds(steps.map(ticks).iter().sum::<i64>().max(0) as u64) / 1000
}

/// What `EXPLAIN` adds to the name of a join's method.
pub fn join_words(kind: pg_sys::JoinType::Type) -> &'static str {
    use pg_sys::JoinType::*;
    match kind {
        JOIN_LEFT => " Left Join",
        JOIN_FULL => " Full Join",
        JOIN_RIGHT => " Right Join",
        JOIN_SEMI => " Semi Join",
        JOIN_ANTI => " Anti Join",
        #[cfg(not(any(feature = "pg14", feature = "pg15")))]
        JOIN_RIGHT_ANTI => " Right Anti Join",
        #[cfg(any(feature = "pg18", feature = "pg19"))]
        JOIN_RIGHT_SEMI => " Right Semi Join",
        _ => " Join",
    }
}

/// The table of a `CLUSTER`. Null for any other command.
///
/// # Safety
///
/// `command` must be valid.
pub unsafe fn clustered_table(command: *const pg_sys::Node) -> *const pg_sys::RangeVar {
    // SAFETY: the caller's promise. The cast follows the tag.
    unsafe {
        match (*command).type_ {
            #[cfg(not(feature = "pg19"))]
            pg_sys::NodeTag::T_ClusterStmt => (*command.cast::<pg_sys::ClusterStmt>()).relation,
            #[cfg(feature = "pg19")]
            pg_sys::NodeTag::T_RepackStmt => (*command.cast::<pg_sys::RepackStmt>())
                .relation
                .as_ref()
                .map_or(std::ptr::null(), |it| it.relation),
            _ => std::ptr::null(),
        }
    }
}

pub type NodeWalker = unsafe extern "C-unwind" fn(*mut pg_sys::Node, *mut c_void) -> bool;
pub type Walker = unsafe extern "C-unwind" fn(*mut pg_sys::PlanState, *mut c_void) -> bool;

unsafe extern "C-unwind" {
    /// Unguarded, so that errors arrive unchanged.
    #[cfg_attr(not(any(feature = "pg14", feature = "pg15")), link_name = "planstate_tree_walker_impl")]
    pub fn planstate_tree_walker(node: *mut pg_sys::PlanState, walker: Walker, context: *mut c_void) -> bool;
    #[cfg_attr(not(any(feature = "pg14", feature = "pg15")), link_name = "expression_tree_walker_impl")]
    pub fn expression_tree_walker(node: *mut pg_sys::Node, walker: NodeWalker, context: *mut c_void) -> bool;
    #[cfg_attr(not(any(feature = "pg14", feature = "pg15")), link_name = "query_tree_walker_impl")]
    pub fn query_tree_walker(
        query: *mut pg_sys::Query,
        walker: NodeWalker,
        context: *mut c_void,
        flags: c_int,
    ) -> bool;
}

/// Query ids are signed from 18 on.
#[inline(always)]
pub fn query_id(
    #[cfg(any(feature = "pg18", feature = "pg19"))] id: i64,
    #[cfg(not(any(feature = "pg18", feature = "pg19")))] id: u64,
) -> u64 {
    u64::from_ne_bytes(id.to_ne_bytes())
}

/// A copy of the next value, which is never null.
///
/// # Safety
///
/// `sort` must be a finished sort of datums.
pub unsafe fn next_sorted(sort: *mut pg_sys::Tuplesortstate) -> Option<pg_sys::Datum> {
    let (mut value, abbreviation) = (pg_sys::Datum::null(), std::ptr::null_mut());
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(any(feature = "pg14", feature = "pg15"))]
        let found = pg_sys::tuplesort_getdatum(sort, true, &mut value, &mut false, abbreviation);
        #[cfg(not(any(feature = "pg14", feature = "pg15")))]
        let found = pg_sys::tuplesort_getdatum(sort, true, true, &mut value, &mut false, abbreviation);
        found.then_some(value)
    }
}

/// Invokes the macro `$with` on the parameter of `ExecutorRun` that follows the count, if it has one.
macro_rules! with_last_executor_run_parameter {
    ($with:ident) => {
        #[cfg(any(feature = "pg18", feature = "pg19"))]
        $with!();
        #[cfg(not(any(feature = "pg18", feature = "pg19")))]
        $with!(once: bool);
    };
}
pub(crate) use with_last_executor_run_parameter;

/// The same for that of `planner` which follows the bound parameters.
macro_rules! with_last_planner_parameter {
    ($with:ident) => {
        #[cfg(feature = "pg19")]
        $with!(explain: *mut pg_sys::ExplainState);
        #[cfg(not(feature = "pg19"))]
        $with!();
    };
}
pub(crate) use with_last_planner_parameter;

#[cfg(not(feature = "pg19"))]
mod before_19 {
    use super::*;

    pub type Jumble = *mut pg_sys::JumbleState;
    pub type NodeInstrumentation = pg_sys::Instrumentation;
    pub const WAIT_QUEUE_LINK: usize = offset_of!(pg_sys::PGPROC, links);
    /// Where, from a `config_generic`, a record such as `config_bool` begins.
    pub const TYPED_SETTING: usize = 0;
    pub const LOCK_WAIT_HAS_CALLBACK: bool = false;
    pub const SHARES_TRANCHE_NAMES: bool = false;
    pub const CHECKS_KEYS_BY_PLAN: bool = true;

    pub(super) fn nanoseconds(ticks: u64) -> u64 {
        ticks
    }
}

#[cfg(feature = "pg19")]
mod since_19 {
    use super::*;

    pub type Jumble = *const pg_sys::JumbleState;
    pub type NodeInstrumentation = pg_sys::NodeInstrumentation;
    pub const WAIT_QUEUE_LINK: usize = offset_of!(pg_sys::PGPROC, waitLink);
    pub const TYPED_SETTING: usize = offset_of!(pg_sys::config_generic, __bindgen_anon_1);
    /// The lock manager pushes an error callback of its own before it waits.
    pub const LOCK_WAIT_HAS_CALLBACK: bool = true;
    /// Looking up an extension's then takes a spinlock, and raises an error if it is not registered.
    pub const SHARES_TRANCHE_NAMES: bool = true;
    /// A foreign key's check mostly reads the index itself, and so passes no hook.
    pub const CHECKS_KEYS_BY_PLAN: bool = false;

    /// The server may time with the processor's counter.
    pub(super) fn nanoseconds(ticks: u64) -> u64 {
        // SAFETY: a plain variable, read on the process's only thread.
        match unsafe { pg_sys::ticks_per_ns_scaled } {
            0 => ticks,
            scale => ((u128::from(ticks) * u128::from(scale)) >> pg_sys::TICKS_TO_NS_SHIFT) as u64,
        }
    }
}

#[cfg(not(any(feature = "pg18", feature = "pg19")))]
mod before_18 {
    use super::*;

    pub const HAS_VARIANTS: bool = false;

    pub fn tables_of_query(_: &pg_sys::Query) -> impl Iterator<Item = pg_sys::Oid> {
        std::iter::empty()
    }

    pub fn tables_of_plan(_: &pg_sys::PlannedStmt) -> impl Iterator<Item = pg_sys::Oid> {
        std::iter::empty()
    }

    /// The query of a `DECLARE` never gets an id.
    pub unsafe fn id_of_cursors_query(_: *const pg_sys::Query) -> Option<u64> {
        None
    }
}

#[cfg(any(feature = "pg18", feature = "pg19"))]
mod since_18 {
    use super::*;
    use crate::pg::lists;

    /// A query id hashes a table's alias or bare name, and no longer its OID. So statements on different tables can share one.
    pub const HAS_VARIANTS: bool = true;

    /// The tables and views that it names, without those of the queries inside it.
    #[inline(always)]
    pub fn tables_of_query(query: &pg_sys::Query) -> impl Iterator<Item = pg_sys::Oid> {
        // SAFETY: that is what the server lists there.
        unsafe { lists::items::<pg_sys::RTEPermissionInfo>(query.rteperminfos) }.map(|table| table.relid)
    }

    /// Those that its statement names at any level, or reads through a view. A partition is not among them unless it is named.
    #[inline(always)]
    pub fn tables_of_plan(plan: &pg_sys::PlannedStmt) -> impl Iterator<Item = pg_sys::Oid> {
        // SAFETY: that is what the server lists there.
        unsafe { lists::items::<pg_sys::RTEPermissionInfo>(plan.permInfos) }.map(|table| table.relid)
    }

    /// The id that the query of a `DECLARE` gets once that runs. It allocates in the current memory context.
    ///
    /// # Safety
    ///
    /// `query` must be valid, and the server must compute query ids.
    pub unsafe fn id_of_cursors_query(query: *const pg_sys::Query) -> Option<u64> {
        unsafe extern "C-unwind" {
            fn JumbleQuery(query: *mut pg_sys::Query) -> *mut c_void;
        }
        // SAFETY: the caller's promise. The function writes only the id, and so a copy keeps the server's query as it is.
        unsafe {
            let mut copy = *query;
            JumbleQuery(&mut copy);
            Some(query_id(copy.queryId))
        }
    }
}

#[cfg(any(feature = "pg14", feature = "pg15", feature = "pg16"))]
mod before_17 {
    use std::collections::HashMap;

    use super::*;

    pub const WAL_SENDER_WAIT_FOR_WAL: u32 = pg_sys::WaitEventClient::WAIT_EVENT_WAL_SENDER_WAIT_WAL;

    /// Where a PGPROC has the two halves of its virtual transaction id.
    pub const VIRTUAL_ID: [usize; 2] =
        [offset_of!(pg_sys::PGPROC, backendId), offset_of!(pg_sys::PGPROC, lxid)];

    pub fn holds_lock(tag: &pg_sys::LOCKTAG, mode: c_int) -> bool {
        unsafe extern "C-unwind" {
            fn LockHeldByMe(tag: *const pg_sys::LOCKTAG, mode: c_int) -> bool;
        }
        // SAFETY: it only looks in this process's table of locks.
        unsafe { LockHeldByMe(tag, mode) }
    }

    pub fn is_custom_event(_: u32) -> bool {
        false
    }

    pub fn custom_event_names() -> HashMap<u32, String> {
        HashMap::new()
    }
}

#[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))]
mod since_17 {
    use std::collections::HashMap;

    use super::*;

    pub const WAL_SENDER_WAIT_FOR_WAL: u32 = pg_sys::WaitEventClient::WAIT_EVENT_WAL_SENDER_WAIT_FOR_WAL;

    /// Where a PGPROC has the two halves of its virtual transaction id.
    pub const VIRTUAL_ID: [usize; 2] =
        [offset_of!(pg_sys::PGPROC, vxid.procNumber), offset_of!(pg_sys::PGPROC, vxid.lxid)];

    pub fn holds_lock(tag: &pg_sys::LOCKTAG, mode: c_int) -> bool {
        unsafe extern "C-unwind" {
            fn LockHeldByMe(tag: *const pg_sys::LOCKTAG, mode: c_int, or_stronger: bool) -> bool;
        }
        // SAFETY: it only looks in this process's table of locks.
        unsafe { LockHeldByMe(tag, mode, false) }
    }

    /// Whether an extension chose its name. Core raises an error for one that was never registered.
    pub fn is_custom_event(event: u32) -> bool {
        event != pg_sys::PG_WAIT_EXTENSION
            && matches!(event & 0xff00_0000, pg_sys::PG_WAIT_EXTENSION | pg_sys::PG_WAIT_INJECTIONPOINT)
    }

    pub fn custom_event_names() -> HashMap<u32, String> {
        type Register = unsafe fn(*const c_char) -> u32;
        let classes: [(u32, Register); 2] = [
            (pg_sys::PG_WAIT_EXTENSION, pg_sys::WaitEventExtensionNew),
            (pg_sys::PG_WAIT_INJECTIONPOINT, pg_sys::WaitEventInjectionPointNew),
        ];
        let mut names = HashMap::new();
        for (class, id_of) in classes.into_iter().filter(|_| can_lock_custom_events()) {
            let mut count = 0;
            // SAFETY: core returns `count` C strings. Registering a name again only returns its id.
            unsafe {
                let list = pg_sys::GetWaitEventCustomNames(class, &mut count);
                for &name in std::slice::from_raw_parts(list, count as usize) {
                    names.insert(id_of(name), CStr::from_ptr(name).to_string_lossy().into_owned());
                    pg_sys::pfree(name.cast());
                }
                pg_sys::pfree(list.cast());
            }
        }
        names
    }

    /// The postmaster cannot wait for a lock, which a killed child may have left taken.
    fn can_lock_custom_events() -> bool {
        // SAFETY: tranches below the first user-defined one are built in, and those that name
        // a single lock are its index in the main array.
        unsafe {
            if !pg_sys::MyProc.is_null() {
                return true;
            }
            let is_wanted = |&tranche: &u16| {
                let name = pg_sys::GetLWLockIdentifier(pg_sys::PG_WAIT_LWLOCK, tranche);
                !name.is_null() && CStr::from_ptr(name) == c"WaitEventCustom"
            };
            (0..pg_sys::NUM_INDIVIDUAL_LWLOCKS as u16).find(is_wanted).is_some_and(|index| {
                let lock = pg_sys::MainLWLockArray.add(index.into()).cast();
                let is_free = pg_sys::LWLockConditionalAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
                if is_free {
                    pg_sys::LWLockRelease(lock);
                }
                is_free
            })
        }
    }
}
