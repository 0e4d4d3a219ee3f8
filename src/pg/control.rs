//! The server's control file. Core's own reader would raise an error, in the postmaster, where that is missing.

use std::fs;
use std::path::Path;

use pgrx::pg_sys::{self, ControlFileData, DBState, TimestampTz};

pub struct Shutdown {
    /// Tells one cluster from another.
    pub system: u64,
    /// To the second.
    pub at: TimestampTz,
}

/// `None` after a crash or an immediate shutdown, in a base backup, and while the server runs.
pub fn clean_shutdown() -> Option<Shutdown> {
    let bytes = read()?;
    let control = bytes.as_ptr().cast::<ControlFileData>();
    // SAFETY: these fields are integers within `bytes`, and the conversion is arithmetic.
    unsafe {
        let state = (&raw const (*control).state).read_unaligned();
        matches!(state, DBState::DB_SHUTDOWNED | DBState::DB_SHUTDOWNED_IN_RECOVERY).then(|| Shutdown {
            system: (&raw const (*control).system_identifier).read_unaligned(),
            at: pg_sys::time_t_to_timestamptz((&raw const (*control).time).read_unaligned()),
        })
    }
}

/// The redo position of the last checkpoint.
pub fn last_redo() -> Option<u64> {
    let bytes = read()?;
    // SAFETY: the field is an integer within `bytes`.
    Some(unsafe {
        (&raw const (*bytes.as_ptr().cast::<ControlFileData>()).checkPointCopy.redo).read_unaligned()
    })
}

fn read() -> Option<Vec<u8>> {
    fs::read("global/pg_control").ok().filter(|bytes| bytes.len() >= size_of::<ControlFileData>())
}

/// Whether the server recovers from another's WAL, and so can be promoted.
pub fn is_standby() -> bool {
    ["standby.signal", "recovery.signal"].iter().any(|signal| Path::new(signal).exists())
}
