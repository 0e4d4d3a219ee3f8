//! Stores waits on disk, and reads them back. This crate knows nothing of PostgreSQL.
//!
//! One process, the history worker, writes through an [`Archive`]. Any number of processes read without locks, through
//! [`segments`], [`events`] and [`Texts`]. Each part below imports only parts that are listed after it.
//!
//! | Part | Has |
//! | --- | --- |
//! | `archive.rs` | The writer's entry point. It divides the size limit between periods, journals and texts. |
//! | `totals.rs` | The file that keeps the cumulative totals over a restart. It is not part of history's folder. |
//! | `query` | Grouping and comparing windows of time |
//! | `periods` | How much each statement waited in each interval |
//! | `summaries` | A period's totals by query, by application and by tag, and what to keep of them |
//! | `texts` | The texts of statements and of plans |
//! | `journals` | Single events: slow executions, lock waits, their roots and marks; and the names that those refer to |
//! | `model` | Rows, dimensions and the keys of texts |
//! | `format` | The header of every record, and the released formats of periods |
//! | `support` | File operations, allocation that can fail, and time ranges |

mod archive;
mod format;
mod journals;
mod model;
mod periods;
mod query;
mod summaries;
mod support;
mod texts;
mod totals;

pub use archive::{Archive, Keeps};
pub use format::trouble::Trouble;
pub use format::v2::{Blocker, Name, NamedCause, NamedOrigin, Relation, StatementId, TAG_BYTES};
pub use journals::death::{DeadProcess, Death, Exit, LastActivity, LastStatement};
pub use journals::events::{Alteration, Event, FORCED_BY_WAL, Mark, MarkKind, Slow, Wait, events};
pub use journals::hold_ups::{HoldUp, by_root};
pub use journals::in_progress::{Lasting, in_progress};
pub use journals::lock_waits::{AdvisoryKey, Lock, LockWait, Outcome, Part, Root, RootId, distinct};
pub use journals::names::{ObjectName, ObjectNames};
pub use model::dimension::{Dimension, Filter, Value};
pub use model::key::{Column, Columns, Key};
pub use model::measure::{NamedMeasure, measure_name, measured_key};
pub use model::metric::{HolderKind, Metric};
pub use model::object::ObjectId;
pub use model::row::{Activity, Row, Subject};
pub use model::text_key::{Author, HeaviestTexts, NOT_RECORDED, TextKey};
pub use periods::reader::segments;
pub use periods::rounding::Rounding;
pub use periods::segment::{Period, Segment};
pub use periods::store::Store;
pub use query::change::{Change, changes};
pub use query::cpu;
pub use query::durations::{Durations, Latency, RangeTotals};
pub use query::plans::{PlanKey, PlanTotals, Plans};
pub use query::selection::Selection;
pub use query::slice::{Group, Slice};
pub use query::state::{Holder, MetricSubject, ServerState};
pub use query::statements::by_statement;
pub use query::values::{Found, Reader, Values};
pub use query::work::{Queries, QueryTotals, Work};
pub use summaries::sums::Sums;
pub use support::memory::{is_shortage, try_add, try_collect, try_collect_set, try_push};
pub use support::time::{Span, Window};
pub use texts::buffer::SentText;
pub use texts::missing::MissingTexts;
pub use texts::reader::{Text, Texts, later_ids};
pub use texts::records::{Standing, query_key};
pub use texts::writer::Shortfall;
pub use totals::{SavedTotals, save_totals};
