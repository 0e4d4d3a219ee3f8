//! Whether a piece of this processor's code forms a certain address, as it would to pass a static function on.

/// `code` lies at `base`. Only an exact address is taken, so chance does not make a match.
pub fn mentions(code: &[u8], base: u64, address: u64) -> bool {
    if cfg!(target_arch = "aarch64") {
        on_aarch64(code, base, address)
    } else {
        on_x86_64(code, base, address)
    }
}

/// As a displacement at the end of an instruction, or as a constant.
fn on_x86_64(code: &[u8], base: u64, address: u64) -> bool {
    (base + 4..).zip(code.windows(4)).any(|(end, bytes)| {
        let value = bytes.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
        end.wrapping_add_signed((value as i32).into()) == address || u64::from(value) == address
    })
}

/// By `adr`, or by `adrp` and `add`.
fn on_aarch64(code: &[u8], base: u64, address: u64) -> bool {
    let words = || (base..).step_by(4).zip(code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)));
    let offset = |word: u32| i64::from(((word >> 5 << 2 | word >> 29 & 3) << 11) as i32 >> 11);
    let has_adr = words().any(|(at, word)| {
        word & 0x9f00_0000 == 0x1000_0000 && at.wrapping_add_signed(offset(word)) == address
    });
    let has_page = words().any(|(at, word)| {
        word & 0x9f00_0000 == 0x9000_0000 && (at >> 12).wrapping_add_signed(offset(word)) == address >> 12
    });
    let has_rest = words().any(|(_, word)| {
        word & 0xffc0_0000 == 0x9100_0000 && u64::from(word >> 10 & 0xfff) == address & 0xfff
    });
    has_adr || has_page && has_rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_only_if_it_is_exactly_the_one_formed() {
        // lea rax, [rip - 0xf00]
        let x86_64 = [0x48, 0x8d, 0x05, 0x00, 0xf1, 0xff, 0xff];
        // adrp x0, -0x1000; add x0, x0, #0xaa0
        let aarch64 = [0xf0ff_ffe0_u32, 0x912a_8000].map(u32::to_le_bytes);
        for (address, is_found) in [(0x46_5aa0, true), (0x46_5aa4, false), (0x46_6aa0, false)] {
            assert_eq!(on_x86_64(&x86_64, 0x46_6999, address), is_found);
            assert_eq!(on_aarch64(aarch64.as_flattened(), 0x46_6998, address), is_found);
        }
    }
}
