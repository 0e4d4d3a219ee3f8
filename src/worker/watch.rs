//! Marks for what the worker notices by itself: a reload and a promotion.

use pgrx::pg_sys::{self, GucContext, RecoveryState};
use waitaccum_history::{Mark, MarkKind};

use crate::pg::servers_settings::fingerprints;
use crate::pg::time::now;

const MOST_NAMES: usize = 10;

/// Reads the configuration files again. The mark names the settings that changed, but not their values.
pub fn reload(has_memory: bool) -> Mark {
    let before = has_memory.then(fingerprints);
    // SAFETY: the caller is the worker's loop, which is the place for it.
    unsafe { pg_sys::ProcessConfigFile(GucContext::PGC_SIGHUP) };
    let changed = before.map(|before| {
        let changed = fingerprints().into_iter().filter(|(name, value)| before.get(name) != Some(value));
        let mut names: Vec<String> = changed.map(|(name, _)| name).collect();
        if names.len() > MOST_NAMES {
            let more = format!("{} more", names.len() - MOST_NAMES);
            names.splice(MOST_NAMES.., [more]);
        }
        names.join(", ")
    });
    let detail = changed.filter(|names| !names.is_empty()).map(|names| format!("changed {names}"));
    Mark { detail, ..Mark::new(MarkKind::Reload, now()) }
}

/// For a server that was a standby at the last call.
pub fn promotion() -> Option<Mark> {
    // SAFETY: it reads a word of shared memory.
    let is_done = unsafe { pg_sys::GetRecoveryState() } == RecoveryState::RECOVERY_STATE_DONE;
    is_done.then(|| Mark::new(MarkKind::Promotion, now()))
}
