//! The parts that the crate does not export. `tests/` has the rest.

mod timeline;
mod units;
