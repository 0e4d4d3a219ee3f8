//! Work that must leave no trace in the calling process.
//!
//! A server process must never be pinned to a core. One that has ever had a second thread pays
//! for locking in libc for good, and one with a churned heap in every later `malloc`, as do its children.

use std::io::{self, Read, Write};
use std::panic::{self, AssertUnwindSafe};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Runs `work` in a child, at the same addresses. It is an error if that panics or crashes.
pub fn in_helper_process<T: Serialize + DeserializeOwned>(work: impl FnOnce() -> T) -> io::Result<T> {
    let (mut reader, mut writer) = io::pipe()?;
    let mut bytes = Vec::new();
    // SAFETY: the child runs only `work`, and leaves without running exit handlers.
    unsafe {
        match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                let answer = panic::catch_unwind(AssertUnwindSafe(|| postcard::to_stdvec(&Some(work()))));
                libc::_exit(i32::from(
                    answer.ok().and_then(Result::ok).is_none_or(|bytes| writer.write_all(&bytes).is_err()),
                ))
            }
            child => {
                drop(writer);
                let read = reader.read_to_end(&mut bytes);
                drop(reader);
                libc::waitpid(child, std::ptr::null_mut(), 0);
                read?;
            }
        }
    }
    postcard::from_bytes::<Option<T>>(&bytes)
        .ok()
        .flatten()
        .ok_or_else(|| io::Error::other("its process gave no answer"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_comes_back_and_nothing_else_does() {
        let mut touched = false;
        let work = || {
            touched = true;
            vec![7_u8; 200_000]
        };
        assert_eq!((in_helper_process(work).unwrap().len(), touched), (200_000, false));
        // SAFETY: it ends only the child.
        assert!(in_helper_process(|| unsafe { libc::raise(libc::SIGKILL) }).is_err());
    }
}
