//! A hash index over a small array, for its slot's writer alone. Item 0 ends every chain.

use crate::sync::{Array, AtomicU8, Own, Relaxed, cold_path, sized};

const HEADS: usize = sized(256, 1);

#[derive(Default)]
#[repr(C)]
pub(super) struct Chains<const N: usize> {
    heads: Array<AtomicU8, HEADS>,
    next: Array<AtomicU8, N>,
}

impl<const N: usize> Chains<N> {
    /// Item 0 is tried too, which saves a comparison on the way to any other.
    #[inline(always)]
    pub fn find<'a, T>(&self, hash: u8, items: &'a [T; N], is_wanted: impl Fn(&T) -> bool) -> Option<&'a T> {
        // SAFETY: chains hold only 0 and what `link` has used as an index into as many.
        let item = |index: u8| unsafe { items.get_unchecked(usize::from(index)) };
        let mut index = self.head(hash).own();
        if is_wanted(item(index)) {
            return Some(item(index));
        }
        cold_path();
        while index != 0 {
            index = self.next.get(usize::from(index))?.own();
            if is_wanted(item(index)) {
                return Some(item(index));
            }
        }
        None
    }

    pub fn all(&self, hash: u8) -> impl Iterator<Item = usize> {
        let linked = |link: &AtomicU8| Some(usize::from(link.own())).filter(|&index| index != 0);
        std::iter::successors(linked(self.head(hash)), move |&index| linked(&self.next[index])).take(N)
    }

    pub fn link(&self, hash: u8, index: usize) {
        self.next[index].store(self.head(hash).load(Relaxed), Relaxed);
        self.head(hash).store(index as u8, Relaxed);
    }

    /// Does nothing if it is not there.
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
