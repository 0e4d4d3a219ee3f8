//! Keeps a plan's shape in the plan itself, so that a cached plan is walked only once.
//!
//! The server copies a plan that it caches, and reuses the addresses of plans that it has freed. A plan has no field for
//! extensions to use before 18, and only a shared one from then on. But it has a list of the catalog entries that it depends on,
//! which is copied with it. The *marker* is one more item in that list. It names a cache that does not exist, so the server ignores it.

use pgrx::pg_sys::{self, NodeTag, ParamListInfo, PlannedStmt};

use crate::capture::server;
use crate::pg::{lists, sys};

/// A `PlanInvalItem`.
#[repr(C)]
pub struct Marker {
    tag: NodeTag,
    /// In place of the cache's id: the two flags, and the high bits of the shape.
    high: u32,
    low: u32,
}

const _: () = assert!(size_of::<Marker>() == size_of::<pg_sys::PlanInvalItem>());

/// No cache has a negative id.
const IS_MARKER: u32 = 1 << 31;
const IS_UNBOUND: u32 = 1 << 30;
/// A marker has room for these bits of a shape.
pub const SHAPE_BITS: u64 = u64::MAX >> 2;

/// False for a plan that will start once, in the client's own portal: that of a simple query, or a custom plan of a Bind.
/// Any other plan is made inside a portal or a function, or under the error callback of a Bind.
#[inline(always)]
pub fn needs_marker(parameters: ParamListInfo) -> bool {
    server::active_portal().is_some() || parameters.is_null() && server::has_error_callback()
}

/// Gives a plan a marker that has no shape yet.
///
/// # Safety
///
/// `plan` must have just been made, in the current memory context.
pub unsafe fn after_planning(plan: *mut PlannedStmt, parameters: ParamListInfo) {
    let high = IS_MARKER | if parameters.is_null() { IS_UNBOUND } else { 0 };
    // SAFETY: the caller's promise. The server raises an error if it has no memory.
    unsafe {
        let marker = sys::palloc(size_of::<Marker>()).cast::<Marker>();
        marker.write(Marker { tag: NodeTag::T_PlanInvalItem, high, low: 0 });
        (*plan).invalItems = sys::lappend((*plan).invalItems, marker.cast());
    }
}

impl Marker {
    /// # Safety
    ///
    /// `plan` must be valid for as long as the result is used.
    #[inline(always)]
    pub unsafe fn of<'a>(plan: &PlannedStmt) -> Option<&'a mut Self> {
        // SAFETY: the caller's promise. The list has only items of this layout, and the server only reads them.
        unsafe {
            let mut items = lists::pointers::<Self>(plan.invalItems);
            items.rfind(|&item| (*item).high & IS_MARKER != 0).map(|item| &mut *item.cast_mut())
        }
    }

    /// Whether the plan was made without values for its parameters, if it has any.
    #[inline(always)]
    pub fn is_unbound(&self) -> bool {
        self.high & IS_UNBOUND != 0
    }

    /// 0 if it has none yet.
    #[inline(always)]
    pub fn shape(&self) -> u64 {
        (u64::from(self.high) << 32 | u64::from(self.low)) & SHAPE_BITS
    }

    pub fn set_shape(&mut self, shape: u64) {
        (self.high, self.low) = (self.high | ((shape & SHAPE_BITS) >> 32) as u32, shape as u32);
    }
}
