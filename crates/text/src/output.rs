//! A caller's buffer, filled with whole pieces until one does not fit.

use core::fmt::{self, Write};

use crate::tokens::continues_word;

pub struct Output<'a> {
    buffer: &'a mut [u8],
    length: usize,
    pub is_full: bool,
    owes_space: bool,
    is_after_placeholder: bool,
}

impl<'a> Output<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0, is_full: false, owes_space: false, is_after_placeholder: false }
    }

    /// One space, unless this is either end of the text.
    pub fn separate(&mut self) {
        self.owes_space = self.length > 0;
    }

    pub fn push(&mut self, piece: &[u8]) {
        let would_merge = self.is_after_placeholder && piece.first().copied().is_some_and(continues_word);
        let start = self.length + usize::from(self.owes_space || would_merge);
        match self.buffer.get_mut(self.length..start + piece.len()).filter(|_| !self.is_full) {
            Some(place) => {
                let bytes = core::iter::repeat_n(&b' ', start - self.length).chain(piece);
                place.iter_mut().zip(bytes).for_each(|(place, byte)| *place = *byte);
                self.length = start + piece.len();
            }
            None => self.is_full = true,
        }
        (self.owes_space, self.is_after_placeholder) = (false, false);
    }

    /// `$number`, kept apart from the words around it.
    pub fn push_placeholder(&mut self, number: u64) {
        let last = self.length.checked_sub(1).and_then(|last| self.buffer.get(last));
        self.owes_space |= last.copied().is_some_and(continues_word);
        let mut digits = [0; 21];
        let mut placeholder = Output::new(&mut digits);
        _ = write!(placeholder, "${number}");
        self.push(placeholder.finish());
        self.is_after_placeholder = true;
    }

    pub fn finish(self) -> &'a [u8] {
        self.buffer.get(..self.length).unwrap_or_default()
    }
}

impl Write for Output<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}
