pub mod cases;
pub mod programs;
