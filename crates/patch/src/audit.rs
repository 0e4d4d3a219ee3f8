//! Proves from a handler's machine code which registers it can change.
//!
//! Stubs save exactly those. The proof is made in the running process, so it holds for
//! whichever compiler built the handler and whichever kernel supplied the vDSO.

use std::collections::HashSet;

use crate::instruction::Flow;
use crate::machine::Effects;
use crate::value::Registers;

/// The parts of a process that an audit may read.
pub(crate) trait Memory {
    /// The code from `address` on; empty if there is none.
    fn code(&self, address: u64) -> &[u8];
    /// The function pointer at `address`, which never changes again.
    fn pointer(&self, address: u64) -> Option<u64>;
}

/// A handler longer than this has wandered off into a library.
const INSTRUCTION_LIMIT: usize = 5_000;

/// The general registers that the function at `entry` and its callees may change, or
/// `None` if they might touch any other register, `errno`, or code that cannot be found.
pub(crate) fn audit<I: Effects>(memory: &impl Memory, entry: u64) -> Option<Registers> {
    let mut written = Registers::NONE;
    let mut visited = HashSet::new();
    let mut pending = vec![entry];
    while let Some(address) = pending.pop() {
        if !visited.insert(address) {
            continue;
        }
        let instruction = I::decode(memory.code(address), address).next()?;
        if !instruction.is_valid() || instruction.is_exotic() || visited.len() > INSTRUCTION_LIMIT {
            return None;
        }
        written |= instruction.written();
        let next = address + instruction.length();
        let indirect_target = || memory.pointer(instruction.target_cell()?);
        match instruction.flow() {
            Flow::Next => pending.push(next),
            Flow::Jump(target) => pending.push(target),
            Flow::Branch(target) | Flow::Call(Some(target)) => pending.extend([target, next]),
            Flow::Call(None) => pending.extend([indirect_target()?, next]),
            Flow::IndirectJump => pending.push(indirect_target()?),
            Flow::Stop => {}
        }
    }
    Some(written)
}

#[cfg(test)]
mod tests {
    use iced_x86::Register;

    use super::*;
    use crate::value::Place;
    use crate::{aarch64, x86_64};

    struct Flat<'a>(&'a [u8]);

    impl Memory for Flat<'_> {
        fn code(&self, address: u64) -> &[u8] {
            self.0.get(address as usize..).unwrap_or(&[])
        }

        fn pointer(&self, _: u64) -> Option<u64> {
            None
        }
    }

    #[test]
    fn both_arms_of_a_branch_and_callees_count() {
        // je 5; inc ecx; ret; 5: call 11; ret; 11: rdtsc; ret
        let code = &[0x74, 3, 0xff, 0xc1, 0xc3, 0xe8, 1, 0, 0, 0, 0xc3, 0x0f, 0x31, 0xc3];
        let written = audit::<x86_64::Instruction>(&Flat(code), 0).unwrap();
        for register in [Register::RAX, Register::RCX, Register::RDX] {
            assert!(written.holds(Place::Register(register)), "{register:?}");
        }
        assert!(!written.holds(Place::Register(Register::RSI)));
    }

    #[test]
    fn anything_beyond_general_registers_fails_the_proof() {
        let cases: [(&str, &[u8]); 7] = [
            ("xorps xmm0, xmm0", &[0x0f, 0x57, 0xc0, 0xc3]),
            ("vzeroupper", &[0xc5, 0xf8, 0x77, 0xc3]),
            ("fld1", &[0xd9, 0xe8, 0xc3]),
            ("std", &[0xfd, 0xc3]),
            ("mov fs:[rax], ecx", &[0x64, 0x89, 0x08, 0xc3]),
            ("call rax", &[0xff, 0xd0, 0xc3]),
            ("running off the end", &[0x90]),
        ];
        for (name, code) in cases {
            assert_eq!(audit::<x86_64::Instruction>(&Flat(code), 0), None, "{name}");
        }
    }

    #[test]
    fn on_aarch64_only_general_registers_and_the_counter_pass() {
        let audit = |word: u32| {
            audit::<aarch64::Instruction>(&Flat([word, 0xd65f_03c0].map(u32::to_le_bytes).as_flattened()), 0)
        };
        let cases = [
            ("mrs x9, cntvct_el0", 0xd53b_e049, Some(1 << 9)),
            ("ldp x2, x3, [x4], #16", 0xa8c1_0c82, Some(0b11100)),
            ("str x2, [x3]", 0xf900_0062, Some(0)),
            ("ccmp x2, x3, #0, eq", 0xfa43_0040, Some(0)),
            ("mrs x9, tpidr_el0", 0xd53b_d049, None),
            ("ldr q0, [x0]", 0x3dc0_0000, None),
            ("fmov d0, x0", 0x9e67_0000, None),
            ("ptrue p0.b", 0x2518_e3e0, None),
            ("blr x8", 0xd63f_0100, None),
        ];
        for (name, word, written) in cases {
            assert_eq!(audit(word), written.map(Registers), "{name}");
        }
    }
}
