//! The running process: its objects, and changes to them.

mod diversion;
mod objects;
mod pages;

pub use diversion::{Diversion, Handlers, Rewrite};
pub use objects::{LoadedObject, loaded_objects};

pub use crate::plan::Edit;
