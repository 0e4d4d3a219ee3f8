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
pub fn visit_commands_locks(me: Proc, visit: impl FnMut(&LOCKTAG, u32)) -> bool {
    let modes = |kind| match kind {
        LockTagType::LOCKTAG_RELATION => !WEAK_MODES,
        LockTagType::LOCKTAG_OBJECT => u32::MAX,
        _ => 0,
    };
    visit_locks(me, modes, visit)
}

/// One that is held in both modes counts twice. `None` if there are too many to look at.
pub fn count_advisory_locks(me: Proc) -> Option<usize> {
    let (mut count, modes) = (0, |kind| if kind == LockTagType::LOCKTAG_ADVISORY { u32::MAX } else { 0 });
    visit_locks(me, modes, |_, modes| count += modes.count_ones() as usize).then_some(count)
}

/// `wanted_modes` chooses by the kind of lock.
fn visit_locks(
    me: Proc,
    wanted_modes: fn(LockTagType::Type) -> u32,
    mut visit: impl FnMut(&LOCKTAG, u32),
) -> bool {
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
                let tag = (*(*entry).tag.myLock).tag;
                let modes = (*entry).holdMask as u32 & wanted_modes(tag.locktag_type.into());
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
