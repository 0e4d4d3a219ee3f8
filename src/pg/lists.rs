//! The server's lists.

use pgrx::pg_sys::{List, ListCell};

/// # Safety
///
/// `list` must be null, or a list of pointers to valid `T` that stays unchanged while the result is used.
#[inline(always)]
pub unsafe fn items<'a, T: 'a>(list: *const List) -> impl Iterator<Item = &'a T> {
    // SAFETY: the caller's promise.
    unsafe { pointers::<T>(list).map(|item| &*item) }
}

/// # Safety
///
/// As for [`items`].
#[inline(always)]
pub unsafe fn nth<'a, T: 'a>(list: *const List, index: usize) -> Option<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).get(index).map(|cell| &*cell.ptr_value.cast::<T>()) }
}

/// For a list that can have null items.
///
/// # Safety
///
/// `list` must be null, or a list of pointers that stays unchanged while the result is used.
#[inline(always)]
pub unsafe fn pointers<'a, T: 'a>(list: *const List) -> impl DoubleEndedIterator<Item = *const T> + 'a {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.ptr_value.cast_const().cast()) }
}

#[inline(always)]
unsafe fn cells<'a>(list: *const List) -> &'a [ListCell] {
    // SAFETY: the promise of the public function's caller.
    unsafe {
        list.as_ref().map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize))
    }
}
