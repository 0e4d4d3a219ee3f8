//! Which plan a statement runs.
//!
//! A session knows a plan by its *shape*, a hash of its nodes and of the OIDs that they read (`shape.rs`). For a shape that no
//! process has sent yet, it writes the plan's text (`text.rs`) and sends that to the history worker. A plan's id is a hash of
//! that text, so shapes that differ only in their OIDs are one plan.
//!
//! `tracking.rs` is what the hooks call, `marker.rs` keeps the shape with a cached plan, and `partitions.rs` puts a
//! partitioned table and its indexes in the place of a partition and its own.

mod marker;
mod node_types;
mod partitions;
mod shape;
mod text;
mod tracking;

pub use marker::{after_planning, needs_marker};
pub use tracking::{before_run, before_start};
