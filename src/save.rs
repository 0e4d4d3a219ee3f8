//! Keeps totals over a clean restart.
//!
//! The control file decides what is clean, at both ends. A crash, an immediate shutdown and
//! a base backup all leave one that says the server was running.

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::{fs, io};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum};
use waitaccum_history::{SavedTotals, save_totals};
use waitaccum_ledger::Ledger;

use crate::names::{self, Names};
use crate::pg::control::clean_shutdown;
use crate::pg::message::{Message, sentence};
use crate::pg::reserve::Reserve;
use crate::pg::settings;
use crate::shmem;

/// Relative to the data directory, which is every server process's working directory.
const PATH: &str = "pg_stat/pg_waitaccum.stat";

pub fn restore_and_arrange(ledger: Ledger<'static>) {
    // SAFETY: neither has a precondition.
    let now = unsafe {
        pg_sys::on_shmem_exit(Some(save), Datum::from(0));
        pg_sys::GetCurrentTimestamp()
    };
    ledger.set_reset_timestamp(now);
    if Path::new(PATH).symlink_metadata().is_err() {
        return;
    }
    match Reserve::new().and_then(|reserve| Ok((SavedTotals::open(Path::new(PATH))?, reserve))) {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => return set_aside(&error.to_string()),
        Err(error) => return set_aside(&format!("it cannot be read: {error}")),
        Ok((saved, _reserve)) if clean_shutdown().is_some_and(|last| last.system == saved.system()) => {
            if let Err(error) = saved.restore(&ledger, names::ids(ledger)) {
                // A part would not add up.
                ledger.try_reset(now);
                return set_aside(&format!("it cannot be read: {error}"));
            }
        }
        Ok(_) => Message::plain(
            "pg_waitaccum starts at zero, because its saved totals are not from this server's last shutdown",
        )
        .log(),
    }
    if let Err(error) = fs::remove_file(PATH) {
        Message::plain(format!("could not remove file \"{PATH}\": {error}")).warn();
    }
}

#[pg_guard]
extern "C-unwind" fn save(_status: c_int, _argument: Datum) {
    let (Some(ledger), Some(shutdown), true) = (shmem::ledger(), clean_shutdown(), settings::SAVE.get())
    else {
        return;
    };
    let names = Names::new(ledger);
    // A file that is still there could not be set aside, and is not ours to overwrite.
    let written = match Path::new(PATH).symlink_metadata() {
        Ok(_) => Err(io::ErrorKind::AlreadyExists.into()),
        Err(_) => Reserve::new().and_then(|_reserve| {
            save_totals(Path::new(PATH), &ledger, shutdown.system, |event| names.of(event))
        }),
    };
    if let Err(error) = written {
        Message::plain(format!("could not write file \"{PATH}\": {error}"))
            .detail("Wait totals will start at zero.")
            .log();
    }
}

fn set_aside(reason: &str) {
    let candidates = (1..).map(|number| PathBuf::from(format!("{PATH}.unusable.{number}")));
    let target =
        candidates.into_iter().find(|path| path.symlink_metadata().is_err()).expect("numbers do not run out");
    let outcome = match fs::rename(PATH, &target) {
        Ok(()) => format!("The file is now \"{}\".", target.display()),
        Err(error) => format!("The file could not be renamed: {error}."),
    };
    Message::plain(format!("pg_waitaccum starts at zero, because it cannot use file \"{PATH}\""))
        .detail(format!("{} {outcome}", sentence(reason)))
        .warn();
}
