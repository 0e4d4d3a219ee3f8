//! Follows the variable's address and value from every reference to the stores through it.
//!
//! Each copy is followed along every path that the code might take. That finds too
//! many stores rather than too few, and stubs sort out the false ones at run time.
//! Some paths are *doubtful*: past a call that may not return, through an indirect
//! jump, or into a callee or another unwind entry. A register may mean something else there, so
//! what happens to it on such a path can add a store but never an obstacle.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::body::Body;
use crate::instruction::Flow;
use crate::machine::Machine;
use crate::refusal::{Obstacle, Problem};
use crate::survey::Survey;
use crate::value::{Holds, Place, Register, Registers, Use};

/// "Before the instruction at `address`, `place` may hold `holds`, put there at `origin`."
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Fact<R> {
    address: u64,
    place: Place<R>,
    holds: Holds,
    origin: u64,
    certain: bool,
}

/// Counts facts however often they are derived. A push in a loop would otherwise move a
/// stack slot for ever, and many calls with many landings take time by their product.
const FACT_LIMIT: usize = 2_000_000;
const FACTS_PER_REFERENCE: usize = 500;

pub(crate) struct Findings {
    pub stores: BTreeSet<u64>,
    pub obstacles: BTreeSet<Obstacle>,
}

pub(crate) fn find_stores<I: Machine>(survey: &Survey<I>) -> Findings {
    let mut tracer = Tracer {
        survey,
        pending: Vec::new(),
        seen: HashSet::new(),
        derived: 0,
        to_explain: BTreeSet::new(),
        explained: HashSet::new(),
        clobbers: HashMap::new(),
        findings: Findings {
            stores: BTreeSet::new(),
            obstacles: survey.scan.obstacles.iter().copied().collect(),
        },
    };
    for &reference in &survey.scan.references {
        tracer.start_at(reference, true);
    }
    for &suspect in &survey.scan.suspects {
        tracer.start_at(suspect, false);
    }
    while let Some(fact) = tracer.pending.pop() {
        if tracer.derived > FACT_LIMIT + FACTS_PER_REFERENCE * survey.scan.references.len() {
            tracer.findings.obstacles.insert(Problem::TooManyPaths.at(fact.address));
            return tracer.findings;
        }
        tracer.step(fact);
    }
    let unexplained = tracer.to_explain.iter().filter(|origin| !tracer.explained.contains(origin));
    tracer.findings.obstacles.extend(unexplained.map(|&origin| Problem::Unexplained.at(origin)));
    tracer.findings
}

struct Tracer<'a, I: Machine> {
    survey: &'a Survey<'a, I>,
    pending: Vec<Fact<I::Register>>,
    seen: HashSet<Fact<I::Register>>,
    derived: usize,
    to_explain: BTreeSet<u64>,
    explained: HashSet<u64>,
    clobbers: HashMap<u64, Registers>,
    findings: Findings,
}

impl<I: Machine> Tracer<'_, I> {
    fn start_at(&mut self, address: u64, certain: bool) {
        let Some((body, index)) = self.survey.instruction_at(address) else { return };
        match body.instructions[index].of_reference(self.survey.image) {
            Use::Derives(place, holds) => {
                let origin = self.origin(address, holds, certain);
                self.advance(&body, index, Fact { address, place, holds, origin, certain });
            }
            Use::Harmless => {}
            _ => self.obstruct(Problem::Escapes, address),
        }
    }

    fn step(&mut self, fact: Fact<I::Register>) {
        let Some((body, index)) = self.survey.instruction_at(fact.address) else { return };
        let instruction = &body.instructions[index];
        if !instruction.is_valid() {
            return self.obstruct(Problem::Undecodable, fact.address);
        }
        let used = instruction.on(fact.place, fact.holds, body.has_frame_pointer, self.survey.image);
        if !matches!(used, Use::None | Use::Shuffles(_) | Use::Escapes) {
            self.explained.insert(fact.origin);
        }
        match used {
            Use::None | Use::Harmless => {}
            Use::Derives(place, holds) => {
                let origin = self.origin(fact.address, holds, fact.certain);
                self.advance(&body, index, Fact { place, holds, origin, ..fact });
            }
            Use::Shuffles(place) => self.advance(&body, index, Fact { place, ..fact }),
            Use::Store => _ = self.findings.stores.insert(fact.address),
            Use::Escapes if fact.certain => self.obstruct(Problem::Escapes, fact.address),
            Use::Escapes => {}
        }
        if let Some(holds) = instruction.stepped(fact.place, fact.holds, self.survey.image) {
            self.advance(&body, index, Fact { holds, certain: false, ..fact });
        }
        let survivor = match instruction.flow() {
            Flow::Call(callee) => {
                // Entries of the PLT start no unwind entry, and lead out of the file.
                let starts_function =
                    |&address: &u64| self.survey.instruction_at(address).is_some_and(|(_, index)| index == 0);
                if fact.certain
                    && fact.holds.is_exact()
                    && I::Register::ARGUMENTS.holds(fact.place)
                    && let Some(address) = callee.filter(starts_function)
                {
                    self.derive(Fact { address, certain: false, ..fact });
                }
                let survives = !I::Register::SCRATCH.holds(fact.place)
                    || callee.is_some_and(|callee| !self.clobbered_by(callee).holds(fact.place));
                survives.then_some(fact.place)
            }
            _ => instruction.survivor(fact.place),
        };
        // A frame grows only in its prologue, so this is the next function's, and no path leads there.
        // Following it would move the slot further with each round through a switch.
        let is_in_other_frame = |place: &Place<_>| match (fact.place, *place) {
            (Place::Stack(_, before), Place::Stack(_, after)) => {
                after > before && body.may_be_several && !fact.certain
            }
            _ => false,
        };
        if let Some(place) = survivor.filter(|place| !is_in_other_frame(place)) {
            self.advance(&body, index, Fact { place, ..fact });
        }
    }

    /// Carries what holds after `body`'s instruction `index` to all that may run next.
    fn advance(&mut self, body: &Body<I>, index: usize, fact: Fact<I::Register>) {
        let flow = body.instructions[index].flow();
        let mut successors: Vec<(u64, bool)> = Vec::new();
        if let (Flow::Next | Flow::Branch(_) | Flow::Call(_), Some(next)) =
            (flow, body.instructions.get(index + 1))
        {
            let may_not_return = matches!(flow, Flow::Call(_))
                && (next.may_be_dead() || body.labels.contains(&next.address()));
            successors.push((next.address(), !may_not_return));
        }
        match flow {
            Flow::Jump(target) | Flow::Branch(target) => {
                let image = self.survey.image;
                let function = image.function_at(target);
                if function.is_some() && self.survey.instruction_at(target).is_none() {
                    self.obstruct(Problem::Undecodable, target);
                }
                successors.push((target, function == image.function_at(fact.address)));
            }
            Flow::IndirectJump => {
                successors.extend(body.indirect_targets.iter().map(|&target| (target, false)))
            }
            Flow::Call(_) => successors.extend(body.landings.iter().map(|&target| (target, false))),
            Flow::Next | Flow::Stop => {}
        }
        for (address, certain) in successors {
            self.derive(Fact { address, certain: fact.certain && certain, ..fact });
        }
    }

    /// Values that need no explaining all share one origin, and so their facts.
    fn origin(&mut self, address: u64, holds: Holds, certain: bool) -> u64 {
        let origin = (certain && holds.is_exact()).then_some(address);
        self.to_explain.extend(origin);
        origin.unwrap_or(u64::MAX)
    }

    fn derive(&mut self, fact: Fact<I::Register>) {
        self.derived += 1;
        if self.seen.insert(fact) {
            self.pending.push(fact);
        }
    }

    /// gcc keeps values in scratch registers across calls that it knows to leave them alone.
    fn clobbered_by(&mut self, callee: u64) -> Registers {
        if let Some(&known) = self.clobbers.get(&callee) {
            return known;
        }
        let mut written = Registers::NONE;
        let mut visited = HashSet::new();
        let mut pending = vec![callee];
        while let Some(address) = pending.pop()
            && !written.includes(I::Register::SCRATCH)
        {
            let Some(function) = self.survey.image.function_at(address) else {
                written = I::Register::SCRATCH;
                break;
            };
            if !visited.insert(function) {
                continue;
            }
            for instruction in &self.survey.body(function).instructions {
                match instruction.flow() {
                    Flow::Call(None) => written |= I::Register::SCRATCH,
                    Flow::Call(Some(target)) | Flow::Jump(target) | Flow::Branch(target) => {
                        pending.push(target)
                    }
                    _ => written |= instruction.written(),
                }
            }
        }
        self.clobbers.insert(callee, written);
        written
    }

    fn obstruct(&mut self, problem: Problem, address: u64) {
        self.findings.obstacles.insert(problem.at(address));
    }
}
