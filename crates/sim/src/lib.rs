//! A simulated GPU, shared between processes through one file, as a real one is through
//! `/dev/nvidia0`. It accounts for memory and for time; the simulated libcuda runs the kernels.
//!
//! There is no server and no lock to wait for. It touches only the `simgpuN` files, and their `.events`
//! and `.fail`.
#![allow(unsafe_code)]

mod cell;
mod clock;
mod device;
mod directory;
mod failure;
mod file;
pub mod h100;
mod holdings;
mod incidents;
mod seat;
mod spec;
mod timeline;
mod topology;

pub use clock::{Nanos, now};
pub use device::{Device, Process, Utilisation};
pub use directory::{beside_library, create, library_folder};
pub use failure::{Countdown, Failure};
pub use incidents::{BadIncident, Incidents};
pub use seat::{OutOfMemory, Seat};
pub use spec::{Spec, SpecError};
pub use timeline::{Progress, QueueId};
pub use topology::Topology;
