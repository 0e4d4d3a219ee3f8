//! Text between encodings. A character that has no equivalent becomes `?`, never an error.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum, pg_enc};

pub const UTF8: i32 = pg_enc::PG_UTF8 as i32;
const SQL_ASCII: i32 = pg_enc::PG_SQL_ASCII as i32;

pub fn decode(bytes: &[u8], encoding: i32) -> String {
    String::from_utf8_lossy(&convert(bytes, encoding, UTF8)).into_owned()
}

/// The same for a name that nothing has checked. Bytes that are no character stay apart, as `\xNN`.
pub fn decode_name(bytes: &[u8], encoding: i32) -> String {
    let mut name = String::new();
    for chunk in convert(bytes, encoding, UTF8).utf8_chunks() {
        name.push_str(&chunk.valid().replace('\0', "\\x00"));
        name.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    name
}

/// The string that a `text` holds.
///
/// # Safety
///
/// `text` must be one.
pub unsafe fn string(text: Datum) -> String {
    // SAFETY: the caller's promise.
    decode(unsafe { CStr::from_ptr(pg_sys::text_to_cstring(text.cast_mut_ptr())) }.to_bytes(), database())
}

/// A `text` for this database, from one of a database with `encoding`.
pub fn foreign_text(bytes: &[u8], encoding: i32) -> Datum {
    if encoding == database() { raw_text(bytes) } else { text(&decode(bytes, encoding)) }
}

pub fn text(text: &str) -> Datum {
    raw_text(&encode(text))
}

pub fn encode(text: &str) -> Vec<u8> {
    convert(text.as_bytes(), UTF8, database())
}

pub fn database() -> i32 {
    // SAFETY: it reads a plain variable.
    unsafe { pg_sys::GetDatabaseEncoding() }
}

fn raw_text(bytes: &[u8]) -> Datum {
    // SAFETY: it copies that many bytes.
    unsafe { pg_sys::cstring_to_text_with_len(bytes.as_ptr().cast(), bytes.len() as i32) }.into()
}

/// SQL_ASCII says nothing of bytes above 127, and is taken for UTF-8.
fn convert(mut rest: &[u8], from: i32, to: i32) -> Vec<u8> {
    if rest.is_ascii() || from == to || from == SQL_ASCII || to == SQL_ASCII {
        return rest.to_vec();
    }
    let (mut converted, mut buffer) = (Vec::new(), vec![0_u8; rest.len() * 4 + 1]);
    // SAFETY: callers are in a transaction. The buffer allows for the most that text can grow,
    // and for the NUL that ends it. A character's first byte gives its length.
    unsafe {
        let function = pg_sys::FindDefaultConversionProc(from, to);
        while let [first, ..] = rest {
            let (source, length) = (rest.as_ptr().cast_mut(), rest.len() as i32);
            let done = match function {
                pg_sys::InvalidOid => 0,
                _ => {
                    let (target, room) = (buffer.as_mut_ptr(), buffer.len() as i32);
                    pg_sys::pg_do_encoding_conversion_buf(
                        function, from, to, source, length, target, room, true,
                    )
                }
            };
            let used = if done > 0 {
                converted.extend(buffer.iter().take_while(|&&byte| byte != 0));
                done
            } else {
                converted.push(if first.is_ascii() { *first } else { b'?' });
                pg_sys::pg_encoding_mblen(from, source.cast())
            };
            rest = rest.get(used as usize..).unwrap_or_default();
        }
    }
    converted
}
