//! The channel between one sandboxed process and the broker.
//!
//! The process connects to the socket in its tenant's directory, and passes memory of its own. In
//! that lie a ring of requests, one answer, each stream's progress, and room to stage copies. The
//! socket then only wakes a sleeping broker, carries descriptors, and tells each of the other's end.
//!
//! The broker trusts none of that memory: it copies a request before reading it, and never reads
//! back what it wrote there. The design follows Arax (SoCC '22).
//!
//! A running pod keeps its library, so nothing here may change its meaning. Add messages, and raise
//! [`VERSION`] when a library needs them.

mod board;
mod client;
mod encoding;
mod launch;
mod layout;
pub mod limits;
mod memory;
mod message;
mod reader;

pub use board::{BROKEN, Board};
pub use client::{Client, Gone, Writer};
pub use encoding::{Field, decode, encode};
pub use launch::{Shape, ShapeError, ShapeLimits};
pub use layout::{STAGING_AT, STAGING_BYTES};
pub use memory::{SharedMemory, sealed_file};
pub use message::{
    Answer, Call, Device, Greeting, Hello, Kernel, LegCall, Parameter, Place, Request, VERSION,
    Work,
};
pub use reader::{Broken, Reader, Rest};
