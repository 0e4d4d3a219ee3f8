//! Decides which bytes make way for jumps, and encodes all that will be written.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::body::Body;
use crate::image::Image;
use crate::instruction::Flow;
use crate::machine::{Encoded, Linkage, Machine, Quick, Store, Stubs, Window};
use crate::refusal::{Problem, Refusal};
use crate::survey::Survey;
use crate::value::Register;
use crate::{aarch64, flow, x86_64};

/// One store that is, or would be, diverted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub address: u64,
    pub file_offset: u64,
    pub function: Option<String>,
    pub instruction: String,
}

/// Bytes to be written at an address of the running process.
#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// The room that is set aside for one file's stubs. A server's take a tenth of it.
pub(crate) const STUBS_LIMIT: usize = 256 * 1024;

pub struct Plan {
    pub sites: Vec<Site>,
    stores: Vec<Store>,
    pub(crate) windows: Vec<Window>,
}

impl Plan {
    /// Plans the diversion of every store in `image`, or lists all that prevents it.
    pub fn new(image: &Image) -> Result<Self, Refusal> {
        match image.is_aarch64 {
            true => Self::with::<aarch64::Instruction>(image),
            false => Self::with::<x86_64::Instruction>(image),
        }
    }

    fn with<I: Machine>(image: &Image) -> Result<Self, Refusal> {
        let survey = Survey::<I>::new(image);
        let flow::Findings { stores, mut obstacles } = flow::find_stores(&survey);

        let mut windows: Vec<Window> = Vec::new();
        for &store in &stores {
            let taken_until = windows.last().map_or(0, |window| window.end);
            // Only code that was optimised for size needs its exits moved.
            let mut is_placed = |moves_exits| place(&survey, store, &mut windows, moves_exits).is_some();
            if store >= taken_until && !is_placed(false) && !is_placed(true) {
                obstacles.insert(Problem::NoSpace.at(store));
            }
        }
        if !obstacles.is_empty() {
            return Err(Refusal::Obstacles(obstacles.into_iter().collect()));
        }
        if stores.is_empty() && image.defines_variable() {
            return Err(Refusal::NoStores(image.symbol.clone()));
        }
        let sites = describe(&survey, &stores);
        let located = stores.iter().filter_map(|&store| survey.instruction_at(store));
        let stores = located.map(|(body, index)| I::Stubs::study(image, &body, index)).collect();
        let plan = Self { sites, stores, windows };
        let quick = Some(Quick { address: 0, written: I::Register::SCRATCH });
        let rehearsal = Linkage { bias: 0, stubs: 0, variable: 0, start: quick, end: quick, full: 0 };
        plan.encode::<I>(image, rehearsal).map(|_| plan)
    }

    /// The stubs, to be placed at `linkage.stubs`, and the jumps to them.
    pub(crate) fn encode<I: Machine>(
        &self,
        image: &Image,
        linkage: Linkage,
    ) -> Result<(Vec<u8>, Vec<Edit>), Refusal> {
        let Encoded { stubs, jumps } = I::Stubs::encode(image, &self.windows, &self.stores, linkage)?;
        if stubs.len() > STUBS_LIMIT {
            return Err(Refusal::NoRoom);
        }
        let addresses = self.windows.iter().map(|window| window.start + linkage.bias);
        Ok((stubs, addresses.zip(jumps).map(|(address, bytes)| Edit { address, bytes }).collect()))
    }
}

/// Adds a window that holds `store`, or extends the last one to hold it.
fn place<I: Machine>(
    survey: &Survey<I>,
    store: u64,
    windows: &mut Vec<Window>,
    moves_exits: bool,
) -> Option<()> {
    let (body, index) = survey.instruction_at(store)?;
    let taken_until = windows.last().map_or(0, |window| window.end);
    let length = |range: &Range<usize>| body.instructions[range.clone()].iter().map(I::length).sum::<u64>();
    let is_label = |index: usize| body.labels.contains(&body.instructions[index].address());

    let can_move = |index: usize| is_movable(survey, &body, index, moves_exits);
    let runs_on = |index: usize| matches!(body.instructions[index].flow(), Flow::Next | Flow::Branch(_));

    let mut range = index..index + 1;
    while length(&range) < I::JUMP_LENGTH {
        if range.end < body.instructions.len()
            && runs_on(range.end - 1)
            && !is_label(range.end)
            && can_move(range.end)
        {
            range.end += 1;
        } else if is_label(range.start) {
            return None;
        } else if body.instructions[range.start].address() == taken_until {
            windows.last_mut()?.end += length(&range);
            return Some(());
        } else if can_move(range.start - 1) && runs_on(range.start - 1) {
            range.start -= 1;
        } else {
            return None;
        }
    }
    let start = body.instructions[range.start].address();
    windows.push(start..start + length(&range));
    Some(())
}

/// Tracers write breakpoints over a function's first instruction and over probes, and
/// put the file's byte back afterwards. Calls stay so that backtraces never hold a stub.
fn is_movable<I: Machine>(survey: &Survey<I>, body: &Body<I>, index: usize, moves_exits: bool) -> bool {
    let instruction = &body.instructions[index];
    index > 0
        && (instruction.flow() == Flow::Next || moves_exits && instruction.is_plain_exit())
        && !instruction.is_branch_marker()
        && !survey.image.probes.contains(&instruction.address())
}

fn describe<I: Machine>(survey: &Survey<I>, stores: &BTreeSet<u64>) -> Vec<Site> {
    let located: Vec<_> = stores.iter().filter_map(|&store| survey.instruction_at(store)).collect();
    let starts: BTreeSet<u64> = located.iter().map(|(body, _)| body.instructions[0].address()).collect();
    let names: HashMap<u64, &str> = survey.image.names(&starts).collect();
    (located.iter())
        .map(|(body, index)| {
            let store = &body.instructions[*index];
            Site {
                address: store.address(),
                file_offset: survey.image.file_offset(store.address()),
                function: names.get(&body.instructions[0].address()).map(|&name| name.to_owned()),
                instruction: store.to_string(),
            }
        })
        .collect()
}
