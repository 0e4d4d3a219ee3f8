//! Functions as the analysis sees them: their instructions, and where control can arrive.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

use crate::body::Body;
use crate::image::Image;
use crate::instruction::Flow;
use crate::machine::{Machine, Overview, Scan};

pub(crate) struct Survey<'image, I: Machine> {
    pub image: &'image Image<'image>,
    pub scan: Scan,
    overview: I::Overview,
    bodies: RefCell<HashMap<usize, Rc<Body<I>>>>,
}

impl<'image, I: Machine> Survey<'image, I> {
    pub fn new(image: &'image Image<'image>) -> Self {
        let (overview, mut scan) = I::Overview::new(image);
        sort_unique(&mut scan.far_targets);
        scan.obstacles.extend(&image.obstacles);
        Self { image, scan, overview, bodies: RefCell::default() }
    }

    /// The function and index of the instruction that starts at `address`.
    pub fn instruction_at(&self, address: u64) -> Option<(Rc<Body<I>>, usize)> {
        let body = self.body(self.image.function_at(address)?);
        let index = body.index_of(address)?;
        Some((body, index))
    }

    pub fn body(&self, function: usize) -> Rc<Body<I>> {
        let mut bodies = self.bodies.borrow_mut();
        bodies.entry(function).or_insert_with(|| Rc::new(self.decode(function))).clone()
    }

    fn decode(&self, function: usize) -> Body<I> {
        let function = &self.image.functions[function];
        let range = &function.range;
        let instructions: Vec<I> = I::decode(self.image.bytes(range), range.start).collect();

        let mut indirect_targets = self.overview.indirect_targets(self.image, range, &instructions);
        let mut labels: BTreeSet<u64> = within(&self.scan.far_targets, range).iter().copied().collect();
        labels.insert(range.start);
        labels.extend(&indirect_targets);
        let mut entrances = labels.clone();
        for instruction in &instructions {
            if let Flow::Jump(target) | Flow::Branch(target) | Flow::Call(Some(target)) = instruction.flow() {
                labels.insert(target);
            }
            if let Flow::Call(Some(target)) = instruction.flow() {
                entrances.insert(target);
            }
        }

        // Code that nothing is seen to reach is reached in a way that we do not see.
        let mut landings = Vec::new();
        let mut previous = Flow::Next;
        for instruction in &instructions {
            let labelled = labels.contains(&instruction.address());
            if instruction.is_padding() && !labelled {
                continue;
            }
            let stranded = matches!(previous, Flow::Jump(_) | Flow::IndirectJump | Flow::Stop) && !labelled;
            if stranded || function.has_landing_pads && matches!(previous, Flow::Call(_)) {
                landings.push(instruction.address());
            }
            previous = instruction.flow();
        }
        labels.extend(&landings);
        entrances.extend(&landings);
        let hides_paths = |instruction: &I| matches!(instruction.flow(), Flow::IndirectJump);
        if function.has_landing_pads || instructions.iter().any(hides_paths) {
            entrances.clone_from(&labels);
        }
        indirect_targets.extend(&landings);
        sort_unique(&mut indirect_targets);
        let may_be_several = !function.has_unwind_entry;
        if may_be_several {
            // No exception can resume such code.
            landings.clear();
        }

        let has_frame_pointer = instructions.iter().any(I::sets_frame_pointer);
        Body {
            instructions,
            labels,
            entrances,
            indirect_targets,
            landings,
            has_frame_pointer,
            may_be_several,
        }
    }
}

pub(crate) fn within<'a>(sorted: &'a [u64], range: &Range<u64>) -> &'a [u64] {
    let rest = &sorted[sorted.partition_point(|&address| address < range.start)..];
    &rest[..rest.partition_point(|&address| address < range.end)]
}

pub(crate) fn sort_unique(addresses: &mut Vec<u64>) {
    addresses.sort_unstable();
    addresses.dedup();
}
