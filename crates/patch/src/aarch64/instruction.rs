//! Decoding, and what it tells of one instruction.
//!
//! What the pass over all code needs is read straight from the bits, which is many times quicker.

use std::fmt;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder};

use crate::instruction::{self, Flow};
use crate::value::{self, Place, Registers};

/// x0 to x30, [`SP`], and from 32 on d0 to d31, in which gcc parks integers. The zero register is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Register(pub u8);

pub(super) const FRAME: Register = Register(29);
pub(super) const LINK: Register = Register(30);
pub(super) const SP: Register = Register(31);
const NOP: u32 = 0xd503_201f;

impl value::Register for Register {
    /// x0 to x18, x30, and all d but d8 to d15.
    const SCRATCH: Registers = Registers(0xffff_00ff << 32 | 1 << 30 | 0x7_ffff);
    const ARGUMENTS: Registers = Registers(0xff);

    fn alone(self) -> Registers {
        Registers(1 << self.0)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Instruction {
    address: u64,
    pub(super) word: u32,
}

impl Instruction {
    pub(super) fn decoded(&self) -> Option<a64::Instruction> {
        InstDecoder::default().decode(&mut U8Reader::new(&self.word.to_le_bytes())).ok()
    }

    /// SVE, which the decoder does not know.
    pub(super) fn is_scalable(&self) -> bool {
        self.word >> 25 & 0xf == 0b0010
    }

    /// The five bits from `lowest` on.
    pub(super) fn register(&self, lowest: u32) -> Register {
        Register((self.word >> lowest & 31) as u8)
    }

    /// The address that an `adr` or `adrp` makes.
    pub(super) fn made_address(&self) -> Option<u64> {
        let offset = self.signed(5, 19) << 2 | i64::from(self.word >> 29 & 3);
        match self.word & 0x9f00_0000 {
            0x1000_0000 => Some(self.address.wrapping_add_signed(offset)),
            0x9000_0000 => Some((self.address & !0xfff).wrapping_add_signed(offset << 12)),
            _ => None,
        }
    }

    /// The offset of a 64-bit `ldr` or the addend of a 64-bit `add`, either of which completes a page's address.
    pub(super) fn low_bits(&self) -> Option<u64> {
        let immediate = u64::from(self.word >> 10 & 0xfff);
        match self.word & 0xffc0_0000 {
            0xf940_0000 => Some(immediate * 8),
            0x9100_0000 => Some(immediate),
            _ => None,
        }
    }

    /// Spares most instructions their decoding. A register is always in one of four fields.
    pub(super) fn may_name(&self, place: Place<Register>) -> bool {
        let (Place::Register(register) | Place::Stack(register, _)) = place;
        [0, 5, 10, 16].into_iter().any(|lowest| self.register(lowest).0 == register.0 % 32)
    }

    fn signed(&self, lowest: u32, bits: u32) -> i64 {
        i64::from((self.word << (32 - lowest - bits)) as i32 >> (32 - bits))
    }

    fn target(&self, lowest: u32, bits: u32) -> u64 {
        self.address.wrapping_add_signed(self.signed(lowest, bits) * 4)
    }
}

impl instruction::Instruction for Instruction {
    const JUMP_LENGTH: u64 = 4;

    fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Self> {
        (bytes.as_chunks().0.iter().zip((address..).step_by(4)))
            .map(|(word, address)| Self { address, word: u32::from_le_bytes(*word) })
    }

    fn address(&self) -> u64 {
        self.address
    }

    fn length(&self) -> u64 {
        4
    }

    fn flow(&self) -> Flow {
        let is = |mask: u32, bits: u32| self.word & mask == bits;
        match () {
            _ if !is(0x1c00_0000, 0x1400_0000) && self.word >> 16 != 0 => Flow::Next,
            _ if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(self.target(0, 26)),
            _ if is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(self.target(0, 26))),
            // b.cond, then cbz and cbnz, then tbz and tbnz.
            _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
                Flow::Branch(self.target(5, 19))
            }
            _ if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(self.target(5, 14)),
            // br, blr and ret, each with or without authentication.
            _ if is(0xfee0_0000, 0xd600_0000) => Flow::IndirectJump,
            _ if is(0xfee0_0000, 0xd620_0000) => Flow::Call(None),
            _ if is(0xfe00_0000, 0xd600_0000) => Flow::Stop,
            // brk and udf.
            _ if is(0xffe0_0000, 0xd420_0000) || self.word >> 16 == 0 => Flow::Stop,
            _ => Flow::Next,
        }
    }

    fn is_valid(&self) -> bool {
        self.flow() != Flow::Next || self.is_scalable() || self.decoded().is_some()
    }

    fn is_padding(&self) -> bool {
        matches!(self.word, NOP | 0)
    }

    /// gcc leaves the `str` or `stp` of a prologue that it has moved.
    fn may_be_dead(&self) -> bool {
        let is_save =
            matches!(self.word >> 22, 0x3e4 | 0x2a4) && self.register(5) == SP && self.register(0).0 >= 19;
        is_save || self.is_padding()
    }

    fn is_branch_marker(&self) -> bool {
        self.word & !0xc0 == 0xd503_241f
    }

    /// `add x29, sp, #n`.
    fn sets_frame_pointer(&self) -> bool {
        self.word & 0xffc0_03ff == 0x9100_03fd
    }

    /// That of a 64-bit `ldr` of a literal.
    fn target_cell(&self) -> Option<u64> {
        (self.word >> 24 == 0x58).then(|| self.target(5, 19))
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        match self.decoded() {
            Some(decoded) => decoded.fmt(output),
            None => write!(output, ".inst {:#010x}", self.word),
        }
    }
}
