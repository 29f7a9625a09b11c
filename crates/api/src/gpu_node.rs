use gpushare_units::{Bytes, GpuUuid};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::CORDON_ANNOTATION;

const UUID_PATTERN: &str = "^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$";

/// What the node has. Written by its device plugin.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpushare.dev",
    version = "v1alpha1",
    kind = "GpuNode",
    status = "GpuNodeStatus",
    doc = "The GPUs of the node of the same name, and what is granted on each.",
    printcolumn = r#"{"name":"Model","type":"string","jsonPath":".spec.gpus[0].model"}"#,
    printcolumn = r#"{"name":"GPUs","type":"integer","jsonPath":".status.gpuCount"}"#,
    printcolumn = r#"{"name":"Granted","type":"string","jsonPath":".status.memorySummary"}"#,
    printcolumn = r#"{"name":"Pods","type":"integer","jsonPath":".status.pods"}"#,
    printcolumn = r#"{"name":"Simulated","type":"boolean","jsonPath":".spec.simulated"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Driver","type":"string","priority":1,"jsonPath":".spec.driverVersion"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct GpuNodeSpec {
    /// The version of NVIDIA's driver.
    pub driver_version: String,
    /// Whether the GPUs are simulated.
    pub simulated: bool,
    /// The node's GPUs. Pods are placed on those that have no fault and are not cordoned.
    #[schemars(length(max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["uuid"]))]
    pub gpus: Vec<GpuDevice>,
    /// The memory that sandboxes which are moved to the node's CPUs may hold in all. Absent: none may be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub cpu_bytes: Option<Bytes>,
    /// Only the pods of which the node has something to tell the operator.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4096))]
    pub pods: Vec<PodReport>,
    /// What is amiss in the node's set-up: BrokerDown, CdiOff, CdiUnknown, GpusExposed or
    /// UnknownExports. Absent until the plugin has looked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub warnings: Option<Vec<Problem>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuDevice {
    /// The GPU's identity, as nvidia-smi -L prints it.
    #[schemars(with = "String", regex(pattern = UUID_PATTERN))]
    pub uuid: GpuUuid,
    /// NVML's index, which can change when the node restarts.
    #[schemars(with = "i32", range(min = 0))]
    pub index: u32,
    /// The product name.
    pub model: String,
    /// All of the GPU's memory.
    #[schemars(with = "i64", range(min = 0))]
    pub total_bytes: Bytes,
    /// The memory that can be granted: the total, less what the driver reserves.
    #[schemars(with = "i64", range(min = 0))]
    pub allocatable_bytes: Bytes,
    /// How many pods may share the GPU.
    #[schemars(with = "i32", range(min = 0))]
    pub slots: u32,
    /// The indexes of the GPUs that it reaches by NVLink, directly or through a switch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<i32>", length(max = 64))]
    pub links: Vec<u32>,
    /// Why no pod is placed on it: Xid, Lost, MigEnabled or OtherPlugin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Problem>,
    /// Absent while it takes no sandboxes, as when the node's broker is not running. Apart: it
    /// takes them or Process pods, but not both at once. Mixed: it takes both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub sandboxes: Option<Sandboxes>,
    /// False where the node's plugin or running broker is too old for moves and multiGpu.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moves: bool,
    /// True once the node has seen that this GPU is cordoned, and no elastic sandbox has it on loan.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recalled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sandboxes {
    Mixed,
    /// Also what a later release's word is taken for.
    #[serde(other)]
    Apart,
}

/// Here and not on the pod, where a tenant could write it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodReport {
    /// The pod's UID.
    pub uid: String,
    /// The revision of a grant that shrank the pod's quota, once its use is within the new one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub shrunk_at_revision: Option<u64>,
    /// What the audit has found: OverQuota, NotEnforced or OverLimit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub breach: Option<Problem>,
    /// How long the node has seen that breach without a break, at least. It rises in coarse steps.
    #[serde(default)]
    #[schemars(with = "i64")]
    pub breach_seconds: u64,
    /// How the move that the pod's grant orders has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved: Option<MoveReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MoveReport {
    /// The revision of that grant.
    #[schemars(with = "i64")]
    pub revision: u64,
    /// True: the sandbox holds nothing where it was. False: it is still there, and will not arrive.
    pub arrived: bool,
    /// What the move took, or why it failed.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// One word, for programs.
    pub reason: String,
    /// What happened, and what to do.
    pub message: String,
}

/// What is granted. Written by the operator, as a report: placement never reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuNodeStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// The length of spec.gpus.
    pub gpu_count: i64,
    /// Pods that hold a grant on this node.
    pub pods: i64,
    /// Granted and allocatable memory over all GPUs, for people to read. The broker's counts as granted.
    pub memory_summary: String,
    /// The grants on each GPU of spec.gpus.
    pub gpus: Vec<GpuGrants>,
    /// The sum of the memory quotas of the sandboxes on the CPU.
    #[serde(default)]
    #[schemars(with = "Option<i64>")]
    pub cpu_granted_bytes: Option<Bytes>,
    /// Ready: the node lists a usable GPU, and every grant is backed by one. Healthy: no GPU has a fault.
    /// Drained, only with a cordon: no pod is left on those GPUs, or has one on loan.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuGrants {
    /// The GPU's identity.
    #[schemars(with = "String", regex(pattern = UUID_PATTERN))]
    pub uuid: GpuUuid,
    /// The sum of its pods' memory quotas.
    #[schemars(with = "i64", range(min = 0))]
    pub granted_bytes: Bytes,
    /// The sum of its pods' compute requests.
    pub granted_percent: i64,
    /// Pods that hold a grant on it. One that is moving counts on both of its GPUs.
    pub pods: i64,
    /// Those of them that are sandboxes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandboxes: Option<i64>,
    /// What is set aside for the broker while it has a sandbox, besides grantedBytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub broker_bytes: Option<Bytes>,
}

/// What a GpuNode's annotation cordons.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cordon {
    pub gpus: Vec<GpuUuid>,
    /// The words that name none of the node's GPUs.
    pub unknown: Vec<String>,
}

impl GpuNode {
    pub fn cordon(&self) -> Cordon {
        let mut cordon = Cordon::default();
        let words =
            self.annotations().get(CORDON_ANNOTATION).into_iter().flat_map(|it| it.split(','));
        for word in words.map(str::trim).filter(|word| !word.is_empty()) {
            match self.spec.find(word).filter(|&device| device != GpuUuid::CPU) {
                Some(gpu) => cordon.gpus.push(gpu),
                None => cordon.unknown.push(word.into()),
            }
        }
        cordon
    }
}

impl GpuNodeSpec {
    /// The device that an index, a UUID or `cpu` names.
    pub fn find(&self, word: &str) -> Option<GpuUuid> {
        let (index, uuid) = (word.trim().parse().ok(), word.trim().parse().ok());
        let gpu = self.gpus.iter().find(|gpu| index == Some(gpu.index) || uuid == Some(gpu.uuid));
        gpu.map(|gpu| gpu.uuid).or(uuid.filter(|&uuid| uuid == GpuUuid::CPU))
    }

    /// For people to read.
    pub fn name_of(&self, device: GpuUuid) -> String {
        match self.gpus.iter().find(|gpu| gpu.uuid == device) {
            Some(gpu) => format!("GPU {}", gpu.index),
            None if device == GpuUuid::CPU => "the CPU".into(),
            None => device.to_string(),
        }
    }
}
