//! The report as one page that needs nothing else. Its script is in this crate's folder `page`.

pub mod chart;
mod cube;
mod html;
mod legend;

pub use html::page;
