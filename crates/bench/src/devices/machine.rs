//! The modelled node. A job has its ports to itself from its beginning to its end.

use gpushare_graph::Gpu;
use gpushare_sim::Topology;

pub type Nanos = u64;

/// What the simulator adds to every kernel. Here every copy has it too.
const START: Nanos = 2_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Compute(Gpu),
    FromHost(Gpu),
    ToHost(Gpu),
    /// A link of the two GPUs' own, one way.
    Link(Gpu, Gpu),
    ToSwitch(Gpu),
    FromSwitch(Gpu),
}

#[derive(Clone, Copy)]
pub struct Job {
    /// The two may be the same.
    pub ports: [Port; 2],
    pub takes: Nanos,
}

#[derive(Clone, Copy)]
pub struct Node {
    pub topology: Topology,
    pub gpus: usize,
}

impl Job {
    pub fn compute(gpu: Gpu, cost: Nanos) -> Self {
        Self { ports: [Port::Compute(gpu); 2], takes: START + cost }
    }

    fn copy(ports: [Port; 2], bytes: u64, per_second: u64) -> Self {
        Self { ports, takes: START + bytes * 1000 / (per_second / 1_000_000) }
    }
}

impl Node {
    pub fn is_linked(self, from: Gpu, to: Gpu) -> bool {
        self.topology.links(from as u32, to as u32)
    }

    pub fn bandwidth(self, from: Gpu, to: Gpu) -> u64 {
        self.topology.bandwidth(from as u32, to as u32)
    }

    pub fn upload(self, gpu: Gpu, bytes: u64) -> Job {
        Job::copy([Port::FromHost(gpu); 2], bytes, self.topology.host_bandwidth())
    }

    pub fn download(self, gpu: Gpu, bytes: u64) -> Job {
        Job::copy([Port::ToHost(gpu); 2], bytes, self.topology.host_bandwidth())
    }

    pub fn between(self, from: Gpu, to: Gpu, bytes: u64) -> Job {
        let ports = match self.topology {
            _ if !self.is_linked(from, to) => [Port::ToHost(from), Port::FromHost(to)],
            Topology::Switch => [Port::ToSwitch(from), Port::FromSwitch(to)],
            _ => [Port::Link(from, to); 2],
        };
        Job::copy(ports, bytes, self.bandwidth(from, to))
    }
}
