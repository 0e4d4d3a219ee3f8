//! A problem with the files. Readers skip what they cannot read, and return these so that the caller can warn.

use std::io;
use std::path::PathBuf;

use thiserror::Error;

use super::envelope::Unusable;

#[derive(Debug, Error)]
pub enum Trouble {
    #[error("could not read \"{0}\": {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("skipping part of file \"{0}\", because {1}")]
    Unusable(PathBuf, Unusable),
    #[error("skipping some periods, because they were merged with earlier ones while this call was reading")]
    Overtaken,
}
