//! What SQL can reach: one file for each view, function or command, and what they share.

mod backends;
pub mod bare_name;
mod blocking;
mod cpu;
mod diff;
pub mod explain;
mod explain_nodes;
mod filter;
mod history;
mod info;
mod labels;
mod marks;
mod query;
mod report;
mod report_source;
pub mod reset;
mod rows;
mod slices;
mod slow;
mod slow_history;
mod sorter;
mod statements;
mod top;
mod totals;
mod trace;
mod viewer;
mod window;
