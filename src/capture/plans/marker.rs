//! Keeps a plan's shape in the plan itself, so that a cached plan is walked only once.
//!
//! The server copies a plan that it caches, and reuses the addresses of plans that it has freed. A plan has no field for
//! extensions to use before 18, and only a shared one from then on. But it has a list of the catalog entries that it depends on,
//! which is copied with it. The *marker* is one more item in that list. It names a cache that does not exist, so the server ignores it.

use pgrx::pg_sys::{self, NodeTag, ParamListInfo, PlannedStmt};

use crate::capture::server;
use crate::pg::{lists, sys};

/// A `PlanInvalItem`.
#[repr(C, packed(4))]
pub struct Marker {
    tag: NodeTag,
    /// In place of the cache's id, which is the low half, and of a hash: the two flags and the shape.
    bits: u64,
}

const _: () =
    assert!(size_of::<Marker>() == size_of::<pg_sys::PlanInvalItem>() && cfg!(target_endian = "little"));

/// It makes the cache's id negative.
const IS_MARKER: u64 = 1 << 31;
const IS_UNBOUND: u64 = 1 << 63;
/// Every shape has this bit.
const HAS_SHAPE: u64 = 1;

/// Makes a shape of a hash. It is what a marker then holds, but for [`IS_UNBOUND`].
#[inline(always)]
pub fn shape_from(hash: u64) -> u64 {
    hash & !IS_UNBOUND | IS_MARKER | HAS_SHAPE
}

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
    let bits = IS_MARKER | if parameters.is_null() { IS_UNBOUND } else { 0 };
    // SAFETY: the caller's promise. The server raises an error if it has no memory.
    unsafe {
        let marker = sys::palloc(size_of::<Marker>()).cast::<Marker>();
        marker.write(Marker { tag: NodeTag::T_PlanInvalItem, bits });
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
            items.rfind(|&item| (*item).bits & IS_MARKER != 0).map(|item| &mut *item.cast_mut())
        }
    }

    /// A quick [`Self::of`], for where the marker mostly is. The result may be another item, which [`Self::has_shape`] never accepts.
    ///
    /// # Safety
    ///
    /// The same.
    #[inline(always)]
    pub unsafe fn last_of<'a>(plan: &PlannedStmt) -> Option<&'a Self> {
        // SAFETY: the caller's promise. A list that is not null is not empty.
        unsafe {
            let items = plan.invalItems.as_ref()?;
            Some(&*(*items.elements.offset(items.length as isize - 1)).ptr_value.cast())
        }
    }

    #[inline(always)]
    pub fn has_shape(&self, shape: u64) -> bool {
        self.bits & !IS_UNBOUND == shape
    }

    /// Whether the plan was made without values for its parameters, if it has any.
    #[inline(always)]
    pub fn is_unbound(&self) -> bool {
        self.bits & IS_UNBOUND != 0
    }

    /// 0 if it has none yet.
    #[inline(always)]
    pub fn shape(&self) -> u64 {
        if self.bits & HAS_SHAPE == 0 { 0 } else { self.bits & !IS_UNBOUND }
    }

    /// `shape` must be 0, or the one that it has if it has any.
    #[inline(always)]
    pub fn set_shape(&mut self, shape: u64) {
        self.bits |= shape;
    }
}
