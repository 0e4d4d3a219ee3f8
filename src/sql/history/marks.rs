//! `pg_waitaccum_marks()` and `pg_waitaccum_mark()`.

use pgrx::datetime::TimestampWithTimeZone;
use pgrx::pg_sys::{self, Datum, FunctionCallInfo};
use pgrx::{PgSqlErrorCode, pg_extern};
use waitaccum_history::{Death, Mark, MarkKind, try_push};
use waitaccum_report::mark_detail;

use super::read::window::{scan_events, window_argument};
use crate::attach::require_ledger;
use crate::pg::message::Message;
use crate::pg::time::now;
use crate::pg::{encoding, settings};
use crate::queues::SentMark;
use crate::sql::support::errors::{invalid, or_out_of_memory};
use crate::sql::support::rows::{Rows, argument, text};
use crate::sql::support::viewer::Viewer;
use crate::worker::mailbox;

const NOTE_BYTES: usize = 1000;

#[pg_extern(sql = false)]
fn pg_waitaccum_marks(call: FunctionCallInfo) {
    require_ledger();
    Rows::build(call, |rows| {
        let (window, mut viewer, mut all) =
            (window_argument(call, argument(call, 2)), Viewer::current(), Vec::new());
        or_out_of_memory(scan_events(window, |mark: Mark| {
            let login_userid = mark.alteration.as_ref().map(|alteration| alteration.login_userid);
            if mark.userid.into_iter().chain(login_userid).all(|userid| viewer.sees(userid)) {
                try_push(&mut all, mark)
            } else {
                Ok(())
            }
        }));
        // If a shutdown or a crash has the same time as the next start, the start comes last.
        all.sort_unstable_by_key(|mark| (mark.at, mark.kind == MarkKind::Start));
        for mut mark @ Mark { at, ended_at, kind, .. } in all {
            mark.death.take_if(|death| !may_see(&mut viewer, death));
            let detail = mark_detail(&mark, &|from, bytes| encoding::decode_name(bytes, from.into()).into());
            rows.push_with(|| {
                [
                    Some(at.into()),
                    ended_at.map(Datum::from),
                    text(kind.name()),
                    detail.and_then(|detail| text(&detail)),
                ]
            });
        }
    })
}

/// As in `pg_stat_activity`, the reader must also have the privileges of the role that logged in, not only of one from
/// SET ROLE.
fn may_see(viewer: &mut Viewer, death: &Death) -> bool {
    death
        .process
        .as_ref()
        .is_none_or(|process| viewer.sees(process.userid) && viewer.sees(process.login_userid))
}

#[pg_extern(sql = false)]
fn pg_waitaccum_mark(call: FunctionCallInfo) -> TimestampWithTimeZone {
    require_ledger();
    let Some(note) = argument(call, 0) else { invalid("a note must not be null").raise() };
    // SAFETY: the script declares a text, whose size includes a header of four bytes.
    let note =
        unsafe { (pg_sys::toast_raw_datum_size(note) <= NOTE_BYTES + 4).then(|| encoding::string(note)) };
    let Some(note) = note else {
        Message::new(
            PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            format!("a note must not be longer than {NOTE_BYTES} bytes"),
        )
        .raise()
    };
    if !settings::has_history() {
        Message::new(PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, "wait history is off")
            .hint("Set pg_waitaccum.history_interval.")
            .raise();
    }
    // SAFETY: it has no precondition.
    let (at, userid) = (now(), Some(unsafe { pg_sys::GetUserId() }.to_u32()));
    let is_sent = SentMark { detail: Some(&note), userid, ..SentMark::new(MarkKind::Note, at) }.send();
    mailbox::wake();
    if !is_sent {
        Message::new(
            PgSqlErrorCode::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
            "too many notes are waiting to be written",
        )
        .hint("Try again, and check that the history worker runs.")
        .raise();
    }
    at.try_into().expect("the present is a valid time")
}
