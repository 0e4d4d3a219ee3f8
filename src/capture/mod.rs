//! Turns what happens in a server process into events for the machine, and stores for the recorder.
//!
//! store or hook → `machine` → `books` → `recorder`.
//!
//! All of this runs for every statement, some of it inside commits and signal handlers. It
//! calls the server unguarded, keeps no destructor on the stack, and never raises.
//!
//! After a switch of process, each page that is touched costs a miss in the TLB, and those outweigh the
//! instructions. So what a wait or a routine read runs lies in one page, `.text.routine`, the other
//! hooks lie in `.text.hot`, and the variables of both in `.data.hot`.

mod blocking;
mod books;
mod checkpoints;
mod command_ids;
mod executor;
mod facts;
mod hooks;
mod labels;
mod last_text;
mod late_hook;
mod location;
mod lock_outcome;
mod machine;
pub mod nodes;
mod normalised;
mod origin;
mod prepared_ids;
mod process;
mod recorder;
mod replies;
mod root;
mod settings;
mod slow;
mod slow_log;
mod stores;
mod text;
mod texts;

pub use machine::runs_clients_statement;
pub use recorder::RECORDER;
pub use settings::lock_wait_threshold;
pub use stores::handlers;

std::arch::global_asm!(
    ".pushsection .text.routine, \"ax\", %progbits; .balign 4096; .popsection",
    ".pushsection .data.hot, \"aw\", %progbits; .balign 4096; .popsection"
);

pub fn define_settings() {
    settings::define();
    labels::define_settings();
}

pub fn install() {
    // SAFETY: it only sets a flag.
    unsafe { pgrx::pg_sys::EnableQueryId() };
    hooks::install();
    replies::install();
    labels::install();
    last_text::install();
    normalised::install();
}
