//! The values that the analysis follows, and the places that can hold them.

use std::hash::Hash;
use std::ops::BitOrAssign;

/// How many loads a value is away from the watched word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Holds {
    /// An address from which the variable or a cell may be reached, and as likely something else.
    Near { address: u64, additions: u8 },
    /// The address of a GOT entry for the variable.
    Cell,
    /// The variable's address.
    Address,
    /// The variable's value.
    Pointer,
}

impl Holds {
    pub fn is_exact(self) -> bool {
        !matches!(self, Self::Near { .. })
    }
}

/// What one instruction does with a followed value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use<R> {
    None,
    /// Makes a new value, which must in turn be explained.
    Derives(Place<R>, Holds),
    /// A push or pop. Compilers also do that to dead registers, to align the stack.
    Shuffles(Place<R>),
    /// Reads the word, compares the pointer, or assigns the variable.
    Harmless,
    Store,
    Escapes,
}

/// A set of registers that can hold an address, by their numbers. On aarch64, d0 to d31 are among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Registers(pub u64);

impl Registers {
    pub const NONE: Self = Self(0);

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn holds<R: Register>(self, place: Place<R>) -> bool {
        matches!(place, Place::Register(register) if self.includes(register.alone()))
    }
}

impl BitOrAssign for Registers {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

pub(crate) trait Register: Copy + Eq + Hash {
    /// Those that a callee need not preserve.
    const SCRATCH: Registers;
    const ARGUMENTS: Registers;

    fn alone(self) -> Registers;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place<R> {
    Register(R),
    /// Eight bytes at an offset from the stack pointer or the frame pointer.
    Stack(R, i64),
}
