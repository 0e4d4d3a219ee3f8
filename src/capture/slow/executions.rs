//! The client's open executions, and whether each was slow.
//!
//! A statement's text is copied only when its execution has proved slow, or when the server is about to free the text
//! before a commit that may be slow.

use std::cell::{Cell, RefCell, RefMut};
use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;
use std::ptr;

use arrayvec::ArrayVec;
use pgrx::pg_sys;
use waitaccum_attribution::{Execution, Keep, RECORDS};
use waitaccum_ledger::clock::Clock;
use waitaccum_ledger::{Origin, Profile, SlowStatement};
use waitaccum_text::without_client_address;

use super::log;
use super::text::Text;
use crate::capture::recorder::RECORDER;
use crate::capture::server::{is_text_reported, message};
use crate::capture::texts::{LOCATION, Syntax, origin};
use crate::pg::local::Local;
use crate::pg::{settings, sys};
use crate::queues::Queues;
use crate::shmem;

const OFF: u64 = u64::MAX;
/// A longer text is cut to this length, unless its execution is already known to be slow.
const COPIED_BYTES: usize = 8192;

/// Where an execution's text is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Nowhere,
    /// In `pg_stat_activity`, until the next message.
    Reported,
    Copied,
    Kept,
}

/// What every statement touches.
pub struct Slow {
    /// An execution can end inside the recorder, where nothing may be logged.
    has_unlogged: Cell<bool>,
    /// Microseconds of waiting from which a statement is listed, and logged.
    list_from: Cell<u64>,
    log_from: Cell<u64>,
    /// The duration from which it is kept in history, in microseconds.
    keep_from: Cell<u64>,
    /// The least of those three, in ticks. An execution that has taken less cannot be slow.
    brief_ticks: Cell<u64>,
    latest: Cell<u8>,
    /// By record.
    sources: [Cell<Source>; RECORDS],
    has_earlier: [Cell<bool>; RECORDS],
    origins: [Cell<Origin>; RECORDS],
}

struct Records {
    /// The profile that each execution had when it was last set aside.
    earlier: [Option<Profile>; RECORDS],
    texts: [Text; RECORDS],
}

/// A text as it was sent, and the record that it belongs to.
#[repr(C)]
struct Copied {
    record: usize,
    text: ArrayVec<u8, COPIED_BYTES>,
}

#[unsafe(link_section = ".data.hot")]
pub static SLOW: Local<Slow> = Local(Slow {
    has_unlogged: Cell::new(false),
    list_from: Cell::new(OFF),
    log_from: Cell::new(OFF),
    keep_from: Cell::new(OFF),
    brief_ticks: Cell::new(OFF),
    latest: Cell::new(0),
    sources: [const { Cell::new(Source::Nowhere) }; RECORDS],
    has_earlier: [const { Cell::new(false) }; RECORDS],
    origins: [const { Cell::new(Origin::NONE) }; RECORDS],
});

static ALL: Local<RefCell<Records>> = Local(RefCell::new(Records {
    earlier: [const { None }; RECORDS],
    texts: [const { Text::new() }; RECORDS],
}));
static COPY: Local<RefCell<Copied>> = Local(RefCell::new(Copied { record: 0, text: ArrayVec::new_const() }));
static UNLOGGED: Local<RefCell<ArrayVec<SlowStatement, RECORDS>>> =
    Local(RefCell::new(ArrayVec::new_const()));

pub fn list_from(milliseconds: i32) {
    SLOW.set_threshold(&SLOW.list_from, milliseconds);
}

pub fn log_from(milliseconds: i32) {
    SLOW.set_threshold(&SLOW.log_from, milliseconds);
}

pub fn keep_from(milliseconds: i32) {
    SLOW.set_threshold(&SLOW.keep_from, milliseconds);
}

#[inline(always)]
fn index(record: u8) -> usize {
    usize::from(record) % RECORDS
}

/// For a text that was cut to `limit` bytes.
fn syntax_of_start(text: &[u8], limit: usize) -> Syntax {
    // The server may have cut it at a character's start.
    if text.len() + 4 <= limit { Syntax::Accepted } else { Syntax::Doubtful }
}

impl Slow {
    #[inline(always)]
    pub fn begin(&self, record: u8) {
        RECORDER.clear_profile();
        LOCATION.bounds.set(None);
        self.latest.set(record);
        self.set_origin(origin::current());
        self.sources[index(record)].set(Source::Nowhere);
        self.has_earlier[index(record)].set(false);
    }

    pub fn set_aside(&self, record: u8) {
        // The server is about to report another.
        self.sources[index(record)]
            .update(|source| if source == Source::Reported { Source::Nowhere } else { source });
        let profile = self.profile(index(record), true);
        if let Ok(mut all) = ALL.try_borrow_mut() {
            all.earlier[index(record)] = Some(profile);
            self.has_earlier[index(record)].set(true);
        }
    }

    pub fn resume(&self) {
        RECORDER.clear_profile();
        RECORDER.assume_other_time();
        LOCATION.bounds.set(None);
    }

    /// Sets the origin of the execution that began last.
    #[inline(always)]
    pub fn set_origin(&self, origin: Origin) {
        self.origins[index(self.latest.get())].set(origin);
    }

    pub fn use_clock(&self, clock: Clock) {
        let least = self.keep_from.get().min(self.list_from.get()).min(self.log_from.get());
        self.brief_ticks.set(clock.ticks(least).try_into().unwrap_or(OFF));
    }

    #[inline(always)]
    pub fn may_be_slow(&self) -> bool {
        RECORDER.may_have_taken(self.brief_ticks.get())
    }

    #[inline(always)]
    pub fn keep(&self, record: u8, keep: Keep) {
        let record = index(record);
        match keep {
            Keep::Text(text) => self.copy(record, ptr::with_exposed_provenance(text.0)),
            Keep::Message => self.copy_message(record),
            Keep::FailedMessage => self.keep_failed(record),
            _ if self.may_be_slow() && self.is_slow(record, true) => self.copy(record, message()),
            Keep::MessageIfSlow => {}
            Keep::Reported if is_text_reported() => self.keep_reported(record),
            Keep::Reported => self.copy(record, message()),
        }
    }

    #[inline(always)]
    fn keep_reported(&self, record: usize) {
        if self.sources[record].get() == Source::Nowhere {
            self.sources[record].set(Source::Reported);
        }
    }

    #[inline(always)]
    pub fn end(&self, execution: &Execution, is_current: bool) {
        let may_be_slow = !is_current || self.may_be_slow();
        if may_be_slow && self.is_slow(index(execution.record), is_current) {
            self.publish(execution, is_current);
        }
    }

    /// For a caller that may allocate.
    #[inline(always)]
    pub fn write_log(&self) {
        if self.has_unlogged.get() {
            self.write_unlogged();
        }
    }

    #[cold]
    #[inline(never)]
    fn write_unlogged(&self) {
        self.has_unlogged.set(false);
        let next = || UNLOGGED.try_borrow_mut().ok()?.pop_at(0);
        // An error in the logging jumps over it.
        while let Some(statement) = next().map(ManuallyDrop::new) {
            log::write(&statement);
        }
    }

    #[cold]
    #[inline(never)]
    fn is_slow(&self, record: usize, is_current: bool) -> bool {
        let (mut waited, mut running) =
            if is_current { RECORDER.waited_and_running_micros() } else { (0, 0) };
        if let (true, Ok(all)) = (self.has_earlier[record].get(), ALL.try_borrow()) {
            waited += all.earlier[record].as_ref().map_or(0, Profile::waited_micros);
            running += all.earlier[record].as_ref().map_or(0, Profile::not_waiting_micros);
        }
        waited >= self.list_from.get().min(self.log_from.get()) || waited + running >= self.keep_from.get()
    }

    #[inline(always)]
    pub fn was_set_aside(&self, record: u8) -> bool {
        self.has_earlier[index(record)].get()
    }

    pub fn profile(&self, record: usize, is_current: bool) -> Profile {
        let mut profile = if is_current { RECORDER.profile() } else { Profile::default() };
        if let (true, Ok(all)) = (self.has_earlier[record].get(), ALL.try_borrow()) {
            all.earlier[record].iter().for_each(|earlier| profile.absorb(earlier));
        }
        profile
    }

    /// With `text`, if that is wanted and the execution has none yet.
    fn records_to_keep(&self, record: usize, text: *const c_char) -> Option<(RefMut<'_, Records>, &[u8])> {
        let is_wanted = self.list_from.get().min(self.log_from.get()) != OFF
            && matches!(self.sources[record].get(), Source::Nowhere | Source::Reported);
        (is_wanted && !text.is_null()).then_some(())?;
        // SAFETY: it is the text of the message or of the step at hand, and so a C string.
        Some((ALL.try_borrow_mut().ok()?, unsafe { CStr::from_ptr(text) }.to_bytes()))
    }

    #[cold]
    #[inline(never)]
    fn keep_failed(&self, record: usize) {
        let Some((mut all, text)) = self.records_to_keep(record, message()) else { return };
        let bounds = LOCATION.bounds.get();
        all.texts[record].keep(
            text,
            bounds,
            if bounds.is_some() { Syntax::Accepted } else { Syntax::Doubtful },
        );
        self.sources[record].set(Source::Kept);
    }

    /// Every write outside a transaction block comes here. Mostly no other text has to make way, and this one is short.
    #[inline(always)]
    fn copy_message(&self, record: usize) {
        let (text, source) = (message(), &self.sources[record % RECORDS]);
        if let (Ok(mut copy), false, None) = (COPY.try_borrow_mut(), text.is_null(), LOCATION.bounds.get())
            && copy.record == record
            && source.get() == Source::Nowhere
        {
            // SAFETY: the message is a C string.
            let text = unsafe { CStr::from_ptr(text) }.to_bytes();
            copy.text.clear();
            if copy.text.try_extend_from_slice(text).is_ok() {
                return source.set(Source::Copied);
            }
        }
        self.copy(record, text);
    }

    #[cold]
    #[inline(never)]
    fn copy(&self, record: usize, text: *const c_char) {
        let Some((mut all, text)) = self.records_to_keep(record, text) else { return };
        if LOCATION.bounds.get().is_some() || text.len() > COPIED_BYTES && self.is_slow(record, true) {
            all.texts[record].keep(text, LOCATION.bounds.get(), Syntax::Accepted);
            return self.sources[record].set(Source::Kept);
        }
        self.keep_copy(&mut all);
        if let Ok(mut copy) = COPY.try_borrow_mut() {
            copy.text.clear();
            _ = copy.text.try_extend_from_slice(&text[..text.len().min(COPIED_BYTES)]);
            copy.record = record;
            self.sources[record].set(Source::Copied);
        }
    }

    fn keep_copy(&self, all: &mut Records) {
        if let Ok(Copied { record, text }) = COPY.try_borrow().as_deref()
            && self.sources[*record].get() == Source::Copied
        {
            all.texts[*record].keep(text, None, syntax_of_start(text, COPIED_BYTES));
            self.sources[*record].set(Source::Kept);
        }
    }

    fn text(
        &self,
        record: usize,
        is_current: bool,
        encoding: i32,
    ) -> Option<ArrayVec<u8, { waitaccum_ledger::QUERY_BYTES }>> {
        let mut all = ALL.try_borrow_mut().ok()?;
        self.keep_copy(&mut all);
        match self.sources[record].get() {
            Source::Kept => {}
            Source::Reported if is_current && message().is_null() => {
                // SAFETY: the entry is null or this process's own, and its text is a C string.
                let (text, size) = unsafe {
                    let entry = pg_sys::MyBEEntry.as_ref()?;
                    (
                        CStr::from_ptr(entry.st_activity_raw).to_bytes(),
                        pg_sys::pgstat_track_activity_query_size,
                    )
                };
                all.texts[record].keep(text, None, syntax_of_start(text, size as usize - 1));
            }
            _ => return None,
        }
        Some(all.texts[record].to_show(encoding))
    }

    #[cold]
    #[inline(never)]
    fn publish(&self, execution: &Execution, is_current: bool) {
        let (mode, record) = (RECORDER.mode(), index(execution.record));
        let Some(ledger) = shmem::ledger().filter(|_| mode.timed && mode.statements) else { return };
        // SAFETY: these read the clock and plain variables. A setting's value is a C string.
        let statement = unsafe {
            let encoding = sys::GetDatabaseEncoding();
            SlowStatement {
                ended_at: sys::GetCurrentTimestamp(),
                pid: pg_sys::MyProcPid as u32,
                userid: execution.user,
                login_userid: sys::GetAuthenticatedUserId().to_u32(),
                dbid: pg_sys::MyDatabaseId.to_u32(),
                queryid: execution.id.queryid,
                variant: execution.id.variant,
                origin: self.origins[record].get(),
                encoding,
                query: self.text(record, is_current, encoding),
                application_name: without_client_address(CStr::from_ptr(pg_sys::application_name).to_bytes())
                    .iter()
                    .copied()
                    .collect(),
                sqlstate: execution.sqlstate,
                profile: self.profile(record, is_current),
            }
        };
        if self.has_waited(&statement, &self.list_from) {
            ledger.add_slow_statement(&statement);
        }
        let elapsed = statement.profile.elapsed_micros;
        let is_kept = self.has_waited(&statement, &self.list_from) || elapsed >= self.keep_from.get();
        if let Some(queues) = Queues::get().filter(|_| is_kept && settings::has_history()) {
            queues.slow.push_weighted(&SlowStatement { query: None, ..statement.clone() }, elapsed);
        }
        if let (true, Ok(mut unlogged)) =
            (self.has_waited(&statement, &self.log_from), UNLOGGED.try_borrow_mut())
        {
            _ = unlogged.try_push(statement);
            self.has_unlogged.set(true);
        }
    }

    fn has_waited(&self, statement: &SlowStatement, threshold: &Cell<u64>) -> bool {
        statement.profile.waited_micros() >= threshold.get()
    }

    fn set_threshold(&self, threshold: &Cell<u64>, milliseconds: i32) {
        threshold.set(u64::try_from(milliseconds).map_or(OFF, |milliseconds| milliseconds * 1000));
        shmem::ledger().into_iter().for_each(|ledger| self.use_clock(ledger.clock));
    }
}
