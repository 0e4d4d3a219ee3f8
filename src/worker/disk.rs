//! Opens the history folder for the worker, and logs failures to write.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use waitaccum_history::Archive;

use super::mailbox::Failure;
use crate::pg::message::Message;
use crate::pg::settings;

/// The least time between two log messages about one kind of failure.
const QUIET: Duration = Duration::from_secs(600);

/// Logs one kind of failure when it begins, and not again while it lasts.
#[derive(Default)]
pub struct FailureLog {
    is_failing: bool,
    logged: Option<Instant>,
}

impl FailureLog {
    pub fn note<T, E>(&mut self, outcome: &Result<T, E>, message: impl FnOnce(&E) -> Message) {
        match outcome {
            Ok(_) => self.is_failing = false,
            Err(_) if self.is_failing || self.logged.is_some_and(|logged| logged.elapsed() < QUIET) => {}
            Err(error) => {
                *self = Self { is_failing: true, logged: Some(Instant::now()) };
                message(error).log();
            }
        }
    }
}

/// A failed write is logged, and never stops the worker.
#[derive(Default)]
pub struct Disk {
    archive: Option<Archive>,
    failure_log: FailureLog,
    /// Once this process has written there, an unfinished period in the folder is its own.
    has_opened: bool,
    failure: Option<Failure>,
}

impl Disk {
    /// `None` if it failed.
    pub fn write<T>(&mut self, write: impl FnOnce(&mut Archive) -> io::Result<T>) -> Option<T> {
        let folder = settings::history_directory();
        // Before 15, the folder often lies on a small RAM disk that the server's own statistics need.
        let limit = (settings::HISTORY_SIZE.get() as u64 * 1024)
            .min(file_system_bytes(&folder).map_or(u64::MAX, |all| all / 4));
        let opened = self.archive.take().map_or_else(|| Archive::open(&folder, limit), Ok);
        let outcome = opened.and_then(|archive| {
            let archive = self.archive.insert(archive);
            archive.set_limit(limit);
            if !std::mem::replace(&mut self.has_opened, true) {
                let recovered = archive.periods().recover();
                self.failure_log.note(&recovered, |error| cannot_write(&folder, error));
            }
            write(archive)
        });
        self.failure = outcome.as_ref().err().map(Failure::of).or(self.failure);
        self.failure_log.note(&outcome, |error| cannot_write(&folder, error));
        // The folder may have been removed.
        self.archive
            .take_if(|_| outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound));
        outcome.ok()
    }

    /// `None` until it has been written to.
    pub fn archive(&self) -> Option<&Archive> {
        self.archive.as_ref()
    }

    /// The latest since the last call.
    pub fn take_failure(&mut self) -> Option<Failure> {
        self.failure.take()
    }

    pub fn take_memory_shortage(&mut self) -> bool {
        self.archive.as_mut().is_some_and(|archive| archive.periods().take_memory_shortage())
    }
}

fn cannot_write(folder: &Path, error: &io::Error) -> Message {
    Message::plain(format!("pg_waitaccum could not write history to \"{}\": {error}", folder.display()))
        .detail("History will have a gap until it can.")
}

fn file_system_bytes(folder: &Path) -> Option<u64> {
    let facts = folder.ancestors().find_map(|path| rustix::fs::statvfs(path).ok())?;
    Some(facts.f_blocks.saturating_mul(facts.f_frsize)).filter(|&bytes| bytes != 0)
}
