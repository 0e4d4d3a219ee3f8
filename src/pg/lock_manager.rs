//! Who stands in a waiter's way. All of it is safe to call from inside a lock wait: it only tries
//! the lock manager's locks, allocates nothing, raises nothing, and takes a bounded number of steps.

use std::mem::offset_of;

use pgrx::pg_sys::{self, LOCK, LOCKTAG, LWLockMode, LockTagType, PROCLOCK, TimestampTz};

use super::proc::{Link, Proc};
use super::{compat, sys};

const MOST_ATTEMPTS: usize = 8;
const UNLOCKED_STEPS: usize = 8;
const MOST_STEPS: usize = 1024;
/// A waiter compares the ages of so many holders. If there are more, it leaves that to the history worker.
const MOST_HOLDERS: i32 = 128;

/// A process that stands in another's way.
#[derive(Clone, Copy)]
pub struct Blocker {
    pub proc: Proc,
    /// A bit for each conflicting mode in which it holds the lock. 0 if it is only ahead in the queue.
    pub modes: u32,
}

#[derive(Clone, Copy)]
pub enum Obstacle {
    /// It waits for no lock, or is about to get it.
    None,
    Blocker(Blocker),
    Unknown,
}

impl Proc {
    /// The oldest holder of a conflicting lock, or else the first conflicting waiter ahead of it. `since` tells a holder's age.
    #[inline(always)]
    pub fn obstacle(self, since: impl Fn(Proc, &LOCKTAG) -> TimestampTz) -> Obstacle {
        if self.is_queued() { self.find_obstacle(since) } else { Obstacle::None }
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.lock")]
    fn find_obstacle(self, since: impl Fn(Proc, &LOCKTAG) -> TimestampTz) -> Obstacle {
        for _ in 0..MOST_ATTEMPTS {
            let Some(wanted) = self.wanted_lock().filter(|(_, tag)| !self.is_idle_on(tag)) else {
                return Obstacle::None;
            };
            match self.with_wanted_lock(
                wanted,
                #[inline(always)]
                |lock| {
                    // SAFETY: it is called under the partition's lock, while this process waits.
                    unsafe { self.obstacle_on(lock, &since) }
                },
            ) {
                Some(found) => return found.map_or(Obstacle::Unknown, Obstacle::Blocker),
                None => std::hint::spin_loop(),
            }
        }
        match self.wanted_lock() {
            Some((lock, tag)) => self.evident_obstacle(lock, &tag).unwrap_or(Obstacle::Unknown),
            None => Obstacle::None,
        }
    }

    /// Calls `read` under the lock of the partition, if that is free and this process still waits for the same lock.
    /// `read` must neither raise nor panic.
    #[inline(always)]
    pub(super) fn with_wanted_lock<T>(
        self,
        (lock, tag): (*const LOCK, LOCKTAG),
        read: impl FnOnce(&LOCK) -> T,
    ) -> Option<T> {
        // SAFETY: the hash names one of the partitions' locks. Under that, a lock that still has
        // this tag and this waiter stays as it is. The lock is released on every path.
        unsafe {
            let partition = partition_lock(sys::LockTagHashCode(&tag));
            sys::LWLockConditionalAcquire(partition, LWLockMode::LW_SHARED).then_some(())?;
            let is_same =
                self.wanted_lock().is_some_and(|(now, now_tag)| now == lock && bits(&now_tag) == bits(&tag));
            let found = if is_same { Some(read(&*lock)) } else { None };
            sys::LWLockRelease(partition);
            found
        }
    }

    /// For when the partition is busy, mostly because its holder was preempted by a process that it woke. The list may
    /// be changing, so no pointer is trusted. But an entry that names this lock and a conflicting mode does hold it.
    /// Which of several holders is the oldest cannot be told so.
    #[cold]
    #[inline(never)]
    fn evident_obstacle(self, lock: *const LOCK, tag: &LOCKTAG) -> Option<Obstacle> {
        // SAFETY: each address is checked to lie within shared memory before it is read, and the PGPROC to be one
        // of the array.
        unsafe {
            let conflicts =
                Some(conflicting_modes(tag, self.wanted_mode()) as i32).filter(|&modes| modes != 0)?;
            // A lock that nothing stands in the way of is being granted.
            let masks = (&raw const (*lock).grantMask).read_volatile()
                | (&raw const (*lock).waitMask).read_volatile();
            if masks & conflicts == 0 {
                return Some(Obstacle::None);
            }
            (conflicting_grants(lock, conflicts) == 1).then_some(())?;
            let mut link: *const Link = (&raw const (*lock).procLocks).cast();
            for _ in 0..UNLOCKED_STEPS {
                link = (&raw const (*link).next).read_volatile();
                let entry: *const PROCLOCK = link.wrapping_byte_sub(offset_of!(PROCLOCK, lockLink)).cast();
                let ends = [entry, entry.wrapping_add(1)];
                (entry.is_aligned() && ends.iter().all(|end| sys::ShmemAddrIsValid(end.cast())))
                    .then_some(())?;
                let PROCLOCK { tag: owner, holdMask: held, .. } = entry.read_volatile();
                let holder = Self::checked(owner.myProc).filter(|_| owner.myLock.cast_const() == lock)?;
                if held & conflicts != 0 && holder.leader() != self.leader() {
                    let is_same = (&raw const (*entry).tag.myProc).read_volatile() == owner.myProc;
                    return (is_same && self.wanted().is_some_and(|now| bits(&now) == bits(tag))).then_some(
                        Obstacle::Blocker(Blocker { proc: holder, modes: (held & conflicts) as u32 }),
                    );
                }
            }
            None
        }
    }

    /// # Safety
    ///
    /// The caller must hold the lock of `lock`'s partition, and this process must wait for it.
    #[inline(always)]
    unsafe fn obstacle_on(
        self,
        lock: &LOCK,
        since: impl Fn(Proc, &LOCKTAG) -> TimestampTz,
    ) -> Option<Blocker> {
        // SAFETY: the caller's promise keeps both lists as they are. The mode is one of the lock's method.
        unsafe {
            let conflicts =
                *(*sys::GetLockTagsMethodTable(&lock.tag)).conflictTab.add(self.wanted_mode().into());
            let is_other = |other: Proc| !self.shares_with(other, &lock.tag);
            let mut unseen = conflicting_grants(lock, conflicts);
            (unseen <= MOST_HOLDERS).then_some(())?;
            // A single holder's age is not needed, and would cost a miss in the cache.
            let mut oldest: Option<(Blocker, Option<TimestampTz>)> = None;
            for holder in
                holders(lock, conflicts, &mut unseen, MOST_STEPS).filter(|holder| is_other(holder.proc))
            {
                oldest = Some(match oldest {
                    None => (holder, None),
                    Some((known, its_age)) => {
                        let its_age = its_age.unwrap_or_else(|| since(known.proc, &lock.tag));
                        let other = since(holder.proc, &lock.tag);
                        if other < its_age { (holder, Some(other)) } else { (known, Some(its_age)) }
                    }
                });
            }
            // A holder that the walk did not reach may be older, and comes before any waiter.
            (unseen <= 0).then_some(())?;
            oldest.map(|(holder, _)| holder).or_else(|| {
                let mut ahead = waiters(lock, MOST_STEPS).take_while(|&waiter| waiter != self);
                let proc =
                    ahead.find(|&waiter| is_other(waiter) && conflicts >> waiter.wanted_mode() & 1 != 0)?;
                Some(Blocker { proc, modes: 0 })
            })
        }
    }

    /// Whether the two never block each other on that lock, as a leader and its parallel workers do not.
    #[inline(always)]
    pub(super) fn shares_with(self, other: Proc, tag: &LOCKTAG) -> bool {
        other == self
            || u32::from(tag.locktag_type) != LockTagType::LOCKTAG_RELATION_EXTEND
                && other.leader() == self.leader()
    }
}

pub fn bits(tag: &LOCKTAG) -> (u32, u32, u32, u16, u8) {
    (tag.locktag_field1, tag.locktag_field2, tag.locktag_field3, tag.locktag_field4, tag.locktag_type)
}

/// A bit for each mode that conflicts with `mode`. It is 0 if the tag or the mode, which may have been read in the middle of
/// a change, is none that exists.
pub fn conflicting_modes(tag: &LOCKTAG, mode: u16) -> u32 {
    let exists = [pg_sys::DEFAULT_LOCKMETHOD, pg_sys::USER_LOCKMETHOD]
        .contains(&tag.locktag_lockmethodid.into())
        && u32::from(mode) <= pg_sys::AccessExclusiveLock;
    if exists {
        // SAFETY: the method's table has an entry for each of its modes.
        unsafe { *(*sys::GetLockTagsMethodTable(tag)).conflictTab.add(mode.into()) as u32 }
    } else {
        0
    }
}

/// For a lock's hash, or a partition's number.
#[inline(always)]
pub(super) fn partition_lock(hash: u32) -> *mut pg_sys::LWLock {
    let index = hash % pg_sys::NUM_LOCK_PARTITIONS + pg_sys::LOCK_MANAGER_LWLOCK_OFFSET;
    // SAFETY: the array has a lock for each partition from that offset on.
    unsafe { pg_sys::MainLWLockArray.add(index as usize).cast() }
}

/// # Safety
///
/// `lock` must point into shared memory.
#[inline(always)]
pub(super) unsafe fn conflicting_grants(lock: *const LOCK, conflicts: i32) -> i32 {
    let modes = (0..pg_sys::MAX_LOCKMODES as usize).filter(|mode| conflicts >> mode & 1 != 0);
    // SAFETY: the caller's promise. Volatile, or the compiler would use vectors, with constants from one more page.
    modes.map(|mode| unsafe { (&raw const (*lock).granted[mode]).read_volatile() }).fold(0, i32::wrapping_add)
}

/// Those who hold the lock in one of the modes of `conflicts`. Waiters are in the same list, so the walk ends when it
/// has counted `unseen` grants down to 0.
///
/// # Safety
///
/// The caller must hold the lock of `lock`'s partition while it uses the result.
#[inline(always)]
pub(super) unsafe fn holders(
    lock: &LOCK,
    conflicts: i32,
    unseen: &mut i32,
    most_steps: usize,
) -> impl Iterator<Item = Blocker> {
    // SAFETY: the caller's promise.
    unsafe {
        let mut entries =
            items::<PROCLOCK>((&raw const lock.procLocks).cast(), offset_of!(PROCLOCK, lockLink), most_steps);
        std::iter::from_fn(move || {
            let holder =
                &*(*unseen > 0).then(|| entries.find(|&entry| (*entry).holdMask & conflicts != 0))??;
            let modes = (holder.holdMask & conflicts) as u32;
            *unseen -= modes.count_ones() as i32;
            Some(Blocker { proc: Proc::new(holder.tag.myProc)?, modes })
        })
    }
}

/// # Safety
///
/// As for [`holders`].
#[inline(always)]
pub(super) unsafe fn waiters(lock: &LOCK, most_steps: usize) -> impl Iterator<Item = Proc> {
    // SAFETY: the caller's promise.
    unsafe {
        items::<pg_sys::PGPROC>((&raw const lock.waitProcs).cast(), compat::WAIT_QUEUE_LINK, most_steps)
            .filter_map(|waiter| Proc::new(waiter.cast_mut()))
    }
}

/// # Safety
///
/// `head` must be that of a list that does not change meanwhile, of `T`s that have their link at `offset`.
#[inline(always)]
pub(super) unsafe fn items<T>(
    head: *const Link,
    offset: usize,
    most_steps: usize,
) -> impl Iterator<Item = *const T> {
    let next = move |link: *const Link| {
        // SAFETY: the caller's promise.
        Some(unsafe { (*link).next }).filter(|&next| !next.is_null() && next != head)
    };
    std::iter::successors(next(head), move |&link| next(link))
        .take(most_steps)
        .map(move |link| link.wrapping_byte_sub(offset).cast())
}
