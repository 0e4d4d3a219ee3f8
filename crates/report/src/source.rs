//! What a report is asked, and what it asks of the server.

use std::io;
use std::rc::Rc;

use waitaccum_history::{Filter, LockWait, Mark, ObjectId, Reader, Segment, Slow, TextKey, Window};

use crate::objects::Named;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Html,
}

pub struct Request {
    pub window: Window,
    pub filter: Filter,
    pub include_idle: bool,
    /// Completes "History …", if none is being written.
    pub outage: Option<String>,
    /// A time from before history was brought up to date, and so one that history should reach.
    pub now: i64,
    /// The microseconds from which a lock wait is recorded, unless none is.
    pub lock_wait_threshold: Option<u64>,
    /// That of our functions, quoted as SQL needs it.
    pub schema: String,
    /// Those that overlap the window, in the order of their starts.
    pub lock_waits: Vec<LockWait>,
    pub slow: Vec<Slow>,
    pub marks: Vec<Mark>,
    /// Those of the [`LOOKBACK`](crate::LOOKBACK) before the window.
    pub earlier_marks: Vec<Mark>,
    /// The clients that are in a transaction now.
    pub sessions: Vec<Session>,
    pub block_bytes: u64,
}

pub struct Session {
    pub pid: u32,
    /// The statement that it is running, if any.
    pub statement: Option<TextKey>,
}

pub type Visit<'a> = &'a mut dyn FnMut(&Segment) -> io::Result<()>;

/// A query's key and its normalised text.
pub type QueryText = (u64, Rc<str>);

/// All fail only for want of memory, and may raise the server's errors.
pub trait Source {
    fn scan(&self, window: Window, visit: Visit) -> io::Result<()>;
    /// One for each key, or `None` if its text is not known.
    fn texts(&self, keys: &[TextKey]) -> io::Result<Vec<Option<QueryText>>>;
    /// The same for the ids of plans.
    fn plans(&self, ids: &[u64]) -> io::Result<Vec<Option<Rc<str>>>>;
    /// The name that it had at that time.
    fn name(&self, object: ObjectId, at: i64) -> Option<Named>;
    /// The OID of the reader's database. The report says of a table in any other where it is.
    fn database(&self) -> u32;
    /// It must see all roles' rows.
    fn reader(&self) -> &dyn Reader;
    /// A date, a space, and a time of day to the second with its zone.
    fn format_time(&self, time: i64) -> String;
}
