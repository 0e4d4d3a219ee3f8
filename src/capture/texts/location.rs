//! Which part of the client's message is the present statement.

use std::cell::Cell;
use std::ffi::c_char;

use waitaccum_text::{EXAMINED_BYTES, first_statement};

use crate::pg::local::Local;

/// Where a statement lies in its message, in bytes. The end may be past the message's.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub start: usize,
    pub end: usize,
}

impl Bounds {
    pub fn within(self, message: &[u8]) -> &[u8] {
        let text = message.get(self.start..self.end.min(message.len())).unwrap_or(message);
        let separator = text.iter().take_while(|&&byte| byte == b';' || byte.is_ascii_whitespace()).count();
        text[separator..].trim_ascii_end()
    }
}

pub struct Location {
    /// Known only for a statement that has been analysed in the present message.
    pub bounds: Cell<Option<Bounds>>,
    /// Where the last statement that was analysed ends, and where the last that was completed does.
    analysed_end: Cell<usize>,
    completed_end: Cell<usize>,
    /// Whether the last error came from the parser, or may have.
    pub is_unparsed: Cell<bool>,
}

#[unsafe(link_section = ".data.hot")]
pub static LOCATION: Local<Location> = Local(Location {
    bounds: Cell::new(None),
    analysed_end: Cell::new(0),
    completed_end: Cell::new(0),
    is_unparsed: Cell::new(true),
});

impl Location {
    #[inline(always)]
    pub fn locate(&self, location: i32, length: i32) {
        let location = usize::try_from(location).unwrap_or(0);
        let end = if length > 0 { location + length as usize } else { usize::MAX };
        // From 18 on, the location leaves out the comments before a statement.
        self.bounds.set(Some(Bounds { start: self.analysed_end.replace(end).min(location), end }));
    }

    #[inline(always)]
    pub fn complete(&self) {
        self.completed_end.set(self.analysed_end.get());
    }

    #[inline(always)]
    pub fn forget(&self) {
        self.bounds.set(None);
        self.analysed_end.set(0);
        self.completed_end.set(0);
    }

    /// The text of the present statement, even before it has been analysed. It is valid until the message ends.
    pub fn statement(&self) -> Option<&'static [u8]> {
        // SAFETY: it is null or a C string.
        unsafe { text_from(pgrx::pg_sys::debug_query_string, self.completed_end.get(), usize::MAX) }
            .map(first_statement)
    }
}

/// Up to `length` bytes of `text`. Each statement of a long script measures it again, so there is a limit.
///
/// # Safety
///
/// `text` must be null or a C string, for as long as the result is used.
pub unsafe fn text_from(text: *const c_char, start: usize, length: usize) -> Option<&'static [u8]> {
    (!text.is_null() && start <= 4 * EXAMINED_BYTES).then_some(())?;
    // One byte more than is examined shows that it goes on.
    let end = start + length.min(EXAMINED_BYTES + 1);
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(text.cast(), libc::strnlen(text, end)) }.get(start..)
}
