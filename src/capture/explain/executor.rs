//! The hooks that ours pass the start and the end of each execution on to.

use std::cell::Cell;
use std::ffi::c_int;

use pgrx::pg_sys::QueryDesc;

use crate::pg::local::Local;
use crate::pg::sys;

pub type Start = unsafe extern "C-unwind" fn(*mut QueryDesc, c_int);
pub type End = unsafe extern "C-unwind" fn(*mut QueryDesc);

#[unsafe(link_section = ".data.hot")]
pub static NEXT_START: Local<Cell<Start>> = Local(Cell::new(sys::standard_ExecutorStart));
#[unsafe(link_section = ".data.hot")]
pub static NEXT_END: Local<Cell<End>> = Local(Cell::new(sys::standard_ExecutorEnd));
