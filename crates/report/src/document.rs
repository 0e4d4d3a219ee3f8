//! A report, before it has a format.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use serde::Serialize;

use crate::prose::Prose;
use crate::units::{duration, printable};

pub const TITLE: &str = "Where the time went";

#[derive(Default)]
pub struct Document {
    pub findings: Vec<Finding>,
    /// What history lacks, and why there are no findings, in sentences. It comes before them.
    pub notice: Vec<String>,
    pub facts: Vec<(&'static str, String)>,
    pub sections: Vec<Section>,
}

impl Document {
    pub fn whole_notice(&self) -> Option<String> {
        (!self.notice.is_empty()).then(|| self.notice.join(" "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Blocking,
    Cpu,
    Io,
    Commit,
    Client,
    LwLock,
    Load,
    Crash,
    Plan,
    Horizon,
    Connections,
    Wal,
    Errors,
    Latency,
    Replication,
    Other,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub text: Prose,
    /// How many more were busy than usual, on average, while it lasted.
    pub sessions: f64,
    pub query: String,
    pub since: String,
    pub until: String,
    pub advice: Prose,
    pub culprit: Culprit,
    #[serde(skip)]
    pub time: Range<i64>,
}

/// What is known of who caused a finding.
#[derive(Default, Serialize)]
pub struct Culprit {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub application: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relation: Option<String>,
}

pub struct Section {
    /// Its name in JSON and in the page.
    pub id: &'static str,
    pub title: String,
    pub body: Body,
    /// Further rows or trees are for the page, to show when a part of the window is chosen.
    pub shown: usize,
}

pub enum Body {
    Table(Vec<(&'static str, Align)>, Vec<Row>),
    Trees(Vec<Tree>),
}

impl Section {
    pub fn table(
        id: &'static str,
        title: impl ToString,
        columns: &[(&'static str, Align)],
        rows: Vec<Row>,
    ) -> Self {
        Self { id, title: title.to_string(), shown: rows.len(), body: Body::Table(columns.into(), rows) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

#[derive(Default)]
pub struct Row {
    pub cells: Vec<Cell>,
    pub remark: Option<Remark>,
    pub scope: Option<Scope>,
}

impl Row {
    pub fn new(cells: Vec<Cell>, remark: Option<Remark>) -> Self {
        Self { cells, remark, scope: None }
    }
}

pub enum Cell {
    Empty,
    Text(String),
    /// A query's key, and its query id if it has just one.
    Query(String, Option<String>),
    /// A label, and the index of its wait type.
    Event(String, usize),
    Count(u64),
    Micros(u64),
    /// Of 1.
    Share(f64),
    Average(f64),
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn share(part: u64, whole: u64) -> Self {
        Self::Share(part as f64 / whole.max(1) as f64)
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Empty => Ok(()),
            Self::Text(text) | Self::Event(text, _) => out.write_str(&printable(text)),
            Self::Query(_, Some(id)) => out.write_str(id),
            Self::Query(key, None) => write!(out, "key {key}"),
            Self::Count(count) => write!(out, "{count}"),
            Self::Micros(micros) => out.write_str(&duration(*micros)),
            Self::Share(share) => write!(out, "{:.1}%", 100.0 * share),
            Self::Average(average) => write!(out, "{average:.2}"),
        }
    }
}

/// A line beneath its row.
pub enum Remark {
    Advice(String),
    Query(Query),
}

#[derive(Clone)]
pub struct Query {
    /// What `pg_waitaccum_query` takes.
    pub id: u64,
    pub key: u64,
    pub text: Rc<str>,
}

/// When a single event was, and its keys for those dimensions that it tells.
pub struct Scope {
    pub time: Range<i64>,
    pub keys: Vec<(&'static str, Vec<String>)>,
}

pub struct Tree {
    pub heading: String,
    /// Each comes after its parent.
    pub nodes: Vec<Node>,
    pub scope: Scope,
}

pub struct Node {
    pub depth: usize,
    pub text: String,
    pub queries: Vec<Query>,
}
