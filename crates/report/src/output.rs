//! A long text that is all ASCII, so that it reads the same in any encoding. A lack of memory is an error.

use std::io::{self, Write};

use maud::Markup;
use serde::{Serialize, Serializer as _};
use serde_json::ser::{Formatter, Serializer};

#[derive(Default)]
pub struct Output(pub Vec<u8>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_reserve(bytes.len())?;
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output {
    pub fn markup(&mut self, markup: Markup) -> io::Result<()> {
        markup.0.chars().try_for_each(|character| match character.is_ascii() {
            true => self.write_all(&[character as u8]),
            false => write!(self, "&#{};", u32::from(character)),
        })
    }

    /// It cannot end the element of a page, or the literal of SQL, that holds it.
    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        Ok(value.serialize(&mut Serializer::with_formatter(self, Harmless))?)
    }

    /// Holds only one item at a time.
    pub fn list(&mut self, items: impl Iterator<Item = impl Serialize>) -> io::Result<()> {
        Ok(Serializer::with_formatter(self, Harmless).collect_seq(items)?)
    }
}

/// The same for a short one.
pub fn ascii_json(value: &impl Serialize) -> String {
    let mut ascii = Vec::new();
    value
        .serialize(&mut Serializer::with_formatter(&mut ascii, Harmless))
        .expect("plain data always encodes");
    String::from_utf8_lossy(&ascii).into_owned()
}

struct Harmless;

impl Formatter for Harmless {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, writer: &mut W, text: &str) -> io::Result<()> {
        text.chars().try_for_each(|character| match character {
            '<' | '\'' | '\u{7f}'.. => character
                .encode_utf16(&mut [0; 2])
                .iter()
                .try_for_each(|unit| write!(writer, "\\u{unit:04x}")),
            _ => writer.write_all(&[character as u8]),
        })
    }
}
