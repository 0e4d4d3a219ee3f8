//! Serializes single values with postcard.

use std::io;

use serde::Serialize;

pub fn put(bytes: &mut Vec<u8>, item: &impl Serialize) -> io::Result<()> {
    encoded(item, |encoding| Ok(bytes.try_reserve(encoding.len()).map(|()| bytes.extend(encoding))?))
}

/// Most items fit on the stack.
pub fn encoded<R>(item: &impl Serialize, receive: impl FnOnce(&[u8]) -> R) -> R {
    match postcard::to_slice(item, &mut [0; 64]) {
        Ok(encoding) => receive(encoding),
        Err(_) => receive(&postcard::to_stdvec(item).expect("plain data always encodes")),
    }
}
