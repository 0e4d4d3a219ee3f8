//! Groups a window's rows by one dimension, with the current role's privileges.

use std::rc::Rc;

use foldhash::HashMap;
use waitaccum_history::{Dimension, Filter, Reader, Slice, Window, later_ids};

use super::window::scan;
use crate::pg::encoding;
use crate::pg::settings::history_directory;
use crate::sql::support::errors::{check_interrupts, or_out_of_memory};
use crate::sql::support::viewer::Viewer;

pub struct Slicer {
    viewer: Viewer,
    later_ids: Option<HashMap<u64, u64>>,
}

impl Slicer {
    pub fn new() -> Self {
        Self { viewer: Viewer::current(), later_ids: None }
    }

    pub fn slice(&mut self, window: Window, by: Dimension, filter: Filter) -> Slice {
        let mut slice = Slice::new(by, filter);
        or_out_of_memory(scan(window, |segment| slice.add(segment, self)));
        slice
    }
}

impl Reader for Slicer {
    fn sees(&mut self, userid: u32) -> bool {
        check_interrupts();
        self.viewer.sees(userid)
    }

    fn decode(&mut self, encoding: u8, bytes: &[u8]) -> Rc<str> {
        encoding::decode_name(bytes, encoding.into()).into()
    }

    fn later_id(&mut self, pending: u64) -> Option<u64> {
        self.later_ids
            .get_or_insert_with(|| or_out_of_memory(later_ids(&history_directory())))
            .get(&pending)
            .copied()
    }
}
