//! Marks for the server's start, and for how its last run ended.

use waitaccum_history::MarkKind;

use crate::pg::control::{clean_shutdown, is_standby};
use crate::pg::time::now;
use crate::post::SentMark;

/// For the postmaster. The worker moves the end of the last run up to its last sign of life.
pub fn note_start(is_first_start: bool) {
    let now = now();
    let (kind, at, detail) = match clean_shutdown() {
        _ if !is_first_start => {
            (MarkKind::Crash, now, Some("a server process died, and all others were restarted"))
        }
        Some(shutdown) => (MarkKind::Shutdown, shutdown.at, None),
        None => (
            MarkKind::Crash,
            i64::MIN,
            Some("the server was not shut down cleanly; this is its last sign of life"),
        ),
    };
    SentMark { ended_at: Some(now), detail, ..SentMark::new(kind, at) }.send();
    SentMark { detail: is_standby().then_some("in recovery"), ..SentMark::new(MarkKind::Start, now) }.send();
}
