//! A function's instructions, and the ways between them.

use std::collections::BTreeSet;

use crate::instruction::{Flow, Instruction};

/// One decoded function.
pub(crate) struct Body<I> {
    pub instructions: Vec<I>,
    /// Where control may arrive other than from the instruction before.
    pub labels: BTreeSet<u64>,
    /// The labels that more than its own direct branches may reach.
    pub entrances: BTreeSet<u64>,
    /// Where its indirect jumps may lead.
    pub indirect_targets: Vec<u64>,
    /// Where an exception may resume it.
    pub landings: Vec<u64>,
    pub has_frame_pointer: bool,
    /// With no unwind entry, a function that nothing calls by name is taken for part of the one before.
    pub may_be_several: bool,
}

impl<I: Instruction> Body<I> {
    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, I::address).ok()
    }

    /// The instructions that run into the one at `index`, or branch to it directly.
    pub fn predecessors(&self, index: usize) -> Vec<usize> {
        let runs_on = |&before: &usize| {
            matches!(self.instructions[before].flow(), Flow::Next | Flow::Branch(_) | Flow::Call(_))
        };
        let mut predecessors: Vec<usize> = index.checked_sub(1).filter(runs_on).into_iter().collect();
        let address = self.instructions[index].address();
        if self.labels.contains(&address) {
            predecessors.extend((0..self.instructions.len()).filter(|&other| {
                matches!(self.instructions[other].flow(), Flow::Jump(target) | Flow::Branch(target) if target == address)
            }));
        }
        predecessors
    }
}
