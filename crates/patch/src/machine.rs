//! What the analysis asks of an architecture. Any host can judge files of any of them.

use std::ops::Range;

use crate::body::Body;
use crate::image::Image;
use crate::instruction::Instruction;
use crate::refusal::{Obstacle, Refusal};
use crate::value::{Holds, Place, Register, Registers, Use};

/// An architecture, by its type of instruction.
pub(crate) trait Machine: Effects {
    type Overview: Overview<Self>;
    type Stubs: Stubs<Self>;
}

/// What an instruction does to registers and to followed values.
pub(crate) trait Effects: Instruction {
    type Register: Register;

    /// The general registers that it may change. For a jump out of the file, all that a callee may.
    fn written(&self) -> Registers;
    /// Whether it touches anything but flags, general registers and memory outside thread-local storage.
    fn is_exotic(&self) -> bool;
    /// For an instruction that the overview lists as a reference.
    fn of_reference(&self, image: &Image) -> Use<Self::Register>;
    /// What it does with the value in `place`.
    fn on(
        &self,
        place: Place<Self::Register>,
        holds: Holds,
        has_frame_pointer: bool,
        image: &Image,
    ) -> Use<Self::Register>;
    /// What `place` holds afterwards, if the instruction adds to it beside its main work.
    fn stepped(&self, _place: Place<Self::Register>, _holds: Holds, _image: &Image) -> Option<Holds> {
        None
    }
    /// Where the value in `place` is after an instruction other than a call.
    fn survivor(&self, place: Place<Self::Register>) -> Option<Place<Self::Register>>;
}

/// What one pass over all code finds.
#[derive(Default)]
pub(crate) struct Scan {
    /// Instructions from which the variable or one of its cells may be reached.
    pub references: Vec<u64>,
    /// Loads that may be from a cell, however their base came about.
    pub suspects: Vec<u64>,
    /// Targets of jumps from one unwind entry into another.
    pub far_targets: Vec<u64>,
    pub obstacles: Vec<Obstacle>,
}

pub(crate) trait Overview<I>: Sized {
    fn new(image: &Image) -> (Self, Scan);
    /// Where the indirect jumps of the function in `range` may lead. Too many are harmless.
    fn indirect_targets(&self, image: &Image, range: &Range<u64>, instructions: &[I]) -> Vec<u64>;
}

/// The run-time facts that stubs are encoded for.
#[derive(Clone, Copy)]
pub(crate) struct Linkage {
    /// What loading added to the file's addresses.
    pub bias: u64,
    pub stubs: u64,
    pub variable: u64,
    pub start: Option<Quick>,
    pub end: Option<Quick>,
    pub full: u64,
}

/// A handler that is proven to change only flags and the general registers `written`.
#[derive(Clone, Copy)]
pub(crate) struct Quick {
    pub address: u64,
    pub written: Registers,
}

/// What is proven about one store, and so spares its stub work.
#[derive(Clone, Copy)]
pub(crate) struct Store {
    pub address: u64,
    /// Whether it goes through the pointer on every path.
    pub is_certain: bool,
    /// The scratch registers that the code after it may read.
    pub live: Registers,
    pub are_flags_live: bool,
}

/// Consecutive instructions that move to a stub, leaving a jump in their place.
pub(crate) type Window = Range<u64>;

pub(crate) struct Encoded {
    /// To be placed at [`Linkage::stubs`].
    pub stubs: Vec<u8>,
    /// The bytes that replace each window.
    pub jumps: Vec<Vec<u8>>,
}

/// The code that diverted stores jump to. The compiler saw only a store, so anything may be live across it.
pub(crate) trait Stubs<I: Effects> {
    /// For the store that is `body`'s instruction `index`.
    fn study(_image: &Image, body: &Body<I>, index: usize) -> Store {
        let address = body.instructions[index].address();
        Store { address, is_certain: false, live: I::Register::SCRATCH, are_flags_live: true }
    }

    /// `stores` are sorted.
    fn encode(
        image: &Image,
        windows: &[Window],
        stores: &[Store],
        linkage: Linkage,
    ) -> Result<Encoded, Refusal>;
}
