//! Adds up a window: all of it, along its time, and in the episodes that call for an explanation.
//!
//! `read.rs` goes through history three times:
//!
//! | Pass | Gives |
//! | --- | --- |
//! | Survey | The chart's `timeline.rs`, and the values that are worth telling apart and following (`notable.rs`) |
//! | Follow | The whole window's `profile.rs`, and the `series.rs` in which `signals.rs` looks for `episodes.rs` |
//! | Examine | For each episode and the calm before it, a profile or some queries' `figures.rs` |
//!
//! `sifting.rs` turns history's rows into the report's `keys.rs` for all of them. Single events need no pass:
//! `singles.rs` filters them, and `pile_ups.rs` and `deadlocks.rs` group the lock waits.

pub mod deadlocks;
pub mod episodes;
pub mod figures;
pub mod keys;
mod notable;
pub mod pile_ups;
pub mod pools;
pub mod profile;
mod read;
pub mod series;
pub mod sifting;
pub mod signals;
mod singles;
pub mod timeline;

pub use read::{Change, Digest};
