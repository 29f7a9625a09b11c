//! Which memory a kernel may read and write, from its PTX and the arguments of one launch.
//!
//! [`analyse`] follows each address back to the words of the kernel's arguments that it is made
//! from, and [`Reach::touched`] looks those up at a launch. What cannot be followed reaches
//! everything. It assumes, as C does, that adding to a pointer never leads into another allocation.
//! Nothing is kept apart by its answer: a wrong one can spoil only that program's own results.
//!
//! It does no I/O.
#![forbid(unsafe_code)]

mod body;
mod flow;
mod module;
mod reach;
mod value;

pub use module::analyse;
pub use reach::{Everything, Reach, Use};
