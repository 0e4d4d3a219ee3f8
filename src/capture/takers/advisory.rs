//! Advisory locks are taken by built-in functions, so ours take their places and call them.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo, LOCKTAG, LockTagType, PGFunction};
use waitaccum_ledger::Origin;
use waitaccum_locks::{Block, Published, Target};
use waitaccum_patch::process::Edit;

use super::notebook::Notebook;
use crate::capture::recorder::RECORDER;
use crate::capture::{locks, server};
use crate::locks::record::{LockRecord, SessionLock, SessionLockKey, application, words};
use crate::locks::shared;
use crate::pg::builtins::{self, Function};
use crate::pg::compat::holds_lock;
use crate::pg::local::Local;
use crate::pg::own_locks::count_advisory_locks;
use crate::pg::sys;

// The bits of a function's position in `FUNCTIONS`.
const IS_SHARED: usize = 1;
const ONLY_TRIES: usize = 2;
const HAS_TWO_KEYS: usize = 4;
const IS_FOR_TRANSACTION: usize = 8;

macro_rules! functions {
    ($($position:literal $oid:ident)*) => { [$((pg_sys::$oid, lock::<$position> as Function)),*] };
}

const FUNCTIONS: [(u32, Function); 16] = functions! {
    0 F_PG_ADVISORY_LOCK_INT8
    1 F_PG_ADVISORY_LOCK_SHARED_INT8
    2 F_PG_TRY_ADVISORY_LOCK_INT8
    3 F_PG_TRY_ADVISORY_LOCK_SHARED_INT8
    4 F_PG_ADVISORY_LOCK_INT4_INT4
    5 F_PG_ADVISORY_LOCK_SHARED_INT4_INT4
    6 F_PG_TRY_ADVISORY_LOCK_INT4_INT4
    7 F_PG_TRY_ADVISORY_LOCK_SHARED_INT4_INT4
    8 F_PG_ADVISORY_XACT_LOCK_INT8
    9 F_PG_ADVISORY_XACT_LOCK_SHARED_INT8
    10 F_PG_TRY_ADVISORY_XACT_LOCK_INT8
    11 F_PG_TRY_ADVISORY_XACT_LOCK_SHARED_INT8
    12 F_PG_ADVISORY_XACT_LOCK_INT4_INT4
    13 F_PG_ADVISORY_XACT_LOCK_SHARED_INT4_INT4
    14 F_PG_TRY_ADVISORY_XACT_LOCK_INT4_INT4
    15 F_PG_TRY_ADVISORY_XACT_LOCK_SHARED_INT4_INT4
};

static ORIGINALS: Local<[Cell<PGFunction>; 16]> = Local([const { Cell::new(None) }; 16]);
/// How many of the block's records of session-level locks this process has used, and which it has reused last.
static USED: Local<Cell<usize>> = Local(Cell::new(0));
static LAST_REUSED: Local<Cell<usize>> = Local(Cell::new(0));
/// Whether the last session-level lock found no record of its own.
static IS_FULL: Local<Cell<bool>> = Local(Cell::new(false));

pub fn builtin_edits() -> impl Iterator<Item = Result<Edit, String>> {
    FUNCTIONS
        .into_iter()
        .zip(&*ORIGINALS)
        .map(|((oid, ours), original)| builtins::replace(oid, ours, original))
}

/// Unguarded, so that errors arrive as they always did.
unsafe extern "C-unwind" fn lock<const POSITION: usize>(call: FunctionCallInfo) -> Datum {
    // SAFETY: the server calls it in the place of the function at that position.
    unsafe { lock_as(POSITION, call) }
}

#[inline(never)]
unsafe fn lock_as(position: usize, call: FunctionCallInfo) -> Datum {
    let has = |bit: usize| position & bit != 0;
    // SAFETY: the server's arguments go on unchanged.
    let original = || ORIGINALS[position].get().map_or(Datum::from(0), |original| unsafe { original(call) });
    let Some((me, block)) = server::me().zip(shared::own_block()).filter(|_| RECORDER.mode().statements)
    else {
        return original();
    };
    // SAFETY: the function is strict, and has one `bigint` or two `integer`s.
    let argument = |index: usize| unsafe { (*call).args.as_ptr().add(index).read() }.value.value() as u64;
    let fields = match has(HAS_TWO_KEYS) {
        true => [server::database(), argument(0) as u32, argument(1) as u32, 2],
        false => [server::database(), (argument(0) >> 32) as u32, argument(0) as u32, 1],
    };
    let key = SessionLockKey {
        pid: me.pid(),
        mode: if has(IS_SHARED) { pg_sys::ShareLock } else { pg_sys::ExclusiveLock },
        tag: fields,
    };
    let same_lock = || {
        used(block).filter_map(|record| Some((record, key_of(record).filter(|known| known.tag == key.tag)?)))
    };
    // Nothing tells when a lock is released, so its record is removed when the lock is taken again.
    same_lock().filter(|&(_, known)| !is_held(known)).for_each(|(record, _)| record.clear());
    if same_lock().any(|(_, known)| known == key) {
        return original();
    }
    let note = || match has(IS_FOR_TRANSACTION) {
        true => Notebook::open().into_iter().for_each(|notebook| {
            notebook.add(Target::Object, LockRecord::of_tag(&tag_of(key)).hash(), key.mode)
        }),
        false => note_session_lock(block, key),
    };
    // One that waits holds the lock from the moment that it is granted, which may be long before it runs again.
    if !has(ONLY_TRIES) {
        note();
    }
    let (granted_before, result) = (block.granted_at().load(Relaxed), original());
    let has_waited = block.granted_at().load(Relaxed) != granted_before;
    if has_waited || has(ONLY_TRIES) && result.value() != 0 {
        note();
    }
    result
}

fn note_session_lock(block: Block<'static>, key: SessionLockKey) {
    let Some((id, _)) = RECORDER.session().map(|session| session.statement()) else { return };
    // SAFETY: it reads the clock.
    let (taken_at, origin) = (unsafe { sys::GetCurrentTimestamp() }, RECORDER.statement().origin.0);
    let mut lock = SessionLock {
        key,
        taken_at,
        queryid: id.queryid,
        origin,
        variant: id.variant,
        is_mixed: 0,
        application: locks::application(),
    };
    if let Some(record) = record_for(block, key) {
        record.set(words(&lock));
        IS_FULL.set(false);
    } else if let Some(record) = block.session_locks().last() {
        // The last record stands for all further locks, and has only what their takers have in common.
        lock.key = SessionLockKey { mode: 0, tag: [0; 4], ..key };
        // A session that takes thousands in a row is not counted each time.
        let has_others = IS_FULL.replace(true)
            || server::me()
                .and_then(count_advisory_locks)
                .is_none_or(|held| held > USED.get() + usize::from(is_held(key)));
        if let Some((others, _)) =
            record.get::<SessionLock>().filter(|(others, _)| has_others && others.key == lock.key)
        {
            lock.taken_at = others.taken_at;
            lock.is_mixed = others.is_mixed
                | u32::from(application(&others.application) != application(&lock.application));
            lock.origin = if others.origin == origin { origin } else { Origin::FOLDED.0 };
            if (others.queryid, others.variant) != (lock.queryid, lock.variant) {
                (lock.queryid, lock.variant) = (0, 0);
            }
        }
        record.set(words(&lock));
    }
}

/// The lock's own record, or one whose lock has been released, or a new one.
fn record_for(block: Block<'static>, key: SessionLockKey) -> Option<Published<'static>> {
    let is_free = |&(_, record): &(usize, Published)| key_of(record).is_none_or(|known| !is_held(known));
    let reused = || {
        let in_turn = used(block).enumerate().cycle().skip(LAST_REUSED.get()).take(USED.get());
        let (position, record) = in_turn.into_iter().find(is_free)?;
        LAST_REUSED.set(position);
        Some(record)
    };
    let new = || {
        let record = block.session_locks().take(block.session_locks().len() - 1).nth(USED.get())?;
        LAST_REUSED.set(USED.replace(USED.get() + 1));
        Some(record)
    };
    used(block).find(|&record| key_of(record) == Some(key)).or_else(reused).or_else(new)
}

fn used(block: Block<'static>) -> impl Iterator<Item = Published<'static>> + Clone {
    block.session_locks().take(USED.get())
}

fn key_of(record: Published) -> Option<SessionLockKey> {
    record.get().map(|(key, _)| key)
}

fn is_held(key: SessionLockKey) -> bool {
    holds_lock(&tag_of(key), key.mode as i32)
}

fn tag_of(SessionLockKey { tag: [database, high, low, keys], .. }: SessionLockKey) -> LOCKTAG {
    LOCKTAG {
        locktag_field1: database,
        locktag_field2: high,
        locktag_field3: low,
        locktag_field4: keys as u16,
        locktag_type: LockTagType::LOCKTAG_ADVISORY as u8,
        locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
    }
}
