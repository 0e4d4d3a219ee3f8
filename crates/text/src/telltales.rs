//! Words that betray a secret. They are sought in the raw text, whatever its quotes, so that they are also
//! found in a function's body, in SQL that a string holds, and in comments.

use memchr::memchr2_iter;

use crate::tokens::{EXAMINED_BYTES, after, is_space, skip};

/// Longer than any word that is looked for.
const WORD_BYTES: usize = 16;

/// Whether `text` may hold a password, a connection string, a key or a shell command. One that is too long
/// to examine may.
pub fn may_hold_secret(text: &[u8]) -> bool {
    if text.len() > EXAMINED_BYTES || names_password(text) {
        return true;
    }
    let mut seen = Seen::default();
    words(text).any(|word| seen.is_completed_by(&word))
}

pub fn names_password(text: &[u8]) -> bool {
    memchr2_iter(b'p', b'P', text).any(|at| {
        [b"password".as_slice(), b"passwd", b"passphrase"]
            .iter()
            .any(|word| text.get(at..at + word.len()).is_some_and(|found| found.eq_ignore_ascii_case(word)))
    })
}

/// For the name of a setting or an option.
pub fn names_secret(name: &[u8]) -> bool {
    names_password(name) || words(name).any(|word| word.names_key() || word.is_telltale())
}

/// A run of ASCII letters and digits, so `pgp_sym_encrypt` is three.
struct Word<'a> {
    lower_case: [u8; WORD_BYTES],
    length: usize,
    before: &'a [u8],
    after: &'a [u8],
}

fn words(text: &[u8]) -> impl Iterator<Item = Word<'_>> {
    let mut position = 0;
    core::iter::from_fn(move || {
        let start = skip(text, position, |byte| !byte.is_ascii_alphanumeric());
        let (before, rest) = text.split_at_checked(start).filter(|(_, rest)| !rest.is_empty())?;
        let is_escape = before.ends_with(b"\\") && matches!(rest, [b'n' | b'r' | b't' | b'f', ..]);
        position = if is_escape { start + 1 } else { skip(text, start, |byte| byte.is_ascii_alphanumeric()) };
        let (mut lower_case, length) = ([0; WORD_BYTES], position - start);
        for (place, byte) in lower_case.iter_mut().zip(rest).take(length) {
            *place = byte.to_ascii_lowercase();
        }
        Some(Word { lower_case, length, before, after: after(text, position) })
    })
}

impl Word<'_> {
    fn text(&self) -> &[u8] {
        self.lower_case.get(..self.length).unwrap_or_default()
    }

    fn is_telltale(&self) -> bool {
        let next = || after(self.after, skip(self.after, 0, is_space));
        match self.text() {
            b"crypt" | b"encrypt" | b"decrypt" | b"hmac" | b"pgp" | b"dblink" | b"conninfo" => true,
            b"dbname" | b"hostaddr" | b"sslmode" | b"pwd" => next().starts_with(b"="),
            // With a space or a quote, it is likelier a condition on a column.
            b"host" => {
                matches!(self.after, [b'=', value, ..] if value.is_ascii_alphanumeric() || *value == b'/')
            }
            b"secret" => next().starts_with(b"("),
            b"archive" | b"cleanup" | b"restore" | b"end" => {
                self.after.get(..8).is_some_and(|suffix| suffix.eq_ignore_ascii_case(b"_command"))
            }
            // Only credentials, a query or a fragment make a web address suspect.
            b"http" | b"https" => self.after.strip_prefix(b"://").is_some_and(|address| {
                let end = skip(address, 0, |byte| !is_space(byte) && !b"':@?#".contains(&byte));
                matches!(address.get(end), Some(b':' | b'@' | b'?' | b'#'))
            }),
            // As in `AccountKey=`. Alone, the word is likelier a column.
            [_, .., b'k', b'e', b'y'] if self.after.starts_with(b"=") => true,
            // `user:secret@tcp(` and `user/secret@//`.
            b"tcp" | b"unix" => self.before.ends_with(b"@") && self.after.starts_with(b"("),
            _ => self.after.starts_with(b"://") || self.before.ends_with(b"@//"),
        }
    }

    fn names_key(&self) -> bool {
        let has = |part: &[u8]| self.text().windows(part.len()).any(|found| found == part);
        matches!(self.text(), b"pass" | b"pwd" | b"credentials")
            || has(b"key")
            || has(b"secret")
            || has(b"token")
    }
}

/// The first halves of telltales whose words are harmless alone. Anything may come between the halves.
#[derive(Default)]
struct Seen {
    copy: bool,
    subscription: bool,
    foreign_object: bool,
    role: bool,
    set: bool,
    /// Of the name that is being read.
    has_dot: bool,
    has_key: bool,
}

impl Seen {
    fn is_completed_by(&mut self, word: &Word) -> bool {
        let is_key_setting = self.follow_setting(word);
        match word.text() {
            b"copy" => self.copy = true,
            b"subscription" => self.subscription = true,
            b"server" | b"mapping" | b"foreign" => self.foreign_object = true,
            b"user" | b"role" => self.role = true,
            b"program" if self.copy => return true,
            b"connection" if self.subscription => return true,
            b"options" if self.foreign_object => return true,
            b"identified" if self.role => return true,
            _ => {}
        }
        is_key_setting || word.is_telltale()
    }

    /// Whether `word` makes `SET app.jwt_secret =` or `set_config('app.key',`. An UPDATE's `SET` has no dots.
    fn follow_setting(&mut self, word: &Word) -> bool {
        let after_dot = matches!(word.before, [.., b'.'] | [.., b'.', b'"']);
        let goes_on = after_dot || word.before.ends_with(b"_");
        self.has_dot = after_dot || goes_on && self.has_dot;
        self.has_key = word.names_key() || goes_on && self.has_key;
        self.set = match word.text() {
            b"set" => true,
            b"where" | b"from" => false,
            _ => self.set,
        };
        self.set && self.has_dot && self.has_key
    }
}
