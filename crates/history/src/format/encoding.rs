//! Serializes and deserializes single values with postcard.

use std::io;

use serde::{Deserialize, Serialize};

use super::envelope::Unusable;
use super::v1::Additions;

/// Appends the encoding of `item` to `bytes`.
pub fn put(bytes: &mut Vec<u8>, item: &impl Serialize) -> io::Result<()> {
    encoded(item, |encoding| Ok(bytes.try_reserve(encoding.len()).map(|()| bytes.extend(encoding))?))
}

/// Passes the encoding of `item` to `receive`. Items of up to 160 bytes need no allocation.
pub fn encoded<R>(item: &impl Serialize, receive: impl FnOnce(&[u8]) -> R) -> R {
    match postcard::to_slice(item, &mut [0; 160]) {
        Ok(encoding) => receive(encoding),
        Err(_) => receive(&postcard::to_stdvec(item).expect("plain data always encodes")),
    }
}

/// Decodes the value that `rest` begins with, and advances past it.
pub fn take<'a, T: Deserialize<'a>>(rest: &mut &'a [u8]) -> Result<T, Unusable> {
    let value;
    (value, *rest) = postcard::take_from_bytes(rest).map_err(|_| Unusable::Damaged)?;
    Ok(value)
}

/// Reads a record's additions to a list that has `known` items, and passes those that are new to `add`. Returns the
/// list's length as of that record.
pub fn take_additions<'a, T: Deserialize<'a>>(
    rest: &mut &'a [u8],
    known: usize,
    mut add: impl FnMut(T) -> io::Result<()>,
) -> io::Result<usize> {
    let Additions { from, count } = take(rest)?;
    let repeated = known.checked_sub(from).ok_or(Unusable::Damaged)?;
    for position in 0..count {
        let item = take(rest)?;
        if position >= repeated {
            add(item)?;
        }
    }
    Ok(from + count)
}
