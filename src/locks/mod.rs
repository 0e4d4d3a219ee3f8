//! Who holds others up. Waiting sessions, the history worker and readers all use this.
//!
//! A waiter finds its root when it begins to wait, and publishes a record. It sleeps until it is granted the lock, and so
//! cannot notice that the root changes. For that, the history worker looks at the waits that last.
//!
//! Each part imports only those below it:
//!
//! | Part | Does |
//! | --- | --- |
//! | `follower` | Looks at all waits, and turns them into history's events |
//! | `course`, `harm` | One wait's roots over time; one root's waits |
//! | `graph`, `pins` | Finds the present roots of many waits at once; on a standby, who has the pin that replay waits for |
//! | `sighting` | A root at one look, in the words of history |
//! | `root`, `taker` | Describes a root; finds the statement that took its lock |
//! | `record`, `shared` | What processes publish, and where |

mod course;
pub mod follower;
mod graph;
mod harm;
mod pins;
pub mod record;
pub mod root;
pub mod shared;
mod sighting;
pub mod taker;
