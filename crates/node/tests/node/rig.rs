//! A daemon with three GPUs and a CPU, before a broker that answers by itself.

use std::collections::BTreeSet;

use gpushare_node::{Arrival, Node};
use gpushare_units::{Bounds, Bytes, GpuUuid, Grant, MultiGpu, Sandbox};
use gpushare_usage::{Owner, Report, Tenant};
use tempfile::TempDir;

use crate::broker::eventually;
use crate::stand_in::StandIn;
use crate::{devices, grant};

pub const CPU_MEMORY: Bytes = Bytes::gib(4);

pub struct Rig {
    pub node: Node,
    pub gpus: [GpuUuid; 3],
    pub broker: StandIn,
    pub state: TempDir,
}

impl Rig {
    pub fn new() -> Self {
        let state = tempfile::tempdir().unwrap();
        Self::start(StandIn::listen(state.path()), state)
    }

    fn start(broker: StandIn, state: TempDir) -> Self {
        let devices = devices(state.path(), "h100:3").unwrap().with_cpu(CPU_MEMORY);
        let node = Node::start(state.path(), devices).unwrap();
        Self { gpus: [0, 1, 2].map(|gpu| node.gpus()[gpu].uuid), node, broker, state }
    }

    /// A daemon tidies nothing as it ends, so this is as good as a kill.
    pub fn restart(self) -> Self {
        let Self { node, broker, state, .. } = self;
        drop(node);
        let mut script = broker.state();
        (script.answers_left, script.has_frozen) = (None, false);
        drop(script);
        Self::start(broker, state)
    }

    pub fn process(&self, gpu: usize, gib: u64) -> Grant {
        grant(&self.node, &[gpu], Bytes::gib(gib), "0")
    }

    pub fn sandbox(&self, gpus: &[usize], gib: u64, multi_gpu: Option<MultiGpu>) -> Grant {
        let sandbox =
            Sandbox { kernel_timeout: Default::default(), ceiling: Bytes::gib(80), multi_gpu };
        let grant = grant(&self.node, gpus, Bytes::gib(gib), "30");
        Grant { bounds: Bounds::Check, sandbox: Some(sandbox), ..grant }
    }

    /// Returns once the broker serves it.
    #[track_caller]
    pub fn admit(&self, name: &str, grant: &Grant) {
        self.node.admit(name, grant).unwrap();
        self.node.introduce(name, Owner::default);
        let door = grant.multi_gpu().map_or(grant.gpus[0], |_| gpushare_broker_api::HUB);
        let is_served = |it: &(Grant, _)| it.0 == *grant;
        self.broker
            .until("it is served", |it| it.held.get(&(door, name.into())).is_some_and(is_served));
    }

    #[track_caller]
    pub fn release(&self, name: &str) {
        eventually("the sandbox is released", || self.node.release(name).ok());
    }

    #[track_caller]
    pub fn outcome(&self, name: &str) -> Arrival {
        let ended =
            || Some(self.node.last_move(name)?.arrival).filter(|it| *it != Arrival::Pending);
        eventually("the move ends", ended)
    }

    /// How many GiB of each GPU are granted, by admission's count and by the report's.
    #[track_caller]
    pub fn taken(&self) -> [u64; 3] {
        let report = self.report();
        [0, 1, 2].map(|position| {
            let gpu = &self.node.gpus()[position];
            let taken = gpu.allocatable.saturating_sub(self.node.room(gpu).memory);
            assert_eq!(report.gpus[position].granted.memory, taken);
            taken.0 >> 30
        })
    }

    pub fn report(&self) -> Report {
        self.node.report().unwrap()
    }

    pub fn reported(&self, name: &str) -> Tenant {
        self.node.introduce(name, Owner::default);
        self.report().tenants.into_iter().find(|tenant| tenant.id == name).unwrap()
    }

    pub fn stored_version(&self, name: &str) -> u64 {
        let text = std::fs::read(self.state.path().join("tenants").join(name).join("grant.json"));
        serde_json::from_slice::<serde_json::Value>(&text.unwrap()).unwrap()["version"]
            .as_u64()
            .unwrap()
    }

    /// Waits for the broker to hold it on these devices alone, and checks that it came to no harm.
    #[track_caller]
    pub fn settles_on(&self, name: &str, devices: &[GpuUuid]) {
        let devices = BTreeSet::from_iter(devices.iter().copied());
        self.broker.until("it is held only where it should be", |it| it.places(name) == devices);
        assert_eq!(self.broker.state().harms, [""; 0]);
    }
}
