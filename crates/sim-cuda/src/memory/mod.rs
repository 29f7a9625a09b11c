//! Device memory. Its addresses are reserved on the host but cannot be touched from there; the
//! bytes live in separate pages, which cost nothing until they are written.

mod allocation;
mod block;
mod heap;
mod pages;
mod pool;
mod ranges;
mod shareable;
mod space;

pub use allocation::{Allocation, Array, Kind, Physical, PhysicalHandle, Residence};
pub use block::{Block, Charge};
pub use heap::Heap;
pub use pages::{Pages, Reservation};
pub use pool::Pool;
pub use shareable::{Import, sweep};
pub use space::{Access, Mapping, View};

/// Device memory is handed out in pages of this size.
pub const PAGE: u64 = 2 << 20;
/// Pools and graphs take it in steps of this size.
pub const GRANULE: u64 = 32 << 20;
/// Of every allocation's address, and of a pitch.
pub const ALIGNMENT: u64 = 512;
/// Beyond any device, and small enough that rounding it up cannot overflow.
pub const LARGEST_REQUEST: u64 = 1 << 46;
