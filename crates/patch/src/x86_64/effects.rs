//! What an instruction does to a register or stack slot that holds a followed value.

use iced_x86::{Code, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::instruction::{Instruction, RED_ZONE};
use crate::image::Image;
use crate::instruction::{Flow, Instruction as _};
use crate::machine;
use crate::value::{self, Holds, Register as _, Registers};

type Place = value::Place<Register>;
type Use = value::Use<Register>;

impl machine::Effects for Instruction {
    type Register = Register;

    fn written(&self) -> Registers {
        Inspector::new().written(self)
    }

    fn is_exotic(&self) -> bool {
        Inspector::new().is_exotic(self)
    }

    fn of_reference(&self, image: &Image) -> Use {
        Inspector::new().of_reference(self, image)
    }

    fn on(&self, place: Place, holds: Holds, has_frame_pointer: bool, _: &Image) -> Use {
        Inspector::new().on(self, place, holds, has_frame_pointer)
    }

    fn survivor(&self, place: Place) -> Option<Place> {
        Inspector::new().survivor(self, place)
    }
}

struct Inspector(InstructionInfoFactory);

impl Inspector {
    fn new() -> Self {
        Self(InstructionInfoFactory::new())
    }

    fn written(&mut self, instruction: &Instruction) -> Registers {
        let mut written = Registers::NONE;
        for used in self.0.info(&instruction.0).used_registers() {
            if used.register().is_gpr() && writes(used.access()) {
                written |= used.register().alone();
            }
        }
        if instruction.0.code() == Code::Syscall {
            written |= Register::RAX.alone();
        }
        // The jump of a PLT entry, as opposed to that of a switch.
        if instruction.flow() == Flow::IndirectJump && instruction.target_cell().is_some() {
            written |= Register::SCRATCH;
        }
        written
    }

    fn is_exotic(&mut self, instruction: &Instruction) -> bool {
        let registers = self.0.info(&instruction.0).used_registers();
        registers.iter().any(|used| !used.register().is_gpr())
            || instruction.0.is_save_restore_instruction()
            || instruction.0.fpu_stack_increment_info().writes_top()
            || matches!(instruction.0.mnemonic(), Mnemonic::Std | Mnemonic::Ldmxcsr | Mnemonic::Fldcw)
    }

    fn of_reference(&mut self, instruction: &Instruction, image: &Image) -> Use {
        if let Some((Register::RIP | Register::None, address)) = instruction.plain_memory()
            && let Some(holds) = image.meaning(address as u64)
        {
            return self.through(instruction, holds);
        }
        match (
            instruction.0.mnemonic(),
            instruction.register(0),
            instruction.wide_immediate().and_then(|address| image.meaning(address)),
        ) {
            (Mnemonic::Mov, Some(target), Some(holds)) => {
                Use::Derives(Place::Register(target.full_register()), holds)
            }
            _ => Use::Escapes,
        }
    }

    fn on(&mut self, instruction: &Instruction, place: Place, holds: Holds, has_frame_pointer: bool) -> Use {
        match place {
            Place::Register(register) => self.on_register(instruction, register, holds, has_frame_pointer),
            Place::Stack(Register::RSP, 0) if instruction.0.code() == Code::Pop_r64 => {
                Use::Shuffles(Place::Register(instruction.0.op0_register()))
            }
            Place::Stack(base, offset) if instruction.plain_memory() == Some((base, offset)) => {
                match (instruction.0.mnemonic(), instruction.register(0)) {
                    (Mnemonic::Mov, Some(target)) if target.is_gpr64() => {
                        Use::Derives(Place::Register(target), holds)
                    }
                    // The slot is reused, for a value or for a buffer.
                    _ => Use::None,
                }
            }
            Place::Stack(..) => Use::None,
        }
    }

    fn survivor(&mut self, instruction: &Instruction, place: Place) -> Option<Place> {
        let info = self.0.info(&instruction.0);
        let overwrites = |register: Register| {
            info.used_registers().iter().any(|used| {
                used.register().full_register() == register
                    && matches!(used.access(), OpAccess::Write | OpAccess::ReadWrite)
            })
        };
        match place {
            // A conditional move counts as read and written, yet may leave the value alone.
            Place::Register(_) if is_conditional_move(instruction) => Some(place),
            Place::Register(register) => (!overwrites(register)).then_some(place),
            Place::Stack(base, offset)
                if instruction.is_memory(0)
                    && instruction.plain_memory() == Some((base, offset))
                    && writes(info.op0_access()) =>
            {
                None
            }
            Place::Stack(Register::RSP, offset) if overwrites(Register::RSP) => {
                let moved = offset.wrapping_sub(stack_pointer_change(instruction)?);
                (moved >= -RED_ZONE).then_some(Place::Stack(Register::RSP, moved))
            }
            Place::Stack(base, _) => (!overwrites(base)).then_some(place),
        }
    }

    fn on_register(
        &mut self,
        instruction: &Instruction,
        register: Register,
        holds: Holds,
        has_frame_pointer: bool,
    ) -> Use {
        let mnemonic = instruction.0.mnemonic();
        let is_source = instruction.register(1) == Some(register);
        if instruction.is_padding() {
            return Use::None;
        }
        if instruction.plain_memory() == Some((register, 0)) && !is_source {
            return self.through(instruction, holds);
        }
        match (mnemonic, instruction.register(0), instruction.register(1)) {
            (Mnemonic::Push, Some(source), _) if source == register => {
                return Use::Shuffles(Place::Stack(Register::RSP, 0));
            }
            (Mnemonic::Xchg, Some(one), Some(other)) if one == register || other == register => {
                return Use::Derives(Place::Register(if is_source { one } else { other }), holds);
            }
            (_, Some(target), _)
                if is_source && (mnemonic == Mnemonic::Mov || is_conditional_move(instruction)) =>
            {
                return Use::Derives(Place::Register(target), holds);
            }
            // A fixed-address file's variable has an address that fits half a register.
            (Mnemonic::Mov, Some(target), Some(source))
                if source == register.full_register32() && holds != Holds::Pointer =>
            {
                return Use::Derives(Place::Register(target.full_register()), holds);
            }
            (_, Some(target), _) if target == register && is_conditional_move(instruction) => {
                return Use::None;
            }
            // Idioms that set a register without regard to what it held.
            (Mnemonic::Sbb, Some(target), Some(source)) if target == source => return Use::None,
            (Mnemonic::Or, Some(_), None) if instruction.0.try_immediate(1).ok() == Some(u64::MAX) => {
                return Use::None;
            }
            (Mnemonic::Mov, None, _) if is_source => {
                return match instruction.plain_memory() {
                    Some((Register::RSP, offset)) => Use::Derives(Place::Stack(Register::RSP, offset), holds),
                    Some((Register::RBP, offset)) if has_frame_pointer => {
                        Use::Derives(Place::Stack(Register::RBP, offset), holds)
                    }
                    _ => Use::Escapes,
                };
            }
            _ => {}
        }
        let registers = self.0.info(&instruction.0).used_registers();
        let is_read = registers.iter().any(|used| used.register() == register && reads(used.access()));
        match mnemonic {
            _ if !is_read => Use::None,
            Mnemonic::Cmp | Mnemonic::Test => Use::Harmless,
            _ => Use::Escapes,
        }
    }

    /// For an instruction whose memory operand is at exactly the address that `holds` describes.
    fn through(&mut self, instruction: &Instruction, holds: Holds) -> Use {
        let is_written = instruction.is_memory(0) && writes(self.0.info(&instruction.0).op0_access());
        let target = || Place::Register(instruction.0.op0_register().full_register());
        let is_load = instruction.0.code() == Code::Mov_r64_rm64
            || is_conditional_move(instruction) && instruction.0.op0_register().is_gpr64();
        match (holds, instruction.0.code()) {
            (_, Code::Lea_r64_m | Code::Lea_r32_m) => Use::Derives(target(), holds),
            (Holds::Cell, _) if is_load => Use::Derives(target(), Holds::Address),
            (Holds::Address, _) if is_load => Use::Derives(target(), Holds::Pointer),
            (Holds::Address, Code::Mov_rm64_r64 | Code::Mov_rm64_imm32) => Use::Harmless,
            (Holds::Pointer, Code::Mov_rm32_r32 | Code::Mov_rm32_imm32) => Use::Store,
            (Holds::Pointer, _) if !is_written && instruction.0.mnemonic() != Mnemonic::Xchg => Use::Harmless,
            _ if instruction.0.mnemonic() == Mnemonic::Cmp => Use::Harmless,
            _ => Use::Escapes,
        }
    }
}

fn stack_pointer_change(instruction: &Instruction) -> Option<i64> {
    let raw = &instruction.0;
    let has_immediate = matches!(raw.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
    match raw.mnemonic() {
        Mnemonic::Push | Mnemonic::Pop => Some(raw.stack_pointer_increment().into()),
        Mnemonic::Add if has_immediate => Some(raw.immediate(1) as i64),
        Mnemonic::Sub if has_immediate => Some(-(raw.immediate(1) as i64)),
        Mnemonic::Lea => {
            instruction.plain_memory().filter(|&(base, _)| base == Register::RSP).map(|(_, offset)| offset)
        }
        _ => None,
    }
}

fn is_conditional_move(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.0.mnemonic(),
        Cmova
            | Cmovae
            | Cmovb
            | Cmovbe
            | Cmove
            | Cmovg
            | Cmovge
            | Cmovl
            | Cmovle
            | Cmovne
            | Cmovno
            | Cmovnp
            | Cmovns
            | Cmovo
            | Cmovp
            | Cmovs
    )
}

fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}
