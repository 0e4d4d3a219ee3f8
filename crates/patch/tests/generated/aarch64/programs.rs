//! Generated functions, and handlers for them.

use std::arch::{asm, is_aarch64_feature_detected, naked_asm};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::subsequence;

use crate::library::function;
use crate::seen::{self, SEEN, SEEN_COUNT};

/// Offsets into the state that a function starts from and ends in. x0 to x30 come first.
pub const FLAGS: usize = 248;
const FPSR: usize = 256;
const VECTORS: usize = 512;
/// With room for the widest scalable vectors, and for the predicates after them.
pub const STATE: usize = VECTORS + 34 * 256;
pub const STATUS_FLAGS: u64 = 0xf000_0000;

pub fn leaf() -> String {
    function("leaf", ".Lleaf: ret")
}

/// One store, the way that the pointer gets to it, and the instructions around it.
#[derive(Clone, Debug)]
pub struct Wait {
    registers: Vec<u8>,
    route: u8,
    pub value: u32,
    before: Vec<u8>,
    after: Vec<u8>,
}

const DECOY: u8 = 8;

pub fn waits() -> impl Strategy<Value = Vec<Wait>> {
    let registers = subsequence((0..=30).collect::<Vec<u8>>(), 5).prop_shuffle();
    let fillers = || vec(0..6_u8, 0..3);
    let wait = (registers, 0..=DECOY, prop_oneof![Just(0), any::<u32>()], fillers(), fillers())
        .prop_map(|(registers, route, value, before, after)| Wait { registers, route, value, before, after });
    vec(wait, 1..6)
}

impl Wait {
    pub fn is_decoy(&self) -> bool {
        self.route == DECOY
    }

    /// Its code, and any code for the function's cold part.
    fn code(&self, label: &str) -> (String, String) {
        let [base, address, value, x, y] = self.registers[..] else { unreachable!() };
        let fill = |kinds: &[u8]| -> String {
            let choices = [
                format!("adds x{x}, x{x}, x{y}"),
                format!("cmp x{x}, x{y}"),
                format!("adc x{x}, x{x}, x{y}"),
                format!("csinc x{x}, x{x}, x{y}, vs"),
                "sqadd v1.4s, v1.4s, v9.4s".into(),
                "nop".into(),
            ];
            kinds.iter().map(|&kind| format!("{}\n", choices[usize::from(kind)])).collect()
        };
        let take_address =
            format!("adrp x{address}, :got:pointer\nldr x{address}, [x{address}, :got_lo12:pointer]");
        let load = format!("ldr x{base}, [x{address}]");
        let fetch = match self.route {
            0 => format!("adrp x{base}, local\nldr x{base}, [x{base}, :lo12:local]"),
            2 if address != 30 => format!("{take_address}\nbl .Lleaf\n{load}"),
            1 | 2 => format!("{take_address}\n{load}"),
            3 => format!(
                "{take_address}\n{load}\nstr x{base}, [sp, -16]!\nmov x{base}, 0\nldr x{base}, [sp], 16"
            ),
            4 => format!("{take_address}\nb {label}cold\n{label}back:\n{load}"),
            5 => format!("{take_address}\nadr x{x}, {label}case\nbr x{x}\nbrk 1\n{label}case: bti j\n{load}"),
            6 => format!(
                "adrp x{address}, anchor\nadd x{address}, x{address}, :lo12:anchor\nldp x{x}, x{base}, [x{address}, 8]"
            ),
            // The store goes through the pointer or elsewhere, as only the run can tell.
            taken => format!(
                "{take_address}\n{load}\nadr x{x}, decoy\ncmp xzr, xzr\ncsel x{base}, x{x}, x{base}, {}\nmov x{x}, 3",
                if taken == DECOY { "eq" } else { "ne" }
            ),
        };
        let source = if self.value == 0 { "wzr".to_owned() } else { format!("w{value}") };
        let hot = format!(
            "{fetch}\nmov w{value}, {}\nmovk w{value}, {}, lsl 16\n{}str {source}, [x{base}]\n{}mov x{base}, 1\nmov x{address}, 2\nb.vs 1f\nmvn x{x}, x{x}\n1:\n",
            self.value & 0xffff,
            self.value >> 16,
            fill(&self.before),
            fill(&self.after),
        );
        (
            hot,
            if self.route == 4 {
                format!("{label}cold: mvn x{y}, x{y}\nb {label}back\n")
            } else {
                String::new()
            },
        )
    }
}

/// A function that loads the whole state from `state`, runs `waits`, and stores it there again.
pub fn wrap(name: &str, waits: &[Wait]) -> String {
    let each = |numbers: std::ops::Range<usize>, line: &dyn Fn(usize) -> String| {
        numbers.map(|number| line(number) + "\n").collect::<String>()
    };
    let locate = "adrp x0, .Lstate\nadd x0, x0, :lo12:.Lstate\n";
    let preserved = |verb: &str| {
        each(19..31, &|number| format!("{verb} x{number}, [sp, {}]", (number - 19) * 8))
            + &each(8..16, &|number| format!("{verb} d{number}, [sp, {}]", (number + 4) * 8))
    };
    let vectors = |verb: &str| match is_aarch64_feature_detected!("sve") {
        true => {
            format!("add x1, x0, {VECTORS}\n")
                + &each(0..16, &|number| format!("{verb} p{number}, [x1, {number}, mul vl]"))
                + &each(0..32, &|number| format!("{verb} z{number}, [x1, {}, mul vl]", number + 2))
        }
        false => each(0..32, &|number| format!("{verb} q{number}, [x0, {}]", VECTORS + number * 16)),
    };
    let general = |verb: &str| each(1..31, &|number| format!("{verb} x{number}, [x0, {}]", number * 8));
    let enter = format!(
        "bti c\npaciasp\nsub sp, sp, 176\n{}{locate}{}ldr x1, [x0, {FLAGS}]\nmsr nzcv, x1\nmsr fpsr, xzr\n{}ldr x0, [x0]\n",
        preserved("str"),
        vectors("ldr"),
        general("ldr"),
    );
    let leave = format!(
        "str x0, [sp, 160]\n{locate}{}ldr x1, [sp, 160]\nstr x1, [x0]\nmrs x1, nzcv\nstr x1, [x0, {FLAGS}]\nmrs x1, fpsr\nstr x1, [x0, {FPSR}]\n{}{}add sp, sp, 176\nautiasp\n",
        general("str"),
        vectors("str"),
        preserved("ldr"),
    );
    let (hot, cold): (String, String) =
        waits.iter().enumerate().map(|(index, wait)| wait.code(&format!(".L{name}_{index}"))).unzip();
    function(name, &format!("{enter}{hot}{leave}ret"))
        + &function(&format!("{name}_cold"), &format!("{cold}brk 1"))
}

/// Takes even values, and spoils some scratch registers and the flags.
#[unsafe(naked)]
pub extern "C" fn start(_: u32) -> bool {
    naked_asm!("mov x16, -1", "subs x18, x16, 5", "tbnz w0, 0, 2f", "b {take}", "2: mov w0, 0", "ret", take = sym take)
}

/// Takes a value that is at an even position among those seen, and spoils other registers than `start`.
#[unsafe(naked)]
pub extern "C" fn end() -> bool {
    naked_asm!(
        "adrp x17, {count}", "ldr x17, [x17, :lo12:{count}]", "subs x9, x17, 5", "mov w0, 0", "tbnz w17, 0, 2f", "b {take}", "2: ret",
        count = sym SEEN_COUNT, take = sym take,
    )
}

#[unsafe(naked)]
extern "C" fn take(_: u32) -> bool {
    naked_asm!(
        "adrp x1, {count}", "ldr x2, [x1, :lo12:{count}]", "adrp x3, {seen}", "add x3, x3, :lo12:{seen}",
        "str w0, [x3, x2, lsl 2]", "add x2, x2, 1", "str x2, [x1, :lo12:{count}]", "mov w0, 1", "ret",
        count = sym SEEN_COUNT, seen = sym SEEN,
    )
}

/// Fails its audit, so it must never be called.
#[unsafe(naked)]
pub extern "C" fn quick_with_vectors(_: u32) -> bool {
    naked_asm!("movi v3.2d, 0", "mov w0, 1", "ret")
}

/// Breaks the calling convention, as a faulty stub would.
#[unsafe(naked)]
pub extern "C" fn quick_that_clobbers(_: u32) -> bool {
    naked_asm!("add x28, x28, 1", "mov w0, 0", "ret")
}

/// Spoils all that a function may.
pub extern "C" fn full(value: u32) {
    seen::note_slow(value);
    // SAFETY: every register changed is one that the C convention lets a callee change.
    unsafe {
        if is_aarch64_feature_detected!("sve") {
            // pfalse p0.b and pfalse p15.b
            asm!(".inst 0x2518e400", ".inst 0x2518e40f", clobber_abi("C"));
        }
        asm!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18",
            "mov x\\n, -1",
            "movi v\\n\\().2d, 0",
            ".endr",
            "movi v31.2d, 0",
            "msr fpsr, x0",
            "cmp x0, 1",
            clobber_abi("C")
        );
    }
}
