//! pg_waitaccum: every wait, counted and timed exactly, on a stock PostgreSQL server.

#[cfg(feature = "pg19")]
extern crate pgrx19 as pgrx;

mod attach;
mod capture;
mod death;
mod locks;
mod marks;
mod names;
mod node_waits;
mod pg;
mod queues;
mod save;
mod shmem;
mod slow_event;
mod sql;
mod worker;

use pgrx::{pg_guard, pg_sys};

use crate::pg::{builtins, compat, reserve, settings};
use crate::queues::Queues;
use crate::worker::mailbox::Mailbox;

pgrx::pg_module_magic!(name, version);
// The SQL is written by hand. This hands it to `cargo pgrx install`, which makes one script of it.
pgrx::extension_sql_file!("../sql/pg_waitaccum--0.1.0.sql", name = "v0_1_0");
pgrx::extension_sql_file!("../sql/pg_waitaccum--0.1.0--0.2.0.sql", name = "v0_2_0", requires = ["v0_1_0"]);
pgrx::extension_sql_file!("../sql/pg_waitaccum--0.2.0--0.3.0.sql", name = "v0_3_0", requires = ["v0_2_0"]);

/// Loaded any other way than by preloading, the library only answers that it was not.
#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    reserve::forgo_backtraces();
    // SAFETY: a plain flag, read on the process's only thread.
    if unsafe { pg_sys::process_shared_preload_libraries_in_progress } {
        settings::define();
        capture::define_settings();
        compat::reserve_setting_prefix(c"pg_waitaccum");
        sql::bare_name::install();
        sql::explain::install();
        worker::register();
        shmem::request(|| size_of::<Mailbox>() + size_of::<Queues>() + locks::shared::bytes(), start);
    }
}

/// Runs when shared memory is made, and again after each crash. By then every preloaded
/// library is there to be rewritten too, and our hooks come outside all of theirs.
fn start() {
    let is_first_start =
        attach::attempt_once(|| capture::builtin_edits().chain([sql::reset::builtin_edit()]).collect());
    let Ok(attached) = attach::status() else { return };
    save::restore_and_arrange(shmem::create_ledger(attached.clock));
    Mailbox::create();
    Queues::create();
    locks::shared::create();
    marks::note_start(is_first_start);
    death::arrange();
    capture::checkpoints::start();
    if is_first_start {
        builtins::install();
        capture::install();
        death::install();
    }
}
