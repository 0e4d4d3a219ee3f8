//! The process whose death made the server crash. It is part of version 2 of the marks, and once that is released, no
//! type here may change.

use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use waitaccum_ledger::Identity;

use crate::format::encoding::encoded;
use crate::format::envelope::{self, Format, Unusable};
use crate::format::v2::Name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Death {
    /// When the postmaster learned of it.
    pub at: i64,
    pub pid: u32,
    pub exit: Exit,
    /// `None` if shared memory had no trustworthy data about the process.
    pub process: Option<DeadProcess>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Signal(u32),
    Code(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeadProcess {
    pub backend_type: Option<String>,
    /// Its current role, and the one that logged in. Each is 0 if it had none.
    pub userid: u32,
    pub login_userid: u32,
    pub dbid: u32,
    pub application: Name,
    pub activity: LastActivity,
}

/// Each duration is in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum LastActivity {
    #[default]
    Unknown,
    Idle(u64),
    IdleInTransaction(u64),
    Running(LastStatement),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastStatement {
    /// The query id of the top-level statement, or 0.
    pub queryid: u64,
    /// Chooses among the texts of that id.
    pub variant: u32,
    pub is_ending_transaction: bool,
    /// The time since the client's query string started.
    pub micros: Option<u64>,
    /// Whether the query string is known to hold only this statement.
    pub is_alone: bool,
    /// The server's number for the encoding, and the normalised start of the query string.
    pub text: Option<(u8, Vec<u8>)>,
}

impl LastStatement {
    pub fn text_id(&self) -> u64 {
        Identity { queryid: self.queryid, variant: self.variant }.text_id()
    }
}

/// A postmaster that exits after the crash leaves this in a separate file, for the next postmaster.
impl Format for Death {
    const KIND: &[u8; 8] = b"WAITDEAD";
    const VERSION: u32 = 1;
}

impl Death {
    pub fn save(&self, path: &Path) -> io::Result<()> {
        envelope::write_file::<Self>(path, |file| encoded(self, |bytes| file.write_all(bytes)))
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        envelope::read_file::<Self>(path)?.read_to_end(&mut bytes)?;
        Ok(postcard::from_bytes(&bytes).map_err(|_| Unusable::Damaged)?)
    }

    pub fn forget_text(&mut self) {
        if let Some(DeadProcess { activity: LastActivity::Running(statement), .. }) = &mut self.process {
            statement.text = None;
        }
    }
}
