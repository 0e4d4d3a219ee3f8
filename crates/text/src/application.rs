//! An application's name without the address that pgbouncer's `application_name_add_host` appends to it.

use crate::tokens::after;

/// The server cuts a name to this length.
const LONGEST_NAME: usize = 63;
const DASH: &[u8] = b" - ";

/// `shop` for `shop - 192.0.2.7:51234`, `shop - [2001:db8::7]:51234`, `shop - unix(4711@host):6432` and
/// `shop - unix:6432`. A name of the greatest length may end anywhere in the address. The result is the start of `name`.
pub fn without_client_address(name: &[u8]) -> &[u8] {
    let mut name = name.get(..LONGEST_NAME).unwrap_or(name);
    // Each of several poolers in a row adds an address.
    while let Some(shorter) = without_last_address(name) {
        name = shorter;
    }
    name
}

fn without_last_address(name: &[u8]) -> Option<&[u8]> {
    let may_be_cut = name.len() == LONGEST_NAME;
    if !may_be_cut && !name.last()?.is_ascii_digit() {
        return None;
    }
    if let Some(start) =
        name.strip_suffix(b" -").or(name.strip_suffix(b" ").filter(|start| !start.ends_with(b" -")))
    {
        return Some(start);
    }
    let (start, suffix) = name.split_at(name.windows(DASH.len()).rposition(|part| part == DASH)?);
    let is_address = |form: &&[u8]| has_form(after(suffix, DASH.len()), form, may_be_cut);
    FORMS.iter().any(is_address).then_some(start)
}

/// `9` stands for digits, `6` for an IPv6 address, and `H` for a host's name.
const FORMS: [&[u8]; 4] = [b"9.9.9.9:9", b"[6]:9", b"unix(9@H):9", b"unix:9"];

fn has_form(mut text: &[u8], form: &[u8], may_be_cut: bool) -> bool {
    for &part in form {
        if text.is_empty() {
            return may_be_cut;
        }
        let bytes = text.iter();
        let length = match part {
            b'9' => bytes.take_while(|byte| byte.is_ascii_digit()).count(),
            b'6' => bytes.take_while(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte)).count(),
            b'H' => bytes.take_while(|byte| !b") ".contains(byte)).count(),
            _ => usize::from(text.starts_with(&[part])),
        };
        if length == 0 {
            return false;
        }
        text = after(text, length);
    }
    text.is_empty()
}
