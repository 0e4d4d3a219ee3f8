//! What an instruction does to a register or stack slot that holds a followed value.
//!
//! No instruction names the variable. Code makes the address of a page, perhaps adds to that,
//! and then loads at an offset: from the variable's GOT entry, or, where gcc addresses several
//! variables from one anchor, from the variable itself. So nearby addresses are followed too.

use std::ops::Range;

use yaxpeax_arm::armv8::a64::{Opcode, Operand, SIMDSizeCode, SizeCode};

use super::instruction::{FRAME, Instruction, LINK, Register, SP};
use crate::image::Image;
use crate::instruction::{Flow, Instruction as _};
use crate::machine;
use crate::value::{Holds, Place, Register as _, Registers, Use};

/// How far a variable can lie from its anchor.
pub(super) const ANCHOR_REACH: Range<i64> = -256..4096;
/// From a page to an anchor, and from there to a base for offsets that the anchor cannot take.
const MOST_ADDITIONS: u8 = 2;
const ZERO: u16 = 31;
const DOUBLES: u16 = 32;

/// A load or store at a fixed offset from a register.
struct Access {
    base: Register,
    offset: i64,
    /// What it adds to `base`.
    writeback: i64,
    is_store: bool,
    bytes: i64,
    /// The 64-bit registers that it moves, in order.
    words: [Option<Register>; 2],
    is_plain_32_bit_store: bool,
}

enum Kind {
    Access(Access),
    /// A 64-bit target, its source, and what is added.
    Add(Register, Register, i64),
    /// A 64-bit target, which gets one of the registers read.
    Select(Register),
    Compare,
    Other,
}

struct Operation {
    kind: Kind,
    /// Those that are read at their full width.
    read: Registers,
    written: Registers,
    is_exotic: bool,
}

impl machine::Effects for Instruction {
    type Register = Register;

    fn written(&self) -> Registers {
        Operation::of(self).written
    }

    fn is_exotic(&self) -> bool {
        Operation::of(self).is_exotic
    }

    fn of_reference(&self, image: &Image) -> Use<Register> {
        let target = Place::Register(self.register(0));
        match (self.made_address(), self.target_cell().and_then(|cell| image.meaning(cell))) {
            (Some(address), _) => Use::Derives(target, Holds::Near { address, additions: 0 }),
            (_, Some(holds)) => loaded(holds, self.register(0)),
            // A suspect: the `add` or `ldr` with a cell's low half.
            _ if self.word >> 24 == 0x91 => Use::Derives(target, Holds::Cell),
            _ => Use::Derives(target, Holds::Address),
        }
    }

    fn on(
        &self,
        place: Place<Register>,
        holds: Holds,
        has_frame_pointer: bool,
        image: &Image,
    ) -> Use<Register> {
        if self.may_name(place) {
            Operation::of(self).on(place, holds, has_frame_pointer, image)
        } else {
            Use::None
        }
    }

    fn stepped(&self, place: Place<Register>, holds: Holds, image: &Image) -> Option<Holds> {
        let is_base = self.word & 0x0a00_0000 == 0x0800_0000 && place == Place::Register(self.register(5));
        is_base.then(|| Operation::of(self).stepped(holds, image))?
    }

    fn survivor(&self, place: Place<Register>) -> Option<Place<Register>> {
        if self.flow() == Flow::IndirectJump || !self.may_name(place) {
            Some(place)
        } else {
            Operation::of(self).survivor(place)
        }
    }
}

impl Operation {
    fn of(instruction: &Instruction) -> Self {
        let mut operation =
            Self { kind: Kind::Other, read: Registers::NONE, written: Registers::NONE, is_exotic: false };
        match instruction.flow() {
            Flow::Next => operation.describe(instruction),
            Flow::Call(_) => operation.written = LINK.alone(),
            // PLT entries jump by these two. Any other may be a tail call, which returns a value.
            Flow::IndirectJump if matches!(instruction.register(5).0, 16 | 17) => {
                operation.written = Register::SCRATCH
            }
            Flow::IndirectJump => operation.written = Register(0).alone(),
            Flow::Jump(_) | Flow::Branch(_) | Flow::Stop => {}
        }
        operation
    }

    fn on(
        &self,
        place: Place<Register>,
        holds: Holds,
        has_frame_pointer: bool,
        image: &Image,
    ) -> Use<Register> {
        let is_near = matches!(holds, Holds::Near { .. });
        let register = match (place, &self.kind) {
            (Place::Register(register), _) if self.read.includes(register.alone()) => register,
            (Place::Stack(base, offset), Kind::Access(access)) if access.base == base && !access.is_store => {
                return access
                    .word_at(offset)
                    .map_or(Use::None, |target| Use::Derives(Place::Register(target), holds));
            }
            _ => return Use::None,
        };
        let escapes = if is_near { Use::None } else { Use::Escapes };
        match &self.kind {
            Kind::Access(access) if access.is_store && access.words.contains(&Some(register)) => {
                let offset = access.offset + if access.words[0] == Some(register) { 0 } else { 8 };
                match access.base == SP || access.base == FRAME && has_frame_pointer {
                    true => Use::Derives(Place::Stack(access.base, offset - access.writeback), holds),
                    false if is_near && access.base == register => access.through(holds, image),
                    false => escapes,
                }
            }
            Kind::Access(access) if access.base == register && (is_near || access.writeback == 0) => {
                access.through(holds, image)
            }
            Kind::Add(target, _, 0) | Kind::Select(target) if *target != SP => {
                Use::Derives(Place::Register(*target), holds)
            }
            &Kind::Add(target, _, addend) if is_near => added(holds, addend, image)
                .map_or(Use::None, |holds| Use::Derives(Place::Register(target), holds)),
            // The variable is itself the anchor.
            Kind::Add(_, _, 8..) if holds == Holds::Address && image.variable.is_some() => Use::Harmless,
            Kind::Compare => Use::Harmless,
            _ => escapes,
        }
    }

    /// What an access leaves in its base register, which `holds`, by writing back.
    fn stepped(&self, holds: Holds, image: &Image) -> Option<Holds> {
        let Kind::Access(Access { writeback, .. }) = self.kind else { return None };
        added(holds, writeback, image).filter(|_| writeback != 0)
    }

    fn survivor(&self, place: Place<Register>) -> Option<Place<Register>> {
        let Place::Stack(base, offset) = place else { return (!self.written.holds(place)).then_some(place) };
        let moved = match &self.kind {
            Kind::Access(access) if access.base == base && access.is_store && access.overlaps(offset) => {
                return None;
            }
            _ if !self.written.includes(base.alone()) => 0,
            Kind::Access(access) if access.base == base && base == SP => access.writeback,
            Kind::Add(SP, SP, addend) => *addend,
            _ => return None,
        };
        (base != SP || offset >= moved).then_some(Place::Stack(base, offset - moved))
    }

    fn describe(&mut self, instruction: &Instruction) {
        let Some(decoded) = instruction.decoded() else {
            // Of SVE, only the base of a load or store is known. A value is taken to survive all of it.
            if instruction.is_scalable() && instruction.word >> 31 == 1 {
                self.read = instruction.register(5).alone();
            }
            return self.is_exotic = true;
        };
        let (opcode, operands) = (decoded.opcode, decoded.operands);
        let is_access = instruction.word & 0x0a00_0000 == 0x0800_0000;
        let mnemonic = if is_access { opcode.to_string() } else { String::new() };
        let is_store = mnemonic.starts_with("st");
        // An exclusive store reports into its first operand.
        let outputs = match opcode {
            _ if is_store => usize::from(mnemonic.contains('x')),
            _ if is_access => operands.len(),
            Opcode::CCMP
            | Opcode::CCMN
            | Opcode::MSR
            | Opcode::SYS(_)
            | Opcode::RMIF
            | Opcode::SETF8
            | Opcode::SETF16 => 0,
            _ => 1,
        };
        for (position, operand) in operands.into_iter().enumerate() {
            self.note(operand, position < outputs);
        }
        match opcode {
            Opcode::SVC => self.written = Register(0).alone(),
            // Only the counter and its frequency.
            Opcode::MRS | Opcode::MSR => self.is_exotic = instruction.word & 0xffff_ff00 != 0xd53b_e000,
            _ => {}
        }

        let [first, second, third, _] = operands.map(whole);
        let addend = match operands[2] {
            Operand::Immediate(value) => Some(i64::from(value)),
            Operand::ImmShift(value, shift) => Some(i64::from(value) << shift),
            _ => None,
        };
        self.kind = match (opcode, first, second, addend) {
            _ if is_access => Access::of(instruction, &mnemonic, operands).map_or(Kind::Other, Kind::Access),
            (Opcode::ADD, Some(target), Some(source), Some(addend)) => Kind::Add(target, source, addend),
            (Opcode::SUB, Some(target), Some(source), Some(addend)) => Kind::Add(target, source, -addend),
            // mov, which is an orr with the zero register and no shift.
            (Opcode::ORR, Some(target), None, _) if third.is_some() && instruction.word >> 10 & 63 == 0 => {
                Kind::Select(target)
            }
            (Opcode::CSEL, Some(target), ..) | (Opcode::FMOV, Some(target), Some(_), _) => {
                Kind::Select(target)
            }
            (Opcode::SUBS | Opcode::ADDS | Opcode::ANDS, None, ..) | (Opcode::CCMP | Opcode::CCMN, ..) => {
                Kind::Compare
            }
            _ => Kind::Other,
        };
    }

    fn note(&mut self, operand: Operand, is_output: bool) {
        let numbered = |number: u16| Register(number as u8).alone();
        match operand {
            Operand::Register(_, ZERO) => {}
            Operand::Register(_, number) | Operand::RegisterOrSP(_, number) if is_output => {
                self.written |= numbered(number)
            }
            Operand::RegisterPair(_, number) => self.written |= Registers(3 << number & !SP.alone().0),
            Operand::RegPreIndex(base, _, false) => self.read |= numbered(base),
            Operand::RegPreIndex(base, ..)
            | Operand::RegPostIndex(base, _)
            | Operand::RegPostIndexReg(base, _) => {
                self.read |= numbered(base);
                self.written |= numbered(base);
            }
            Operand::RegRegOffset(base, index, size, ..) => {
                self.read |= numbered(base);
                self.note(Operand::Register(size, index), false);
            }
            Operand::SIMDRegister(_, number) | Operand::SIMDRegisterElements(_, number, _) => {
                self.is_exotic = true;
                match is_output {
                    true => self.written |= numbered(DOUBLES + number),
                    false => self.read |= whole(operand).map_or(Registers::NONE, Register::alone),
                }
            }
            Operand::SIMDRegisterElementsLane(..)
            | Operand::SIMDRegisterElementsMultipleLane(..)
            | Operand::SIMDRegisterGroup(..)
            | Operand::SIMDRegisterGroupLane(..) => self.is_exotic = true,
            _ => self.read |= whole(operand).map_or(Registers::NONE, Register::alone),
        }
    }
}

impl Access {
    /// `None` for an index register, an atomic operation, or a vector structure.
    fn of(instruction: &Instruction, mnemonic: &str, operands: [Operand; 4]) -> Option<Self> {
        let is_pair = matches!(mnemonic, "ldp" | "stp" | "ldnp" | "stnp" | "ldpsw");
        let is_single = ["ldr", "str", "ldur", "stur"].iter().any(|stem| mnemonic.starts_with(stem));
        let (base, offset, writeback) = match operands[1 + usize::from(is_pair)] {
            _ if !is_pair && !is_single => return None,
            Operand::RegPreIndex(base, offset, is_written) => {
                (base, offset, if is_written { offset } else { 0 })
            }
            Operand::RegPostIndex(base, offset) => (base, 0, offset),
            _ => return None,
        };
        let (size, is_vector) = (instruction.word >> 30, instruction.word >> 26 & 1 == 1);
        let bytes = match (is_pair, is_vector) {
            (true, true) => 8 << size,
            (true, false) => 8 << (size >> 1),
            (false, true) if size == 0 && instruction.word >> 23 & 1 == 1 => 16,
            (false, _) => 1 << size,
        };
        let is_whole = bytes == if is_pair { 16 } else { 8 };
        let is_store = mnemonic.starts_with("st");
        Some(Self {
            base: Register(base as u8),
            offset: offset.into(),
            writeback: writeback.into(),
            is_store,
            bytes,
            words: [operands[0], operands[1]].map(|operand| whole(operand).filter(|_| is_whole)),
            is_plain_32_bit_store: is_store && !is_pair && !is_vector && bytes == 4 && offset == 0,
        })
    }

    fn overlaps(&self, word_offset: i64) -> bool {
        self.offset < word_offset.saturating_add(8) && word_offset < self.offset + self.bytes
    }

    fn word_at(&self, offset: i64) -> Option<Register> {
        [0, 8].into_iter().zip(self.words).find(|&(step, _)| self.offset + step == offset)?.1
    }

    /// For an access whose base register `holds`.
    fn through(&self, holds: Holds, image: &Image) -> Use<Register> {
        let (holds, offset) = match holds {
            Holds::Near { address, .. } => {
                let watched = image.variable.iter().chain(&image.cells);
                let touched = watched
                    .map(|&watched| (watched, watched.wrapping_sub(address) as i64))
                    .find(|&(_, offset)| self.overlaps(offset));
                let Some((watched, offset)) = touched else { return Use::None };
                (image.meaning(watched).unwrap_or(holds), offset)
            }
            exact => (exact, 0),
        };
        match (holds, self.is_store) {
            (Holds::Pointer, true) if self.is_plain_32_bit_store => Use::Store,
            (Holds::Pointer, false) | (Holds::Address, true) => Use::Harmless,
            (Holds::Address, false) if !self.overlaps(offset) && image.variable.is_some() => Use::Harmless,
            (_, false) => self.word_at(offset).map_or(Use::Escapes, |target| loaded(holds, target)),
            (_, true) => Use::Escapes,
        }
    }
}

/// The 64-bit register that `operand` is, if it is one.
fn whole(operand: Operand) -> Option<Register> {
    match operand {
        Operand::RegisterOrSP(SizeCode::X, number) => Some(Register(number as u8)),
        Operand::SIMDRegister(SIMDSizeCode::D, number) => Some(Register((DOUBLES + number) as u8)),
        Operand::Register(SizeCode::X, number) | Operand::RegShift(_, _, SizeCode::X, number) => {
            (number != ZERO).then_some(Register(number as u8))
        }
        _ => None,
    }
}

/// What comes of adding to a nearby address, if that is still worth following.
fn added(holds: Holds, addend: i64, image: &Image) -> Option<Holds> {
    let Holds::Near { address, additions: additions @ ..MOST_ADDITIONS } = holds else { return None };
    let address = address.wrapping_add_signed(addend);
    let is_anchor = image
        .variable
        .is_some_and(|variable| ANCHOR_REACH.contains(&(variable.wrapping_sub(address) as i64)));
    image.meaning(address).or(is_anchor.then_some(Holds::Near { address, additions: additions + 1 }))
}

/// `target` is loaded from the address that `holds` describes.
fn loaded(holds: Holds, target: Register) -> Use<Register> {
    Use::Derives(Place::Register(target), if holds == Holds::Cell { Holds::Address } else { Holds::Pointer })
}
