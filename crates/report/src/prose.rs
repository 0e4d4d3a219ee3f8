//! Sentences with statements in them, which each format sets apart in its own way.

use serde::{Serialize, Serializer};

use crate::units::printable;

/// Stands before and after a statement. PostgreSQL allows it in no text, so no name can have it.
const MARK: char = '\0';

/// For use within the text of [`Prose::new`].
pub fn statement(text: &str) -> String {
    format!("{MARK}{text}{MARK}")
}

pub fn without_marks(text: &str) -> String {
    text.replace(MARK, "")
}

/// Words and statements in turn, beginning with words. All are printable.
pub struct Prose(Vec<String>);

pub enum Piece<'a> {
    Words(&'a str),
    Statement(&'a str),
}

impl Prose {
    pub fn new(text: &str) -> Self {
        // The brackets keep the spaces at a piece's ends.
        let clean = |piece: &str| printable(&format!("[{piece}]"));
        Self(text.split(MARK).map(clean).map(|piece| piece[1..piece.len() - 1].into()).collect())
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let piece = |(index, text): (usize, _)| {
            if index % 2 == 0 { Piece::Words(text) } else { Piece::Statement(text) }
        };
        self.0.iter().map(String::as_str).enumerate().map(piece)
    }
}

/// With each statement between backticks.
impl Serialize for Prose {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.join("`"))
    }
}
