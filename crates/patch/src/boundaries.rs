//! Tells functions apart in aarch64 code that has no unwind table, which gcc left out before version 8.
//!
//! Taken as one function, such code would seem to lead from every switch to every block of the
//! server. A boundary that is missed only adds such paths, but a false one would hide real ones.

use std::collections::BTreeSet;
use std::ops::Range;

const NOP: u32 = 0xd503_201f;

/// Cuts `code`, which lies at `start`, at each of `candidates` that the code before it cannot run into.
pub(crate) fn split(code: &[u8], start: u64, candidates: &BTreeSet<u64>) -> Vec<Range<u64>> {
    let mut functions = Vec::new();
    let (mut from, mut may_end) = (start, false);
    for (word, address) in words(code, start) {
        if may_end && candidates.contains(&address) {
            functions.push(from..address);
            from = address;
        }
        may_end = may_end_function(word) || may_end && word == NOP;
    }
    functions.push(from..start + code.len() as u64);
    functions
}

/// The target of each `bl`. Constants among the code can look like one, and are left out.
pub(crate) fn callees(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    let is_literal_load = |&(word, _): &(u32, u64)| word & 0x3b00_0000 == 0x1800_0000;
    let constants: BTreeSet<u64> = (words(code, start).filter(is_literal_load))
        .flat_map(|(word, address)| {
            let first = address.wrapping_add_signed(i64::from((word << 8) as i32 >> 13) * 4);
            [0, 4, 8, 12].map(|offset| first.wrapping_add(offset))
        })
        .collect();
    words(code, start)
        .filter(move |(word, address)| word >> 26 == 0b10_0101 && !constants.contains(address))
        .map(|(word, address)| address.wrapping_add_signed(i64::from((word << 6) as i32 >> 6) * 4))
}

/// `b` or `bl`; `br`, `blr` or `ret`; `brk`; or zeros.
fn may_end_function(word: u32) -> bool {
    word >> 26 & 0x1f == 0b101 || word >> 25 == 0b110_1011 || word >> 21 == 0x6a1 || word == 0
}

fn words(code: &[u8], start: u64) -> impl Iterator<Item = (u32, u64)> {
    code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).zip((start..).step_by(4))
}
