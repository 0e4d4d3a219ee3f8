//! One pass over all code, for the page addresses from which the variable may be reached.

use std::ops::Range;

use super::effects::ANCHOR_REACH;
use super::instruction::Instruction;
use crate::image::Image;
use crate::instruction::{Flow, Instruction as _};
use crate::machine::{self, Scan};
use crate::refusal::Problem;
use crate::survey::sort_unique;

const PAGE: u64 = 4096;
/// With `-fpic`, one page address serves the whole GOT.
const GOT_REACH: u64 = 32 * 1024;

pub(crate) struct Overview;

/// What one function has of the two halves of a cell's address.
#[derive(Default)]
struct Halves {
    /// Each instruction that makes a high half, and the low half that it lacks.
    high: Vec<(u64, u64)>,
    /// Each instruction that has a low half, and that half.
    low: Vec<(u64, u64)>,
    far_targets: Vec<u64>,
}

impl machine::Overview<Instruction> for Overview {
    fn new(image: &Image) -> (Self, Scan) {
        let mut scan = Scan::default();
        let functions: Vec<Halves> =
            image.functions.iter().map(|function| halves(image, &function.range, &mut scan)).collect();
        // Thousands of instructions make the GOT's page address. Only those count whose low half is
        // in the same function, or in a part that the compiler or the linker has moved out of it.
        let mut is_reached =
            image.cells.is_empty() || scan.references.iter().any(|&reference| names_cell(image, reference));
        for function in &functions {
            let others = function
                .far_targets
                .iter()
                .filter_map(|&target| Some(&functions[image.function_at(target)?]));
            let low: Vec<(u64, u64)> =
                others.chain([function]).flat_map(|part| part.low.iter().copied()).collect();
            for &(address, lacking) in &function.high {
                let completing =
                    low.iter().filter(|&&(_, half)| half == lacking).map(|&(address, _)| address);
                if lacking == 0 || completing.clone().next().is_some() {
                    scan.references.push(address);
                    // A page's address has more ways to travel than are followed.
                    scan.suspects.extend(completing);
                    is_reached = true;
                }
            }
            scan.far_targets.extend(&function.far_targets);
        }
        sort_unique(&mut scan.suspects);
        // The large code model reaches a cell by arithmetic.
        scan.obstacles
            .extend(image.cells.iter().filter(|_| !is_reached).map(|&cell| Problem::AddressInData.at(cell)));
        (Self, scan)
    }

    /// A store never needs its neighbours' room here, so jump tables need not be read: any block may be a case.
    fn indirect_targets(&self, _: &Image, range: &Range<u64>, instructions: &[Instruction]) -> Vec<u64> {
        if !instructions.iter().any(|instruction| instruction.flow() == Flow::IndirectJump) {
            return Vec::new();
        }
        let starts = instructions.iter().flat_map(|instruction| match instruction.flow() {
            Flow::Next => [None, None],
            Flow::Branch(target) => [Some(target), None],
            Flow::Jump(target) => [Some(target), Some(instruction.address() + 4)],
            _ => [None, Some(instruction.address() + 4)],
        });
        starts.flatten().filter(|start| range.contains(start)).collect()
    }
}

fn halves(image: &Image, range: &Range<u64>, scan: &mut Scan) -> Halves {
    let mut halves = Halves::default();
    for instruction in Instruction::decode(image.bytes(range), range.start) {
        if let Some(made) = instruction.made_address() {
            let reach = ANCHOR_REACH.start..ANCHOR_REACH.end + PAGE as i64;
            if image.variable.is_some_and(|variable| reach.contains(&(variable.wrapping_sub(made) as i64))) {
                scan.references.push(instruction.address());
            }
            let lacking =
                image.cells.iter().map(|cell| cell.wrapping_sub(made)).filter(|&lacking| lacking < GOT_REACH);
            halves.high.extend(lacking.map(|lacking| (instruction.address(), lacking)));
        } else if let Some(low) = instruction.low_bits() {
            halves.low.extend(
                image
                    .cells
                    .iter()
                    .any(|cell| cell % PAGE == low % PAGE)
                    .then_some((instruction.address(), low)),
            );
        } else if let Flow::Jump(target) | Flow::Branch(target) = instruction.flow() {
            halves.far_targets.extend((!range.contains(&target)).then_some(target));
        } else if instruction.target_cell().is_some_and(|cell| image.meaning(cell).is_some()) {
            scan.references.push(instruction.address());
        }
    }
    halves
}

fn names_cell(image: &Image, address: u64) -> bool {
    Instruction::decode(image.bytes_from(address), address)
        .next()
        .and_then(|instruction| instruction.target_cell())
        .is_some()
}
