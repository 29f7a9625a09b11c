//! What a node says of its tenants' use, for Prometheus and for `top` and `explain`. No I/O.
//!
//! A CLI may be of another release than the node, so fields are only added, each with a default.
#![forbid(unsafe_code)]

use gpushare_units::{Bytes, Compute, DevicePolicy, GpuUuid, KernelTimeout, Percent};
use serde::{Deserialize, Serialize};

/// Where a device plugin serves its metrics, and at [`PATH`] its [`Report`].
pub const PORT: u16 = 9410;
pub const PATH: &str = "/usage";
/// The most pods that one question to the operator may name.
pub const MOST_PODS_ASKED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub node: String,
    pub driver_version: String,
    pub simulated: bool,
    /// Since the daemon started, which is also when every total did.
    pub seconds: f64,
    pub gpus: Vec<Gpu>,
    /// As a device, if sandboxes may run there. Its index means nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Gpu>,
    /// The service of virtual GPUs, while there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hub: Option<Broker>,
    pub tenants: Vec<Tenant>,
    #[serde(default)]
    pub moves: Moves,
    /// Only for the node's own metrics.
    #[serde(skip)]
    pub accounts: Vec<Account>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gpu {
    pub uuid: GpuUuid,
    pub index: u32,
    pub model: String,
    pub allocatable: Bytes,
    /// Its memory includes what is set aside for the broker.
    pub granted: Granted,
    /// How many tenants it takes, where that is limited.
    pub slots: Option<u32>,
    /// By the driver's count, if it has answered lately.
    pub used: Option<Bytes>,
    /// The part of `used` that is no tenant's.
    pub unattributed: Option<Bytes>,
    pub fault: Option<Problem>,
    /// Only while it has a sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broker: Option<Broker>,
}

/// Those that began and have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moves {
    pub arrived: u64,
    pub failed: u64,
}

/// The broker's service on one GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub up: bool,
    /// Why it is not up, unless it may just be starting.
    pub problem: Option<Problem>,
    pub restarts: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Granted {
    pub memory: Bytes,
    pub percent: u32,
    pub tenants: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub namespace: String,
    pub pod: String,
    pub share: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    /// A pod's UID, or the name of a standalone tenant.
    pub id: String,
    pub owner: Owner,
    /// The [`Report::seconds`] at which its totals began.
    pub since_seconds: f64,
    pub quota: Bytes,
    pub compute: Compute,
    /// Unknown until it has been audited.
    pub enforced: Option<bool>,
    pub breach: Option<Problem>,
    /// Only under bounds, and for all its GPUs together.
    pub launches: Option<Launches>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread: Option<Spread>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moving_to: Option<GpuUuid>,
    /// After a move, the totals go on under the new device.
    pub gpus: Vec<Use>,
}

/// Of a virtual GPU over several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spread {
    pub policy: DevicePolicy,
    pub elastic: bool,
    /// The GPUs that it has borrowed, each since the loan began.
    pub loans: Vec<Use>,
    /// In loans present and past.
    pub borrowed_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    pub kernel_timeout: KernelTimeout,
    /// Kernels that ran past it.
    pub timeouts: u64,
    /// Of its GPU's broker, each of which failed all its processes.
    pub restarts: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launches {
    pub fenced: u64,
    pub unfenced: u64,
    pub violations: u64,
}

/// One tenant's use of one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Use {
    pub gpu: GpuUuid,
    pub memory: Memory,
    pub time: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memory {
    pub used: Bytes,
    pub peak: Bytes,
    pub refused_by_quota: u64,
    pub refused_by_gpu: u64,
    pub last_refused: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Time {
    pub gpu_seconds: f64,
    pub held_by_limit_seconds: f64,
    pub held_by_contention_seconds: f64,
    pub shortfall_seconds: f64,
    pub missed_waits: u64,
}

/// What one namespace has had of this node's GPUs of one model, in tenants present and past.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub namespace: String,
    pub model: String,
    /// The [`Report::seconds`] at which it was opened.
    pub since_seconds: f64,
    pub reserved_seconds: f64,
    pub used_seconds: f64,
    pub reserved_byte_seconds: f64,
}

impl Granted {
    pub fn add(&mut self, memory: Bytes, request: Percent) {
        self.memory = self.memory.saturating_add(memory);
        self.percent += u32::from(request.get());
        self.tenants += 1;
    }
}

impl Gpu {
    /// The most memory and percent that one more tenant could be granted.
    pub fn largest_share(&self) -> (Bytes, u32) {
        let memory = self.allocatable.saturating_sub(self.granted.memory);
        let has_slot = self.slots.is_none_or(|slots| self.granted.tenants < slots);
        match self.fault.is_none() && has_slot && memory >= Bytes::LEAST_QUOTA {
            true => (memory, u32::from(Percent::ALL.get()).saturating_sub(self.granted.percent)),
            false => (Bytes::ZERO, 0),
        }
    }
}

impl Tenant {
    pub fn loans(&self) -> &[Use] {
        self.spread.as_ref().map_or(&[], |spread| &spread.loans)
    }
}

impl Report {
    /// The GPUs, and then the CPU.
    pub fn devices(&self) -> impl Iterator<Item = &Gpu> + Clone {
        self.gpus.iter().chain(&self.cpu)
    }

    pub fn gpu(&self, uuid: GpuUuid) -> Option<&Gpu> {
        self.devices().find(|gpu| gpu.uuid == uuid)
    }

    /// Keeps the chosen tenants, and the devices that they are on.
    pub fn keep_only(&mut self, is_chosen: impl Fn(&str) -> bool) {
        self.tenants.retain(|tenant| is_chosen(&tenant.id));
        let uses = || self.tenants.iter().flat_map(|it| it.gpus.iter().chain(it.loans()));
        let is_used = |gpu: &Gpu| uses().any(|it| it.gpu == gpu.uuid);
        self.gpus.retain(is_used);
        self.cpu.take_if(|cpu| !is_used(cpu));
        self.hub.take_if(|_| self.tenants.iter().all(|tenant| tenant.spread.is_none()));
        self.moves = Moves::default();
    }
}
