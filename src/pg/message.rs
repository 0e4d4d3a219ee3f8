//! Messages to the log and the client.

use pgrx::pg_sys::panic::ErrorReport;
use pgrx::{PgLogLevel, PgSqlErrorCode};

pub struct Message(ErrorReport);

impl Message {
    #[track_caller]
    pub fn new(code: PgSqlErrorCode, primary: impl Into<String>) -> Self {
        Self(ErrorReport::new(code, primary.into(), "pg_waitaccum"))
    }

    #[track_caller]
    pub fn plain(primary: impl Into<String>) -> Self {
        Self::new(PgSqlErrorCode::ERRCODE_WARNING, primary)
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self(self.0.set_detail(detail))
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self(self.0.set_hint(hint))
    }

    pub fn log(self) {
        self.0.report(PgLogLevel::LOG);
    }

    pub fn warn(self) {
        self.0.report(PgLogLevel::WARNING);
    }

    pub fn raise(self) -> ! {
        self.0.report(PgLogLevel::ERROR);
        unreachable!("an error does not return")
    }
}

/// A clause as the whole sentence that a detail must be.
pub fn sentence(clause: &str) -> String {
    let mut characters = clause.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).chain(['.']).collect()
}
