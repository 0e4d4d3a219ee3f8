//! Proves that a store goes through the pointer on every path, by walking back to the loads of its base.

use std::collections::HashSet;

use iced_x86::{Code, Register};

use super::instruction::Instruction;
use crate::body::Body;
use crate::image::Image;
use crate::instruction::{Flow, Instruction as _};
use crate::machine::Effects as _;
use crate::value::{Holds, Place};

/// "Before the instruction at this index, the register must hold that."
type Claim = (usize, Register, Holds);

pub(super) fn is_certain(image: &Image, body: &Body<Instruction>, store: usize) -> bool {
    let mut pending: Vec<Claim> = vec![(store, body.instructions[store].0.memory_base(), Holds::Pointer)];
    let mut seen: HashSet<Claim> = pending.iter().copied().collect();
    while let Some((index, register, holds)) = pending.pop() {
        // Code can go on after a breakpoint, which otherwise counts as padding.
        if body.entrances.contains(&body.instructions[index].address())
            || body.instructions[index - 1].0.code() == Code::Int3
        {
            return false;
        }
        for before in body.predecessors(index) {
            match basis(image, &body.instructions[before], register, holds) {
                Basis::Proven => {}
                Basis::Needs(register, holds) => {
                    pending.extend(Some((before, register, holds)).filter(|&claim| seen.insert(claim)));
                }
                Basis::Unknown => return false,
            }
        }
    }
    // What could not be decoded may hide a branch.
    body.instructions.iter().all(Instruction::is_valid)
}

enum Basis {
    Proven,
    Needs(Register, Holds),
    Unknown,
}

/// What it takes for `register` to hold `holds` after `instruction`.
fn basis(image: &Image, instruction: &Instruction, register: Register, holds: Holds) -> Basis {
    // A callee may assign the variable.
    if matches!(instruction.flow(), Flow::Call(_)) {
        return Basis::Unknown;
    }
    if !instruction.written().holds(Place::Register(register)) {
        return Basis::Needs(register, holds);
    }
    let (source, operand) = match (instruction.0.code(), instruction.register(1), holds) {
        (Code::Mov_r64_rm64 | Code::Mov_rm64_r64, Some(copied), _) => return Basis::Needs(copied, holds),
        (Code::Lea_r64_m, ..) => (holds, instruction.plain_memory()),
        (Code::Mov_r64_rm64, _, Holds::Pointer) => (Holds::Address, instruction.plain_memory()),
        (Code::Mov_r64_rm64, _, Holds::Address) => (Holds::Cell, instruction.plain_memory()),
        _ => return Basis::Unknown,
    };
    match operand {
        Some((Register::RIP, address)) if image.meaning(address as u64) == Some(source) => Basis::Proven,
        Some((base, 0)) if base.is_gpr64() => Basis::Needs(base, source),
        _ => Basis::Unknown,
    }
}
