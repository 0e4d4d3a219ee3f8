//! Reads what a dead process left in shared memory.
//!
//! That memory may be corrupt, so the postmaster must not follow anything in it. A child does, which may crash or hang
//! without harm. All other server processes are gone by now, so nothing changes meanwhile.

use std::ffi::c_char;
use std::ptr;

use pgrx::pg_sys::{self, BackendState, PgBackendStatus, TimestampTz};
use waitaccum_history::{DeadProcess, LastActivity, LastStatement, Name};
use waitaccum_ledger::{Ledger, Phase, Statement, in_helper_process};
use waitaccum_text::{NORMALISED_BYTES, first_statement, normalise, without_client_address};

use crate::pg::sys;

const TEXT_BYTES: usize = 1000;
const ELLIPSIS: &[u8] = b" ...";
/// The restart waits for the child no longer.
const PATIENCE_SECONDS: u32 = 2;

pub fn inspect(ledger: Ledger, pid: u32, died_at: TimestampTz) -> Option<DeadProcess> {
    let work = || {
        confine();
        read(ledger, pid, died_at)
    };
    in_helper_process(work).ok().flatten()
}

/// The child must not run the postmaster's signal handlers, outlast its alarm, or leave a core file.
fn confine() {
    // SAFETY: these change only this process, and the set is filled before it is used.
    unsafe {
        let mut blocked: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        libc::sigdelset(&mut blocked, libc::SIGALRM);
        libc::sigprocmask(libc::SIG_SETMASK, &blocked, ptr::null_mut());
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::alarm(PATIENCE_SECONDS);
    }
}

fn read(ledger: Ledger, pid: u32, died_at: TimestampTz) -> Option<DeadProcess> {
    let slot = ledger.dead_slot(pid)?;
    let (phase, statement) = slot.account.unwrap_or((Phase::Untracked, Statement::NONE));
    // The server's own id for a utility command can be a hash of its literals.
    let in_slot = LastStatement {
        queryid: if phase.is_active() { statement.top_queryid } else { 0 },
        variant: if phase.is_active() { slot.session.top_variant(&statement) } else { 0 },
        is_ending_transaction: phase == Phase::Commit,
        ..LastStatement::default()
    };
    let by_slot_alone =
        || if in_slot.queryid == 0 { LastActivity::Unknown } else { LastActivity::Running(in_slot.clone()) };
    let backend_type = ledger.text(slot.process_type);
    let Some(status) = status(slot.session.status(), pid) else {
        let (userid, dbid, activity) = (statement.userid, statement.dbid, by_slot_alone());
        return Some(DeadProcess { backend_type, userid, dbid, activity, ..DeadProcess::default() });
    };
    let since = |start: TimestampTz| u64::try_from(died_at.checked_sub(start)?).ok().filter(|_| start != 0);
    let in_state =
        |state: fn(u64) -> _| since(status.st_state_start_timestamp).map_or(LastActivity::Unknown, state);
    // SAFETY: a plain variable, which is set at start-up.
    let room = unsafe { pg_sys::pgstat_track_activity_query_size } as usize - 1;
    let string = shared_string(status.st_activity_raw, room);
    let activity = match status.st_state {
        BackendState::STATE_IDLE => in_state(LastActivity::Idle),
        BackendState::STATE_IDLEINTRANSACTION | BackendState::STATE_IDLEINTRANSACTION_ABORTED => {
            in_state(LastActivity::IdleInTransaction)
        }
        BackendState::STATE_RUNNING if !string.is_empty() => {
            let (text, is_alone) = normalised(&string, string.len() == room);
            LastActivity::Running(LastStatement {
                micros: since(status.st_activity_start_timestamp),
                is_alone,
                text: slot
                    .session
                    .text_encoding()
                    .filter(|&encoding| is_server_encoding(encoding))
                    .zip(Some(text)),
                ..in_slot
            })
        }
        _ => by_slot_alone(),
    };
    let login_userid = status.st_userid.to_u32();
    Some(DeadProcess {
        backend_type,
        userid: if statement.userid == 0 { login_userid } else { statement.userid },
        login_userid,
        dbid: status.st_databaseid.to_u32(),
        // The server allows only ASCII there.
        application: Name {
            encoding: 0,
            bytes: without_client_address(&shared_string(status.st_appname, 63)).iter().copied().collect(),
        },
        activity,
    })
}

/// Its entry for `pg_stat_activity`, unless it died in the midst of changing that.
fn status(address: usize, pid: u32) -> Option<&'static PgBackendStatus> {
    let status = ptr::with_exposed_provenance::<PgBackendStatus>(address);
    // SAFETY: it is mapped, and only its integers and pointers are read, which any bytes are.
    let status = (status.is_aligned() && is_shared(status)).then(|| unsafe { &*status })?;
    (status.st_changecount & 1 == 0 && status.st_procpid as u32 == pid).then_some(status)
}

/// Up to `room` bytes.
fn shared_string(start: *const c_char, room: usize) -> Vec<u8> {
    let places =
        (0..room).map(|index| start.cast::<u8>().wrapping_add(index)).take_while(|&at| is_shared(at));
    // SAFETY: each is mapped.
    places.map(|at| unsafe { at.read() }).take_while(|&byte| byte != 0).collect()
}

fn is_shared<T>(place: *const T) -> bool {
    let last = place.wrapping_byte_add(size_of::<T>() - 1);
    // SAFETY: it only compares the address with two of this process's own.
    unsafe { sys::ShmemAddrIsValid(place.cast()) && sys::ShmemAddrIsValid(last.cast()) }
}

/// A reader would raise an error for any other.
fn is_server_encoding(encoding: u8) -> bool {
    u32::from(encoding) <= pg_sys::pg_enc::PG_KOI8U
}

/// The start of a query string, and whether that is known to be a single statement.
fn normalised(string: &[u8], is_cut: bool) -> (Vec<u8>, bool) {
    let mut buffer = vec![0; NORMALISED_BYTES];
    // The server may have died before it had read the string, or have been about to refuse it.
    let text = normalise(string, None, &mut buffer);
    let mut text = text.strip_suffix(b";").unwrap_or(text).trim_ascii_end().to_vec();
    let is_alone = !is_cut
        && !text.ends_with(ELLIPSIS)
        && first_statement(string).len() >= string.trim_ascii_start().len();
    if (is_cut || text.len() > TEXT_BYTES) && (text.len() > TEXT_BYTES || !text.ends_with(ELLIPSIS)) {
        // The last word may have been cut.
        text.truncate(TEXT_BYTES);
        text.truncate(text.iter().rposition(|&byte| byte == b' ').unwrap_or(0));
        text.extend(ELLIPSIS);
    }
    (text, is_alone)
}
