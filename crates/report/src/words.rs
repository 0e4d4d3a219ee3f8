//! Statements, names and times as a report writes them.

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use waitaccum_history::{
    Lock, LockWait, Name, ObjectId, Relation, Root, StatementId, TextKey, Value, try_collect, try_collect_set,
};

use crate::digest::Digest;
use crate::digest::keys::{Facet, Id, LIGHT};
use crate::digest::sifting::Callers;
use crate::document::Query;
use crate::objects::{lock_in_words, relation_in_words};
use crate::prose;
use crate::source::Source;
use crate::units::{printable, shortened};

const SECOND: i64 = 1_000_000;
/// A statement keeps its list of columns if it is no longer than the first, and is cut if it is longer than the second.
const EXCERPT_CHARACTERS: [usize; 2] = [90, 270];

pub struct Words<'a> {
    pub digest: &'a Digest<'a>,
    pub source: &'a dyn Source,
    texts: RefCell<HashMap<TextKey, Option<Query>>>,
    plans: RefCell<HashMap<u64, Option<Rc<str>>>>,
}

impl<'a> Words<'a> {
    pub fn new(digest: &'a Digest, source: &'a dyn Source) -> Self {
        Self { digest, source, texts: RefCell::default(), plans: RefCell::default() }
    }

    /// Reading many texts costs no more than reading one.
    pub fn fetch(&self, keys: impl Iterator<Item = TextKey>) -> io::Result<()> {
        let mut texts = self.texts.borrow_mut();
        let keys: Vec<TextKey> = keys.filter(|key| key.id != 0 && !texts.contains_key(key)).collect();
        if !keys.is_empty() {
            let found = keys.iter().zip(self.source.texts(&keys)?);
            texts.extend(
                found.map(|(&at, found)| (at, found.map(|(key, text)| Query { id: at.id, key, text }))),
            );
        }
        Ok(())
    }

    pub fn text(&self, key: TextKey) -> io::Result<Option<Rc<str>>> {
        Ok(self.query(key)?.map(|query| query.text))
    }

    pub fn query(&self, key: TextKey) -> io::Result<Option<Query>> {
        self.fetch([key].into_iter())?;
        Ok(self.texts.borrow().get(&key).cloned().flatten())
    }

    /// The first call reads those of all changes.
    pub fn plan(&self, id: u64) -> io::Result<Option<Rc<str>>> {
        let mut plans = self.plans.borrow_mut();
        if plans.is_empty() {
            let figures = self
                .digest
                .changes
                .iter()
                .flat_map(|change| change.during.values().chain(change.calm.values()));
            let ids =
                try_collect(try_collect_set(figures.flat_map(|figures| figures.plans.keys().copied()))?)?;
            plans.try_reserve(ids.len())?;
            plans.extend(ids.iter().copied().zip(self.source.plans(&ids)?));
        }
        Ok(plans.get(&id).cloned().flatten())
    }

    /// The text of the query that has this number.
    pub fn query_of(&self, id: Option<Id>) -> io::Result<Option<Query>> {
        Ok(id.and_then(|id| self.text_key(id)).map(|key| self.query(key)).transpose()?.flatten())
    }

    /// The number of a statement's query, if the report tells that apart.
    pub fn id_of(&self, statement: TextKey) -> Option<Id> {
        let query = self.source.reader().query_of(statement)?;
        Some(self.digest.names.id(&Value::Query(query))).filter(|&id| id != LIGHT)
    }

    /// The processes that are running that query now.
    pub fn running(&self, query: Id) -> Vec<u32> {
        let sessions = self.digest.request.sessions.iter();
        sessions
            .filter(|it| it.statement.and_then(|key| self.id_of(key)) == Some(query))
            .map(|it| it.pid)
            .collect()
    }

    /// An application's or a tag's name, unless that is empty or not known.
    pub fn named(&self, id: Id) -> Option<String> {
        self.value(id).map(Value::to_string).filter(|name| !name.is_empty())
    }

    /// Whether the window ends with the present.
    pub fn reaches_now(&self) -> bool {
        self.digest
            .timeline
            .extent
            .as_ref()
            .is_some_and(|extent| extent.end >= self.digest.request.now - SECOND)
            && self.digest.request.window.until >= self.digest.request.now - SECOND / 10
    }

    /// What selects a single event's statement by query.
    pub fn query_key(&self, statement: StatementId, text: TextKey) -> io::Result<String> {
        Ok(self
            .query(text)?
            .map_or(Value::WithoutText(statement), |query| Value::Query(query.key))
            .to_string())
    }

    /// Enough of a statement to know it by.
    pub fn excerpt(&self, key: TextKey) -> io::Result<String> {
        Ok(match self.text(key)? {
            Some(text) => excerpt(&text),
            None if key.id == 0 => "a statement that has no id".into(),
            None => format!("statement {}", key.id as i64),
        })
    }

    pub fn value(&self, id: Id) -> Option<&'a Value> {
        self.digest.names.value(id)
    }

    /// If `id` is a query's.
    pub fn text_key(&self, id: Id) -> Option<TextKey> {
        match self.value(id)? {
            Value::Query(key) => Some(TextKey::of_query(*key)),
            Value::WithoutText(statement) => Some(TextKey::of_anyone(statement.number(), 0, 0)),
            _ => None,
        }
    }

    /// Enough of a query to know it by.
    pub fn excerpt_of(&self, id: Id) -> io::Result<String> {
        match (self.value(id), self.text_key(id).unwrap_or(TextKey::NONE)) {
            (Some(query @ Value::Query(_)), key) if self.text(key)?.is_none() => Ok(format!("query {query}")),
            (_, key) => self.excerpt(key),
        }
    }

    /// The same, with the client's statement if it mostly ran nested. `callers` has the nested part of `all` microseconds.
    pub fn with_caller(&self, id: Id, callers: &Callers, all: u64) -> io::Result<String> {
        let own = self.excerpt_of(id)?;
        Ok(match callers.iter().find(|&(key, micros)| key.id != 0 && 2 * micros > all) {
            Some((&caller, _)) => format!("{own}, which ran inside {}", self.excerpt(caller)?),
            None if 2 * callers.values().sum::<u64>() > all => {
                format!("{own}, which ran inside several statements")
            }
            None => own,
        })
    }

    /// For a table's cell. A statement's is its whole text.
    pub fn label(&self, facet: Facet, id: Id) -> io::Result<Rc<str>> {
        Ok(match self.value(id) {
            None if facet.dimension().is_for_locks() => "(unknown)".into(),
            None => "(others)".into(),
            Some(Value::WithoutText(StatementId::Query(0))) => "(no statement)".into(),
            Some(Value::Query(_) | Value::WithoutText(_)) => {
                self.text(self.text_key(id).unwrap_or(TextKey::NONE))?.unwrap_or_else(|| "(no text)".into())
            }
            Some(Value::Name(name)) if name.is_empty() => "(none)".into(),
            Some(Value::Relation(relation)) => self.relation(*relation).into(),
            Some(value) => value.to_string().into(),
        })
    }

    /// By its name at the window's end.
    pub fn relation(&self, relation: Relation) -> String {
        let at = self.digest.request.window.until;
        relation_in_words(relation, &|object| self.source.name(object, at))
            + &self.place(relation.database, at)
    }

    /// By the names of that time.
    pub fn lock(&self, lock: &Lock, at: i64) -> String {
        let database = lock.objects().next().map_or(0, |object| object.database);
        lock_in_words(lock, &|object| self.source.name(object, at)) + &self.place(database, at)
    }

    /// What a wait was for.
    pub fn awaited(&self, wait: &LockWait) -> String {
        self.lock(&wait.lock, wait.started_at)
    }

    /// Such as ` in database shop`. It is empty for the reader's own database, and for what all share.
    fn place(&self, database: u32, at: i64) -> String {
        match self.source.name(ObjectId::database(database), at) {
            _ if [0, self.source.database()].contains(&database) => String::new(),
            Some(named) => format!(" in database {}", named.name),
            None => format!(" in the database with OID {database}"),
        }
    }

    pub fn name<const N: usize>(&self, name: &Name<N>) -> Rc<str> {
        self.source.reader().decode(name.encoding, &name.bytes)
    }

    /// Such as `billing (pid 4711)`.
    pub fn process(&self, application: Option<&Name>, kind: Option<&str>, pid: u32) -> String {
        match (application.map(|name| self.name(name)).filter(|name| !name.is_empty()), kind) {
            _ if pid == 0 => "a prepared transaction".into(),
            (Some(name), _) => format!("{name} (pid {pid})"),
            (None, Some(kind)) if kind != "client backend" => {
                format!("the {kind} (pid {pid})").replace("the startup", "replay")
            }
            (None, _) => format!("pid {pid}"),
        }
    }

    pub fn root(&self, root: &Root) -> String {
        self.process(root.application.as_ref(), root.backend_type.as_deref(), root.pid)
    }

    /// With a date only if the window could have that time of day twice.
    pub fn clock(&self, time: i64, has_seconds: bool) -> String {
        let written = self.source.format_time(time);
        let Some((date, of_day)) = written.split_once(' ') else { return written };
        let of_day = of_day.get(..if has_seconds { 8 } else { 5 }).unwrap_or(of_day);
        let extent = self.digest.timeline.extent.clone().unwrap_or(time..time);
        let is_long = extent.end.max(time).abs_diff(extent.start.min(time)) >= 23 * 3600 * SECOND as u64;
        if is_long { format!("{date} {of_day}") } else { of_day.into() }
    }

    pub fn span(&self, time: &Range<i64>) -> String {
        let [start, end] = [time.start, time.end].map(|at| self.clock(at, needs_seconds(time)));
        match (start.split_once(' '), end.split_once(' ')) {
            _ if start == end => start,
            (Some((date, _)), Some((same, of_day))) if date == same => format!("{start} to {of_day}"),
            _ => format!("{start} to {end}"),
        }
    }

    /// The same, and always with its date.
    pub fn dated_span(&self, time: &Range<i64>) -> String {
        let (span, start) = (self.span(time), self.source.format_time(time.start));
        match start.split_once(' ') {
            Some((date, _)) if !span.starts_with(date) => format!("{date} {span}"),
            _ => span,
        }
    }

    /// Two times, to the second, that include all of `time`.
    pub fn bounds(&self, time: &Range<i64>) -> [String; 2] {
        [time.start, time.end.saturating_add(SECOND - 1)].map(|at| self.source.format_time(at))
    }
}

pub fn needs_seconds(time: &Range<i64>) -> bool {
    time.end.abs_diff(time.start) < 120 * SECOND as u64
}

/// A statement for use in prose. A long list of columns gives way first, and then what comes before the conditions.
pub fn excerpt(text: &str) -> String {
    let (mut text, [short, most]) = (printable(text), EXCERPT_CHARACTERS);
    let upper = text.to_ascii_uppercase();
    if text.chars().count() > short
        && upper.starts_with("SELECT ")
        && let Some(from @ 40..) = upper.find(" FROM ")
    {
        text.replace_range("SELECT ".len()..from, "...");
    }
    let head = text.char_indices().nth(most / 3).map_or(text.len(), |(at, _)| at);
    if let Some(conditions) = text.to_ascii_uppercase().rfind(" WHERE ").filter(|&at| at > head + 4)
        && text.chars().count() > most
    {
        text.replace_range(head..conditions, " ...");
    }
    prose::statement(&shortened(text, most))
}
