//! What decoding alone tells of an instruction, on any architecture.

use std::fmt::Display;

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    Jump(u64),
    Branch(u64),
    /// The callee, if the call is direct.
    Call(Option<u64>),
    IndirectJump,
    Stop,
}

pub(crate) trait Instruction: Copy + Display {
    const JUMP_LENGTH: u64;

    fn decode(bytes: &[u8], address: u64) -> impl Iterator<Item = Self>;
    fn address(&self) -> u64;
    fn length(&self) -> u64;
    fn flow(&self) -> Flow;
    fn is_valid(&self) -> bool;
    fn is_padding(&self) -> bool;
    /// Whether compilers leave its like after a call that does not return.
    fn may_be_dead(&self) -> bool {
        self.is_padding()
    }
    /// Whether it is a return or a direct jump, of a kind that a stub can make as well.
    fn is_plain_exit(&self) -> bool {
        false
    }
    /// Whether it marks a place that indirect branches may reach.
    fn is_branch_marker(&self) -> bool;
    fn sets_frame_pointer(&self) -> bool;
    /// The memory that it addresses relative to itself.
    fn target_cell(&self) -> Option<u64>;
}
