//! A hash index with chaining, over a small array. Only the slot's writer uses it. The index 0 ends every chain.

use crate::sync::{Array, AtomicU8, Own, Relaxed, cold_path, sized};

/// There are at least as many chains as handles, so an index by handle has no collisions.
const HEADS: usize = sized(256, 4);

#[derive(Default)]
#[repr(C)]
pub(super) struct HashIndex<const N: usize> {
    heads: Array<AtomicU8, HEADS>,
    next: Array<AtomicU8, N>,
}

impl<const N: usize> HashIndex<N> {
    /// Gives an index below `N`. The index 0 is tried too, which saves a comparison on the way to any other.
    #[inline(always)]
    pub fn find(&self, hash: u8, is_wanted: impl Fn(usize) -> bool) -> Option<usize> {
        let checked = |link: &AtomicU8| {
            let index = usize::from(link.own());
            // SAFETY: chains hold only 0 and what `link` has used as an index into `next`.
            unsafe { std::hint::assert_unchecked(index < N) };
            index
        };
        let mut index = checked(self.head(hash));
        if is_wanted(index) {
            return Some(index);
        }
        cold_path();
        while index != 0 {
            index = checked(&self.next[index]);
            if is_wanted(index) {
                return Some(index);
            }
        }
        None
    }

    /// The chain for `hash`. The caller may unlink the index that it was just given.
    pub fn all(&self, hash: u8) -> impl Iterator<Item = usize> {
        let linked = |link: &AtomicU8| Some(usize::from(link.own())).filter(|&index| index != 0);
        std::iter::successors(linked(self.head(hash)), move |&index| linked(&self.next[index])).take(N)
    }

    pub fn link(&self, hash: u8, index: usize) {
        self.next[index].store(self.head(hash).load(Relaxed), Relaxed);
        self.head(hash).store(index as u8, Relaxed);
    }

    /// Does nothing if `index` is not in the chain.
    pub fn unlink(&self, hash: u8, index: usize) {
        let mut link = self.head(hash);
        while let linked @ 1.. = usize::from(link.load(Relaxed)) {
            if linked == index {
                return link.store(self.next[index].load(Relaxed), Relaxed);
            }
            link = &self.next[linked];
        }
    }

    pub fn clear(&self) {
        self.heads.iter().for_each(|head| head.store(0, Relaxed));
    }

    #[inline(always)]
    fn head(&self, hash: u8) -> &AtomicU8 {
        &self.heads[usize::from(hash) % HEADS]
    }
}
