//! Keeps what is known of a death from the end of one shared memory to the start of the next.

use std::cell::Cell;
use std::ffi::c_int;
use std::fs;
use std::path::Path;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum};
use waitaccum_history::Death;

use super::inspect::inspect;
use super::log_hook::take_cause;
use crate::pg::local::Local;
use crate::pg::message::Message;
use crate::pg::reserve::Reserve;
use crate::pg::settings;
use crate::shmem;

/// For a postmaster that exits instead of restarting. It is relative to the data directory.
const PATH: &str = "pg_stat/pg_waitaccum.crash";

static DEATH: Local<Cell<Option<Death>>> = Local(Cell::new(None));

/// For the postmaster, whenever it has made shared memory.
pub fn arrange() {
    // SAFETY: it has no precondition.
    unsafe { pg_sys::on_shmem_exit(Some(on_exit), Datum::from(0)) };
}

/// What ended the last run, if it was a death that a postmaster saw. No later start gets the same.
pub fn take() -> Option<Death> {
    DEATH.take().or_else(|| {
        let death = Death::open(Path::new(PATH));
        // One that stays would be taken for the cause of the next crash too.
        fs::remove_file(PATH).and(death).ok()
    })
}

#[pg_guard]
extern "C-unwind" fn on_exit(_status: c_int, _argument: Datum) {
    let Some(mut death) = take_cause().filter(|_| settings::has_history()) else { return };
    let Ok(_reserve) = Reserve::new() else { return DEATH.set(Some(death)) };
    death.process = shmem::ledger().and_then(|ledger| inspect(ledger, death.pid, death.at));
    // SAFETY: a plain flag, read on the process's only thread.
    if !unsafe { pg_sys::proc_exit_inprogress } {
        DEATH.set(Some(death));
    } else if let Err(error) = death.save(Path::new(PATH)) {
        Message::plain(format!("could not write file \"{PATH}\": {error}"))
            .detail("Wait history will not say which process died.")
            .log();
    }
}
