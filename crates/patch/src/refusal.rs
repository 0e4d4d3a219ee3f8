//! Why a file or a process is left alone.

use std::io;

use thiserror::Error;

#[derive(Debug, Error)]
pub enum Refusal {
    #[error("cannot read the file: {0}")]
    Unreadable(#[source] io::Error),
    #[error("not a well-formed 64-bit ELF file: {0}")]
    Malformed(String),
    #[error("the file has been stripped of its section headers")]
    NoSections,
    #[error("the file has no dynamic symbol {0}")]
    NoSymbol(String),
    #[error("the file's architecture, {0}, is not supported")]
    Architecture(String),
    #[error("the file has no usable unwind table, so its functions cannot be told apart")]
    NoUnwindTable,
    #[error("{}", summarize(.0))]
    Obstacles(Vec<Obstacle>),
    #[error("the file holds no store through {0}")]
    NoStores(String),
    #[error("the code in memory differs from its file at {0:#x}")]
    Differs(u64),
    #[error("this processor lacks the instruction {0}")]
    Processor(&'static str),
    #[error("no free address range lies within a jump's reach of the code")]
    NoRoom,
    #[error("the system does not allow this process to change its code: {0}")]
    Forbidden(#[source] io::Error),
}

/// One place in a file that the analysis cannot vouch for.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq, PartialOrd, Ord)]
#[error("at {address:#x}, {problem}")]
pub struct Obstacle {
    pub address: u64,
    pub problem: Problem,
}

#[derive(Clone, Copy, Debug, Error, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    #[error("the pointer is used in a way that cannot be followed")]
    Escapes,
    #[error("the pointer is fetched, but no store through it follows")]
    Unexplained,
    #[error("the analysis gave up, since the pointer can take too many paths")]
    TooManyPaths,
    #[error("the pointer's address is kept in data")]
    AddressInData,
    #[error("the pointer is named by code that cannot be decoded or has no unwind entry")]
    Undecodable,
    #[error("a store is too short for a jump, and its neighbours cannot be moved")]
    NoSpace,
    #[error("an instruction cannot be encoded at another address")]
    Immovable,
}

impl Problem {
    pub(crate) fn at(self, address: u64) -> Obstacle {
        Obstacle { address, problem: self }
    }
}

impl From<Obstacle> for Refusal {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacles(vec![obstacle])
    }
}

impl From<object::Error> for Refusal {
    fn from(error: object::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

fn summarize(obstacles: &[Obstacle]) -> String {
    match obstacles {
        [] => String::new(),
        [only] => only.to_string(),
        [first, rest @ ..] => format!("{first} (and {} more)", rest.len()),
    }
}
