use serde::{Deserialize, Serialize};

use crate::{Bounds, Bytes, Compute, GpuUuid, Isolation, MultiGpu, Sandbox};

/// What one tenant may use: `memory` and `compute` on each of `gpus`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub gpus: Vec<GpuUuid>,
    pub memory: Bytes,
    pub compute: Compute,
    #[serde(default, skip_serializing_if = "Bounds::is_none")]
    pub bounds: Bounds,
    /// A sandbox has bounds. Unless it is a virtual GPU over several, it has one GPU, or the CPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
}

impl Grant {
    pub const MOST_GPUS: usize = 16;

    pub fn multi_gpu(&self) -> Option<MultiGpu> {
        self.sandbox?.multi_gpu
    }

    pub fn isolation(&self) -> Isolation {
        self.sandbox.map_or(Isolation::Process, |_| Isolation::Sandbox)
    }
}
