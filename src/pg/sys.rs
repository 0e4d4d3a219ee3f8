//! Server symbols that pgrx lacks, or wraps in a guard that the caller cannot afford: it
//! costs a `sigsetjmp`, and turns an error into a panic and back, which takes memory.

use std::ffi::{c_char, c_int, c_short, c_void};

use pgrx::pg_sys::{self, Datum, Oid, PGFunction, QueryDesc};

pub type Utility = unsafe extern "C-unwind" fn(
    *mut pg_sys::PlannedStmt,
    *const c_char,
    bool,
    pg_sys::ProcessUtilityContext::Type,
    pg_sys::ParamListInfo,
    *mut pg_sys::QueryEnvironment,
    *mut pg_sys::DestReceiver,
    *mut pg_sys::QueryCompletion,
);

#[repr(C)]
pub struct FmgrBuiltin {
    pub oid: Oid,
    nargs: c_short,
    strict: bool,
    retset: bool,
    name: *const c_char,
    pub function: PGFunction,
}

/// The first values of `TimeoutId`.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Timeout {
    Deadlock = 1,
    Lock,
    Statement,
}

/// How the server talks to its client.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PQcommMethods {
    before: [Option<unsafe extern "C-unwind" fn()>; 4],
    pub putmessage: unsafe extern "C-unwind" fn(c_char, *const c_char, usize) -> c_int,
    after: Option<unsafe extern "C-unwind" fn()>,
}

/// The server's own hash, which no release changes. `bytes` must be shorter than 2 GB.
pub fn hash(bytes: &[u8], seed: u64) -> u64 {
    // SAFETY: it reads at most that many bytes.
    unsafe { hash_bytes_extended(bytes.as_ptr(), bytes.len() as c_int, seed) }
}

unsafe extern "C-unwind" {
    pub static mut PqCommMethods: *const PQcommMethods;
    pub static fmgr_builtins: [FmgrBuiltin; 0];
    pub static max_prepared_xacts: c_int;
    pub static fmgr_nbuiltins: c_int;
    pub static mut query_id_enabled: bool;

    pub fn on_shmem_exit(function: pg_sys::pg_on_exit_callback, argument: Datum);
    pub fn GetBackendTypeDesc(kind: pg_sys::BackendType::Type) -> *const c_char;
    pub fn GetLWLockIdentifier(class: u32, tranche: u16) -> *const c_char;
    pub fn GetLockNameFromTagType(kind: u16) -> *const c_char;
    pub fn GetLockTagsMethodTable(tag: *const pg_sys::LOCKTAG) -> pg_sys::LockMethod;
    pub fn LockTagHashCode(tag: *const pg_sys::LOCKTAG) -> u32;
    pub fn LWLockConditionalAcquire(lock: *mut pg_sys::LWLock, mode: pg_sys::LWLockMode::Type) -> bool;
    pub fn LWLockAcquire(lock: *mut pg_sys::LWLock, mode: pg_sys::LWLockMode::Type) -> bool;
    pub fn LWLockRelease(lock: *mut pg_sys::LWLock);
    pub fn ShmemAddrIsValid(address: *const c_void) -> bool;
    pub fn XactLockTableWait();
    pub fn GetConflictingVirtualXIDs(limit: u32, database: Oid) -> *const [u32; 2];
    pub fn GetStartupBufferPinWaitBufId() -> c_int;
    pub fn HoldingBufferPinThatDelaysRecovery() -> bool;
    pub fn RecoveryInProgress() -> bool;
    pub fn GetRecoveryState() -> pg_sys::RecoveryState::Type;
    pub fn GetRedoRecPtr() -> u64;
    pub fn GetXLogReplayRecPtr(timeline: *mut u32) -> u64;
    pub fn GetCurrentCommandId(is_used: bool) -> u32;
    pub fn GetCurrentSubTransactionId() -> u32;
    pub fn IsTransactionState() -> bool;
    pub fn RegisterXactCallback(callback: pg_sys::XactCallback, argument: *mut c_void);
    pub fn get_timeout_indicator(timeout: Timeout, reset: bool) -> bool;
    pub fn get_timeout_start_time(timeout: Timeout) -> pg_sys::TimestampTz;
    pub fn get_timeout_finish_time(timeout: Timeout) -> pg_sys::TimestampTz;
    pub fn GetCurrentTimestamp() -> pg_sys::TimestampTz;
    pub fn GetCurrentTransactionStartTimestamp() -> pg_sys::TimestampTz;
    pub fn GetDatabaseEncoding() -> c_int;
    pub fn pg_encoding_mbcliplen(encoding: c_int, text: *const c_char, length: c_int, limit: c_int) -> c_int;
    pub fn hash_bytes_extended(bytes: *const u8, length: c_int, seed: u64) -> u64;
    pub fn GetUserId() -> Oid;
    pub fn GetOuterUserId() -> Oid;
    pub fn GetAuthenticatedUserId() -> Oid;
    pub fn IsInParallelMode() -> bool;
    pub fn pgstat_get_my_query_id() -> u64;
    pub fn pg_trigger_depth(call: pg_sys::FunctionCallInfo) -> Datum;
    pub fn ActiveSnapshotSet() -> bool;
    pub fn IsTransactionBlock() -> bool;
    pub fn FetchPreparedStatement(name: *const c_char, raise: bool) -> *mut pg_sys::PreparedStatement;
    pub fn GetPortalByName(name: *const c_char) -> pg_sys::Portal;

    pub fn SearchSysCache1(cache: c_int, key: Datum) -> pg_sys::HeapTuple;
    pub fn ReleaseSysCache(row: pg_sys::HeapTuple);
    pub fn get_namespace_oid(name: *const c_char, may_lack: bool) -> Oid;
    pub fn get_role_oid(name: *const c_char, may_lack: bool) -> Oid;
    pub fn get_database_oid(name: *const c_char, may_lack: bool) -> Oid;
    pub fn get_relname_relid(name: *const c_char, schema: Oid) -> Oid;
    pub fn RelnameGetRelid(name: *const c_char) -> Oid;
    pub fn SearchSysCache2(cache: c_int, first: Datum, second: Datum) -> pg_sys::HeapTuple;
    pub fn get_partition_ancestors(relation: Oid) -> *mut pg_sys::List;
    pub fn quote_identifier(name: *const c_char) -> *const c_char;
    pub fn quote_qualified_identifier(schema: *const c_char, name: *const c_char) -> *const c_char;
    pub fn GetCommandLogLevel(command: *mut pg_sys::Node) -> pg_sys::LogStmtLevel::Type;
    pub fn CreateCommandTag(command: *mut pg_sys::Node) -> pg_sys::CommandTag::Type;
    pub fn GetCommandTagName(tag: pg_sys::CommandTag::Type) -> *const c_char;

    pub fn palloc(bytes: usize) -> *mut c_void;
    pub fn MemoryContextAllocZero(memory: pg_sys::MemoryContext, bytes: usize) -> *mut c_void;
    pub fn MemoryContextAllocExtended(
        memory: pg_sys::MemoryContext,
        bytes: usize,
        flags: c_int,
    ) -> *mut c_void;
    pub fn MemoryContextRegisterResetCallback(
        memory: pg_sys::MemoryContext,
        callback: *mut pg_sys::MemoryContextCallback,
    );
    pub fn check_stack_depth();
    pub fn lappend(list: *mut pg_sys::List, item: *mut c_void) -> *mut pg_sys::List;
    pub fn list_free(list: *mut pg_sys::List);
    pub fn text_to_cstring(text: *const pg_sys::text) -> *mut c_char;
    pub fn appendStringInfoString(buffer: pg_sys::StringInfo, text: *const c_char);
    pub fn appendStringInfoChar(buffer: pg_sys::StringInfo, character: c_char);

    pub fn geterrcode() -> c_int;
    pub fn errstart(level: c_int, domain: *const c_char) -> bool;
    pub fn errmsg_internal(format: *const c_char, ...) -> c_int;
    pub fn errhidestmt(hide: bool) -> c_int;
    pub fn errhidecontext(hide: bool) -> c_int;
    pub fn errfinish(file: *const c_char, line: c_int, function: *const c_char);

    pub fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    pub fn standard_ExecutorFinish(query: *mut QueryDesc);
    pub fn standard_ExecutorEnd(query: *mut QueryDesc);
    pub fn standard_ProcessUtility(
        statement: *mut pg_sys::PlannedStmt,
        text: *const c_char,
        read_only: bool,
        context: pg_sys::ProcessUtilityContext::Type,
        parameters: pg_sys::ParamListInfo,
        environment: *mut pg_sys::QueryEnvironment,
        destination: *mut pg_sys::DestReceiver,
        completion: *mut pg_sys::QueryCompletion,
    );
}
