//! Another process's entry for `pg_stat_activity`, read without a lock.

use std::ptr;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use pgrx::pg_sys::PgBackendStatus;
use waitaccum_ledger::SessionInfo;

use super::proc::Proc;

/// Calls `read` on the process's entry for `pg_stat_activity`. That entry, and the texts that it points to, are always
/// mapped. The result is `None` if the entry kept changing.
#[inline(always)]
pub fn with_status<T>(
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
