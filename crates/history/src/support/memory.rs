//! Allocation that fails with an error of the kind `OutOfMemory`, instead of aborting the process.
//! Use it for every collection that can grow large.

use std::hash::Hash;
use std::io;
use std::ops::AddAssign;

use foldhash::{HashMap, HashSet};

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

pub fn try_collect_set<T: Hash + Eq>(items: impl IntoIterator<Item = T>) -> io::Result<HashSet<T>> {
    let (mut set, items) = (HashSet::default(), items.into_iter());
    set.try_reserve(items.size_hint().0)?;
    for item in items {
        set.try_reserve(1)?;
        set.insert(item);
    }
    Ok(set)
}

/// Adds `amount` to the sum of `key`.
#[inline]
pub fn try_add<K: Hash + Eq, V: AddAssign>(sums: &mut HashMap<K, V>, key: K, amount: V) -> io::Result<()> {
    match sums.get_mut(&key) {
        Some(sum) => *sum += amount,
        None => sums.try_reserve(1).map(|()| _ = sums.insert(key, amount))?,
    }
    Ok(())
}

pub fn is_shortage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
}
