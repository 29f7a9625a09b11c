//! The quantities that every other crate speaks in. No I/O.
#![forbid(unsafe_code)]

mod bounds;
mod bytes;
mod compute;
mod gpu_uuid;
mod grant;
mod isolation;
mod multi_gpu;
mod placement;
mod urgency;

pub use bounds::{Bounds, BoundsError};
pub use bytes::{Bytes, QuantityError};
pub use compute::{Compute, ComputeError, GpuTime, Percent};
pub use gpu_uuid::{GpuUuid, UuidError};
pub use grant::Grant;
pub use isolation::{Isolation, IsolationError, KernelTimeout, Sandbox};
pub use multi_gpu::{DevicePolicy, DevicePolicyError, MultiGpu};
pub use placement::{Model, Policy, PolicyError};
pub use urgency::{MaxWait, Priority, UrgencyError};
