//! How data is laid out in bytes.
//!
//! Every record of every file is wrapped in the header of `envelope.rs`, which has a version and a checksum. `v1.rs`,
//! `v2.rs` and `v3.rs` define what a period's record holds in each version. Each reuses types of those before, and
//! `v1.rs` also defines the file of saved totals. Version 3 is written, and all three are read. The journals' record
//! types have versions of their own, and are in `journals` and `texts`. `encoding.rs` serializes single values, and
//! `trouble.rs` describes a file that could not be read.
//!
//! A released type never changes, because old files must stay readable. A change needs a new version.

pub mod encoding;
pub mod envelope;
pub mod trouble;
pub mod v1;
pub mod v2;
pub mod v3;
