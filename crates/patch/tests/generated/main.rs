//! Tests on libraries assembled for the purpose, for the architecture that they run on.

mod analysis;
mod library;
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod native;
mod preservation;
mod seen;
