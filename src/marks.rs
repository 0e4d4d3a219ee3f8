//! Marks for the server's start, and for how its last run ended.

use waitaccum_history::MarkKind;
use waitaccum_report::death_in_brief;

use crate::death;
use crate::pg::control::{clean_shutdown, is_standby};
use crate::pg::time::now;
use crate::queues::SentMark;

/// For the postmaster. Unless a death dates it, the worker moves the end of the last run up to its last sign of life.
pub fn note_start(is_first_start: bool) {
    let (now, shutdown) = (now(), clean_shutdown().filter(|_| is_first_start));
    // After a clean shutdown, it is from a run before the last.
    let death = death::take().filter(|_| shutdown.is_none());
    let brief = death.as_ref().map(death_in_brief);
    let (kind, at, detail) = match (shutdown, &death) {
        (Some(shutdown), _) => (MarkKind::Shutdown, shutdown.at, None),
        (None, Some(death)) => (MarkKind::Crash, death.at.min(now), brief.as_deref()),
        (None, None) if is_first_start => (
            MarkKind::Crash,
            i64::MIN,
            Some(
                "the server was not shut down cleanly, and the cause is not known; this is its last sign of life",
            ),
        ),
        (None, None) => {
            (MarkKind::Crash, now, Some("all server processes were restarted, and the cause is not known"))
        }
    };
    let death = death.and_then(|death| postcard::to_stdvec(&death).ok());
    SentMark { ended_at: Some(now), detail, death: death.as_deref(), ..SentMark::new(kind, at) }.send();
    SentMark { detail: is_standby().then_some("in recovery"), ..SentMark::new(MarkKind::Start, now) }.send();
}
