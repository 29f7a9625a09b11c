//! gpushare's Kubernetes API: the custom resources, and what it writes on pods.
//!
//! Everything here is stored in clusters, so it may grow but never change. No I/O.
#![forbid(unsafe_code)]

mod gpu_node;
mod gpu_share;
mod lenient;
pub mod moving;
pub mod names;
pub mod pod;
mod record;
mod schema;

pub use gpu_node::{
    Cordon, GpuDevice, GpuGrants, GpuNode, GpuNodeSpec, GpuNodeStatus, MoveReport, PodReport,
    Problem, Sandboxes,
};
pub use gpu_share::{
    ComputeSpec, GpuShare, GpuShareSpec, GpuShareStatus, Memory, PlacementSpec, ResizeCeiling,
    SandboxSpec, SpecError,
};
pub use lenient::Lenient;
