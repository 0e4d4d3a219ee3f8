//! The routines that all stubs share for their rare cases. They may change only rax and the flags.

use iced_x86::Register::{AL, EAX, EDI, EDX, RAX, RBP, RSP};
use iced_x86::{Code, IcedError, Instruction as Raw};

use super::assembler::{Assembler, scratch_among, stack};
use crate::machine::Linkage;
use crate::refusal::Refusal;
use crate::value::Registers;

#[derive(Clone, Copy)]
pub(super) struct SlowPath {
    /// Hands eax to the full handler.
    pub full: u64,
    /// For a stored register that turns out to be 0: tries the quick handler, and then the full one.
    pub zero: u64,
}

impl SlowPath {
    pub fn emit(code: &mut Assembler, linkage: &Linkage) -> Result<Self, Refusal> {
        Ok(Self::emit_with(code, linkage, VectorState::of_this_processor()?).expect("all of it is encodable"))
    }

    fn emit_with(code: &mut Assembler, linkage: &Linkage, vectors: VectorState) -> Result<Self, IcedError> {
        let all_but_rax = |written: Registers| {
            let mut saved = scratch_among(written);
            saved.retain(|&register| register != RAX);
            saved
        };
        let zero = code.here();
        if let Some(end) = linkage.end {
            let saved = all_but_rax(end.written);
            code.push(&saved)?;
            code.call(end.address)?;
            code.pop(&saved)?;
            code.emit(Raw::with2(Code::Test_rm8_r8, AL, AL)?)?;
            code.skip_if(Code::Je_rel8_64, |code| code.emit(Raw::with(Code::Retnq)))?;
        }
        code.emit(Raw::with2(Code::Xor_r32_rm32, EAX, EAX)?)?;

        let (full, saved) = (code.here(), all_but_rax(Registers(u64::MAX)));
        code.push(&saved)?;
        code.push(&[RBP])?;
        code.emit(Raw::with2(Code::Mov_r64_rm64, RBP, RSP)?)?;
        code.emit(Raw::with2(Code::Mov_r32_rm32, EDI, EAX)?)?;
        vectors.save(code)?;
        code.call(linkage.full)?;
        vectors.transfer(code, Code::Xrstor64_mem, Code::Fxrstor64_m512byte)?;
        code.emit(Raw::with(Code::Leaveq))?;
        code.pop(&saved)?;
        code.emit(Raw::with(Code::Retnq))?;
        Ok(Self { full, zero })
    }
}

/// How to save every register that is not a general one.
#[derive(Clone, Copy)]
struct VectorState {
    /// `None` on a processor that has only `fxsave`.
    xsave_mask: Option<u32>,
    size: u32,
}

const LEGACY_AREA: u32 = 512;
const XSAVE_HEADER: u32 = 64;

impl VectorState {
    /// Stubs for another machine's file are only rehearsed.
    #[cfg(not(target_arch = "x86_64"))]
    fn of_this_processor() -> Result<Self, Refusal> {
        Ok(Self { xsave_mask: None, size: LEGACY_AREA })
    }

    #[cfg(target_arch = "x86_64")]
    fn of_this_processor() -> Result<Self, Refusal> {
        use std::arch::x86_64::{__cpuid, __cpuid_count};
        /// x87, SSE, AVX, the three parts of AVX-512, and APX. AMX tiles are never live in C code.
        const COMPONENTS: u32 = 0b1110_0111 | 1 << 19;

        if __cpuid(0x8000_0001).ecx & 1 == 0 {
            return Err(Refusal::Processor("lahf"));
        }
        if !is_x86_feature_detected!("xsave") {
            return Ok(Self { xsave_mask: None, size: LEGACY_AREA });
        }
        let mask = __cpuid_count(0xd, 0).eax & COMPONENTS;
        let extended = (2..32).filter(|bit| mask >> bit & 1 == 1).map(|bit| __cpuid_count(0xd, bit));
        let size = extended.map(|part| part.ebx + part.eax).fold(LEGACY_AREA + XSAVE_HEADER, u32::max);
        Ok(Self { xsave_mask: Some(mask), size })
    }

    /// Leaves the stack aligned.
    fn save(self, code: &mut Assembler) -> Result<(), IcedError> {
        code.emit(Raw::with2(Code::Sub_rm64_imm32, RSP, self.size as i32)?)?;
        code.emit(Raw::with2(Code::And_rm64_imm8, RSP, -64)?)?;
        if self.xsave_mask.is_some() {
            // xsave fills only part of its header, and xrstor faults unless the rest is zero.
            for offset in (LEGACY_AREA..LEGACY_AREA + XSAVE_HEADER).step_by(8) {
                code.emit(Raw::with2(Code::Mov_rm64_imm32, stack(offset.into()), 0)?)?;
            }
        }
        self.transfer(code, Code::Xsave64_mem, Code::Fxsave64_m512byte)
    }

    fn transfer(self, code: &mut Assembler, extended: Code, legacy: Code) -> Result<(), IcedError> {
        let Some(mask) = self.xsave_mask else { return code.emit(Raw::with1(legacy, stack(0))?) };
        code.emit(Raw::with2(Code::Mov_r32_imm32, EAX, mask)?)?;
        code.emit(Raw::with2(Code::Xor_r32_rm32, EDX, EDX)?)?;
        code.emit(Raw::with1(extended, stack(0))?)
    }
}
