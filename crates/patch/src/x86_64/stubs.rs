//! A stub makes its store, steps over the red zone, saves what is both live and changed by its quick
//! handler, and calls that. All stubs lie side by side, and their rare cases follow after the last.

use iced_x86::Register::{self, AL, EAX, EDI, RAX, RDI, RIP, RSP};
use iced_x86::{Code, IcedError, Instruction as Raw, MemoryOperand};

use super::assembler::{Assembler, scratch_among, stack};
use super::instruction::{Instruction, RED_ZONE};
use super::slow_path::SlowPath;
use super::{certainty, liveness};
use crate::body::Body;
use crate::image::Image;
use crate::instruction::{Flow, Instruction as _};
use crate::machine::{self, Encoded, Linkage, Quick, Store, Window};
use crate::refusal::{Problem, Refusal};
use crate::value::{Register as _, Registers};

const CACHE_LINE: u64 = 64;

pub(crate) struct Stubs {
    linkage: Linkage,
    slow_path: SlowPath,
    usual: Assembler,
    rare: Assembler,
}

impl machine::Stubs<Instruction> for Stubs {
    fn study(image: &Image, body: &Body<Instruction>, index: usize) -> Store {
        let (live, are_flags_live) = liveness::live_after(image, body, index);
        let is_certain = certainty::is_certain(image, body, index);
        Store { address: body.instructions[index].address(), is_certain, live, are_flags_live }
    }

    fn encode(
        image: &Image,
        windows: &[Window],
        stores: &[Store],
        linkage: Linkage,
    ) -> Result<Encoded, Refusal> {
        let lay_out = |rare_start: u64| -> Result<_, Refusal> {
            let mut rare = Assembler::at(rare_start);
            let slow_path = SlowPath::emit(&mut rare, &linkage)?;
            let mut stubs = Self { linkage, slow_path, usual: Assembler::at(linkage.stubs), rare };
            let jumps = (windows.iter())
                .map(|window| {
                    stubs.add(image, window, stores).map_err(|_| Problem::Immovable.at(window.start))
                })
                .collect::<Result<Vec<_>, _>>()?;
            Ok((stubs, jumps))
        };
        // Jumps between the two parts are all long, so a first round tells where the usual part ends.
        let rare_start = lay_out(linkage.stubs)?.0.usual.here();
        let (Self { usual, rare, .. }, jumps) = lay_out(rare_start)?;
        assert_eq!(usual.here(), rare_start);
        Ok(Encoded { stubs: [usual.bytes, rare.bytes].concat(), jumps })
    }
}

impl Stubs {
    /// Adds the stub for `window` on as few cache lines as it can take. Returns the bytes that replace the window.
    fn add(&mut self, image: &Image, window: &Window, stores: &[Store]) -> Result<Vec<u8>, IcedError> {
        let (mut entry, rare_entry) = (self.usual.here(), self.rare.here());
        self.stub(image, window, stores)?;
        let length = self.usual.here() - entry;
        if (entry % CACHE_LINE + length).div_ceil(CACHE_LINE) > length.div_ceil(CACHE_LINE) {
            self.usual.move_to(entry);
            self.rare.move_to(rare_entry);
            entry = entry.next_multiple_of(CACHE_LINE);
            self.usual.move_to(entry);
            self.stub(image, window, stores)?;
        }
        let mut jump = Assembler::at(window.start + self.linkage.bias);
        jump.branch(Code::Jmp_rel32_64, entry)?;
        jump.move_to(window.end + self.linkage.bias);
        Ok(jump.bytes)
    }

    fn stub(&mut self, image: &Image, window: &Window, stores: &[Store]) -> Result<(), IcedError> {
        let bias = self.linkage.bias;
        for instruction in Instruction::decode(image.bytes(window), window.start) {
            let mut moved = instruction.0;
            if let Some(target) = instruction.target_cell() {
                moved.set_memory_displacement64(target.wrapping_add(bias));
            }
            if let Flow::Jump(target) | Flow::Branch(target) = instruction.flow() {
                moved.as_near_branch();
                moved.set_near_branch64(target.wrapping_add(bias));
            }
            self.usual.emit(moved)?;
            if let Ok(index) = stores.binary_search_by_key(&instruction.address(), |store| store.address) {
                self.report(&Report::new(&instruction, stores[index], &self.linkage))?;
            }
        }
        self.usual.branch(Code::Jmp_rel32_64, window.end + bias)
    }

    /// Hands the value of the store just made to a handler, and leaves all that is live as it was.
    fn report(&mut self, report: &Report) -> Result<(), IcedError> {
        let Self { usual, rare, slow_path, linkage } = self;
        usual.emit(Raw::with2(Code::Lea_r64_m, RSP, stack(-RED_ZONE))?)?;
        usual.push(&report.saved)?;
        if report.store.are_flags_live {
            // Several times quicker than pushfq and popfq.
            usual.emit(Raw::with(Code::Lahf))?;
            usual.emit(Raw::with1(Code::Seto_rm8, AL)?)?;
            usual.push(&[RAX])?;
        }
        if report.store.is_certain {
            report.call_handler(usual, rare, *slow_path)?;
        } else {
            report.compare_base(usual, linkage.variable)?;
            usual.skip_if(Code::Jne_rel8_64, |usual| report.call_handler(usual, rare, *slow_path))?;
        }
        if report.store.are_flags_live {
            usual.pop(&[RAX])?;
            // Overflows exactly when seto stored 1.
            usual.emit(Raw::with2(Code::Add_AL_imm8, AL, 127)?)?;
            usual.emit(Raw::with(Code::Sahf))?;
        }
        usual.pop(&report.saved)?;
        usual.emit(Raw::with2(Code::Lea_r64_m, RSP, stack(RED_ZONE))?)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Constant(u32),
    In(Register),
}

/// What one store's stub has to do.
struct Report {
    store: Store,
    base: Register,
    value: Value,
    /// A register is taken to start a wait. If it holds 0, that is a rare case.
    quick: Option<Quick>,
    /// In the order of pushing. Live flags follow them.
    saved: Vec<Register>,
}

impl Report {
    fn new(instruction: &Instruction, store: Store, linkage: &Linkage) -> Self {
        let base = instruction.0.memory_base();
        let value = instruction.register(1).map_or(Value::Constant(instruction.0.immediate32()), Value::In);
        let mut changed = RAX.alone();
        let quick = if value == Value::Constant(0) {
            linkage.end
        } else {
            changed |= RDI.alone();
            linkage.start
        };
        changed |= quick.map_or(Registers::NONE, |quick| quick.written);

        // The stub itself needs the value after the quick handler, and the base after it has used rax.
        let mut needed = store.live;
        if let Value::In(register) = value {
            needed |= register.alone();
        }
        if base == RAX && !store.is_certain {
            needed |= RAX.alone();
        }
        Self { store, base, value, quick, saved: scratch_among(Registers(changed.0 & needed.0)) }
    }

    /// The analysis may take a store for one through the pointer when it is not.
    fn compare_base(&self, code: &mut Assembler, variable: u64) -> Result<(), IcedError> {
        let is_base_intact = self.base != RAX || !self.store.are_flags_live;
        if is_base_intact && code.reaches(variable) {
            let variable = MemoryOperand::with_base_displ(RIP, variable as i64);
            return code.emit(Raw::with2(Code::Cmp_r64_rm64, self.base, variable)?);
        }
        code.emit(Raw::with2(Code::Mov_RAX_moffs64, RAX, MemoryOperand::with_displ(variable, 8))?)?;
        code.emit(match self.slot_of(self.base) {
            Some(slot) => Raw::with2(Code::Cmp_r64_rm64, RAX, slot)?,
            None => Raw::with2(Code::Cmp_r64_rm64, RAX, self.base)?,
        })
    }

    fn call_handler(
        &self,
        usual: &mut Assembler,
        rare: &mut Assembler,
        slow_path: SlowPath,
    ) -> Result<(), IcedError> {
        // Each rare case comes back to where the usual one ends, which is not known until that is emitted.
        let mut returns = Vec::new();
        let mut rare_case = |routine: u64| -> Result<u64, IcedError> {
            let entry = rare.here();
            self.load_value(rare, EAX)?;
            rare.branch(Code::Call_rel32_64, routine)?;
            returns.push(rare.here());
            rare.branch(Code::Jmp_rel32_64, entry)?;
            Ok(entry)
        };
        if self.value != Value::Constant(0) {
            self.load_value(usual, EDI)?;
        }
        if let Value::In(_) = self.value {
            usual.emit(Raw::with2(Code::Test_rm32_r32, EDI, EDI)?)?;
            usual.branch(Code::Je_rel32_64, rare_case(slow_path.zero)?)?;
        }
        let declined = rare_case(slow_path.full)?;
        if let Some(quick) = self.quick {
            // Code that touches no vector register needs no aligned stack.
            usual.call(quick.address)?;
            usual.emit(Raw::with2(Code::Test_AL_imm8, AL, 1)?)?;
        }
        usual.branch(if self.quick.is_some() { Code::Je_rel32_64 } else { Code::Jmp_rel32_64 }, declined)?;
        returns.into_iter().try_for_each(|jump| rare.redirect(jump, Code::Jmp_rel32_64, usual.here()))
    }

    fn load_value(&self, code: &mut Assembler, target: Register) -> Result<(), IcedError> {
        code.emit(match self.value {
            Value::Constant(value) => Raw::with2(Code::Mov_r32_imm32, target, value)?,
            Value::In(register) => match self.slot_of(register) {
                Some(slot) => Raw::with2(Code::Mov_r32_rm32, target, slot)?,
                None => Raw::with2(Code::Mov_r32_rm32, target, register)?,
            },
        })
    }

    fn slot_of(&self, register: Register) -> Option<MemoryOperand> {
        let depth = self.saved.iter().rev().position(|&saved| saved == register.full_register())?;
        Some(stack(8 * (depth as i64 + i64::from(self.store.are_flags_live))))
    }
}
