//! All that is particular to aarch64.

mod effects;
mod instruction;
mod overview;
mod stubs;

pub(crate) use instruction::Instruction;

impl crate::machine::Machine for Instruction {
    type Overview = overview::Overview;
    type Stubs = stubs::Stubs;
}
