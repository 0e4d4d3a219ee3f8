//! The tables that all processes write. Each has a fixed size, and no writer ever waits. The head of each file states its protocol.

mod deltas;
mod directory;
mod labels;
mod queue;
mod rows;
mod sent_set;
mod slow;
mod traces;

pub(crate) use deltas::DeltaTable;
pub(crate) use directory::Directory;
pub(crate) use labels::Text;
pub use queue::Queue;
pub(crate) use rows::{Row, RowId, RowKey, RowReading, Table, TableHeader};
pub use sent_set::SentSet;
pub(crate) use slow::SlowRing;
pub use slow::{QUERY_BYTES, SlowStatement};
pub(crate) use traces::{Change, Context, ENTRIES, Process, ROWS, Ring, TRACES, Trace};
