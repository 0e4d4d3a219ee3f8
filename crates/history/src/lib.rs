//! Waits on disk. Knows nothing of PostgreSQL.
//!
//! ledger → [`save_totals`] → one file → [`SavedTotals`] → ledger.
//! The ledger's meter → [`Sums`] → [`Archive`] → segments and journals → [`segments`], [`Slice`], [`events`], [`Texts`].
//! One process writes. Any number read, without locks.

mod archive;
mod blocking;
mod change;
pub mod cpu;
mod death;
mod dimension;
mod encoder;
mod envelope;
mod events;
mod folder;
mod folding;
mod format1;
mod format2;
mod format3;
mod index;
mod journal;
mod journal_files;
mod memory;
mod reader;
mod row;
mod segment;
mod slice;
mod store;
mod sums;
mod text_format;
mod text_key;
mod text_reader;
mod text_writer;
mod time;
mod totals;
mod unfinished;

pub use archive::{Archive, Keeps};
pub use blocking::{LockWait, Outcome, Root, distinct};
pub use change::{Change, changes};
pub use death::{DeadProcess, Death, Exit, LastActivity, LastStatement};
pub use dimension::{Dimension, Filter, Value};
pub use events::{Event, Mark, MarkKind, Slow, Wait, events};
pub use format2::{Blocker, Name, NamedCause, NamedOrigin, Relation, StatementId, TAG_BYTES};
pub use memory::{try_collect, try_push};
pub use reader::{Trouble, segments};
pub use row::{Row, Subject};
pub use segment::{Period, Segment};
pub use slice::{Group, Reader, Slice};
pub use store::Store;
pub use sums::Sums;
pub use text_key::{Author, HeaviestTexts, NOT_RECORDED, TextKey};
pub use text_reader::{Text, Texts, later_ids};
pub use text_writer::{SentText, Shortfall};
pub use time::{Span, Window};
pub use totals::{SavedTotals, save_totals};
