//! The table and the row that a lock is for. Safe to call from inside a lock wait.

use std::cell::Cell;

use pgrx::pg_sys::{self, ItemPointerData, LOCKTAG, LockTagType, RelationData};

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

/// A database and an OID, and a block and an offset. Zeros are what is not known.
#[inline(always)]
pub fn locked_by(tag: &LOCKTAG) -> ([u32; 2], [u32; 2]) {
    let relation = [tag.locktag_field1, tag.locktag_field2];
    let is = |kinds: &[LockTagType::Type]| kinds.contains(&tag.locktag_type.into());
    if is(&[LockTagType::LOCKTAG_TRANSACTION]) {
        return row_of_this_wait().unwrap_or_default();
    }
    let row = if is(&[LockTagType::LOCKTAG_TUPLE]) {
        [tag.locktag_field3, tag.locktag_field4.into()]
    } else {
        [0; 2]
    };
    let has_relation = is(&[
        LockTagType::LOCKTAG_RELATION,
        LockTagType::LOCKTAG_RELATION_EXTEND,
        LockTagType::LOCKTAG_PAGE,
        LockTagType::LOCKTAG_TUPLE,
    ]);
    (if has_relation { relation } else { [0; 2] }, row)
}

/// Only the argument of the error callback around the lock manager's tells, if `XactLockTableWait` pushed it.
#[inline(always)]
fn row_of_this_wait() -> Option<([u32; 2], [u32; 2])> {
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
        let XactLockTableWaitInfo { relation, row, .. } = *context.arg.cast();
        let (relation, ItemPointerData { ip_blkid: block, ip_posid: offset }) =
            (relation.as_ref()?, *row.as_ref()?);
        let database = relation.rd_lockInfo.lockRelId.dbId.to_u32();
        Some(match relation.rd_index.as_ref() {
            // The row that a unique index passes is the waiter's own.
            Some(index) => ([database, index.indrelid.to_u32()], [0; 2]),
            None => (
                [database, relation.rd_id.to_u32()],
                [u32::from(block.bi_hi) << 16 | u32::from(block.bi_lo), offset.into()],
            ),
        })
    }
}
