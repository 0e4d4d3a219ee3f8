//! Follows a lock wait to its root, and describes that. Takes no lock that it would wait for, and allocates nothing.

use std::ptr;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use arrayvec::ArrayVec;
use bytemuck::Zeroable;
use pgrx::pg_sys::{BackendType, PgBackendStatus, TimestampTz};
use waitaccum_history::StatementId;
use waitaccum_ledger::Ledger;

use crate::capture::texts;
use crate::lock_wait::{ApplicationName, RootRecord, UNKNOWN};
use crate::pg::lock_manager::{Obstacle, Proc};

const LONGEST_CHAIN: usize = 64;
const ACTIVITY_BYTES: usize = 200;

/// The blocker, and the root.
#[inline(always)]
pub fn find(ledger: &Ledger, waiter: Proc) -> (Option<Proc>, Option<Proc>) {
    let transaction_start = |proc: Proc| {
        // SAFETY: see `with_status`.
        with_status(ledger, proc.leader(), |status| unsafe {
            (&raw const (*status).st_xact_start_timestamp).read_volatile()
        })
        .filter(|&start: &TimestampTz| start != 0)
    };
    let Obstacle::Proc(blocker) = waiter.obstacle(transaction_start) else { return (None, None) };
    let (mut passed, mut last) = (ArrayVec::<Proc, LONGEST_CHAIN>::new(), blocker);
    let root = loop {
        if last.leader() == waiter.leader() || passed.contains(&last) {
            break Some(blocker);
        }
        let obstacle = match last.obstacle(transaction_start) {
            Obstacle::None if last != last.leader() => last.leader().obstacle(transaction_start),
            obstacle => obstacle,
        };
        match obstacle {
            Obstacle::None => break Some(last),
            Obstacle::Proc(next) if passed.try_push(last).is_ok() => last = next,
            _ => break None,
        }
    };
    (Some(blocker.leader()), root.map(Proc::leader))
}

/// Also gives the statement that stands for it.
#[inline(always)]
pub fn describe(ledger: &Ledger, root: Proc) -> (RootRecord, StatementId) {
    let mut note =
        RootRecord { pid: root.pid(), userid: root.login(), state: UNKNOWN, ..RootRecord::zeroed() };
    let Some((owner, session)) = ledger.session(root.index()).filter(|(owner, _)| owner.pid == note.pid)
    else {
        return (
            note,
            StatementId::new(0, if note.pid == 0 { texts::send_label(b"(prepared transaction)") } else { 0 }),
        );
    };
    let (statements, (id, text)) = (session.statements(), session.statement());
    note.statements[..statements.len()].copy_from_slice(&statements);
    note.process_type = owner.process_type.0;
    // SAFETY: see `with_status`. The name has room for that many bytes.
    let status = with_status(ledger, root, |status| unsafe {
        let PgBackendStatus { st_state, st_xact_start_timestamp, st_appname, st_backendType, .. } = *status;
        (st_state, st_xact_start_timestamp, st_appname.cast::<ApplicationName>().read(), st_backendType)
    });
    let mut statement = StatementId::new(id, text);
    if let Some((state, xact_start, application, kind)) = status {
        (note.state, note.xact_start, note.application) = (state, xact_start, application);
        if kind == BackendType::B_STARTUP {
            statement = StatementId::new(0, texts::send_label(b"(replay)"));
        } else if kind == BackendType::B_AUTOVAC_WORKER
            && let Some(activity) = activity(ledger, root)
        {
            statement = StatementId::new(0, texts::send_label(&activity));
            note.statements[0] = statement.number();
        }
    }
    (note, statement)
}

/// What autovacuum reports, which names a table and has no literal.
#[cold]
#[inline(never)]
fn activity(ledger: &Ledger, worker: Proc) -> Option<ArrayVec<u8, ACTIVITY_BYTES>> {
    // SAFETY: see `with_status`. The text ends within its room, since the last byte of that is never changed.
    with_status(ledger, worker, |status| unsafe {
        let text = (*status).st_activity_raw.cast::<u8>();
        (0..ACTIVITY_BYTES)
            .map(|index| text.add(index).read_volatile())
            .take_while(|&byte| byte != 0)
            .collect()
    })
    .filter(|activity: &ArrayVec<_, _>| activity.starts_with(b"autovacuum: "))
}

/// Passes its entry for `pg_stat_activity`, which is in shared memory for good, as are the texts that it
/// points to. The result counts only if the entry was not changed meanwhile.
#[inline(always)]
fn with_status<T>(ledger: &Ledger, proc: Proc, read: impl Fn(*const PgBackendStatus) -> T) -> Option<T> {
    let status = ptr::with_exposed_provenance::<PgBackendStatus>(ledger.session(proc.index())?.1.status());
    (!status.is_null()).then_some(())?;
    // SAFETY: as above.
    let look = || unsafe {
        (
            (&raw const (*status).st_changecount).read_volatile(),
            (&raw const (*status).st_procpid).read_volatile(),
        )
    };
    (0..3).find_map(|_| {
        let (changes, pid) = look();
        fence(Acquire);
        let result = read(status);
        fence(Acquire);
        (changes & 1 == 0 && pid as u32 == proc.pid() && look() == (changes, pid)).then_some(result)
    })
}
