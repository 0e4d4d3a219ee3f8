//! Carries out a plan in the running process: all of it or none.

use std::path::Path;

use memmap2::Mmap;
use serde::{Deserialize, Serialize};

use super::objects::{LoadedObject, loaded_objects};
use super::pages::{self, Mapping};
#[cfg(target_arch = "aarch64")]
use crate::aarch64::Instruction as Native;
use crate::audit::audit;
use crate::image::{Image, find_symbol, map_file};
use crate::machine::{Linkage, Quick};
use crate::plan::{Edit, Plan, STUBS_LIMIT, Site};
use crate::refusal::Refusal;
#[cfg(target_arch = "x86_64")]
use crate::x86_64::Instruction as Native;

/// What a diverted store calls, after it is made.
///
/// `start` and `end` are the quick handlers, for which only the registers that they change are saved.
/// They return false to pass the value on to `full`. Each is called only if its machine code shows that
/// it changes nothing but flags and general registers. Its stack is not aligned, and function pointers
/// that it calls through must not change later.
#[derive(Clone, Copy)]
pub struct Handlers {
    /// For a value other than 0.
    pub start: extern "C" fn(u32) -> bool,
    /// For 0.
    pub end: extern "C" fn() -> bool,
    /// Called with every register saved. It must leave `errno` as it found it.
    pub full: extern "C" fn(u32),
}

/// All that is to be written for one object. It can be worked out in a child process.
#[derive(Serialize, Deserialize)]
pub struct Rewrite {
    pub sites: Vec<Site>,
    /// Whether stubs call both quick handlers.
    pub is_quick: bool,
    stubs: Vec<u8>,
    jumps: Vec<Edit>,
    guards_branch_targets: bool,
}

/// Makes every store in one object through a pointer variable call handlers.
pub struct Diversion<'a> {
    object: &'a LoadedObject,
    symbol: &'a str,
    file: Mmap,
    stubs: Mapping,
}

impl<'a> Diversion<'a> {
    /// Sets room aside for stubs, unless `object` does not know the variable `symbol`.
    pub fn new(object: &'a LoadedObject, symbol: &'a str) -> Result<Self, Refusal> {
        let file = map_file(object.contents_path())?;
        find_symbol(&file, symbol)?;
        Ok(Self { object, symbol, file, stubs: Mapping::near(object, STUBS_LIMIT)? })
    }

    /// Changes nothing. The variable lives at `variable`.
    pub fn prepare(&self, variable: *const *mut u32, handlers: Handlers) -> Result<Rewrite, Refusal> {
        let image = Image::parse(&self.file, self.symbol)?;
        let plan = Plan::new(&image)?;
        check_same_code(self.object, &image, &plan)?;
        let objects = loaded_objects();
        let audited = |address: u64| Some(Quick { address, written: audit::<Native>(&objects, address)? });
        let linkage = Linkage {
            bias: self.object.bias,
            stubs: self.stubs.address(),
            variable: variable as u64,
            start: audited(handlers.start as usize as u64),
            end: audited(handlers.end as usize as u64),
            full: handlers.full as usize as u64,
        };
        let (stubs, jumps) = plan.encode::<Native>(&image, linkage)?;
        let is_quick = linkage.start.is_some() && linkage.end.is_some();
        let guards_branch_targets = image.guards_branch_targets();
        Ok(Rewrite { sites: plan.sites, is_quick, stubs, jumps, guards_branch_targets })
    }

    /// Makes the `extra` edits to the object along with it. After an error nothing has changed.
    ///
    /// # Safety
    ///
    /// `rewrite` must be what `self` prepared. No other thread may run the object's code meanwhile,
    /// and it must not be the one that holds this function. It and the handlers must stay loaded, the
    /// handlers must be fit to run wherever a store does, and `extra` must leave the program sound.
    pub unsafe fn apply(mut self, rewrite: Rewrite, extra: Vec<Edit>) -> Result<Vec<Site>, Refusal> {
        let Rewrite { sites, stubs, mut jumps, guards_branch_targets, .. } = rewrite;
        if sites.is_empty() && extra.is_empty() {
            return Ok(sites);
        }
        rehearse(self.object.contents_path())?;
        self.stubs.fill_and_make_executable(&stubs).map_err(Refusal::Forbidden)?;
        jumps.extend(extra);
        // SAFETY: each jump replaces whole instructions with a stub that does what they did, and
        // the caller answers for `extra` and for other threads.
        unsafe { pages::write_all(self.object, jumps, guards_branch_targets) }.map_err(Refusal::Forbidden)?;
        std::mem::forget(self.stubs);
        Ok(sites)
    }
}

/// Guards against a file replaced since it was loaded, and against a debugger's breakpoints.
fn check_same_code(object: &LoadedObject, image: &Image, plan: &Plan) -> Result<(), Refusal> {
    /// Enough of the file's start to hold its program headers and build id.
    const HEADERS: u64 = 1024;
    let first = image.segments.first().map(|first| first.address..first.address + HEADERS);
    for range in first.into_iter().chain(plan.windows.iter().cloned()) {
        if !object.bytes_from(range.start + object.bias).starts_with(image.bytes(&range)) {
            return Err(Refusal::Differs(range.start));
        }
    }
    Ok(())
}

/// Policies against changing code let a page become writable, then keep it from becoming
/// executable again, which would kill the process. So a scratch mapping goes first.
fn rehearse(path: &Path) -> Result<(), Refusal> {
    let mut page = Mapping::of_first_page(path).map_err(Refusal::Forbidden)?;
    page.fill_and_make_executable(&[0]).map_err(Refusal::Forbidden)
}
