//! Serializes single values with postcard.

use std::io;

use serde::Serialize;

/// Appends the encoding of `item` to `bytes`.
pub fn put(bytes: &mut Vec<u8>, item: &impl Serialize) -> io::Result<()> {
    encoded(item, |encoding| Ok(bytes.try_reserve(encoding.len()).map(|()| bytes.extend(encoding))?))
}

/// Passes the encoding of `item` to `receive`. Items of up to 64 bytes need no allocation.
pub fn encoded<R>(item: &impl Serialize, receive: impl FnOnce(&[u8]) -> R) -> R {
    match postcard::to_slice(item, &mut [0; 64]) {
        Ok(encoding) => receive(encoding),
        Err(_) => receive(&postcard::to_stdvec(item).expect("plain data always encodes")),
    }
}
