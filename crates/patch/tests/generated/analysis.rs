//! What is found, and what is refused.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use waitaccum_patch::{Image, Plan, Refusal};

use crate::library::{Library, POINTER, function, runner};
use crate::native::cases;

fn plan(bytes: &[u8]) -> Result<Plan, Refusal> {
    Plan::new(&Image::parse(bytes, POINTER)?)
}

fn bytes_of(body: &str, beside: &str) -> Vec<u8> {
    let library =
        Library::assemble(&(function("f", &format!("nop; {body}; ret")) + &cases::callees() + beside));
    std::fs::read(&library.path).unwrap()
}

#[test]
fn exactly_the_stores_through_the_pointer_are_found() {
    for (name, body, sites) in cases::found() {
        assert_eq!(
            plan(&bytes_of(&body, "")).map(|plan| plan.sites.len()).map_err(|refusal| refusal.to_string()),
            Ok(sites),
            "{name}"
        );
    }
}

/// On x86-64 such code cannot be decoded with certainty, and is among the refused cases.
#[cfg(target_arch = "aarch64")]
#[test]
fn functions_are_told_apart_without_an_unwind_table() {
    let library = Library::assemble(&cases::without_unwind_entries(1000));
    let plan = plan(&std::fs::read(&library.path).unwrap());
    assert_eq!(plan.map(|plan| plan.sites.len()).map_err(|refusal| refusal.to_string()), Ok(1000));
}

#[test]
fn whatever_cannot_be_followed_or_placed_is_refused() {
    for (body, beside, problem) in cases::refused() {
        let Err(Refusal::Obstacles(obstacles)) = plan(&bytes_of(&body, &beside)) else {
            panic!("accepted: {body} {beside}")
        };
        assert!(
            obstacles.iter().any(|obstacle| obstacle.problem == problem),
            "{body} {beside}: {obstacles:?}"
        );
    }
    assert!(matches!(plan(&bytes_of("nop", "")), Err(Refusal::NoStores(_))));
}

#[test]
fn a_damaged_file_is_judged_without_a_panic() {
    let intact = bytes_of(&cases::intricate(), "");
    assert_eq!(plan(&intact).unwrap().sites.len(), 1);
    // Most of the file is padding, which would absorb the damage.
    let meaningful: Vec<usize> = (8..intact.len()).filter(|&end| intact[end - 8..end] != [0; 8]).collect();
    let byte = prop_oneof![Just(0), Just(0xff), Just(0x7f), any::<u8>()];
    let verdicts = std::cell::RefCell::new(std::collections::HashSet::new());
    runner(20_000)
        .run(
            &(vec((any::<Index>(), byte), 1..6), proptest::option::weighted(0.05, any::<Index>())),
            |(changes, cut)| {
                let mut bytes = intact.clone();
                changes.iter().for_each(|(place, byte)| bytes[*place.get(&meaningful)] = *byte);
                bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(intact.len())));
                verdicts
                    .borrow_mut()
                    .insert(plan(&bytes).err().map(|refusal| std::mem::discriminant(&refusal)));
                Ok(())
            },
        )
        .unwrap();
    assert!(verdicts.into_inner().len() >= 6, "the damage reaches too little of the analysis");
}
