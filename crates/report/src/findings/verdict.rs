//! What a rule concludes.

use std::ops::Range;

use crate::document::Kind;

pub struct Verdict {
    pub kind: Kind,
    /// Follows the time span and a colon.
    pub text: String,
    /// The same in a finding that repeats another.
    pub culprit: String,
    /// The function that shows more, and its arguments after the window.
    pub function: (&'static str, String),
    /// For a `WHERE` clause on that function.
    pub condition: Option<&'static str>,
    /// If it is known more exactly than by periods.
    pub time: Option<Range<i64>>,
}

impl Verdict {
    pub fn new(kind: Kind, text: String, culprit: impl ToString, arguments: String) -> Self {
        Self {
            kind,
            text,
            culprit: culprit.to_string(),
            function: ("pg_waitaccum_top", arguments),
            condition: None,
            time: None,
        }
    }
}
