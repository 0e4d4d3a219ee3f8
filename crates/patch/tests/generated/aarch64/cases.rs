//! Functions for the analysis to judge.

use waitaccum_patch::Problem;

use crate::library::function;

const ADDRESS: &str = "adrp x19, :got:pointer; ldr x19, [x19, :got_lo12:pointer]";
const LOAD: &str = "adrp x0, :got:pointer; ldr x0, [x0, :got_lo12:pointer]; ldr x0, [x0]";
const STORE: &str = "str w7, [x0]";

pub fn callees() -> String {
    function("leaf", ".Lleaf: ret")
        + &function("clobber", ".Lclobber: mov x0, 0; ret")
        + &function("store", ".Lstore: str wzr, [x0]; ret")
}

/// A name, a body, and its number of sites.
pub fn found() -> Vec<(&'static str, String, usize)> {
    let anchor = "adrp x1, anchor; add x1, x1, :lo12:anchor";
    vec![
        ("a register that is reused", format!("{LOAD}; {STORE}; mov x0, x3; {STORE}"), 1),
        ("a callee's result", format!("{LOAD}; {STORE}; bl .Lclobber; {STORE}"), 1),
        ("a scratch register that the callee spares", format!("{LOAD}; bl .Lleaf; {STORE}"), 1),
        ("a loop", format!("{ADDRESS}; 1: ldr x0, [x19]; {STORE}; blr x2; cbnz x0, 1b"), 1),
        (
            "a page kept over a call",
            format!(
                "adrp x20, :got:pointer; blr x2; ldr x0, [x20, :got_lo12:pointer]; ldr x0, [x0]; {STORE}"
            ),
            1,
        ),
        (
            "one page for the whole GOT",
            format!(
                "adrp x0, _GLOBAL_OFFSET_TABLE_; ldr x0, [x0, :gotpage_lo15:pointer]; ldr x0, [x0]; {STORE}"
            ),
            1,
        ),
        ("a literal", format!("ldr x0, :got:pointer; ldr x0, [x0]; {STORE}"), 1),
        ("no GOT", format!("adrp x0, local; ldr x0, [x0, :lo12:local]; {STORE}"), 1),
        (
            "an anchor",
            format!("{anchor}; ldr x0, [x1, 16]; {STORE}; ldr x0, [x1, 8]; {STORE}; str x1, [x2]"),
            1,
        ),
        ("half of a pair", format!("{anchor}; ldp x2, x0, [x1, 8]; {STORE}; str w7, [x2]"), 1),
        (
            "a slot that moves",
            format!("{LOAD}; stp x1, x0, [sp, -32]!; sub sp, sp, 16; blr x2; ldr x0, [sp, 24]; {STORE}"),
            1,
        ),
        (
            "a frame's slot",
            format!("mov x29, sp; {LOAD}; stur x0, [x29, -8]; blr x2; ldur x3, [x29, -8]; stur w7, [x3]"),
            1,
        ),
        ("a choice", format!("{LOAD}; csel x4, x5, x0, eq; mov x6, x4; str wzr, [x6]"), 1),
        (
            "assignment and reading",
            format!("{ADDRESS}; str x1, [x19]; {LOAD}; cmp x0, x1; ldr w1, [x0]; {STORE}"),
            1,
        ),
        (
            "what is left after a call that does not return",
            format!("{ADDRESS}; ldr x0, [x19]; {STORE}; blr x2; str x19, [sp, 16]"),
            1,
        ),
        (
            "a floating-point register",
            format!("{ADDRESS}; fmov d8, x19; mov x19, 0; blr x2; fmov x1, d8; ldr x0, [x1]; {STORE}"),
            1,
        ),
        (
            "a page that goes where it is not followed",
            format!(
                "adrp x0, :got:pointer; str x0, [x5]; ldr x1, [x5]; ldr x0, [x1, :got_lo12:pointer]; ldr x0, [x0]; {STORE}"
            ),
            1,
        ),
        (
            "an anchor that is written back",
            format!("{anchor}; ldr x0, [x1, 16]!; {STORE}; ldr x0, [x1]; {STORE}"),
            2,
        ),
        ("an argument", format!("{LOAD}; {STORE}; bl .Lstore"), 2),
        (
            "a switch",
            format!("{ADDRESS}; br x3; ret; ldr x0, [x19]; {STORE}; ret; ldr x0, [x19]; {STORE}"),
            2,
        ),
        (
            "a load that the linker has moved to a veneer",
            format!(
                "adrp x0, :got:pointer; b 1f; 2: ldr x0, [x0]; {STORE}; .pushsection .text.veneer, \"ax\"; 1: ldr x0, [x0, :got_lo12:pointer]; b 2b; .popsection"
            ),
            1,
        ),
    ]
}

/// Code as gcc 7 leaves it, with no unwind entries: `count` functions, each with a switch that has one site.
pub fn without_unwind_entries(count: usize) -> String {
    let calls: String = (0..count).map(|index| format!("bl .Lf{index}\n")).collect();
    // Neither a constant that reads as `bl`, nor a symbol that code runs into, may cut a switch off from its case.
    let switch = |index| {
        format!(
            ".Lf{index}: {ADDRESS}; ldr w1, 1f; .type inner{index}, @function; inner{index}: br x3
             1: bl 2f; 2: ldr x0, [x19]; {STORE}; ret\n"
        )
    };
    // Nothing tells this one from the last, whose switch thus seems to lead to its prologue again and again.
    let uncalled = "stp x29, x30, [sp, -32]!; str x19, [sp, 16]; blr x2; br x3";
    calls + &(0..count).map(switch).collect::<String>() + uncalled
}

/// A body, code beside it, and the obstacle.
pub fn refused() -> Vec<(String, String, Problem)> {
    let cases = [
        (format!("{LOAD}; {STORE}; str x0, [x1]"), "", Problem::Escapes),
        (format!("{LOAD}; {STORE}; dup v0.2d, x0"), "", Problem::Escapes),
        (format!("{LOAD}; strb w7, [x0]"), "", Problem::Escapes),
        (format!("{LOAD}; st1w z0.s, p0, [x0]"), "", Problem::Escapes),
        (format!("{LOAD}; stlr w7, [x0]"), "", Problem::Escapes),
        (format!("{LOAD}; str s0, [x0]"), "", Problem::Escapes),
        (format!("{LOAD}; str w7, [x0], 4"), "", Problem::Escapes),
        (format!("{LOAD}; str w7, [x0, x1]"), "", Problem::Escapes),
        (format!("{LOAD}; ldadd w7, w8, [x0]"), "", Problem::Escapes),
        ("adrp x1, anchor; add x1, x1, :lo12:anchor; ldur q0, [x1, 8]".into(), "", Problem::Escapes),
        (format!("{LOAD}; blr x2"), "", Problem::Unexplained),
        (
            format!("{LOAD}; mov x29, sp; str x0, [sp, 8]; blr x2; ldr x0, [x29, 8]; {STORE}"),
            "",
            Problem::Unexplained,
        ),
        (format!("{LOAD}; {STORE}"), ".data\n.quad pointer", Problem::AddressInData),
        ("movz x0, :gotoff_g1:pointer; movk x0, :gotoff_g0_nc:pointer".into(), "", Problem::AddressInData),
        (format!("{LOAD}; .inst 0x02000000; {STORE}"), "", Problem::Undecodable),
    ];
    cases.map(|(body, beside, problem)| (body, beside.to_owned(), problem)).into()
}

/// One site that takes much of the analysis to find.
pub fn intricate() -> String {
    format!("{ADDRESS}; br x3; ldr x0, [x19]; str x0, [sp, -16]!; bl .Lclobber; ldr x0, [sp], 16; {STORE}")
}
