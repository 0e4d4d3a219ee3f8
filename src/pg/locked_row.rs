//! The row that this process waits for, and how it is locked. Safe to call from inside a lock wait.

use std::cell::Cell;
use std::mem::offset_of;
use std::ops::RangeInclusive;

use pgrx::pg_sys::{self, HeapTupleData, HeapTupleHeaderData, ItemPointerData, RelationData};
use waitaccum_locks::RowLock;

use super::local::Local;
use super::{compat, sys};

/// `XactLockTableWait` passes its callback on within so many bytes of its start.
const SEARCHED_BYTES: usize = 640;
/// It has the callback's record and argument in one frame.
const FRAME_BYTES: usize = 256;

/// The callback's argument, which is private to `lmgr.c`.
#[repr(C)]
struct XactLockTableWaitInfo {
    operation: u32,
    relation: *const RelationData,
    row: *const ItemPointerData,
}

#[unsafe(link_section = ".data.hot")]
static KNOWN_CALLBACK: Local<Cell<usize>> = Local(Cell::new(0));

/// The first values of `XLTW_Oper`. With these, the row's address is part of the server's `HeapTupleData` for it.
const UPDATE_DELETE_OR_LOCK: RangeInclusive<u32> = 1..=4;
const FETCH_UPDATED: u32 = 7;
/// The OID of the usual access method for tables.
const HEAP: u32 = 2;

pub struct LockedRow<'a> {
    /// A database and an OID.
    pub table: [u32; 2],
    /// A block and an offset, or zeros for a duplicate key.
    pub row: [u32; 2],
    pub lock: RowLock,
    /// The table's row of `pg_class`, if that is at hand.
    pub class: Option<&'a pg_sys::FormData_pg_class>,
}

/// For a wait for the transaction `xid`. Only the argument of the error callback around the lock manager's tells, if
/// `XactLockTableWait` pushed it. The result is valid while this process waits.
#[inline(always)]
pub fn row_of_this_wait<'a>(xid: u32) -> Option<LockedRow<'a>> {
    // SAFETY: the stack of callbacks is valid, and the code is followed by more code. The callback that this
    // function names is given that struct, whose relation is open and whose pointer is valid while it waits.
    unsafe {
        let innermost = pg_sys::error_context_stack.as_ref()?;
        let context = if compat::LOCK_WAIT_HAS_CALLBACK { innermost.previous.as_ref()? } else { innermost };
        let (callback, waiter) = (context.callback? as usize, sys::XactLockTableWait as *const u8);
        (context.arg.addr().abs_diff(std::ptr::from_ref(context).addr()) <= FRAME_BYTES).then_some(())?;
        if callback != KNOWN_CALLBACK.get() {
            let code = std::slice::from_raw_parts(waiter, SEARCHED_BYTES);
            waitaccum_patch::mentions(code, waiter.addr() as u64, callback as u64)
                .then(|| KNOWN_CALLBACK.set(callback))?;
        }
        let XactLockTableWaitInfo { operation, relation, row: address } = *context.arg.cast();
        let (relation, ItemPointerData { ip_blkid: block, ip_posid: offset }) =
            (relation.as_ref()?, *address.as_ref()?);
        let database = relation.rd_lockInfo.lockRelId.dbId.to_u32();
        Some(match relation.rd_index.as_ref() {
            // The row that a unique index passes is the waiter's own.
            Some(index) => LockedRow {
                table: [database, index.indrelid.to_u32()],
                row: [0; 2],
                lock: RowLock::DuplicateKey,
                class: None,
            },
            None => {
                let is_heap = relation.rd_rel.as_ref().is_some_and(|class| class.relam.to_u32() == HEAP);
                let has_header =
                    is_heap && (UPDATE_DELETE_OR_LOCK.contains(&operation) || operation == FETCH_UPDATED);
                LockedRow {
                    table: [database, relation.rd_id.to_u32()],
                    row: [u32::from(block.bi_hi) << 16 | u32::from(block.bi_lo), offset.into()],
                    lock: match has_header {
                        true => lock_in_header(address, xid),
                        false if is_heap => RowLock::DuplicateKey,
                        false => RowLock::Unknown,
                    },
                    class: relation.rd_rel.as_ref(),
                }
            }
        })
    }
}

/// The buffer is not locked, and so the header is believed only if it still names that transaction.
///
/// # Safety
///
/// `address` must be the field `t_self` of a `HeapTupleData`.
#[inline(always)]
unsafe fn lock_in_header(address: *const ItemPointerData, xid: u32) -> RowLock {
    // SAFETY: the caller's promise. The header is checked to lie in the shared buffers, and consists of integers.
    let (xmax, command, flags) = unsafe {
        let header = (*address.byte_sub(offset_of!(HeapTupleData, t_self)).cast::<HeapTupleData>()).t_data;
        let last = pg_sys::NBuffers as usize * pg_sys::BLCKSZ as usize - size_of::<HeapTupleHeaderData>();
        if !header.is_aligned() || header.addr().wrapping_sub(pg_sys::BufferBlocks.addr()) > last {
            return RowLock::Unknown;
        }
        let fields = (&raw const (*header).t_choice.t_heap).read_volatile();
        (fields.t_xmax, fields.t_field3.t_cid, u32::from((&raw const (*header).t_infomask).read_volatile()))
    };
    let has = |flag| flags & flag != 0;
    match has(pg_sys::HEAP_XMAX_LOCK_ONLY) {
        _ if xmax.into_inner() != xid || has(pg_sys::HEAP_XMAX_IS_MULTI) => RowLock::Unknown,
        true if has(pg_sys::HEAP_XMAX_EXCL_LOCK) => RowLock::Locked,
        true => RowLock::KeyShared,
        false if has(pg_sys::HEAP_COMBOCID) => RowLock::Unknown,
        false => RowLock::Changed(command),
    }
}
