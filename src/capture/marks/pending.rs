//! The marks of the present transaction.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;

use pgrx::pg_sys;
use waitaccum_history::{Alteration, Author, MarkKind, try_collect, try_push};
use waitaccum_text::without_client_address;

use crate::capture::server;
use crate::capture::texts::author;
use crate::pg::local::Local;
use crate::pg::sys;
use crate::queues::{Queues, SentMark};

pub const SUBJECT_BYTES: usize = 1000;
const MOST_MARKS: usize = 1000;

struct Pending {
    kind: MarkKind,
    at: i64,
    /// An [`Alteration`], in postcard's encoding.
    alteration: Vec<u8>,
    userid: u32,
    subtransaction: u32,
}

static PENDING: Local<RefCell<Vec<Pending>>> = Local(RefCell::new(Vec::new()));
/// Set for good in a process that has once had reason to hear of commits.
#[unsafe(link_section = ".data.hot")]
static IS_WATCHING: Local<Cell<bool>> = Local(Cell::new(false));

#[inline(always)]
pub fn is_watching() -> bool {
    IS_WATCHING.get()
}

pub fn watch() {
    IS_WATCHING.set(true);
}

/// Adds a mark for something that began at `at`. `subject` has at most [`SUBJECT_BYTES`].
pub fn add(kind: MarkKind, at: i64, subject: &[u8], is_by_autovacuum: bool) {
    // SAFETY: a setting's value is a C string, and the function reads a plain variable.
    let (application, encoding) =
        unsafe { (CStr::from_ptr(pg_sys::application_name).to_bytes(), sys::GetDatabaseEncoding() as u8) };
    let Author { dbid, userid, login_userid } = author();
    let application = (!is_by_autovacuum).then(|| without_client_address(application));
    let (mut buffer, alteration) =
        ([0; SUBJECT_BYTES + 128], Alteration { dbid, login_userid, encoding, subject, application });
    let keep = |bytes: &mut [u8]| {
        let mut pending = PENDING.try_borrow_mut().ok().filter(|pending| pending.len() < MOST_MARKS)?;
        let (alteration, subtransaction) =
            (try_collect(bytes.iter().copied()).ok()?, server::subtransaction());
        try_push(&mut pending, Pending { kind, at, alteration, userid, subtransaction }).ok()
    };
    if postcard::to_slice(&alteration, &mut buffer).ok().and_then(keep).is_none() {
        Queues::get().into_iter().for_each(|queues| _ = queues.marks.drop_one());
    }
    watch();
}

/// Forgets the marks of a subtransaction and of those inside it.
pub fn forget_from(subtransaction: u32) {
    if let Ok(mut pending) = PENDING.try_borrow_mut() {
        pending.retain(|mark| mark.subtransaction < subtransaction);
    }
}

/// For a commit, and so it raises no error.
pub fn send_all() {
    let (Ok(mut pending), Some(queues)) = (PENDING.try_borrow_mut(), Queues::get()) else { return };
    for Pending { kind, at, alteration, userid, .. } in std::mem::take(&mut *pending) {
        // SAFETY: it reads the clock.
        let ended_at = Some(unsafe { sys::GetCurrentTimestamp() });
        let mark = SentMark {
            ended_at,
            userid: Some(userid),
            alteration: Some(&alteration),
            ..SentMark::new(kind, at)
        };
        // Other marks matter more.
        _ = if queues.marks.is_half_full() { queues.marks.drop_one() } else { mark.send() };
    }
}
