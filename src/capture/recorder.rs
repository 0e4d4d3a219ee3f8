//! This process's recorder.

use waitaccum_ledger::Recorder;

use crate::pg::local::Local;

/// Its rarely used end must not come between the others.
#[unsafe(link_section = ".data.hot.last")]
pub static RECORDER: Local<Recorder<'static>> = Local(Recorder::new());
