//! Generated code must leave the same machine state before and after it is rewritten.

use std::sync::Mutex;

use proptest::collection::vec;
use proptest::prelude::*;
use waitaccum_patch::process::{Diversion, Handlers, loaded_objects};

use crate::library::{Library, POINTER, runner};
use crate::native::programs::{self, FLAGS, STATE, STATUS_FLAGS, Wait, full, waits, wrap};
use crate::seen;

/// `start` takes even values, and `end` every other value.
const SOUND: Handlers = Handlers { start: programs::start, end: programs::end, full };

/// Rewrites generated functions, and reports the first difference that it makes.
/// `is_audited` says which of `start` and `end` must pass the audit.
fn compare(
    functions: &[Vec<Wait>],
    start: &[u8],
    handlers: Handlers,
    is_audited: [bool; 2],
) -> Result<(), TestCaseError> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = ONE_AT_A_TIME.lock();
    let code: String =
        functions.iter().enumerate().map(|(index, waits)| wrap(&format!("f{index}"), waits)).collect();
    let library = Library::assemble(&format!(
        "{code}{}.data\n.globl state\n.balign 64\nstate:\n.Lstate: .zero {STATE}",
        programs::leaf()
    ));
    let run = |index: usize| {
        // SAFETY: the function keeps to the C convention, and touches only its library's data.
        unsafe {
            let state = library.symbol("state").cast::<[u8; STATE]>();
            let function: extern "C" fn() = std::mem::transmute(library.symbol(&format!("f{index}")));
            state.write(start.try_into().unwrap());
            let flags = state.byte_add(FLAGS).cast::<u64>();
            flags.write_unaligned(flags.read_unaligned().rotate_left(index as u32) & STATUS_FLAGS);
            libc::__errno_location().write(libc::EDOM);
            function();
            (state.read(), libc::__errno_location().read())
        }
    };
    let before: Vec<_> = (0..functions.len()).map(run).collect();

    let object = loaded_objects().into_iter().find(|object| object.path() == library.path).unwrap();
    let diversion = Diversion::new(&object, POINTER).unwrap();
    let sites = diversion.prepare(library.symbol(POINTER).cast(), handlers).and_then(|rewrite| {
        assert_eq!(rewrite.is_quick, is_audited == [true; 2]);
        // SAFETY: only this thread runs the library's code.
        unsafe { diversion.apply(rewrite, Vec::new()) }
    });
    prop_assert_eq!(
        sites.map(|sites| sites.len()).map_err(|refusal| refusal.to_string()),
        Ok(functions.iter().map(Vec::len).sum())
    );
    for (index, waits) in functions.iter().enumerate() {
        let (state, errno) = run(index);
        let seen = seen::take();
        let difference = state.iter().zip(&before[index].0).position(|(after, before)| after != before);
        prop_assert_eq!((difference, errno), (None, before[index].1), "state differs: {:?}", waits);
        let is_slow = |position: usize, value: u32| match value {
            0 => !is_audited[1] || position % 2 == 1,
            _ => !is_audited[0] || value % 2 == 1,
        };
        let values = waits.iter().filter(|wait| !wait.is_decoy()).map(|wait| wait.value);
        let expected: Vec<_> =
            values.enumerate().map(|(position, value)| (value, is_slow(position, value))).collect();
        prop_assert_eq!(seen, expected, "{:?}", waits);
    }
    Ok(())
}

fn check(cases: u32, handlers: Handlers, is_audited: [bool; 2]) -> Result<(), String> {
    let inputs = (vec(waits(), 1..40), vec(any::<u8>(), STATE).no_shrink());
    runner(cases)
        .run(&inputs, |(functions, start)| compare(&functions, &start, handlers, is_audited))
        .map_err(|error| error.to_string())
}

/// The same code as an end handler, for one that ignores its argument.
fn as_end(handler: extern "C" fn(u32) -> bool) -> extern "C" fn() -> bool {
    // SAFETY: only stubs call it, and it is written in assembly.
    unsafe { std::mem::transmute(handler) }
}

#[test]
fn rewritten_code_reports_each_store_and_keeps_all_state() {
    check(60, SOUND, [true; 2]).unwrap();
}

#[test]
fn a_handler_that_fails_its_audit_is_passed_over() {
    check(5, Handlers { start: programs::quick_with_vectors, ..SOUND }, [false, true]).unwrap();
    check(5, Handlers { end: as_end(programs::quick_with_vectors), ..SOUND }, [true, false]).unwrap();
}

#[test]
fn one_clobbered_register_is_noticed() {
    let clobbers = programs::quick_that_clobbers;
    for handlers in [Handlers { start: clobbers, ..SOUND }, Handlers { end: as_end(clobbers), ..SOUND }] {
        let error = check(5, handlers, [true; 2]).unwrap_err();
        assert!(error.contains("state differs"), "{error}");
    }
}
