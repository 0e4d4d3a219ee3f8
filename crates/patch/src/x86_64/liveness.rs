//! Proves which scratch registers, and whether the flags, are replaced on every path from a store before
//! they are read. Whatever a path still holds when it leaves the function's sight counts as read.
//!
//! The calling convention holds only for a callee in another file. gcc keeps values in scratch registers
//! across one that it knows to leave them alone, and so does a call to a TLS descriptor. Only the flags
//! never live across a call or a return.

use std::collections::HashSet;

use iced_x86::Register::{self, RAX, RCX, RDX};
use iced_x86::{Code, InstructionInfoFactory, Mnemonic, OpAccess};

use super::instruction::Instruction;
use crate::body::Body;
use crate::image::Image;
use crate::instruction::{Flow, Instruction as _};
use crate::machine::Effects as _;
use crate::value::{Register as _, Registers};

/// Sets here are the bits of [`Registers`], and this one.
const FLAGS: u64 = 1 << 16;
const EVERYTHING: u64 = Register::SCRATCH.0 | FLAGS;

/// The live registers, and whether the flags are live.
pub(super) fn live_after(image: &Image, body: &Body<Instruction>, store: usize) -> (Registers, bool) {
    let read_by_caller = Register::SCRATCH.0 & !given_up(image, body, store);
    let mut live = 0;
    // For each instruction, what has been followed to it.
    let mut reached = vec![0; body.instructions.len()];
    let mut pending = vec![(Some(store + 1), EVERYTHING)];
    while let Some((index, undecided)) = pending.pop() {
        let Some(index) = index.filter(|&index| index < reached.len()) else {
            live |= undecided;
            continue;
        };
        let mut undecided = undecided & !live & !reached[index];
        if undecided == 0 {
            continue;
        }
        reached[index] |= undecided;
        let instruction = &body.instructions[index];
        let (read, replaced) = read_and_replaced(image, instruction);
        live |= undecided & read;
        undecided &= !replaced;
        match instruction.flow() {
            Flow::Next => pending.push((Some(index + 1), undecided)),
            Flow::Jump(target) => pending.push((body.index_of(target), undecided)),
            Flow::Branch(target) => {
                pending.extend([Some(index + 1), body.index_of(target)].map(|next| (next, undecided)))
            }
            Flow::Call(_) => live |= undecided & live_into_call(image, instruction),
            Flow::Stop if instruction.0.code() == Code::Retnq => live |= undecided & read_by_caller,
            Flow::Stop | Flow::IndirectJump => live |= undecided,
        }
    }
    (Registers(live & !FLAGS), live & FLAGS != 0)
}

/// What it may read, and what it surely replaces whole. Any other mention of a register counts as reading it.
fn read_and_replaced(image: &Image, instruction: &Instruction) -> (u64, u64) {
    use Mnemonic::{Add, And, Cmp, Lea, Mov, Movsx, Movsxd, Movzx, Or, Pop, Sub, Syscall, Test, Xor};
    let mnemonic = instruction.0.mnemonic();
    // A tracer reads a probe's arguments from registers.
    if mnemonic == Syscall || image.probes.contains(&instruction.address()) {
        return (EVERYTHING, 0);
    }
    let mut read = if instruction.0.rflags_read() != 0 { FLAGS } else { 0 };
    let mut replaced = if matches!(mnemonic, Add | And | Cmp | Or | Sub | Test | Xor) { FLAGS } else { 0 };
    let is_plain = matches!(mnemonic, Lea | Mov | Movsx | Movsxd | Movzx | Pop | Xor);
    for used in InstructionInfoFactory::new().info(&instruction.0).used_registers() {
        let register = used.register();
        if is_plain && used.access() == OpAccess::Write && (register.is_gpr64() || register.is_gpr32()) {
            replaced |= register.alone().0;
        } else if register.is_gpr() {
            read |= register.alone().0;
        }
    }
    (read, replaced)
}

/// The registers in which no caller can expect anything: the function changes them on a way to `store`,
/// restores them nowhere, and cannot return a result in them. LLVM returns a third word in rcx.
fn given_up(image: &Image, body: &Body<Instruction>, store: usize) -> u64 {
    let mut changed = Registers::NONE;
    let mut seen = HashSet::from([store]);
    let mut pending = vec![store];
    while let Some(index) = pending.pop() {
        let instruction = &body.instructions[index];
        changed |= if import_called(image, instruction).is_some() {
            Register::SCRATCH
        } else {
            instruction.written()
        };
        pending.extend(body.predecessors(index).into_iter().filter(|&before| seen.insert(before)));
    }
    let popped = (body.instructions.iter())
        .filter(|instruction| instruction.0.code() == Code::Pop_r64)
        .map(|instruction| instruction.0.op0_register());
    popped.chain([RAX, RDX, RCX]).fold(changed.0, |changed, kept| changed & !kept.alone().0)
}

fn live_into_call(image: &Image, call: &Instruction) -> u64 {
    match import_called(image, call) {
        // These take no argument, and one of them follows most waits.
        Some("__errno_location" | "__stack_chk_fail") => 0,
        // al counts the vector arguments.
        Some(_) => Register::ARGUMENTS.0 | RAX.alone().0,
        None => Register::SCRATCH.0,
    }
}

/// The function in another file that `instruction` calls, through the GOT or the PLT.
fn import_called<'file>(image: &Image<'file>, instruction: &Instruction) -> Option<&'file str> {
    let cell = match instruction.flow() {
        Flow::Call(None) => instruction.target_cell(),
        Flow::Call(Some(entry)) => Instruction::decode(image.bytes_from(entry), entry)
            .find(|first| !first.is_branch_marker())
            .filter(|first| first.flow() == Flow::IndirectJump)?
            .target_cell(),
        _ => None,
    };
    // The hooks of profiling and of split stacks have conventions of their own.
    let is_hook = |name: &&str| ["mcount", "fentry", "morestack"].iter().any(|hook| name.contains(hook));
    image.import_at(cell?).filter(|name| !is_hook(name))
}
