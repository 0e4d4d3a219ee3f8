//! Statics for a process that has one thread.

use std::ops::Deref;

/// State that belongs to one server process. A child starts with a copy of its parent's.
pub struct Local<T>(pub T);

// SAFETY: PostgreSQL runs its own code, and so ours, on one thread of each process.
unsafe impl<T> Sync for Local<T> {}

impl<T> Deref for Local<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}
