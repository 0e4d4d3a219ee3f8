//! Where this process's statements come from: its application and its tag.
//!
//! An *origin* is a hash of the two, and of the session's role, which decides who may read them. The names behind an origin
//! are sent to the history worker when a handle is made for it.

use std::cell::{Cell, RefCell};

use arrayvec::ArrayVec;
use waitaccum_history::{Name, NamedOrigin, TAG_BYTES};
use waitaccum_ledger::Origin;
use waitaccum_text::comment_value;

use super::location::LOCATION;
use crate::pg::encoding::UTF8;
use crate::pg::local::Local;
use crate::pg::sys;
use crate::queues::{Queues, SentName, SentOrigin};

/// The statement's comment has not been read yet.
const UNREAD: Origin = Origin(2);

struct Origins {
    current: Cell<Origin>,
    is_by_comment: Cell<bool>,
}

struct Names {
    application: ArrayVec<u8, 63>,
    /// Its hash, or 0 if it is empty.
    seed: u64,
    role: u32,
    tag: ArrayVec<u8, TAG_BYTES>,
    tag_key: ArrayVec<u8, TAG_BYTES>,
    session: Origin,
    /// From the last message that had a text, until ReadyForQuery.
    comment: Option<(Origin, ArrayVec<u8, TAG_BYTES>)>,
}

#[unsafe(link_section = ".data.hot")]
static ORIGINS: Local<Origins> =
    Local(Origins { current: Cell::new(Origin::NONE), is_by_comment: Cell::new(false) });

/// A signal handler that finds this borrowed goes on without the names.
#[unsafe(link_section = ".data.hot")]
static NAMES: Local<RefCell<Names>> = Local(RefCell::new(Names {
    application: ArrayVec::new_const(),
    seed: 0,
    role: 0,
    tag: ArrayVec::new_const(),
    tag_key: ArrayVec::new_const(),
    session: Origin::NONE,
    comment: None,
}));

#[derive(Clone, Copy)]
pub enum Label {
    Application,
    Tag,
    TagKey,
}

#[inline(always)]
pub fn current() -> Origin {
    match ORIGINS.current.get() {
        UNREAD => read_comment(),
        known => known,
    }
}

pub fn of_session() -> Origin {
    NAMES.try_borrow().map_or(Origin::FOLDED, |names| names.session)
}

#[inline(always)]
fn is_by_comment() -> bool {
    ORIGINS.is_by_comment.get()
}

/// The next statement may have another comment.
#[inline(always)]
pub fn end_statement(is_ready: bool) {
    if is_by_comment() {
        ORIGINS.current.set(UNREAD);
        if let (true, Ok(mut names)) = (is_ready, NAMES.try_borrow_mut()) {
            names.comment = None;
        }
    }
}

/// The server and our own checks have kept `value` within its limit.
pub fn set(label: Label, value: &[u8]) {
    fn replace<const N: usize>(name: &mut ArrayVec<u8, N>, value: &[u8]) {
        name.clear();
        _ = name.try_extend_from_slice(&value[..value.len().min(N)]);
    }
    change(|names| match label {
        Label::Application => {
            replace(&mut names.application, value);
            names.seed = if value.is_empty() { 0 } else { sys::hash(&names.application, 0) };
        }
        Label::Tag => replace(&mut names.tag, value),
        Label::TagKey => replace(&mut names.tag_key, value.trim_ascii()),
    });
}

pub fn set_role(role: u32) {
    change(|names| names.role = role);
}

#[inline(always)]
fn change(change: impl FnOnce(&mut Names)) {
    let Ok(mut names) = NAMES.try_borrow_mut() else { return };
    change(&mut names);
    (names.session, names.comment) = (hash(&names, &names.tag), None);
    ORIGINS.is_by_comment.set(!names.tag_key.is_empty());
    ORIGINS.current.set(if is_by_comment() { UNREAD } else { names.session });
}

/// Tells history the names of `origin`, which is the session's or the present statement's. With the hash of a
/// `text`, it makes and gives another origin, which has that too. Takes no lock and allocates nothing.
pub fn send(origin: Origin, dbid: u32, text: u64) -> Origin {
    let made = if text == 0 { origin } else { reserving(sys::hash(&origin.0.to_le_bytes(), text)) };
    let (Some(queues), true) = (Queues::get(), made != Origin::NONE) else { return made };
    queues.sent_names.send_once([made.0, dbid.into()], || {
        describe(origin, text)
            .is_some_and(|sent| queues.names.push(&SentName::Origin { origin: made, dbid, sent }))
    });
    made
}

fn describe(origin: Origin, text: u64) -> Option<SentOrigin> {
    fn name<const N: usize>(bytes: &ArrayVec<u8, N>, encoding: i32) -> Name<N> {
        // So that a name is the same from every database.
        Name { encoding: if bytes.is_ascii() { 0 } else { encoding as u8 }, bytes: bytes.clone() }
    }
    // SAFETY: it reads a plain variable.
    let (names, encoding) = (NAMES.try_borrow().ok()?, unsafe { sys::GetDatabaseEncoding() });
    let tag = match &names.comment {
        Some((commented, tag)) if *commented == origin => name(tag, UTF8),
        _ => (origin == names.session).then(|| name(&names.tag, encoding))?,
    };
    // Sessions of all roles share the origin that has no names.
    let role = if origin == Origin::NONE { 0 } else { names.role };
    Some(SentOrigin {
        names: NamedOrigin { application: name(&names.application, encoding), tag },
        role,
        text,
    })
}

#[cold]
#[inline(never)]
fn read_comment() -> Origin {
    let Ok(mut names) = NAMES.try_borrow_mut() else { return Origin::FOLDED };
    let statement = LOCATION.statement();
    if let Some(statement) = statement {
        let tag = comment_value(statement, &names.tag_key)
            .map(|value| whole_characters(value.take(TAG_BYTES).collect()));
        names.comment = tag.map(|tag| (hash(&names, &tag), tag));
    }
    let origin = names.comment.as_ref().map_or(names.session, |&(origin, _)| origin);
    if statement.is_some() {
        ORIGINS.current.set(origin);
    }
    origin
}

fn whole_characters(mut tag: ArrayVec<u8, TAG_BYTES>) -> ArrayVec<u8, TAG_BYTES> {
    if let (true, Some(last)) = (tag.is_full(), tag.utf8_chunks().last()) {
        tag.truncate(TAG_BYTES - last.invalid().len());
    }
    tag
}

fn hash(names: &Names, tag: &[u8]) -> Origin {
    let seed = names.seed ^ u64::from(names.role) << 32;
    match (names.seed, tag) {
        (0, []) => Origin::NONE,
        (_, []) => reserving(seed),
        _ => reserving(sys::hash(tag, seed)),
    }
}

/// Makes an origin from a hash, avoiding the values that have a special meaning.
fn reserving(hash: u64) -> Origin {
    Origin(hash.max(UNREAD.0 + 1))
}
