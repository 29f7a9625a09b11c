//! What gpushare records on a pod: its request, its grant, and the resources it is charged.

use std::collections::{BTreeMap, BTreeSet};

use gpushare_units::{
    Bounds, Bytes, Compute, GpuUuid, Grant, Isolation, KernelTimeout, Model, MultiGpu, Percent,
    Policy, Sandbox,
};
use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::{Deserialize, Serialize};

use crate::moving::Move;
use crate::names::{
    COMPUTE_RESOURCE, GRANT_ANNOTATION, HOLD_ANNOTATION, MEMORY_RESOURCE, QUEUED_ANNOTATION,
    REQUEST_ANNOTATION, SHARE_LABEL, SLOTS_RESOURCE,
};
use crate::record::{
    FIRST_VERSION, LATEST_VERSION, read, version_of_grant, version_of_request, write,
};

/// What a pod asks for: its share as it stood at admission. `memory` and `compute` are per GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub gpus: usize,
    pub memory: Bytes,
    pub compute: Compute,
    #[serde(default, skip_serializing_if = "Bounds::is_none")]
    pub bounds: Bounds,
    /// The chart's policies look for this field's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxRequest>,
    /// Only where it is above the request's own size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Ceiling>,
    #[serde(default, skip_serializing_if = "Policy::is_pack")]
    pub policy: Policy,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<Model>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SandboxRequest {
    pub kernel_timeout: KernelTimeout,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multi_gpu: Option<MultiGpu>,
}

/// What a pod is charged for on each of its GPUs, and so how far it may grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ceiling {
    pub memory: Bytes,
    pub request_percent: Percent,
}

/// A pod's grant, and how far its last resize or move has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Granted {
    #[serde(flatten)]
    pub grant: Grant,
    /// How often the record has been rewritten since the pod was bound.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub revision: u64,
    /// An earlier, larger quota. It stays the pod's until the node has seen its use within the new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shrinking_from: Option<Bytes>,
    /// The record is not rewritten again until the node has told how this ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moving: Option<Move>,
}

/// Room that is kept for a waiting pod while the pods that it displaces move or end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub node: String,
    pub gpus: Vec<GpuUuid>,
}

/// A pod's own extended resources, summed over its GPUs: what ResourceQuota charged it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    pub slots: u64,
    pub memory: Bytes,
    pub compute_percent: u64,
}

/// Why a pod's records cannot be obeyed. The caller names the pod.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PodError {
    #[error("the annotation {name} is unreadable ({cause}); recreate the pod")]
    Unreadable { name: &'static str, cause: String },
    #[error(
        "the annotation {name} has version {version}, and this gpushare reads up to {LATEST_VERSION}; upgrade gpushare"
    )]
    UnknownVersion { name: &'static str, version: u32 },
    #[error("the resource {name} is {value:?}, which gpushare did not write; recreate the pod")]
    Resource { name: &'static str, value: String },
    #[error(
        "the pod was charged for {charged} {name} but its grant needs {needed}; recreate the pod"
    )]
    BeyondResources { name: &'static str, charged: u64, needed: u64 },
}

/// The name of the share in the pod's label.
pub fn share(pod: &Pod) -> Option<&str> {
    pod.metadata.labels.as_ref()?.get(SHARE_LABEL).map(String::as_str)
}

/// Whether the pod's containers have ended for good. A pod that is being deleted may still run.
pub fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

/// The pod's request, if it was admitted by gpushare.
pub fn request(pod: &Pod) -> Result<Option<Request>, PodError> {
    read(pod, REQUEST_ANNOTATION)
}

/// What the pod's Job asked its queue for. Unlike the other records, a tenant can write it.
pub fn queued(pod: &Pod) -> Result<Option<Request>, PodError> {
    read(pod, QUEUED_ANNOTATION)
}

/// The pod's grant, if it was placed by gpushare. See [`Resources::cover`] before obeying it.
pub fn grant(pod: &Pod) -> Result<Option<Grant>, PodError> {
    Ok(granted(pod)?.map(|granted| granted.grant))
}

/// The same, with the state of its resize.
pub fn granted(pod: &Pod) -> Result<Option<Granted>, PodError> {
    let granted: Option<Granted> = read(pod, GRANT_ANNOTATION)?;
    if let Some(Granted { grant: Grant { gpus, .. }, .. }) = &granted
        && (gpus.is_empty() || gpus.iter().collect::<BTreeSet<_>>().len() < gpus.len())
    {
        let cause = "it must name at least one GPU, and each only once".into();
        return Err(PodError::Unreadable { name: GRANT_ANNOTATION, cause });
    }
    Ok(granted)
}

/// The room that is kept for the pod, if others are making way for it.
pub fn hold(pod: &Pod) -> Result<Option<Hold>, PodError> {
    read(pod, HOLD_ANNOTATION)
}

/// The name and value of the annotation that [`request`] reads.
pub fn request_annotation(request: &Request) -> (String, String) {
    (REQUEST_ANNOTATION.into(), write(request, version_of_request(request)))
}

/// The name and value of the annotation that [`queued`] reads.
pub fn queued_annotation(request: &Request) -> (String, String) {
    (QUEUED_ANNOTATION.into(), write(request, version_of_request(request)))
}

/// The name and value of the annotation that [`grant`] reads.
pub fn grant_annotation(grant: &Grant) -> (String, String) {
    granted_annotation(&grant.clone().into())
}

/// The name and value of the annotation that [`granted`] reads.
pub fn granted_annotation(granted: &Granted) -> (String, String) {
    (GRANT_ANNOTATION.into(), write(granted, version_of_grant(granted)))
}

/// The name and value of the annotation that [`hold`] reads.
pub fn hold_annotation(hold: &Hold) -> (String, String) {
    (HOLD_ANNOTATION.into(), write(hold, FIRST_VERSION))
}

/// The one container that carries the pod's charge. Others that get the GPUs hold only a slot.
pub fn charged_container(pod: &Pod) -> Option<&Container> {
    let spec = pod.spec.as_ref()?;
    let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    containers.find(|container| limit(container, MEMORY_RESOURCE).is_some())
}

/// The pod's own resources; all zero when no container is charged.
pub fn resources(pod: &Pod) -> Result<Resources, PodError> {
    let amount = |name| match charged_container(pod).and_then(|container| limit(container, name)) {
        Some(Quantity(value)) => {
            whole_quantity(value).ok_or_else(|| PodError::Resource { name, value: value.clone() })
        }
        None => Ok(0),
    };
    Ok(Resources {
        slots: amount(SLOTS_RESOURCE)?,
        memory: Bytes(amount(MEMORY_RESOURCE)?),
        compute_percent: amount(COMPUTE_RESOURCE)?,
    })
}

impl Request {
    /// The grant that meets this request on `gpus`.
    pub fn granted_on(&self, gpus: Vec<GpuUuid>) -> Grant {
        let &Self { memory, compute, bounds, .. } = self;
        let sandbox = self.sandbox.map(|SandboxRequest { kernel_timeout, multi_gpu }| Sandbox {
            multi_gpu,
            kernel_timeout,
            ceiling: self.ceiling().memory,
        });
        Grant { gpus, memory, compute, bounds, sandbox }
    }

    pub fn isolation(&self) -> Isolation {
        self.sandbox.map_or(Isolation::Process, |_| Isolation::Sandbox)
    }

    pub fn least_memory(&self) -> Bytes {
        self.sandbox.map_or(Bytes::LEAST_QUOTA, |_| Sandbox::LEAST_MEMORY)
    }

    pub fn ceiling(&self) -> Ceiling {
        self.ceiling.unwrap_or(self.size())
    }

    /// This request with the memory and compute of `edited`, as far as its own ceiling and
    /// isolation allow.
    pub fn resized(&self, edited: &Self) -> Self {
        let ceiling = self.ceiling();
        let resized = Self {
            memory: edited.memory.max(self.least_memory()).min(ceiling.memory),
            compute: edited.compute.requesting_at_most(ceiling.request_percent),
            ..self.clone()
        };
        Self { ceiling: Some(ceiling).filter(|&ceiling| ceiling != resized.size()), ..resized }
    }

    /// What the pod is charged: its ceiling times its count of GPUs.
    pub fn resources(&self) -> Resources {
        let (slots, Ceiling { memory, request_percent }) = (self.gpus as u64, self.ceiling());
        Resources {
            slots,
            memory: Bytes(memory.0.saturating_mul(slots)),
            compute_percent: u64::from(request_percent.get()).saturating_mul(slots),
        }
    }

    fn size(&self) -> Ceiling {
        Ceiling { memory: self.memory, request_percent: self.compute.request() }
    }
}

impl Granted {
    /// The most memory that the pod may be holding on each GPU.
    pub fn held_memory(&self) -> Bytes {
        self.grant.memory.max(self.shrinking_from.unwrap_or_default())
    }

    /// Every device on which it may be holding that.
    pub fn held_gpus(&self) -> impl Iterator<Item = GpuUuid> {
        self.grant.gpus.iter().copied().chain(self.moving.map(|moving| moving.to))
    }
}

impl From<Grant> for Granted {
    fn from(grant: Grant) -> Self {
        Self { grant, revision: 0, shrinking_from: None, moving: None }
    }
}

impl From<&Grant> for Request {
    fn from(grant: &Grant) -> Self {
        let &Grant { ref gpus, memory, compute, bounds, sandbox } = grant;
        let ceiling = sandbox.map(|sandbox| sandbox.ceiling).filter(|&ceiling| ceiling > memory);
        let ceiling = ceiling.map(|memory| Ceiling { memory, request_percent: compute.request() });
        let sandbox = sandbox.map(|Sandbox { kernel_timeout, multi_gpu, .. }| SandboxRequest {
            kernel_timeout,
            multi_gpu,
        });
        let (policy, models) = Default::default();
        Self { gpus: gpus.len(), memory, compute, bounds, sandbox, ceiling, policy, models }
    }
}

impl Resources {
    /// Refuses a grant of more than the pod was charged for.
    pub fn cover(&self, grant: &Grant) -> Result<(), PodError> {
        let needed = Request::from(grant).resources().amounts();
        for ((name, charged), (_, needed)) in self.amounts().into_iter().zip(needed) {
            if needed > charged {
                return Err(PodError::BeyondResources { name, charged, needed });
            }
        }
        Ok(())
    }

    /// The entries for a container's `limits` and `requests`, which [`resources`] reads.
    pub fn quantities(&self) -> BTreeMap<String, Quantity> {
        let spell = |name, amount: u64| match name {
            // The API server keeps the kind of unit, so `kubectl describe` then prints Mi or Gi.
            MEMORY_RESOURCE if amount.is_multiple_of(1024) => format!("{}Ki", amount / 1024),
            _ => amount.to_string(),
        };
        let amounts = self.amounts().into_iter().filter(|&(_, amount)| amount > 0);
        amounts.map(|(name, amount)| (name.into(), Quantity(spell(name, amount)))).collect()
    }

    fn amounts(&self) -> [(&'static str, u64); 3] {
        [
            (SLOTS_RESOURCE, self.slots),
            (MEMORY_RESOURCE, self.memory.0),
            (COMPUTE_RESOURCE, self.compute_percent),
        ]
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

fn limit<'a>(container: &'a Container, name: &str) -> Option<&'a Quantity> {
    container.resources.as_ref()?.limits.as_ref()?.get(name)
}

/// Reads the API server's canonical form of a whole quantity, in which 1000 is `1k`.
fn whole_quantity(text: &str) -> Option<u64> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |units: [&str; 6]| units.iter().position(|&u| u == unit).map(|n| n as u32);
    let decimal = power(["", "k", "M", "G", "T", "P"]).map(|n| 1000u64.pow(n));
    let binary = power(["", "Ki", "Mi", "Gi", "Ti", "Pi"]).map(|n| 1024u64.pow(n));
    digits.parse::<u64>().ok()?.checked_mul(decimal.or(binary)?)
}
