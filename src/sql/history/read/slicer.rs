//! Groups a window's rows by one dimension, with the current role's privileges.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;
use waitaccum_history::{Dimension, Filter, Reader, Slice, TextKey, Texts, Window, later_ids};

use super::window::scan;
use crate::pg::encoding;
use crate::pg::settings::history_directory;
use crate::sql::support::errors::{check_interrupts, or_out_of_memory};
use crate::sql::support::viewer::Viewer;

/// It reads the journal of texts only if a row needs that.
pub struct Slicer {
    viewer: RefCell<Viewer>,
    later_ids: OnceCell<HashMap<u64, u64>>,
    queries: OnceCell<Texts>,
}

impl Slicer {
    pub fn new() -> Self {
        Self { viewer: RefCell::new(Viewer::current()), later_ids: OnceCell::new(), queries: OnceCell::new() }
    }

    pub fn slice(&self, window: Window, by: Dimension, filter: Filter) -> Slice {
        let mut slice = Slice::new(by, filter);
        or_out_of_memory(scan(window, |segment| slice.add(segment, self)));
        slice
    }
}

impl Reader for Slicer {
    fn sees(&self, userid: u32) -> bool {
        check_interrupts();
        self.viewer.borrow_mut().sees(userid)
    }

    fn decode(&self, encoding: u8, bytes: &[u8]) -> Rc<str> {
        check_interrupts();
        encoding::decode_name(bytes, encoding.into()).into()
    }

    fn later_id(&self, pending: u64) -> Option<u64> {
        self.later_ids
            .get_or_init(|| or_out_of_memory(later_ids(&history_directory())))
            .get(&pending)
            .copied()
    }

    fn query_of(&self, text: TextKey) -> Option<u64> {
        let may_see = |author| self.viewer.borrow_mut().sees_author(author);
        let read = || or_out_of_memory(Texts::read_keys(&history_directory(), may_see));
        self.queries.get_or_init(read).query_of(text)
    }
}
