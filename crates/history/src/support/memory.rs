//! Allocation that fails with an error of the kind `OutOfMemory`, instead of aborting the process.
//! Use it for every collection that can grow large.

use std::io;

pub fn try_push<T>(list: &mut Vec<T>, item: T) -> io::Result<()> {
    list.try_reserve(1)?;
    list.push(item);
    Ok(())
}

pub fn try_collect<T>(items: impl IntoIterator<Item = T>) -> io::Result<Vec<T>> {
    let (mut list, mut items) = (Vec::new(), items.into_iter());
    list.try_reserve_exact(items.size_hint().0)?;
    items.try_for_each(|item| try_push(&mut list, item))?;
    Ok(list)
}

pub fn is_shortage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
}
