//! Adds up a window: all of it, along its time, and in the stretches that call for an explanation.

pub mod deadlocks;
pub mod keys;
mod notable;
pub mod pile_ups;
pub mod profile;
mod read;
pub mod sifting;
mod singles;
pub mod stretches;
pub mod timeline;

pub use read::{Digest, Incident};
