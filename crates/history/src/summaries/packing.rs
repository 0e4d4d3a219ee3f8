//! Encodes a summary's rows. This is part of format version 3.
//!
//! Rows may be in any order, and are smallest if sorted by key. Each begins with a byte that has a bit for each of the first seven columns in which it differs
//! from the row before, and the bit [`IS_WHOLE`]. Then come varints: the signed difference in each such column, the
//! activity's number, one more than the calls, and the time. So a value of which the greatest is kept has 0 there.

use std::io;

use waitaccum_ledger::Amount;

use crate::format::encoding::put;
use crate::model::key::{Column, Key};

const DELTA_CODED: usize = Column::ALL.len() - 1;
const IS_WHOLE: u8 = 1 << DELTA_CODED;

#[derive(Clone, Copy)]
pub struct StoredRow {
    pub key: Key,
    pub amount: Amount,
    /// No part of the row's group is in the summary's remainder.
    pub is_whole: bool,
}

/// Puts rows in the order in which they take the least room.
pub fn sort(rows: &mut [StoredRow]) {
    // One number compares fastest. Where large numbers overlap in it, the order is only less compact.
    rows.sort_unstable_by_key(|row| row.key.0.iter().fold(0, |all, &number| all << 16 ^ u128::from(number)));
}

pub fn pack(rows: Vec<StoredRow>) -> io::Result<Vec<u8>> {
    let (mut bytes, mut previous) = (Vec::new(), Key::default());
    for StoredRow { key, amount, is_whole } in rows {
        let changed = || (0..DELTA_CODED).filter(|&column| key.0[column] != previous.0[column]);
        put(
            &mut bytes,
            &changed().fold(if is_whole { IS_WHOLE } else { 0 }, |flags, column| flags | 1 << column),
        )?;
        for column in changed() {
            put(&mut bytes, &(key.0[column].wrapping_sub(previous.0[column]) as i32))?;
        }
        put(&mut bytes, &(key[Column::Activity], amount.calls.wrapping_add(1), amount.time))?;
        previous = key;
    }
    Ok(bytes)
}

/// About what a row takes, without the columns in which it differs from the row before.
pub fn row_bytes(amount: Amount) -> u64 {
    let varint = |number: u64| u64::from(number.max(1).ilog2() / 7 + 1);
    2 + varint(amount.calls.wrapping_add(1)) + varint(amount.time)
}

/// `counts` has the number of items in each column. The rows end at the first that refers to any other.
#[inline]
pub fn unpack(mut bytes: &[u8], counts: Key) -> impl Iterator<Item = StoredRow> {
    let mut key = Key::default();
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let flags = *bytes.split_off_first()?;
            // The compiler unrolls this, and keeps the key in registers.
            if flags % IS_WHOLE != 0 {
                for column in 0..DELTA_CODED {
                    if flags >> column & 1 != 0 {
                        let step = take_varint(&mut bytes)? as u32;
                        let number = key.0[column].wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
                        key.0[column] = Some(number).filter(|&number| number <= counts.0[column])?;
                    }
                }
            }
            let activity = take_varint(&mut bytes)? as u32;
            key[Column::Activity] = (1..=counts[Column::Activity]).contains(&activity).then_some(activity)?;
            let amount =
                Amount { calls: take_varint(&mut bytes)?.wrapping_sub(1), time: take_varint(&mut bytes)? };
            Some(StoredRow { key, amount, is_whole: flags & IS_WHOLE != 0 })
        },
    )
}

/// Reading history spends much of its time here, and nearly all numbers have three bytes at most.
#[inline(always)]
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let number;
    (number, *bytes) = match **bytes {
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(high) << 7 | u64::from(low & 0x7f), rest),
        [low, middle, high @ ..0x80, ref rest @ ..] => {
            (u64::from(high) << 14 | u64::from(middle & 0x7f) << 7 | u64::from(low & 0x7f), rest)
        }
        _ => postcard::take_from_bytes(bytes).ok()?,
    };
    Some(number)
}
