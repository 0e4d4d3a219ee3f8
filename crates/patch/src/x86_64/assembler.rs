//! Encodes instructions one after another, for a known address.

use iced_x86::Register::{self, R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI, RSP};
use iced_x86::{Code, Encoder, IcedError, Instruction as Raw, MemoryOperand};

use crate::value::{Place, Registers};

const TRAP: u8 = 0xcc;

pub(super) struct Assembler {
    start: u64,
    pub bytes: Vec<u8>,
}

impl Assembler {
    pub fn at(start: u64) -> Self {
        Self { start, bytes: Vec::new() }
    }

    pub fn here(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub fn emit(&mut self, instruction: Raw) -> Result<(), IcedError> {
        let mut encoder = Encoder::new(64);
        encoder.encode(&instruction, self.here())?;
        self.bytes.extend(encoder.take_buffer());
        Ok(())
    }

    /// Fills up with traps, or drops what was emitted from `address` on.
    pub fn move_to(&mut self, address: u64) {
        self.bytes.resize((address - self.start) as usize, TRAP);
    }

    pub fn branch(&mut self, code: Code, target: u64) -> Result<(), IcedError> {
        self.emit(Raw::with_branch(code, target)?)
    }

    /// Changes rax.
    pub fn call(&mut self, function: u64) -> Result<(), IcedError> {
        if self.reaches(function) {
            return self.branch(Code::Call_rel32_64, function);
        }
        self.emit(Raw::with2(Code::Mov_r64_imm64, RAX, function)?)?;
        self.emit(Raw::with1(Code::Call_rm64, RAX)?)
    }

    /// Whether a 32-bit displacement gets to `target`. It is the same anywhere in one assembler's code.
    pub fn reaches(&self, target: u64) -> bool {
        const MARGIN: u64 = 1 << 24;
        self.start.abs_diff(target) < i32::MAX as u64 - MARGIN
    }

    /// Emits a short conditional jump over what `body` emits.
    pub fn skip_if(
        &mut self,
        jump: Code,
        body: impl FnOnce(&mut Self) -> Result<(), IcedError>,
    ) -> Result<(), IcedError> {
        let skip = self.here();
        self.branch(jump, skip)?;
        body(self)?;
        self.redirect(skip, jump, self.here())
    }

    /// Gives the branch of the kind `code` at `address` another target.
    pub fn redirect(&mut self, address: u64, code: Code, target: u64) -> Result<(), IcedError> {
        let mut branch = Self::at(address);
        branch.branch(code, target)?;
        self.bytes[(address - self.start) as usize..][..branch.bytes.len()].copy_from_slice(&branch.bytes);
        Ok(())
    }

    pub fn push(&mut self, registers: &[Register]) -> Result<(), IcedError> {
        registers.iter().try_for_each(|&register| self.emit(Raw::with1(Code::Push_r64, register)?))
    }

    /// Undoes `push` of the same registers.
    pub fn pop(&mut self, registers: &[Register]) -> Result<(), IcedError> {
        registers.iter().rev().try_for_each(|&register| self.emit(Raw::with1(Code::Pop_r64, register)?))
    }
}

pub(super) fn stack(offset: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(RSP, offset)
}

/// A callee restores the other registers itself.
pub(super) fn scratch_among(registers: Registers) -> Vec<Register> {
    let scratch = [RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11];
    scratch.into_iter().filter(|&register| registers.holds(Place::Register(register))).collect()
}
