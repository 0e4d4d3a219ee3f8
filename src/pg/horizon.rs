//! What holds back the xmin horizon, as far as shared memory shows without a lock.

use std::ffi::CStr;

use arrayvec::ArrayVec;
use pgrx::pg_sys;

use super::compat;

/// The ids below this are not those of transactions.
const FIRST_NORMAL_XID: u32 = 3;

/// How many transactions have begun since `xid`. `None` if that is no transaction's id.
pub fn age(xid: u32, next: u64) -> Option<u32> {
    // An id may have been given out after `next` was read.
    (xid >= FIRST_NORMAL_XID).then(|| ((next as u32).wrapping_sub(xid) as i32).max(0) as u32)
}

pub struct ReplicationSlot {
    pub name: ArrayVec<u8, 63>,
    pub xmin: u32,
    pub catalog_xmin: u32,
}

/// Those that are in use. A slot that has been invalidated keeps its ids but holds nothing back, so it is left out.
pub fn replication_slots() -> impl Iterator<Item = ReplicationSlot> {
    // SAFETY: the array has that many slots, and is in shared memory for good. The fields are a flag, integers and bytes.
    unsafe {
        (0..compat::replication_slot_count()).filter_map(|index| {
            let slots = (&raw const (*pg_sys::ReplicationSlotCtl).replication_slots)
                .cast::<pg_sys::ReplicationSlot>();
            let slot = slots.add(index);
            ((&raw const (*slot).in_use).read_volatile() && !compat::is_invalidated(slot)).then_some(())?;
            let name = (&raw const (*slot).data.name.data).cast::<[u8; 64]>().read_volatile();
            Some(ReplicationSlot {
                name: CStr::from_bytes_until_nul(&name).ok()?.to_bytes().try_into().ok()?,
                xmin: (&raw const (*slot).effective_xmin).read_volatile().into_inner(),
                catalog_xmin: (&raw const (*slot).effective_catalog_xmin).read_volatile().into_inner(),
            })
        })
    }
}
