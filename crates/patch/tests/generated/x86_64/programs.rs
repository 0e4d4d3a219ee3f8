//! Generated functions, and handlers for them.

use std::arch::{asm, naked_asm};
use std::fmt::Write;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::library::function;
use crate::seen::{self, SEEN, SEEN_COUNT};

const REGISTERS: [(&str, &str); 15] = [
    ("rax", "eax"),
    ("rcx", "ecx"),
    ("rdx", "edx"),
    ("rbx", "ebx"),
    ("rbp", "ebp"),
    ("rsi", "esi"),
    ("rdi", "edi"),
    ("r8", "r8d"),
    ("r9", "r9d"),
    ("r10", "r10d"),
    ("r11", "r11d"),
    ("r12", "r12d"),
    ("r13", "r13d"),
    ("r14", "r14d"),
    ("r15", "r15d"),
];
/// Offsets into the state that a function starts from and ends in. General registers come first.
pub const FLAGS: usize = 120;
const RED_ZONE: usize = 128;
const VECTORS: usize = 256;
pub const STATE: usize = VECTORS + 32 * 64;

/// The others would trap or reverse string instructions.
pub const STATUS_FLAGS: u64 = 0x8d5;

pub fn leaf() -> String {
    function("leaf", ".Lleaf: ret")
}

/// The widest vector registers here: their prefix, their number and the instruction that moves one.
fn vectors() -> (&'static str, usize, &'static str) {
    match (is_x86_feature_detected!("avx512f"), is_x86_feature_detected!("avx")) {
        (true, _) => ("zmm", 32, "vmovups"),
        (_, true) => ("ymm", 16, "vmovups"),
        _ => ("xmm", 16, "movups"),
    }
}

/// One store, the way that the pointer gets to it, and the instructions around it.
#[derive(Clone, Debug)]
pub struct Wait {
    registers: Vec<(&'static str, &'static str)>,
    route: u8,
    pub value: u32,
    from_register: bool,
    is_followed_by_label: bool,
    before: Vec<u8>,
    after: Vec<u8>,
    /// The function of libc that is called next.
    import: Option<&'static str>,
}

/// The routes on which the store goes elsewhere.
const DECOYS: [u8; 4] = [7, 9, 11, 13];
/// From this route on, the store ends a function of its own.
const IN_CALLEE: u8 = 14;

pub fn waits() -> impl Strategy<Value = Vec<Wait>> {
    let registers = subsequence(REGISTERS.to_vec(), 5).prop_shuffle();
    let fillers = || vec(0..20_u8, 0..4);
    let imports = select(&["labs@PLT", "[rip + labs@GOTPCREL]", "__errno_location@PLT"][..]);
    let value = prop_oneof![Just(0), any::<u32>()];
    let wait = (
        registers,
        0..IN_CALLEE + 5,
        value,
        any::<[bool; 2]>(),
        fillers(),
        fillers(),
        weighted(0.3, imports),
    )
        .prop_map(
            |(registers, route, value, [from_register, is_followed_by_label], before, after, import)| Wait {
                registers,
                route,
                value,
                from_register,
                is_followed_by_label,
                before,
                after,
                import,
            },
        );
    vec(wait, 1..6)
}

impl Wait {
    pub fn is_decoy(&self) -> bool {
        DECOYS.contains(&self.route)
    }

    /// A call, and the function that it calls. As gcc would, the caller relies on every register
    /// that the callee leaves alone, restores or may return a result in.
    fn call_and_callee(&self, label: &str) -> (String, String) {
        let [(base, base32), _, (_, value), (x, x32), _] = self.registers[..] else { unreachable!() };
        let restored =
            if self.route == IN_CALLEE { "nop".into() } else { format!("push {x}\nmov {x32}, 1\npop {x}") };
        let source = if self.from_register { value.to_owned() } else { self.value.to_string() };
        // As under -Os, labels can leave a short store no room but that of a return or a jump.
        let end = match self.route - IN_CALLEE {
            2 => format!("1: xchg ax, ax\nmov [{base}], {value}\nret\njmp 1b"),
            3 => format!("1: nop\nmov [{base}], {value}\njmp 2f\nud2\n2: ret\njmp 1b"),
            4 => format!("stc\n1: jc 3f\nnop\nmov [{base}], {value}\n2: ret\n3: clc\njmp 1b\njmp 2b"),
            _ => format!("mov dword ptr [{base}], {source}\nret"),
        };
        let body = format!(
            "{label}callee: {restored}\nmov {base}, [rip + pointer]\nmov {value}, {}\n{end}",
            self.value
        );
        let spoiled =
            [base32, value].into_iter().filter(|register| !["eax", "ecx", "edx"].contains(register));
        let reset: String = spoiled.map(|register| format!("mov {register}, 3\n")).collect();
        (format!("call {label}callee\n{reset}cmp eax, ecx\n"), function(&label[2..], &body))
    }

    /// Its code, and any code for the function's cold part.
    fn code(&self, label: &str) -> (String, String) {
        let [(base, base32), (address, address32), (_, value), (x, x32), (y, _)] = self.registers[..] else {
            unreachable!()
        };
        let x16 = x32.strip_prefix('e').map_or(format!("{x}w"), str::to_owned);
        let carry = if self.is_decoy() { "stc" } else { "clc" };
        let fill = |kinds: &[u8]| -> String {
            let choices = [
                format!("add {x}, {y}"),
                format!("cmp {x}, {y}"),
                format!("adc {x}, 1"),
                format!("mov {x}, [rip + other]"),
                format!("lea {x}, [rip + other]"),
                format!("mov [rsp - 128], {x}"),
                format!("mov {x32}, [rsp - 8]"),
                format!("cmovo {x}, {y}"),
                "paddd xmm1, xmm2".into(),
                "nop".into(),
                // These make a register look dead. Only some of them make it so.
                format!("mov {x32}, 5"),
                format!("xor {x32}, {x32}"),
                format!("mov {x16}, 5"),
                format!("lea {x}, [{x} + {y}]"),
                format!("jo 2f\nmov {x32}, 6\n2:"),
                format!("js 2f\nmov {x32}, 7\njmp 3f\n2: mov {x}, {y}\n3:"),
                format!("mov {y}, {x}\nmov {x32}, 8"),
                "nop\ncall .Lleaf\ncmp eax, ecx".into(),
                // These change only some flags.
                format!("inc {x}"),
                format!("shl {x}, 0"),
            ];
            kinds.iter().map(|&kind| format!("{}\n", choices[usize::from(kind)])).collect()
        };
        let (direct, indirect) = (format!("mov {base}, [rip + pointer]"), format!("mov {base}, [{address}]"));
        let take_address = format!("lea {address}, [rip + pointer]");
        let fetch = match self.route {
            0 => direct,
            1 => format!("mov {address}, [rip + pointer@GOTPCREL]\n{indirect}"),
            2 => format!("{take_address}\ncall .Lleaf\n{indirect}"),
            3 => format!("{direct}\nmov [rsp], {base}\nmov {base32}, 0\nmov {base}, [rsp]"),
            4 => format!("{take_address}\njmp {label}cold\n{label}back:\n{indirect}"),
            5 => format!(
                "{take_address}\nlea {x}, [rip + {label}table]\nmovsxd {y}, dword ptr [{x} + 4]\nlea {y}, [{x} + {y}]\njmp {y}
                 .pushsection .rodata\n{label}table: .long {label}trap - {label}table, {label}case - {label}table\n.popsection
                 {label}trap: ud2\n{label}case: {indirect}"
            ),
            // The store goes through the pointer or elsewhere, as only the run can tell.
            6 | 7 => format!("{direct}\nlea {x}, [rip + decoy]\n{carry}\ncmovc {base}, {x}"),
            8 | 9 => format!("lea {base}, [rip + decoy]\n{carry}\njc 2f\n{direct}\n2:"),
            10 | 11 => format!("lea {base}, [rip + decoy]\n{carry}\njc {label}cold\n{direct}\n{label}back:"),
            _ => format!("lea {address}, [rip + to_decoy]\n{carry}\njc 2f\n{take_address}\n2: {indirect}"),
        };
        let source = if self.from_register { value.to_owned() } else { self.value.to_string() };
        let target = if self.is_followed_by_label { format!("{label}next:") } else { String::new() };
        // A short store needs a neighbour that is neither a branch nor a call.
        let room = if self.before.iter().any(|kind| (14..18).contains(kind)) {
            "nop dword ptr [rax + 1]\n"
        } else {
            ""
        };
        // Only the result is defined afterwards.
        let call = self.import.map_or(String::new(), |import| {
            format!("call {import}\n.irp r, rcx, rdx, rsi, rdi, r8, r9, r10, r11\nmov \\r, 4\n.endr\ncmp eax, ecx\n")
        });
        let hot = format!(
            "{fetch}\nmov {value}, {}\n{}{room}mov dword ptr [{base}], {source}\n{target}\n{}mov {base32}, 1\nmov {address32}, 2\n{call}jo 1f\nnot {x}\n1:\n",
            self.value,
            fill(&self.before),
            fill(&self.after),
        );
        let mut cold = if matches!(self.route, 4 | 10 | 11) {
            format!("{label}cold: not {y}\njmp {label}back\n")
        } else {
            String::new()
        };
        if self.is_followed_by_label {
            cold += &format!("jmp {label}next\n");
        }
        (hot, cold)
    }
}

/// A function that loads the whole state from `state`, runs `waits`, and stores it there again.
pub fn wrap(name: &str, waits: &[Wait]) -> String {
    let (prefix, count, vector_move) = vectors();
    let preserved = ["rbx", "rbp", "r12", "r13", "r14", "r15", "rax"];
    let (mut enter, mut leave) = (String::new(), String::new());
    preserved.iter().for_each(|register| writeln!(enter, "push {register}").unwrap());
    writeln!(enter, "push [rip + state + {FLAGS}]\npopfq").unwrap();
    for (index, (register, _)) in REGISTERS.iter().enumerate() {
        writeln!(leave, "mov [rip + state + {}], {register}", index * 8).unwrap();
    }
    for offset in (0..128).step_by(8) {
        writeln!(enter, "mov rax, [rip + state + {}]\nmov [rsp - 128 + {offset}], rax", RED_ZONE + offset)
            .unwrap();
        writeln!(leave, "mov rax, [rsp - 128 + {offset}]\nmov [rip + state + {}], rax", RED_ZONE + offset)
            .unwrap();
    }
    for index in 0..count {
        writeln!(enter, "{vector_move} {prefix}{index}, [rip + state + {}]", VECTORS + index * 64).unwrap();
        writeln!(leave, "{vector_move} [rip + state + {}], {prefix}{index}", VECTORS + index * 64).unwrap();
    }
    for (index, (register, _)) in REGISTERS.iter().enumerate() {
        writeln!(enter, "mov {register}, [rip + state + {}]", index * 8).unwrap();
    }
    writeln!(leave, "pushfq\npop [rip + state + {FLAGS}]\nmov qword ptr [rsp], 0").unwrap();
    preserved.iter().rev().for_each(|register| writeln!(leave, "pop {register}").unwrap());

    let (mut hot, mut cold, mut callees) = (String::new(), String::new(), String::new());
    for (index, wait) in waits.iter().enumerate() {
        let label = format!(".L{name}_{index}");
        let ((here, elsewhere), place) = match wait.route {
            ..IN_CALLEE => (wait.code(&label), &mut cold),
            _ => (wait.call_and_callee(&label), &mut callees),
        };
        hot += &here;
        *place += &elsewhere;
    }
    function(name, &format!("{enter}{hot}{leave}ret"))
        + &function(&format!("{name}_cold"), &format!("{cold}ud2"))
        + &callees
}

/// Takes even values, and spoils all scratch registers but r9, and the flags.
#[unsafe(naked)]
pub extern "C" fn start(_: u32) -> bool {
    naked_asm!(
        "mov r8, -1", "mov r10, -1", "mov r11, -1", "mov esi, edi", "mov rdi, -1", "bt esi, 0", "jc 2f",
        "mov rcx, [rip + {count}]", "lea rdx, [rip + {seen}]", "mov [rdx + rcx * 4], esi", "inc qword ptr [rip + {count}]",
        "mov eax, 1", "ret",
        "2: xor eax, eax", "mov rcx, -1", "mov rdx, -1", "ret",
        count = sym SEEN_COUNT, seen = sym SEEN,
    )
}

/// Takes a value that is at an even position among those seen. It spoils r9, but not rdi.
#[unsafe(naked)]
pub extern "C" fn end() -> bool {
    naked_asm!(
        "mov r9, -1", "mov r11, -1", "mov rcx, [rip + {count}]", "lea rdx, [rip + {seen}]", "bt ecx, 0", "jc 2f",
        "mov dword ptr [rdx + rcx * 4], 0", "inc qword ptr [rip + {count}]", "mov eax, 1", "ret",
        "2: xor eax, eax", "ret",
        count = sym SEEN_COUNT, seen = sym SEEN,
    )
}

/// Fails its audit, so it must never be called.
#[unsafe(naked)]
pub extern "C" fn quick_with_vectors(_: u32) -> bool {
    naked_asm!("xorps xmm3, xmm3", "mov eax, 1", "ret")
}

/// Breaks the calling convention, as a faulty stub would.
#[unsafe(naked)]
pub extern "C" fn quick_that_clobbers(_: u32) -> bool {
    naked_asm!("inc r15", "xor eax, eax", "ret")
}

/// Spoils all that a function may.
pub extern "C" fn full(value: u32) {
    seen::note_slow(value);
    // SAFETY: every register changed is one that the C convention lets a callee change.
    unsafe {
        match vectors().0 {
            "zmm" => {
                asm!("vzeroall", "vpxord zmm16, zmm16, zmm16", "vpxord zmm31, zmm31, zmm31", clobber_abi("C"))
            }
            "ymm" => asm!("vzeroall", clobber_abi("C")),
            _ => asm!("xorps xmm0, xmm0", "xorps xmm15, xmm15", clobber_abi("C")),
        }
        asm!(
            "movaps [rsp - 16], xmm0",
            ".irp r, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
            "mov \\r, -1",
            ".endr",
            clobber_abi("C")
        );
    }
}
