//! How long copies take.

use gpushare_units::Bytes;

use crate::{Gpu, MOST_GPUS, Nanos};

/// Bytes a nanosecond, until the driver says better: PCIe 3.
const ASSUMED_SPEED: f32 = 12.0;
/// To start a copy and to hear of its end.
pub const LATENCY: Nanos = 15_000;

/// In nanoseconds a byte.
pub struct Links {
    /// By destination, and then by source.
    between: [[f32; MOST_GPUS]; MOST_GPUS],
    host: [f32; MOST_GPUS],
}

impl Default for Links {
    fn default() -> Self {
        let row = [ASSUMED_SPEED.recip(); MOST_GPUS];
        Self { between: [row; MOST_GPUS], host: row }
    }
}

/// A measure that failed must not make sums overflow, so no link counts as under 10 MB/s.
fn slowness(per_second: Bytes) -> f32 {
    1e9 / per_second.0.max(10_000_000) as f32
}

impl Links {
    pub fn set(&mut self, from: Gpu, to: Gpu, per_second: Bytes) {
        self.between[to][from] = slowness(per_second);
    }

    pub fn set_host(&mut self, gpu: Gpu, per_second: Bytes) {
        self.host[gpu] = slowness(per_second);
    }

    pub fn pull(&self, from: Gpu, to: Gpu, bytes: Bytes) -> Nanos {
        LATENCY + (bytes.0 as f32 * self.between[to][from]) as Nanos
    }

    pub fn with_host(&self, gpu: Gpu, bytes: Bytes) -> Nanos {
        LATENCY + (bytes.0 as f32 * self.host[gpu]) as Nanos
    }
}
