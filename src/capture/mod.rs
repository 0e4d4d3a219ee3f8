//! Turns what happens in a server process into events for the state machine, and waits for the recorder.
//!
//! Each part imports only those below it:
//!
//! | Part | Does |
//! | --- | --- |
//! | `hooks` | What the server calls: its hooks, its replies, and the rewritten stores |
//! | `process` | Attaches the recorder to a process, and follows the settings |
//! | `machine` | Runs the state machine of `crates/attribution`, and carries out its decisions |
//! | `takers` | Notes which statement takes which lock |
//! | `plans`, `marks` | Which plan a statement runs; marks for DDL and for `ANALYZE` |
//! | `work` | Rows, blocks, WAL, errors and durations |
//! | `locks`, `slow`, `explain` | Lock waits with their roots; slow executions; waits by plan node |
//! | `texts` | Statements' texts and ids, and the session's application and tag |
//! | `names` | The names of tables, schemas, databases and roles |
//! | `recorder`, `server` | This process's recorder; the server's variables that every statement reads |
//!
//! All of this runs for every statement, some of it inside commits and signal handlers. It
//! calls the server unguarded, and keeps no destructor on the stack. Only a hook's look-up of a name can raise an error, as any other can.
//!
//! After a context switch, each page that is touched costs a miss in the TLB, and those outweigh the instructions. So the code
//! is laid out in sections, in this order, and its variables lie in `.data.hot`.
//!
//! | Section | Run by |
//! | --- | --- |
//! | `.text.hot.utility` | `BEGIN`, `COMMIT` and the end of any statement, and so not before a lock wait |
//! | `.text.hot` | Every statement |
//! | `.text.hot.executor` | Every statement that has a plan |
//! | `.text.hot.last`, `.text.warm` | Many statements; only some |
//! | `.text.lock` | A lock wait |

pub mod explain;
mod hooks;
mod locks;
mod machine;
mod marks;
mod names;
mod plans;
mod process;
mod recorder;
mod server;
mod slow;
mod takers;
mod texts;
mod work;

pub use hooks::handlers;
pub use machine::runs_clients_statement;
pub use process::{checkpoints, lock_wait_threshold};
pub use recorder::RECORDER;
pub use takers::advisory::builtin_edits;

std::arch::global_asm!(
    ".pushsection .text.hot.utility, \"ax\", %progbits; .balign 4096; .popsection",
    ".pushsection .text.hot, \"ax\", %progbits; .balign 4096; .popsection",
    ".pushsection .text.hot.executor, \"ax\", %progbits; .popsection",
    ".pushsection .text.hot.last, \"ax\", %progbits; .popsection",
    ".pushsection .text.warm, \"ax\", %progbits; .popsection",
    ".pushsection .text.lock, \"ax\", %progbits; .balign 4096; .popsection",
    ".pushsection .data.hot, \"aw\", %progbits; .balign 4096; .popsection",
    ".pushsection .data.hot.last, \"aw\", %progbits; .popsection"
);

pub fn define_settings() {
    process::define_settings();
    hooks::define_settings();
}

pub fn install() {
    // SAFETY: it only sets a flag.
    unsafe { pgrx::pg_sys::EnableQueryId() };
    hooks::install();
    process::install();
    process::counts::install();
    texts::install();
    work::install();
    crate::pg::replay::find_conflicts();
}
