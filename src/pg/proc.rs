//! A process as the server's shared memory shows it. All of this takes no lock, and is safe to call from inside a lock wait.

use std::mem::offset_of;
use std::ptr::NonNull;

use pgrx::pg_sys::{self, LOCK, LOCKTAG, PGPROC};

use super::events::APPLY_TRANSACTION;
use super::{compat, sys};

/// The server's own limit on parallel workers.
const MOST_MEMBERS: usize = 1025;

/// A PGPROC, which is in shared memory for good. Its process may change any field at any time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Proc(NonNull<PGPROC>);

macro_rules! field {
    ($proc:expr, $($name:ident).+) => {
        // SAFETY: see the type. The field is an integer, a flag or a pointer.
        unsafe { (&raw const (*$proc.0.as_ptr()).$($name).+).read_volatile() }
    };
}

/// `SHM_QUEUE`, and from 16 on `dlist_node`.
#[repr(C)]
pub(super) struct Link {
    previous: *const Link,
    pub next: *const Link,
}

impl Proc {
    /// # Safety
    ///
    /// `proc` must be null, or one of the server's.
    #[inline(always)]
    pub unsafe fn new(proc: *mut PGPROC) -> Option<Self> {
        NonNull::new(proc).map(Self)
    }

    /// For a pointer that was read without a lock, and so may be anything. A prepared transaction's is refused too.
    pub(super) fn checked(proc: *const PGPROC) -> Option<Self> {
        // SAFETY: the array is made before any process starts.
        let offset = proc.addr().wrapping_sub(unsafe { (*pg_sys::ProcGlobal).allProcs }.addr());
        Self::at(offset / size_of::<PGPROC>()).filter(|_| offset.is_multiple_of(size_of::<PGPROC>()))
    }

    /// `None` beyond the last that can belong to a running process.
    pub fn at(index: usize) -> Option<Self> {
        // SAFETY: the array has that many.
        unsafe {
            let (all, count) = ((*pg_sys::ProcGlobal).allProcs, (*pg_sys::ProcGlobal).allProcCount);
            (index < count as usize).then(|| Self::new(all.add(index)))?
        }
    }

    /// Those that are not in use too.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..).map_while(Self::at)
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

    pub fn database(self) -> u32 {
        field!(self, databaseId).to_u32()
    }

    /// The number of the backend, and that of its present transaction, which is 0 if it has none.
    #[inline(always)]
    pub fn virtual_id(self) -> [u32; 2] {
        // SAFETY: see the type. Both fields are integers.
        compat::VIRTUAL_ID.map(|offset| unsafe { self.0.byte_add(offset).cast::<u32>().read_volatile() })
    }

    /// Tells its present transaction from its others. It is 0 between transactions, and while one releases its locks.
    #[inline(always)]
    pub fn transaction(self) -> u32 {
        // SAFETY: see the type. The field is an integer.
        unsafe { self.0.byte_add(compat::VIRTUAL_ID[1]).cast::<u32>().read_volatile() }
    }

    pub fn xid(self) -> u32 {
        field!(self, xid).into_inner()
    }

    pub fn xmin(self) -> u32 {
        field!(self, xmin).into_inner()
    }

    /// Whether the server leaves its xmin out of the horizon, as it does for a vacuum and for logical decoding.
    pub fn is_beside_horizon(self) -> bool {
        u32::from(field!(self, statusFlags)) & (pg_sys::PROC_IN_VACUUM | pg_sys::PROC_IN_LOGICAL_DECODING)
            != 0
    }

    /// Whether its transaction has had more subtransactions than its cache holds.
    pub fn has_overflowed(self) -> bool {
        field!(self, subxidStatus.overflowed)
    }

    /// The PGPROCs of prepared transactions, without those that are over.
    ///
    /// One that is over keeps its id, but not its lock on that id. The server's dense array of ids would tell too, but its
    /// entries move whenever a session comes or goes.
    pub fn prepared() -> impl Iterator<Item = Self> {
        // SAFETY: the server has made that many.
        let at = |index| unsafe { Self::new(pg_sys::PreparedXactProcs.add(index)) };
        // SAFETY: a plain variable, which never changes.
        (0..unsafe { sys::max_prepared_xacts } as usize).filter_map(at).filter(|proc| proc.holds_locks())
    }

    /// Apart from those on the fast path.
    fn holds_locks(self) -> bool {
        // SAFETY: see the type. The field has one link for each partition, and no link is followed.
        (0..pg_sys::NUM_LOCK_PARTITIONS as usize).any(|partition| unsafe {
            let head = (&raw const (*self.0.as_ptr()).myProcLocks).cast::<Link>().add(partition);
            let first = (&raw const (*head).next).read_volatile();
            !first.is_null() && first != head
        })
    }

    pub fn wait_event(self) -> u32 {
        field!(self, wait_event_info)
    }

    pub fn leader(self) -> Self {
        NonNull::new(field!(self, lockGroupLeader)).map_or(self, Self)
    }

    /// This process if it waits for a lock, or else one of its parallel group that does. They all wait for each other.
    #[inline(always)]
    pub fn queued_member(self) -> Option<Self> {
        match NonNull::new(field!(self, lockGroupLeader)) {
            _ if self.is_queued() => Some(self),
            leader => Self(leader?).find_queued_member(),
        }
    }

    /// The list of members may be changing, so each is checked.
    #[cold]
    #[inline(never)]
    fn find_queued_member(self) -> Option<Self> {
        let member = |link: *mut pg_sys::dlist_node| {
            Self::checked(link.wrapping_byte_sub(offset_of!(PGPROC, lockGroupLink)).cast())
                .filter(|member| member.leader() == self)
        };
        std::iter::successors(member(field!(self, lockGroupMembers.head.next)), |last| {
            member(field!(last, lockGroupLink.next))
        })
        .take(MOST_MEMBERS)
        .find(|member| member.is_queued())
    }

    #[inline(always)]
    pub fn is_queued(self) -> bool {
        !field!(self, waitLock).is_null()
    }

    pub fn wait_status(self) -> pg_sys::ProcWaitStatus::Type {
        field!(self, waitStatus)
    }

    pub fn wanted_mode(self) -> u16 {
        field!(self, waitLockMode) as u16
    }

    /// A bit for each mode in which it already holds the lock that it waits for.
    pub fn modes_held_while_waiting(self) -> u32 {
        field!(self, heldLocks) as u32
    }

    /// `None` once it is granted.
    pub fn wanted(self) -> Option<LOCKTAG> {
        self.wanted_lock().map(|(_, tag)| tag)
    }

    pub(super) fn wanted_lock(self) -> Option<(*const LOCK, LOCKTAG)> {
        let lock = NonNull::new(field!(self, waitLock))?.as_ptr().cast_const();
        // SAFETY: a lock that has been freed is still in shared memory, and a tag is integers.
        Some((lock, unsafe { (&raw const (*lock).tag).read_volatile() }))
    }

    /// Whether this is a parallel apply worker that waits for more changes, which it does by asking to share the stream
    /// lock. Its leader does wait for it in earnest: for that lock exclusively, or for the transaction lock.
    pub fn is_idle_on(self, wanted: &LOCKTAG) -> bool {
        const STREAM_LOCK: u16 = 0;
        pg_sys::PG_WAIT_LOCK | u32::from(wanted.locktag_type) == APPLY_TRANSACTION
            && wanted.locktag_field4 == STREAM_LOCK
            && u32::from(self.wanted_mode()) == pg_sys::AccessShareLock
    }

    /// Releasing a lock may have reported a wait of its own, and so ended this one in `pg_stat_activity`.
    pub fn report_again(self, event: u32) {
        // SAFETY: it is the caller's own PGPROC.
        unsafe { (&raw mut (*self.0.as_ptr()).wait_event_info).write_volatile(event) };
    }

    pub(super) fn as_ptr(self) -> *mut PGPROC {
        self.0.as_ptr()
    }
}
