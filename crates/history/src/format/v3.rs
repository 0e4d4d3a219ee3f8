//! Version 3 of history's periods. It is version 2 with this [`Subject`]. Once it is released, no type here ever
//! changes.

use serde::{Deserialize, Serialize};

use super::envelope::Format;
use super::v2;

pub struct Record;

impl Format for Record {
    const KIND: &[u8; 8] = b"WAITHIST";
    const VERSION: u32 = 3;
}

#[derive(Serialize, Deserialize)]
pub struct Subject {
    pub rest: v2::Subject,
    pub caller: u32,
}
