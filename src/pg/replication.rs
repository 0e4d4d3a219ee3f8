//! How far WAL has been written, received and replayed, here and on the standbys.

use std::ptr;

use pgrx::pg_sys::{self, RecoveryState, WalSndState};

use super::{compat, sys};

pub enum Progress {
    /// How far WAL is flushed.
    Primary(u64),
    Standby {
        received: u64,
        replayed: u64,
    },
}

pub fn recovery_state() -> RecoveryState::Type {
    // SAFETY: it reads shared memory under a spinlock.
    unsafe { sys::GetRecoveryState() }
}

/// `None` during recovery from a crash, and before a standby has received anything by streaming.
pub fn progress() -> Option<Progress> {
    // SAFETY: each function reads shared memory under a spinlock, and takes null for what is not wanted.
    unsafe {
        match recovery_state() {
            RecoveryState::RECOVERY_STATE_DONE => Some(Progress::Primary(compat::flushed_wal())),
            RecoveryState::RECOVERY_STATE_ARCHIVE => {
                let received = pg_sys::GetWalRcvFlushRecPtr(ptr::null_mut(), ptr::null_mut());
                let replayed = sys::GetXLogReplayRecPtr(ptr::null_mut());
                (received != 0).then_some(Progress::Standby { received, replayed })
            }
            _ => None,
        }
    }
}

/// A WAL sender, and what its standby has last reported.
pub struct Sender {
    pub pid: u32,
    pub replayed: u64,
    /// `replay_lag` of `pg_stat_replication`, in microseconds.
    pub lag: Option<u64>,
}

/// Without those whose receivers replay nothing, as a backup's do.
pub fn senders() -> impl Iterator<Item = Sender> {
    // SAFETY: the array has that many entries, and is in shared memory for good. The fields are aligned integers.
    unsafe {
        (0..pg_sys::max_wal_senders as usize).filter_map(|index| {
            let sender = (&raw const (*pg_sys::WalSndCtl).walsnds).cast::<pg_sys::WalSnd>().add(index);
            let is_sending = matches!(
                (&raw const (*sender).state).read_volatile(),
                WalSndState::WALSNDSTATE_CATCHUP | WalSndState::WALSNDSTATE_STREAMING
            );
            let found = Sender {
                pid: (&raw const (*sender).pid).read_volatile() as u32,
                replayed: (&raw const (*sender).apply).read_volatile(),
                lag: (&raw const (*sender).applyLag).read_volatile().try_into().ok(),
            };
            (is_sending && found.pid != 0 && found.replayed != 0).then_some(found)
        })
    }
}
