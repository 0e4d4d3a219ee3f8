//! Who stands in a waiter's way. All of it is safe to call from inside a lock wait: it only tries
//! the lock manager's locks, allocates nothing, raises nothing, and takes a bounded number of steps.

use std::mem::offset_of;
use std::ptr::NonNull;

use pgrx::pg_sys::{self, LOCK, LOCKTAG, LWLockMode, LockTagType, PGPROC, PROCLOCK, TimestampTz};

use super::events::APPLY_TRANSACTION;
use super::{compat, sys};

const MOST_ATTEMPTS: usize = 8;
const UNLOCKED_STEPS: usize = 8;
const MOST_STEPS: usize = 1024;
/// Of so many holders, the one with the oldest transaction is named.
const MOST_HOLDERS: i32 = 64;

/// A PGPROC, which is in shared memory for good. Its process may change any field at any time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Proc(NonNull<PGPROC>);

macro_rules! field {
    ($proc:expr, $($name:ident).+) => {
        // SAFETY: see the type. The field is an integer or a pointer.
        unsafe { (&raw const (*$proc.0.as_ptr()).$($name).+).read_volatile() }
    };
}

/// `SHM_QUEUE`, and from 16 on `dlist_node`.
#[repr(C)]
struct Link {
    previous: *const Link,
    next: *const Link,
}

pub enum Obstacle {
    /// It waits for no lock, or is about to get it.
    None,
    Proc(Proc),
    Unknown,
}

impl Proc {
    /// # Safety
    ///
    /// `proc` must be null, or one of the server's.
    #[inline(always)]
    pub unsafe fn new(proc: *mut PGPROC) -> Option<Self> {
        NonNull::new(proc).map(Self)
    }

    pub fn index(self) -> usize {
        // SAFETY: every PGPROC lies in that array.
        unsafe { self.0.as_ptr().offset_from_unsigned((*pg_sys::ProcGlobal).allProcs) }
    }

    /// 0 for a prepared transaction.
    pub fn pid(self) -> u32 {
        field!(self, pid) as u32
    }

    pub fn login(self) -> u32 {
        field!(self, roleId).to_u32()
    }

    pub fn leader(self) -> Self {
        NonNull::new(field!(self, lockGroupLeader)).map_or(self, Self)
    }

    pub fn wait_status(self) -> pg_sys::ProcWaitStatus::Type {
        field!(self, waitStatus)
    }

    pub fn wanted_mode(self) -> u16 {
        field!(self, waitLockMode) as u16
    }

    /// `None` once it is granted.
    pub fn wanted(self) -> Option<LOCKTAG> {
        self.wanted_lock().map(|(_, tag)| tag)
    }

    /// Whether this is a parallel apply worker that waits for more changes, which it does by asking to share the stream
    /// lock. Its leader does wait for it in earnest: for that lock exclusively, or for the transaction lock.
    pub fn is_idle_on(self, wanted: &LOCKTAG) -> bool {
        const STREAM_LOCK: u16 = 0;
        pg_sys::PG_WAIT_LOCK | u32::from(wanted.locktag_type) == APPLY_TRANSACTION
            && wanted.locktag_field4 == STREAM_LOCK
            && u32::from(self.wanted_mode()) == pg_sys::AccessShareLock
    }

    /// A holder of a conflicting lock, or else the first conflicting waiter ahead of it.
    #[inline(always)]
    pub fn obstacle(self, transaction_start: impl Fn(Proc) -> Option<TimestampTz>) -> Obstacle {
        if field!(self, waitLock).is_null() { Obstacle::None } else { self.find_obstacle(transaction_start) }
    }

    #[inline(never)]
    #[unsafe(link_section = ".text.lock")]
    fn find_obstacle(self, transaction_start: impl Fn(Proc) -> Option<TimestampTz>) -> Obstacle {
        for _ in 0..MOST_ATTEMPTS {
            let Some((lock, tag)) = self.wanted_lock().filter(|(_, tag)| !self.is_idle_on(tag)) else {
                return Obstacle::None;
            };
            // SAFETY: the hash names one of the partitions' locks. Under that, a lock that still has
            // this tag and this waiter stays as it is. The lock is released on every path.
            unsafe {
                let partition = sys::LockTagHashCode(&tag) % pg_sys::NUM_LOCK_PARTITIONS
                    + pg_sys::LOCK_MANAGER_LWLOCK_OFFSET;
                let partition = pg_sys::MainLWLockArray.add(partition as usize).cast();
                if sys::LWLockConditionalAcquire(partition, LWLockMode::LW_SHARED) {
                    let is_same = self
                        .wanted_lock()
                        .is_some_and(|(now, now_tag)| now == lock && bits(&now_tag) == bits(&tag));
                    let found = is_same.then(|| self.obstacle_on(&*lock, &transaction_start));
                    sys::LWLockRelease(partition);
                    match found {
                        Some(found) => return found.map_or(Obstacle::Unknown, Obstacle::Proc),
                        None => continue,
                    }
                }
            }
            std::hint::spin_loop();
        }
        match self.wanted_lock() {
            Some((lock, tag)) => self.evident_obstacle(lock, &tag).unwrap_or(Obstacle::Unknown),
            None => Obstacle::None,
        }
    }

    /// For when the partition is busy, mostly because its holder was preempted by a process that it woke. The list may
    /// be changing, so no pointer is trusted. But an entry that names this lock and a conflicting mode does hold it.
    #[cold]
    #[inline(never)]
    fn evident_obstacle(self, lock: *const LOCK, tag: &LOCKTAG) -> Option<Obstacle> {
        // SAFETY: each address is checked to lie within shared memory before it is read, and the PGPROC to be one
        // of the array. The tag's method and the mode are checked to be ones that exist.
        unsafe {
            let (method, mode) = (u32::from(tag.locktag_lockmethodid), self.wanted_mode());
            ([pg_sys::DEFAULT_LOCKMETHOD, pg_sys::USER_LOCKMETHOD].contains(&method) && mode <= 8)
                .then_some(())?;
            let conflicts = *(*sys::GetLockTagsMethodTable(tag)).conflictTab.add(mode.into());
            // A lock that nothing stands in the way of is being granted.
            let masks = (&raw const (*lock).grantMask).read_volatile()
                | (&raw const (*lock).waitMask).read_volatile();
            if masks & conflicts == 0 {
                return Some(Obstacle::None);
            }
            let (all, count) = ((*pg_sys::ProcGlobal).allProcs, (*pg_sys::ProcGlobal).allProcCount);
            let mut link: *const Link = (&raw const (*lock).procLocks).cast();
            for _ in 0..UNLOCKED_STEPS {
                link = (&raw const (*link).next).read_volatile();
                let entry: *const PROCLOCK = link.wrapping_byte_sub(offset_of!(PROCLOCK, lockLink)).cast();
                let ends = [entry, entry.wrapping_add(1)];
                (entry.is_aligned() && ends.iter().all(|end| sys::ShmemAddrIsValid(end.cast())))
                    .then_some(())?;
                let PROCLOCK { tag: owner, holdMask: held, .. } = entry.read_volatile();
                let offset = owner.myProc.addr().wrapping_sub(all.addr());
                let is_proc = offset.is_multiple_of(size_of::<PGPROC>())
                    && offset / size_of::<PGPROC>() < count as usize;
                (owner.myLock.cast_const() == lock && is_proc).then_some(())?;
                let holder = Self(NonNull::new(owner.myProc)?);
                if held & conflicts != 0 && holder.leader() != self.leader() {
                    let is_same = (&raw const (*entry).tag.myProc).read_volatile() == owner.myProc;
                    return (is_same && self.wanted().is_some_and(|now| bits(&now) == bits(tag)))
                        .then_some(Obstacle::Proc(holder));
                }
            }
            None
        }
    }

    fn wanted_lock(self) -> Option<(*const LOCK, LOCKTAG)> {
        let lock = NonNull::new(field!(self, waitLock))?.as_ptr().cast_const();
        // SAFETY: a lock that has been freed is still in shared memory, and a tag is integers.
        Some((lock, unsafe { (&raw const (*lock).tag).read_volatile() }))
    }

    /// # Safety
    ///
    /// The caller must hold the lock of `lock`'s partition, and this process must wait for it.
    #[inline(always)]
    unsafe fn obstacle_on(
        self,
        lock: &LOCK,
        transaction_start: impl Fn(Proc) -> Option<TimestampTz>,
    ) -> Option<Proc> {
        // SAFETY: the caller's promise keeps both lists as they are. The mode is one of the lock's method.
        unsafe {
            let conflicts =
                *(*sys::GetLockTagsMethodTable(&lock.tag)).conflictTab.add(self.wanted_mode().into());
            let shares = u32::from(lock.tag.locktag_type) != LockTagType::LOCKTAG_RELATION_EXTEND;
            let is_other = |other: &Proc| *other != self && !(shares && other.leader() == self.leader());
            // Waiters are in the same list, so the walk ends with the last holder.
            // Volatile, or the compiler would use vectors, with constants from one more page.
            let grants = (0..)
                .zip(&lock.granted)
                .filter(|(mode, _)| conflicts >> mode & 1 != 0)
                .map(|(_, count)| std::ptr::read_volatile(count));
            let mut unseen = grants.sum::<i32>().min(MOST_HOLDERS);
            let mut holders =
                items::<PROCLOCK>((&raw const lock.procLocks).cast(), offset_of!(PROCLOCK, lockLink));
            let holders = std::iter::from_fn(|| {
                let holder =
                    &*(unseen > 0).then(|| holders.find(|&holder| (*holder).holdMask & conflicts != 0))??;
                unseen -= (holder.holdMask & conflicts).count_ones() as i32;
                NonNull::new(holder.tag.myProc).map(Proc)
            });
            let age = |holder: Proc| match holder.pid() {
                0 => TimestampTz::MIN,
                _ => transaction_start(holder).unwrap_or(TimestampTz::MIN + 1),
            };
            // A single holder's age is not needed, and would cost a miss in the cache.
            let mut oldest: Option<(Proc, Option<TimestampTz>)> = None;
            for holder in holders.filter(is_other) {
                oldest = Some(match oldest {
                    None => (holder, None),
                    Some((known, its_age)) => {
                        let (its_age, other) = (its_age.unwrap_or_else(|| age(known)), age(holder));
                        if other < its_age { (holder, Some(other)) } else { (known, Some(its_age)) }
                    }
                });
            }
            // A holder that the walk did not reach comes before any waiter.
            oldest.map(|(holder, _)| holder).or_else(|| {
                (unseen <= 0).then_some(())?;
                let waiters = items::<PGPROC>((&raw const lock.waitProcs).cast(), compat::WAIT_QUEUE_LINK);
                let ahead = waiters
                    .filter_map(|waiter| NonNull::new(waiter.cast_mut()).map(Proc))
                    .take_while(|&waiter| waiter != self);
                ahead.filter(is_other).find(|waiter| conflicts >> waiter.wanted_mode() & 1 != 0)
            })
        }
    }

    /// Releasing a lock may have reported a wait of its own, and so ended this one in `pg_stat_activity`.
    pub fn report_again(self, event: u32) {
        // SAFETY: it is the caller's own PGPROC.
        unsafe { (&raw mut (*self.0.as_ptr()).wait_event_info).write_volatile(event) };
    }
}

pub fn bits(tag: &LOCKTAG) -> (u32, u32, u32, u16, u8) {
    (tag.locktag_field1, tag.locktag_field2, tag.locktag_field3, tag.locktag_field4, tag.locktag_type)
}

/// # Safety
///
/// `head` must be that of a list that does not change meanwhile, of `T`s that have their link at `offset`.
unsafe fn items<T>(head: *const Link, offset: usize) -> impl Iterator<Item = *const T> {
    let next = move |link: *const Link| {
        // SAFETY: the caller's promise.
        Some(unsafe { (*link).next }).filter(|&next| !next.is_null() && next != head)
    };
    std::iter::successors(next(head), move |&link| next(link))
        .take(MOST_STEPS)
        .map(move |link| link.wrapping_byte_sub(offset).cast())
}
