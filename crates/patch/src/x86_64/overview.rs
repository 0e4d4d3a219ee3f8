//! One pass over all code, for what a single function cannot tell: who names the
//! variable, and where indirect jumps can lead.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::OpKind;

use super::instruction::Instruction;
use crate::image::Image;
use crate::instruction::{Flow, Instruction as _};
use crate::machine::{self, Scan};
use crate::refusal::Problem;
use crate::survey::{sort_unique, within};

/// Both lists are sorted.
pub(crate) struct Overview {
    /// Every address that code names. A jump table ends, at the latest, at the next one.
    named: Vec<u64>,
    /// Everything that looks like the target of an indirect jump.
    indirect_targets: Vec<u64>,
}

impl machine::Overview<Instruction> for Overview {
    fn new(image: &Image) -> (Self, Scan) {
        let (mut overview, mut scan) =
            (Self { named: Vec::new(), indirect_targets: Vec::new() }, Scan::default());
        let watched: Vec<u64> = image.variable.iter().chain(&image.cells).copied().collect();
        let mut undecoded = image.gaps();
        for function in &image.functions {
            if !overview.scan(image, &function.range, &watched, &mut scan) {
                undecoded.push(function.range.clone());
            }
        }
        for range in undecoded {
            let suspects =
                possible_references(image.bytes(&range), range.start, &watched, image.fixed_address);
            scan.obstacles.extend(suspects.map(|address| Problem::Undecodable.at(address)));
        }
        sort_unique(&mut overview.named);
        // The large code model reaches a cell by arithmetic.
        let unnamed = image.cells.iter().filter(|cell| overview.named.binary_search(cell).is_err());
        scan.obstacles.extend(unnamed.map(|&cell| Problem::AddressInData.at(cell)));
        let targets = overview.named.iter().flat_map(|&named| overview.targets_named_by(image, named));
        overview.indirect_targets = targets.chain(image.code_pointers.iter().copied()).collect();
        sort_unique(&mut overview.indirect_targets);
        (overview, scan)
    }

    fn indirect_targets(&self, image: &Image, range: &Range<u64>, instructions: &[Instruction]) -> Vec<u64> {
        let mut targets = within(&self.indirect_targets, &(range.start + 1..range.end)).to_vec();
        let named =
            instructions.iter().flat_map(|instruction| instruction.named_addresses(image.fixed_address));
        let tables: BTreeSet<u64> =
            named.flatten().filter(|&named| image.function_at(named).is_none()).collect();
        let is_own = |target: &u64| instructions.binary_search_by_key(target, Instruction::address).is_ok();
        for table in tables {
            // A table's cases can lie in the function's cold part, which has its own entry.
            let listed = self.targets_named_by(image, table);
            // Other code can name an address inside the table, which then seems to end there.
            for reading in read_as_table(image, table..u64::MAX) {
                targets.extend(reading.skip(listed.len()).take_while(is_own));
            }
            targets.extend(listed);
        }
        targets
    }
}

impl Overview {
    /// False if not all of `range` can be decoded.
    fn scan(&mut self, image: &Image, range: &Range<u64>, watched: &[u64], scan: &mut Scan) -> bool {
        let mut is_decodable = true;
        // Most of start-up is spent here, so instructions are decoded in place, and few are asked their flow.
        let mut decoder = Instruction::decoder(image.bytes(range), range.start);
        let mut instruction = Instruction(Default::default());
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction.0);
            is_decodable &= instruction.is_valid();
            if instruction.0.op0_kind() == OpKind::NearBranch64
                && let Flow::Jump(target) | Flow::Branch(target) = instruction.flow()
                && !range.contains(&target)
            {
                scan.far_targets.push(target);
            }
            let mut note = |named: Option<u64>| {
                let Some(named) = named else { return };
                if watched.contains(&named) {
                    scan.references.push(instruction.address());
                }
                self.named.push(named);
            };
            let [in_operand, in_immediate] = instruction.named_addresses(image.fixed_address);
            note(in_operand);
            note(in_immediate);
        }
        is_decodable
    }

    /// The code that `named` is, or lists if it is a jump table.
    fn targets_named_by(&self, image: &Image, named: u64) -> Vec<u64> {
        let is_code = |address: &u64| image.code.iter().any(|code| code.contains(address));
        if is_code(&named) {
            return vec![named];
        }
        let next = self.named.get(self.named.partition_point(|&other| other <= named));
        let readings = read_as_table(image, named..next.copied().unwrap_or(u64::MAX));
        readings.into_iter().flat_map(|reading| reading.take_while(is_code)).collect()
    }
}

/// The bytes of `range` as a table of offsets from its start, and as one of addresses.
fn read_as_table<'file>(
    image: &Image<'file>,
    range: Range<u64>,
) -> [impl Iterator<Item = u64> + use<'file>; 2] {
    let (table, start) = (image.bytes(&range), range.start);
    let reading = move |offsets: &'file [[u8; 4]], addresses: &'file [[u8; 8]]| {
        let targets =
            offsets.iter().map(move |entry| start.wrapping_add_signed(i32::from_le_bytes(*entry).into()));
        targets.chain(addresses.iter().map(|entry| u64::from_le_bytes(*entry)))
    };
    [
        reading(table.as_chunks().0, &[]),
        reading(&[], if image.fixed_address { table.as_chunks().0 } else { &[] }),
    ]
}

/// Where undecoded `bytes` hold four that would name one of `watched` if they were an operand.
fn possible_references(
    bytes: &[u8],
    start: u64,
    watched: &[u64],
    fixed_address: bool,
) -> impl Iterator<Item = u64> {
    (bytes.array_windows().zip(start..))
        .filter(move |&(operand, address)| {
            let operand = i64::from(i32::from_le_bytes(*operand));
            // A displacement counts from the instruction's end, past any immediate.
            let relative = [4, 5, 8].map(|rest| (address + rest).wrapping_add_signed(operand));
            watched
                .iter()
                .any(|target| relative.contains(target) || fixed_address && *target == operand as u64)
        })
        .map(|(_, address)| address)
}
