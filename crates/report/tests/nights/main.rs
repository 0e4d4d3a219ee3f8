//! Reports on made-up nights, with no server.

mod findings;
mod formats;
mod night;
