//! Moves a sandbox from one device's worker to another's, while its processes go on sending work.
//!
//! The two talk over a [`line`]. The target first makes all that the processes hold, while they run.
//! Then they hold still, it makes what has changed, and it copies their memory. Nothing is given up at
//! the source until the target has said that it goes on, so a failure at any step loses nothing.
//!
//! After Arax (SoCC '22).

mod arrival;
mod bounce;
mod departure;
mod intake;
mod line;

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub use self::arrival::Arrivals;
pub use self::departure::depart;
pub use self::line::Line;

/// The same in every worker.
pub fn clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}
