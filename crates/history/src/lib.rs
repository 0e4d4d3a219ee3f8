//! Waits on disk. Knows nothing of PostgreSQL.
//!
//! ledger → [`save_totals`] → one file → [`SavedTotals`] → ledger.
//! The ledger's meter → [`Sums`] → [`Archive`] → segments and journals → [`segments`], [`Slice`], [`events`], [`Texts`].
//! One process writes. Any number read, without locks.

mod archive;
mod format;
mod journals;
mod model;
mod periods;
mod query;
mod support;
mod texts;
mod totals;

pub use archive::{Archive, Keeps};
pub use format::trouble::Trouble;
pub use format::v2::{Blocker, Name, NamedCause, NamedOrigin, Relation, StatementId, TAG_BYTES};
pub use journals::death::{DeadProcess, Death, Exit, LastActivity, LastStatement};
pub use journals::events::{Event, Mark, MarkKind, Slow, Wait, events};
pub use journals::lock_waits::{LockWait, Outcome, Root, distinct};
pub use model::dimension::{Dimension, Filter, Value};
pub use model::row::{Row, Subject};
pub use model::text_key::{Author, HeaviestTexts, NOT_RECORDED, TextKey};
pub use periods::reader::segments;
pub use periods::segment::{Period, Segment};
pub use periods::store::Store;
pub use periods::sums::Sums;
pub use query::change::{Change, changes};
pub use query::cpu;
pub use query::slice::{Group, Reader, Slice};
pub use support::memory::{try_collect, try_push};
pub use support::time::{Span, Window};
pub use texts::reader::{Text, Texts, later_ids};
pub use texts::writer::{SentText, Shortfall};
pub use totals::{SavedTotals, save_totals};
