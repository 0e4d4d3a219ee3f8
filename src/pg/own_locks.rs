//! The locks that this process holds in the lock manager's shared table. It may wait, and so is not for a stub.

use std::mem::offset_of;

use arrayvec::ArrayVec;
use pgrx::pg_sys::{self, LOCKTAG, LWLockMode, LockTagType, PROCLOCK};

use super::lock_manager::{items, partition_lock};
use super::proc::{Link, Proc};
use super::sys;

/// For each partition.
const MOST_STEPS: usize = 256;
const MOST_LOCKS: usize = 64;
/// Any statement can lock a table in these modes, and mostly does so outside the shared table.
pub const WEAK_MODES: u32 =
    1 << pg_sys::AccessShareLock | 1 << pg_sys::RowShareLock | 1 << pg_sys::RowExclusiveLock;

/// Calls `visit` for each lock that only a utility command takes, with a bit for each such mode: any lock on an object, and
/// a strong one on a table. False if there are too many to look at.
pub fn visit_commands_locks(me: Proc, mut visit: impl FnMut(&LOCKTAG, u32)) -> bool {
    (0..pg_sys::NUM_LOCK_PARTITIONS).all(|partition| {
        let (mut found, mut steps) = (ArrayVec::<(LOCKTAG, u32), MOST_LOCKS>::new(), 0);
        // SAFETY: the partition's lock keeps the list as it is. Others only add weak locks to it, so it can be
        // tested for emptiness before.
        unsafe {
            let head: *const Link = (&raw const (*me.as_ptr()).myProcLocks[partition as usize]).cast();
            if (&raw const (*head).next).read_volatile() == head {
                return true;
            }
            sys::LWLockAcquire(partition_lock(partition), LWLockMode::LW_SHARED);
            for entry in items::<PROCLOCK>(head, offset_of!(PROCLOCK, procLink), MOST_STEPS) {
                let (tag, held) = ((*(*entry).tag.myLock).tag, (*entry).holdMask as u32);
                let modes = match tag.locktag_type.into() {
                    LockTagType::LOCKTAG_RELATION => held & !WEAK_MODES,
                    LockTagType::LOCKTAG_OBJECT => held,
                    _ => 0,
                };
                steps += 1;
                if modes != 0 && found.try_push((tag, modes)).is_err() {
                    break;
                }
            }
            sys::LWLockRelease(partition_lock(partition));
        }
        found.iter().for_each(|(tag, modes)| visit(tag, *modes));
        steps < MOST_STEPS && !found.is_full()
    })
}
