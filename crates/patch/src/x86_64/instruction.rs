//! Decoding, and what it tells of one instruction.

use std::fmt;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Formatter, IntelFormatter, Mnemonic, OpKind, Register,
};

use crate::instruction::{self, Flow, Instruction as _};
use crate::value::{self, Registers};

pub(super) const RED_ZONE: i64 = 128;

impl value::Register for Register {
    /// rax, rcx, rdx, rsi, rdi and r8 to r11.
    const SCRATCH: Registers = Registers(0b1111_1100_0111);
    const ARGUMENTS: Registers = Registers(0b11_1100_0110);

    fn alone(self) -> Registers {
        Registers(1 << self.full_register().number())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Instruction(pub(super) iced_x86::Instruction);

impl instruction::Instruction for Instruction {
    const JUMP_LENGTH: u64 = 5;

    fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Self> {
        Self::decoder(bytes, address).into_iter().map(Self)
    }

    fn address(&self) -> u64 {
        self.0.ip()
    }

    fn length(&self) -> u64 {
        self.0.len() as u64
    }

    fn is_valid(&self) -> bool {
        !self.0.is_invalid()
    }

    fn is_padding(&self) -> bool {
        matches!(self.0.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
    }

    fn is_plain_exit(&self) -> bool {
        let is_jump = self.0.is_jcc_short_or_near() || self.0.is_jmp_short_or_near();
        self.0.code() == Code::Retnq || is_jump && self.0.op0_kind() == OpKind::NearBranch64
    }

    fn is_branch_marker(&self) -> bool {
        self.0.code() == Code::Endbr64
    }

    fn sets_frame_pointer(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Mov
            && self.register(0) == Some(Register::RBP)
            && self.register(1) == Some(Register::RSP)
    }

    fn flow(&self) -> Flow {
        let target = || (self.0.op0_kind() == OpKind::NearBranch64).then(|| self.0.near_branch64());
        match self.0.flow_control() {
            FlowControl::Next => Flow::Next,
            FlowControl::UnconditionalBranch => target().map_or(Flow::Stop, Flow::Jump),
            FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend => {
                target().map_or(Flow::Next, Flow::Branch)
            }
            FlowControl::Call if self.0.code() == Code::Syscall => Flow::Next,
            FlowControl::Call | FlowControl::IndirectCall => Flow::Call(target()),
            FlowControl::IndirectBranch => Flow::IndirectJump,
            FlowControl::Return | FlowControl::Interrupt | FlowControl::Exception => Flow::Stop,
        }
    }

    fn target_cell(&self) -> Option<u64> {
        self.0.is_ip_rel_memory_operand().then(|| self.0.ip_rel_memory_address())
    }
}

impl Instruction {
    pub(super) fn decoder(bytes: &[u8], address: u64) -> Decoder<'_> {
        Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
    }

    /// The addresses in its memory operand and in its immediate.
    #[inline]
    pub(super) fn named_addresses(&self, fixed_address: bool) -> [Option<u64>; 2] {
        if !fixed_address {
            return [self.target_cell(), None];
        }
        let displacement = (self.0.memory_displ_size() >= 4).then(|| self.0.memory_displacement64());
        [displacement, self.wide_immediate()]
    }

    pub(super) fn wide_immediate(&self) -> Option<u64> {
        let last = self.0.op_count().checked_sub(1)?;
        matches!(self.0.op_kind(last), OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64)
            .then(|| self.0.immediate(last))
    }

    pub(super) fn register(&self, operand: u32) -> Option<Register> {
        (operand < self.0.op_count() && self.0.op_kind(operand) == OpKind::Register)
            .then(|| self.0.op_register(operand))
    }

    pub(super) fn is_memory(&self, operand: u32) -> bool {
        operand < self.0.op_count() && self.0.op_kind(operand) == OpKind::Memory
    }

    /// The base and displacement of a memory operand that has nothing else.
    pub(super) fn plain_memory(&self) -> Option<(Register, i64)> {
        let plain = (self.is_memory(0) || self.is_memory(1))
            && self.0.memory_index() == Register::None
            && !matches!(self.0.segment_prefix(), Register::FS | Register::GS);
        plain.then(|| (self.0.memory_base(), self.0.memory_displacement64() as i64))
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_space_after_operand_separator(true);
        let mut text = String::new();
        formatter.format(&self.0, &mut text);
        output.write_str(&text)
    }
}
