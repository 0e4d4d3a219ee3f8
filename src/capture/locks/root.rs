//! Follows a lock wait to its root, and describes that. Takes no lock that it would wait for, and allocates nothing.

use std::ptr;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use arrayvec::ArrayVec;
use pgrx::pg_sys::{BackendType, PgBackendStatus, TimestampTz};
use waitaccum_history::StatementId;
use waitaccum_ledger::{Ledger, SessionInfo};
use waitaccum_text::without_client_address;

use crate::capture::recorder::RECORDER;
use crate::capture::texts;
use crate::lock_wait::{ApplicationName, RootRecord, UNKNOWN};
use crate::pg::compat::HAS_VARIANTS;
use crate::pg::lock_manager::{Obstacle, Proc};

const LONGEST_CHAIN: usize = 64;
const ACTIVITY_BYTES: usize = 200;

/// Returns the process that blocks `waiter` directly, and the *root*: the end of the chain of blockers, which waits for no lock.
#[inline(always)]
pub fn find(ledger: &Ledger, waiter: Proc) -> (Option<Proc>, Option<Proc>) {
    let transaction_start = |proc| transaction_start(ledger, proc);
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

/// Only needed to choose among several holders.
#[inline(never)]
fn transaction_start(ledger: &Ledger, proc: Proc) -> Option<TimestampTz> {
    // SAFETY: see `with_status`.
    let read = |status: *const PgBackendStatus| unsafe {
        (&raw const (*status).st_xact_start_timestamp).read_volatile()
    };
    with_status(ledger.session(proc.leader().index())?.1, proc.leader(), read).filter(|&start| start != 0)
}

/// Fills in a record that is all zeros, and gives the statement that stands for the root, and its variant.
#[inline(always)]
pub fn describe(ledger: &Ledger, root: Proc, record: &mut RootRecord) -> (StatementId, u32) {
    (record.pid, record.userid, record.state) = (root.pid(), root.login(), UNKNOWN);
    let Some((owner, session)) = ledger.session(root.index()).filter(|(owner, _)| owner.pid == record.pid)
    else {
        let label = if record.pid == 0 { texts::send_label(b"(prepared transaction)") } else { 0 };
        return (StatementId::new(0, label), 0);
    };
    session.copy_statements(&mut record.statements);
    let (id, text) = session.statement();
    let latest = (StatementId::new(id.queryid, text), if HAS_VARIANTS { id.variant } else { 0 });
    record.process_type = owner.process_type.0;
    // SAFETY: see `with_status`. The name has room for that many bytes.
    let status = with_status(
        session,
        root,
        #[inline(always)]
        |status| unsafe {
            record.application = (*status).st_appname.cast::<ApplicationName>().read();
            ((*status).st_state, (*status).st_xact_start_timestamp, (*status).st_backendType)
        },
    );
    let Some((state, xact_start, kind)) = status else {
        record.application = [0; _];
        return latest;
    };
    // Otherwise each connection to a pooler would be a cause of its own. There is no space if the name has just changed.
    if let Some(space @ b' ') = record.application.get_mut(session.address_start()) {
        *space = 0;
    }
    (record.state, record.xact_start) = (state, xact_start);
    if kind == BackendType::B_STARTUP {
        (StatementId::new(0, texts::send_label(b"(replay)")), 0)
    } else if kind == BackendType::B_AUTOVAC_WORKER
        && let Some(activity) = activity(session, root)
    {
        let statement = StatementId::new(0, texts::send_label(&activity));
        record.statements[0] = statement.number();
        (statement, 0)
    } else {
        latest
    }
}

/// Tells the sessions that this one blocks how much of its `application_name` names the application, and returns that part.
#[inline(always)]
pub fn show_application(name: &[u8]) -> &[u8] {
    let application = without_client_address(name);
    if let Some(session) = RECORDER.session() {
        session.set_address_start((application.len() < name.len()).then_some(application.len()));
    }
    application
}

/// What autovacuum reports, which names a table and has no literal.
#[cold]
#[inline(never)]
fn activity(session: &SessionInfo, worker: Proc) -> Option<ArrayVec<u8, ACTIVITY_BYTES>> {
    // SAFETY: see `with_status`. The text ends within its room, since the last byte of that is never changed.
    with_status(session, worker, |status| unsafe {
        let text = (*status).st_activity_raw.cast::<u8>();
        (0..ACTIVITY_BYTES)
            .map(|index| text.add(index).read_volatile())
            .take_while(|&byte| byte != 0)
            .collect()
    })
    .filter(|activity: &ArrayVec<_, _>| activity.starts_with(b"autovacuum: "))
}

/// Calls `read` on the process's entry for `pg_stat_activity`. That entry, and the texts that it points to, are always
/// mapped. The result is `None` if the entry kept changing.
#[inline(always)]
fn with_status<T>(
    session: &SessionInfo,
    proc: Proc,
    mut read: impl FnMut(*const PgBackendStatus) -> T,
) -> Option<T> {
    let status = ptr::with_exposed_provenance::<PgBackendStatus>(session.status());
    (!status.is_null()).then_some(())?;
    // SAFETY: as above.
    let look = || unsafe {
        (
            (&raw const (*status).st_changecount).read_volatile(),
            (&raw const (*status).st_procpid).read_volatile(),
        )
    };
    for _ in 0..3 {
        let (changes, pid) = look();
        fence(Acquire);
        let result = read(status);
        fence(Acquire);
        if changes & 1 == 0 && pid as u32 == proc.pid() && look() == (changes, pid) {
            return Some(result);
        }
    }
    None
}
