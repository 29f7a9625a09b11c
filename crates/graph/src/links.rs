//! How long copies take.

use gpushare_units::Bytes;

use crate::{Gpu, MOST_GPUS, Nanos};

/// A second, until the driver says better: PCIe 3.
const ASSUMED: Bytes = Bytes(12_000_000_000);
/// Speeds are kept as the time for this many bytes.
const UNIT: u64 = 1 << 20;
/// To start a copy and to hear of its end.
pub const LATENCY: Nanos = 15_000;

pub struct Links {
    /// By destination, and then by source.
    between: [[Nanos; MOST_GPUS]; MOST_GPUS],
    host: [Nanos; MOST_GPUS],
}

impl Default for Links {
    fn default() -> Self {
        let row = [slowness(ASSUMED); MOST_GPUS];
        Self { between: [row; MOST_GPUS], host: row }
    }
}

/// A measure may have failed, so no link counts as under 10 MB/s.
fn slowness(per_second: Bytes) -> Nanos {
    UNIT * 1_000_000_000 / per_second.0.max(10_000_000)
}

#[inline]
fn time(bytes: Bytes, slowness: Nanos) -> Nanos {
    LATENCY + bytes.0.saturating_mul(slowness) / UNIT
}

impl Links {
    pub fn set(&mut self, from: Gpu, to: Gpu, per_second: Bytes) {
        self.between[to][from] = slowness(per_second);
    }

    pub fn set_host(&mut self, gpu: Gpu, per_second: Bytes) {
        self.host[gpu] = slowness(per_second);
    }

    #[inline]
    pub fn pull(&self, from: Gpu, to: Gpu, bytes: Bytes) -> Nanos {
        time(bytes, self.between[to][from])
    }

    #[inline]
    pub fn with_host(&self, gpu: Gpu, bytes: Bytes) -> Nanos {
        time(bytes, self.host[gpu])
    }
}
