//! All that is particular to x86-64.

mod assembler;
mod certainty;
mod effects;
mod instruction;
mod liveness;
mod overview;
mod slow_path;
mod stubs;

pub(crate) use instruction::Instruction;

impl crate::machine::Machine for Instruction {
    type Overview = overview::Overview;
    type Stubs = stubs::Stubs;
}
