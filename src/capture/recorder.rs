//! This process's recorder.

use waitaccum_ledger::Recorder;

use crate::pg::local::Local;

/// It is large and only its start is used often, so it lies after the other hot variables.
#[unsafe(link_section = ".data.hot.last")]
pub static RECORDER: Local<Recorder<'static>> = Local(Recorder::new());
