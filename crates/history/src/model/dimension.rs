//! The dimensions by which rows can be grouped, their values, and filters on those values.

use std::fmt;
use std::rc::Rc;

use super::key::Column;
use crate::format::v2::{Relation, StatementId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Statement,
    TopStatement,
    Query,
    Event,
    EventType,
    Phase,
    BackendType,
    Application,
    Tag,
    User,
    Database,
    Blocker,
    BlockerApplication,
    Relation,
}

impl Dimension {
    pub const ALL: [(Self, &str); 14] = [
        (Self::Statement, "statement"),
        (Self::TopStatement, "top_statement"),
        (Self::Query, "query"),
        (Self::Event, "event"),
        (Self::EventType, "event_type"),
        (Self::Phase, "phase"),
        (Self::BackendType, "backend_type"),
        (Self::Application, "application"),
        (Self::Tag, "tag"),
        (Self::User, "user"),
        (Self::Database, "database"),
        (Self::Blocker, "blocker"),
        (Self::BlockerApplication, "blocker_application"),
        (Self::Relation, "relation"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|(_, known)| known.eq_ignore_ascii_case(name.trim()))
            .map(|(found, _)| found)
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// The column that determines it.
    pub fn column(self) -> Column {
        match self {
            Self::Statement | Self::TopStatement => Column::Statement,
            Self::Query => Column::Query,
            Self::Event | Self::EventType | Self::Phase | Self::BackendType => Column::Activity,
            Self::Application => Column::Application,
            Self::Tag => Column::Tag,
            Self::User | Self::Database => Column::Owner,
            Self::Blocker | Self::BlockerApplication | Self::Relation => Column::Cause,
        }
    }

    pub fn is_for_locks(self) -> bool {
        matches!(self, Self::Blocker | Self::BlockerApplication | Self::Relation)
    }

    /// Whether it describes a wait rather than an execution. One execution can have several values of such a dimension.
    pub fn is_for_waits(self) -> bool {
        self.is_for_locks() || matches!(self, Self::Event | Self::EventType)
    }

    /// Whether a filter on it selects only a part of each execution's time.
    pub fn divides_executions(self) -> bool {
        self.is_for_waits() || self == Self::Phase
    }

    /// Parses the column `key` of `pg_waitaccum_top()`. Returns `None` if `key` is invalid, or is a name that only the
    /// server can look up.
    pub fn parse(self, key: &str) -> Option<Value> {
        let trimmed = key.trim();
        Some(match self {
            Self::Statement | Self::TopStatement | Self::Blocker => {
                Value::Statement(parse_statement(&trimmed.to_ascii_lowercase())?)
            }
            Self::Query => match trimmed.to_ascii_lowercase().strip_prefix(ID_PREFIX) {
                Some(id) => Value::WithoutText(parse_statement(id)?),
                // A query id, given by mistake, has more digits or a sign.
                None if trimmed.len() == 16 && trimmed.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                    Value::Query(u64::from_str_radix(trimmed, 16).ok()?)
                }
                None => return None,
            },
            Self::User | Self::Database => Value::Oid(trimmed.parse().ok()?),
            Self::Relation => {
                let (database, id) = trimmed.split_once('/')?;
                Value::Relation(Relation {
                    database: database.trim().parse().ok()?,
                    id: id.trim().parse().ok()?,
                })
            }
            Self::Application | Self::Tag | Self::BlockerApplication => Value::Name(key.into()),
            Self::Event | Self::EventType | Self::Phase | Self::BackendType => Value::Name(trimmed.into()),
        })
    }
}

const TEXT_PREFIX: &str = "text:";
const ID_PREFIX: &str = "id:";

fn parse_statement(key: &str) -> Option<StatementId> {
    Some(match key.strip_prefix(TEXT_PREFIX) {
        Some(hash) => StatementId::Text(u64::from_str_radix(hash, 16).ok()?),
        None => StatementId::Query(key.parse::<i64>().ok()? as u64),
    })
}

/// A row's value in one dimension. In an `Option<Value>`, `None` is the remainder: rows whose value was not kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Value {
    Statement(StatementId),
    /// The hash of a normalised text.
    Query(u64),
    /// In place of the query, for a statement whose text is not known.
    WithoutText(StatementId),
    Name(Rc<str>),
    Oid(u32),
    Relation(Relation),
}

/// Writes the form that [`Dimension::parse`] accepts.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Statement(StatementId::Query(id)) => write!(out, "{}", *id as i64),
            Self::Statement(StatementId::Text(hash)) => write!(out, "{TEXT_PREFIX}{hash:016x}"),
            Self::Query(key) => write!(out, "{key:016x}"),
            Self::WithoutText(id) => write!(out, "{ID_PREFIX}{}", Self::Statement(*id)),
            Self::Name(name) => out.write_str(name),
            Self::Oid(id) => write!(out, "{id}"),
            Self::Relation(Relation { database, id }) => write!(out, "{database}/{id}"),
        }
    }
}

/// A row passes if, for each dimension listed, it has one of the listed values.
#[derive(Clone, Default)]
pub struct Filter(pub Vec<(Dimension, Vec<Option<Value>>)>);

impl Filter {
    /// Whether there is a condition on any dimension for which `is_wanted` is true.
    pub fn names(&self, is_wanted: impl Fn(Dimension) -> bool) -> bool {
        self.0.iter().any(|&(dimension, _)| is_wanted(dimension))
    }

    pub fn names_origin(&self) -> bool {
        self.names(|dimension| matches!(dimension, Dimension::Application | Dimension::Tag))
    }

    /// Whether the conditions on `dimension` hold. `value` is called only if there are any.
    pub fn admits(&self, dimension: Dimension, mut value: impl FnMut() -> Option<Value>) -> bool {
        self.0.iter().filter(|(named, _)| *named == dimension).all(|(_, wanted)| {
            let value = value();
            wanted.iter().any(|wanted| match (wanted, &value, dimension) {
                // An event also matches without its type. Letter case is ignored, because it differs between
                // PostgreSQL's versions.
                (Some(Value::Name(wanted)), Some(Value::Name(event)), Dimension::Event) => {
                    [&**event, event.split_once(':').map_or("", |(_, name)| name)]
                        .iter()
                        .any(|it| it.eq_ignore_ascii_case(wanted))
                }
                (
                    Some(Value::Name(wanted)),
                    Some(Value::Name(name)),
                    Dimension::EventType | Dimension::Phase | Dimension::BackendType,
                ) => wanted.eq_ignore_ascii_case(name),
                _ => *wanted == value,
            })
        })
    }
}
