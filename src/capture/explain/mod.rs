//! Waits by plan node, for `EXPLAIN (ANALYZE, WAITS)`.

mod executor;
mod nodes;

pub use executor::{NEXT_END, NEXT_START};
pub use nodes::{Explaining, after_store, is_explaining, listen_as_worker};
