//! The server's lists.

use pgrx::pg_sys::List;

/// # Safety
///
/// `list` must be null, or a list of pointers to valid `T` that stays unchanged while the result is used.
#[inline(always)]
pub unsafe fn items<'a, T: 'a>(list: *const List) -> impl Iterator<Item = &'a T> {
    // SAFETY: the caller's promise.
    unsafe {
        let cells = list
            .as_ref()
            .map_or(&[][..], |list| std::slice::from_raw_parts(list.elements, list.length as usize));
        cells.iter().map(|cell| &*cell.ptr_value.cast::<T>())
    }
}
