//! A number that stands for a short text, such as a type of process.

/// The low bits of a label are its position in the table of labels. The rest count how often that position was reused.
pub(crate) const LABEL_INDEX_BITS: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label(pub u32);

impl Label {
    /// What interning gives once the table is full. It has no text.
    pub const NONE: Self = Self(0);
    /// The generic `background worker`, which takes over the totals of a label whose position was reused.
    pub const GENERIC: Self = Self((1 << LABEL_INDEX_BITS) - 1);
    /// Fixed, so that a new connection need not search.
    pub const CLIENT: Self = Self(Self::GENERIC.0 - 1);
}
