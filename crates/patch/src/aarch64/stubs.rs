//! A stub makes its store, leaves the value, the address and x30 on the stack, and calls a
//! trampoline, which saves the flags and whatever the handler that it calls can change. Stores of the
//! zero register have a trampoline of their own.
//!
//! Only direct branches lead into this code and out of it, so it needs no landing pad, and no
//! veneer spoils x16 or x17. x30 comes back bit for bit, and so stays valid if it was signed.

use super::instruction::{Instruction, LINK, Register, SP};
use crate::image::Image;
use crate::instruction::Instruction as _;
use crate::machine::{self, Encoded, Linkage, Quick, Store, Window};
use crate::refusal::{Problem, Refusal};
use crate::value::{Place, Register as _, Registers};

const X0: u32 = 0;
const X1: u32 = 1;
const X2: u32 = 2;
const X30: u32 = LINK.0 as u32;
const ZERO: u32 = 31;
const STACK: u32 = SP.0 as u32;
/// The stub's frame, and the trampoline's own for x0, x1, x30 and the flags.
const FRAME: i32 = 32;

const BRANCH: u32 = 0x1400_0000;
const CALL: u32 = 0x9400_0000;
const BRANCH_ALWAYS: u32 = 0x5400_000e;
const BRANCH_IF_X0: u32 = 0xb500_0000;
const BRANCH_UNLESS_W0: u32 = 0x3400_0000;
const BRANCH_IF_BIT_0_OF_W0: u32 = 0x3700_0000;
const RETURN: u32 = 0xd65f_03c0;
const READ_FLAGS: u32 = 0xd53b_4200;
const WRITE_FLAGS: u32 = 0xd51b_4200;
const READ_FPSR: u32 = 0xd53b_4420;
const WRITE_FPSR: u32 = 0xd51b_4420;

/// The encodings of `stp` before an address is written back, and of `ldp` after, with their unit of offset.
const GENERAL_PAIRS: ([u32; 2], i32) = ([0xa980_0000, 0xa8c0_0000], 8);
const VECTOR_PAIRS: ([u32; 2], i32) = ([0xad80_0000, 0xacc0_0000], 16);
const STORE_PAIR: u32 = 0xa900_0000;
const LOAD_PAIR: u32 = 0xa940_0000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transfer {
    Save,
    Restore,
}

pub(crate) struct Stubs {
    linkage: Linkage,
    code: Vec<u32>,
}

impl machine::Stubs<Instruction> for Stubs {
    fn encode(image: &Image, windows: &[Window], _: &[Store], linkage: Linkage) -> Result<Encoded, Refusal> {
        let mut stubs = Self { linkage, code: Vec::new() };
        let trampolines = stubs.trampolines();
        let jumps = (windows.iter())
            .map(|window| stubs.add(image, window, trampolines).ok_or(Problem::Immovable.at(window.start)))
            .collect::<Result<_, _>>()?;
        Ok(Encoded { stubs: stubs.code.into_iter().flat_map(u32::to_le_bytes).collect(), jumps })
    }
}

#[derive(Clone, Copy)]
struct Trampolines {
    for_zero: u64,
    for_any: u64,
}

impl Stubs {
    /// Returns the bytes that replace `window`.
    fn add(&mut self, image: &Image, window: &Window, trampolines: Trampolines) -> Option<Vec<u8>> {
        let store = Instruction::decode(image.bytes(window), window.start).next()?;
        let (site, entry) = (window.start + self.linkage.bias, self.here());
        let [value, address] = [0, 5].map(|lowest| u32::from(store.register(lowest).0));
        let trampoline = if value == ZERO { trampolines.for_zero } else { trampolines.for_any };
        self.code.push(store.word);
        self.code.push(pair(GENERAL_PAIRS.0[0], [value, address], -FRAME / 8));
        self.code.push(pair(STORE_PAIR, [X30, X30], 2));
        self.code.push(branch(CALL, self.here(), trampoline)?);
        self.code.push(load(X30, STACK, 16));
        self.code.push(add_to_stack(FRAME));
        self.code.push(branch(BRANCH, self.here(), site + 4)?);
        Some(branch(BRANCH, site, entry)?.to_le_bytes().to_vec())
    }

    fn trampolines(&mut self) -> Trampolines {
        let for_any = self.here();
        let mut exits = vec![self.enter()];
        self.code.push(load(X0, STACK, FRAME));
        let to_end = self.branch_forward(BRANCH_UNLESS_W0);
        exits.extend(self.linkage.start.map(|start| self.try_quick(start)));
        let to_full = self.branch_forward(BRANCH_ALWAYS);

        let for_zero = self.here();
        exits.push(self.enter());
        self.land(to_end);
        exits.extend(self.linkage.end.map(|end| self.try_quick(end)));

        self.land(to_full);
        self.call_full();
        exits.into_iter().for_each(|exit| self.land(exit));
        self.code.extend([pair(LOAD_PAIR, [X30, X0], 2), WRITE_FLAGS | X0]);
        self.code.extend([pair(GENERAL_PAIRS.0[1], [X0, X1], FRAME / 8), RETURN]);
        Trampolines { for_zero, for_any }
    }

    /// The analysis may take a store for one through the pointer when it is not. Returns the branch for that case.
    fn enter(&mut self) -> usize {
        self.code.push(pair(GENERAL_PAIRS.0[0], [X0, X1], -FRAME / 8));
        self.code.extend([READ_FLAGS | X0, pair(STORE_PAIR, [X30, X0], 2)]);
        self.set(X0, self.linkage.variable);
        self.code.extend([load(X0, X0, 0), load(X1, STACK, FRAME + 8), 0xca00_0000 | X1 << 16]); // eor x0, x0, x1
        self.branch_forward(BRANCH_IF_X0)
    }

    /// Passes on x0. Returns the branch for a handler that has taken the value.
    fn try_quick(&mut self, Quick { address, written }: Quick) -> usize {
        self.general_registers(written, Transfer::Save);
        self.call(address);
        self.general_registers(written, Transfer::Restore);
        self.branch_forward(BRANCH_IF_BIT_0_OF_W0)
    }

    fn call_full(&mut self) {
        let bytes = self.general_registers(Register::SCRATCH, Transfer::Save);
        self.code.extend([
            load(X0, STACK, FRAME + bytes),
            READ_FPSR | X2,
            pair(GENERAL_PAIRS.0[0], [X2, X2], -2),
        ]);
        self.vector_registers(Transfer::Save);
        self.call(self.linkage.full);
        self.vector_registers(Transfer::Restore);
        self.code.extend([pair(GENERAL_PAIRS.0[1], [X1, X2], 2), WRITE_FPSR | X2]);
        self.general_registers(Register::SCRATCH, Transfer::Restore);
    }

    /// Those of x2 to x18 that are `written`. Returns the bytes that they take.
    fn general_registers(&mut self, written: Registers, transfer: Transfer) -> i32 {
        let is_written = |&number: &u32| written.holds(Place::Register(Register(number as u8)));
        let numbers: Vec<u32> = (2..=18).filter(is_written).collect();
        // x1 is saved already, and so may fill a pair.
        self.pairs(
            GENERAL_PAIRS,
            numbers.chunks(2).map(|two| [two[0], *two.get(1).unwrap_or(&X1)]).collect(),
            transfer,
        )
    }

    /// A write to a 128-bit register clears the rest of the scalable one that it is part of.
    fn vector_registers(&mut self, transfer: Transfer) {
        if !has_scalable_vectors() {
            self.pairs(VECTOR_PAIRS, (0..16).map(|half| [2 * half, 2 * half + 1]).collect(), transfer);
            return;
        }
        let add_vectors = |count: i32| 0x0420_5000 | STACK << 16 | (count as u32 & 63) << 5 | STACK; // addvl sp, sp, #count
        // str or ldr, of a predicate or with bit 14 of a vector, at so many of its own size from sp.
        let opcode = if transfer == Transfer::Save { 0xe580_0000 } else { 0x8580_0000 };
        let one = |kind: u32, number: u32, index: u32| {
            opcode | kind | index >> 3 << 16 | (index & 7) << 10 | STACK << 5 | number
        };
        // Sixteen predicates take the room of two vectors.
        let moves = (0..16)
            .map(|number| one(0, number, number))
            .chain((0..32).map(|number| one(1 << 14, number, number + 2)));
        match transfer {
            Transfer::Save => self.code.extend([add_vectors(-17); 2].into_iter().chain(moves)),
            Transfer::Restore => self.code.extend(moves.chain([add_vectors(17); 2])),
        }
    }

    /// Pushes `pairs` in one block, or pops them again. Returns the block's bytes.
    fn pairs(&mut self, (moving, unit): ([u32; 2], i32), pairs: Vec<[u32; 2]>, transfer: Transfer) -> i32 {
        let units = 2 * pairs.len() as i32;
        let Some((&first, others)) = pairs.split_first() else { return 0 };
        // The same encodings with a plain offset.
        let plain = |opcode: u32| opcode & !(3 << 23) | 2 << 23;
        let others = others
            .iter()
            .zip(1..)
            .map(|(&two, index)| pair(plain(moving[transfer as usize]), two, 2 * index));
        match transfer {
            Transfer::Save => self.code.extend([pair(moving[0], first, -units)].into_iter().chain(others)),
            Transfer::Restore => self.code.extend(others.chain([pair(moving[1], first, units)])),
        }
        units * unit
    }

    fn call(&mut self, function: u64) {
        if let Some(direct) = branch(CALL, self.here(), function) {
            return self.code.push(direct);
        }
        self.set(X1, function);
        self.code.push(0xd63f_0000 | X1 << 5); // blr x1
    }

    /// movz, and a movk for each further part that is not 0.
    fn set(&mut self, register: u32, value: u64) {
        for (part, bits) in (0..4)
            .map(|part| (part, (value >> (16 * part)) as u16))
            .filter(|&(part, bits)| part == 0 || bits != 0)
        {
            self.code.push(
                if part == 0 { 0xd280_0000 } else { 0xf280_0000 }
                    | part << 21
                    | u32::from(bits) << 5
                    | register,
            );
        }
    }

    /// Returns its index, for the distance to be filled in.
    fn branch_forward(&mut self, opcode: u32) -> usize {
        self.code.push(opcode);
        self.code.len() - 1
    }

    /// Makes the forward branch at `index` lead here.
    fn land(&mut self, index: usize) {
        self.code[index] |= ((self.code.len() - index) as u32) << 5;
    }

    fn here(&self) -> u64 {
        self.linkage.stubs + 4 * self.code.len() as u64
    }
}

fn has_scalable_vectors() -> bool {
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("sve");
    #[cfg(not(target_arch = "aarch64"))]
    false
}

/// `stp` or `ldp`, at `units` from sp.
fn pair(opcode: u32, [first, second]: [u32; 2], units: i32) -> u32 {
    opcode | (units as u32 & 0x7f) << 15 | second << 10 | STACK << 5 | first
}

fn load(target: u32, base: u32, offset: i32) -> u32 {
    0xf940_0000 | (offset as u32 / 8) << 10 | base << 5 | target
}

fn add_to_stack(bytes: i32) -> u32 {
    0x9100_0000 | (bytes as u32) << 10 | STACK << 5 | STACK
}

/// `None` beyond its reach of 128 MB.
fn branch(opcode: u32, from: u64, to: u64) -> Option<u32> {
    let words = to.wrapping_sub(from) as i64 / 4;
    (-(1 << 25)..1 << 25).contains(&words).then_some(opcode | words as u32 & 0x03ff_ffff)
}
