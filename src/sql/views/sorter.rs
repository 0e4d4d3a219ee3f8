//! Sorts with the server's tuplesort, which spills to disk beyond `work_mem` and can be canceled.

use std::ptr;

use pgrx::pg_sys::{self, Datum, Oid, Tuplesortstate};

use crate::pg::compat;

const BYTEA_LESS: Oid = Oid::from_u32(1957);
const HEADER_BYTES: usize = 4;

/// A record as a `bytea`, which sorts as its words do.
#[repr(C)]
struct Bytea<const N: usize> {
    header: u32,
    words: [[u8; 8]; N],
}

/// Sorts records of `N` words. After an error, the server frees what it holds.
pub struct Sorter<const N: usize>(*mut Tuplesortstate);

impl<const N: usize> Sorter<N> {
    pub fn new() -> Self {
        // SAFETY: the operator is that of the type. The last argument, whose type varies, asks for nothing.
        Self(unsafe {
            let (collation, work_mem) = (pg_sys::InvalidOid, pg_sys::work_mem);
            let options = Default::default();
            pg_sys::tuplesort_begin_datum(
                pg_sys::BYTEAOID,
                BYTEA_LESS,
                collation,
                false,
                work_mem,
                ptr::null_mut(),
                options,
            )
        })
    }

    pub fn push(&mut self, record: [u64; N]) {
        let mut bytea = Bytea { header: 0, words: record.map(u64::to_be_bytes) };
        // SAFETY: the value has the size that its header gives, and the sort copies it.
        unsafe {
            pgrx::set_varsize_4b((&raw mut bytea).cast(), size_of::<Bytea<N>>() as i32);
            pg_sys::tuplesort_putdatum(self.0, Datum::from(&raw const bytea), false);
        }
    }

    pub fn drain(self, mut visit: impl FnMut([u64; N])) {
        // SAFETY: each value is a copy of one that `push` made, and is ours to free.
        unsafe {
            pg_sys::tuplesort_performsort(self.0);
            while let Some(bytea) = compat::next_sorted(self.0) {
                let words = bytea.cast_mut_ptr::<u8>().add(HEADER_BYTES).cast::<[[u8; 8]; N]>().read();
                pg_sys::pfree(bytea.cast_mut_ptr());
                visit(words.map(u64::from_be_bytes));
            }
        }
        self.discard();
    }

    pub fn discard(self) {
        // SAFETY: nothing uses it afterwards.
        unsafe { pg_sys::tuplesort_end(self.0) };
    }
}
