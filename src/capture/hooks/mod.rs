//! What the server calls. Each of these only translates what has happened into an event, and calls on.

mod labels;
mod late_hook;
mod replies;
mod statements;
mod stores;

pub use labels::define_settings;
pub use stores::handlers;

pub fn install() {
    statements::install();
    replies::install();
    labels::install();
}
