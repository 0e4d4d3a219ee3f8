//! What the server calls. Each of these only translates what has happened into an event, and calls on.

mod chain;
mod labels;
mod late_hook;
mod named_commands;
mod replies;
mod statements;
mod stores;
mod utility;

pub use labels::define_settings;
pub use stores::handlers;

pub fn install() {
    statements::install();
    utility::install();
    replies::install();
    labels::install();
}
