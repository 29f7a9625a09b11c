use gpushare_units::{
    Bounds, BoundsError, Bytes, Compute, ComputeError, DevicePolicyError, Grant, Isolation,
    IsolationError, KernelTimeout, Model, MultiGpu, Percent, PolicyError, QuantityError, Sandbox,
    UrgencyError,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pod::{Ceiling, Request, SandboxRequest};
use crate::schema;

/// What each pod that names this share gets, on each of its GPUs.
/// Edits to memory and compute reach running pods, up to what each was charged at admission.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "gpushare.dev",
    version = "v1alpha1",
    kind = "GpuShare",
    namespaced,
    status = "GpuShareStatus",
    doc = "A part of a GPU. Pods ask for it with the label gpushare.dev/share: NAME.",
    validation = schema::name_fits_a_label(),
    printcolumn = r#"{"name":"Memory","type":"string","jsonPath":".spec.memory"}"#,
    printcolumn = r#"{"name":"Request%","type":"integer","jsonPath":".spec.compute.requestPercent"}"#,
    printcolumn = r#"{"name":"Limit%","type":"integer","jsonPath":".spec.compute.limitPercent"}"#,
    printcolumn = r#"{"name":"Priority","type":"string","jsonPath":".spec.compute.priority"}"#,
    printcolumn = r#"{"name":"GPUs","type":"integer","jsonPath":".spec.gpus"}"#,
    printcolumn = r#"{"name":"Bounds","type":"string","priority":1,"jsonPath":".status.bounds"}"#,
    printcolumn = r#"{"name":"Isolation","type":"string","priority":1,"jsonPath":".spec.isolation"}"#,
    printcolumn = r#"{"name":"Granted","type":"integer","jsonPath":".status.grantedPods"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updatedPods"}"#,
    printcolumn = r#"{"name":"Waiting","type":"integer","jsonPath":".status.waitingPods"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = schema::across_fields()))]
pub struct GpuShareSpec {
    /// The hard quota of GPU memory, CUDA contexts included, such as 10Gi. From 1Mi to 1Pi.
    /// A sandbox pays for no context, and needs 32Mi.
    #[schemars(schema_with = "schema::memory")]
    pub memory: Memory,
    /// The pod's part of each GPU's time.
    #[serde(default)]
    pub compute: ComputeSpec,
    /// How far running pods may grow. It is what ResourceQuota charges them; GPUs hold no room for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resize_ceiling: Option<ResizeCeiling>,
    /// Which GPUs the pods accept and prefer.
    #[serde(default)]
    pub placement: PlacementSpec,
    /// How many GPUs, all on one node, each pod gets this much of. From 1 to 16. A sandbox
    /// has one, unless it has multiGpu.
    #[serde(default = "one")]
    #[schemars(schema_with = "schema::gpus")]
    pub gpus: i64,
    /// Process: the pod has the driver and CUDA contexts of its own. Sandbox: it has no device and
    /// no driver, and the node's broker runs its kernels, fenced.
    #[serde(default = "process")]
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = schema::isolation()))]
    pub isolation: String,
    /// None, Check or Mask: whether kernels and copies are kept within the pod's memory. Under
    /// Check a stray access is dropped and fails the next call; under Mask it wraps, silently.
    /// By default None, or Check for a sandbox, which cannot have None.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = schema::bounds()))]
    pub bounds: Option<String>,
    /// Only with isolation Sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<SandboxSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SandboxSpec {
    /// How long one kernel may run before it is stopped, from 100ms to 60s. By default, 10s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::kernel_timeout")]
    pub kernel_timeout: Option<String>,
    /// The program sees one device with the share's memory, and the broker spreads its kernels over
    /// all of the pod's GPUs, which are of one model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multi_gpu: Option<bool>,
    /// How a GPU is chosen for each kernel. By default, Balanced. Only with multiGpu.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = schema::device_policy()))]
    pub device_policy: Option<String>,
    /// The pod also borrows its node's idle GPUs, until others need them. Only with multiGpu.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elastic: Option<bool>,
}

/// A quantity as it was written. Numbers reach our own rules, so `4096` is told its mend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Memory {
    Number(i64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = schema::request_within_limit()))]
pub struct ComputeSpec {
    /// Percent of one GPU's time that is reserved at placement. 0 is best effort.
    #[schemars(schema_with = "schema::request_percent")]
    pub request_percent: i64,
    /// Percent of one GPU's time that the pod may use at most. 100 lets it use all idle time.
    #[schemars(schema_with = "schema::limit_percent")]
    pub limit_percent: i64,
    /// High, Normal or Low: who goes first, and who gets idle time. It never takes a request.
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = schema::priority()))]
    pub priority: String,
    /// The longest that the pod's work should wait for the device, such as 20ms. A goal, from 2ms to 10s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::max_wait")]
    pub max_wait: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResizeCeiling {
    /// The most that memory may become for a running pod. By default, memory itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::memory")]
    pub memory: Option<Memory>,
    /// The most that compute.requestPercent may become for a running pod. By default, the request itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::request_percent")]
    pub request_percent: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PlacementSpec {
    /// Pack fills GPUs and keeps whole ones free. Spread takes the GPUs with the fewest neighbours.
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = schema::policy()))]
    pub policy: String,
    /// Only GPUs whose name has all the words of one of these, such as H100 or "A100 80GB".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::models")]
    pub models: Vec<String>,
}

/// Written by the operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuShareStatus {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Pods that name this share and have not ended.
    #[serde(default)]
    pub pods: i64,
    /// Those of them that have the present spec.
    #[serde(default)]
    pub updated_pods: i64,
    /// Pods that name this share and hold a part of a GPU.
    pub granted_pods: i64,
    /// Pods that name this share and have no node yet.
    pub waiting_pods: i64,
    /// The bounds that new pods get: spec.bounds, or its default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<String>,
    /// Ready: some node's GPUs are large enough. UpToDate: no pod needs a restart to get the
    /// present spec. Resized: no pod's resize is waiting.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Why a spec is unusable. The CRD's rules refuse the same specs before they are stored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    #[error("spec.memory: {0}")]
    Memory(#[from] QuantityError),
    #[error("spec.compute: {0}")]
    Compute(#[from] ComputeError),
    #[error("spec.compute: {0}")]
    Urgency(#[from] UrgencyError),
    #[error("spec.gpus: {0} is out of range; write a number from 1 to {most}", most = Grant::MOST_GPUS)]
    Gpus(i64),
    #[error("spec.isolation: {0}")]
    Isolation(IsolationError),
    #[error("spec.sandbox.kernelTimeout: {0}")]
    KernelTimeout(IsolationError),
    #[error("spec.sandbox: it is only for isolation Sandbox; write that, or remove it")]
    NotASandbox,
    #[error("spec.gpus: a sandbox has one GPU; write 1, or set sandbox.multiGpu to true")]
    SandboxGpus,
    #[error("spec.sandbox.{0}: it is only for a virtual GPU; set multiGpu to true, or remove it")]
    NotMultiGpu(&'static str),
    #[error("spec.sandbox.devicePolicy: {0}")]
    DevicePolicy(#[from] DevicePolicyError),
    #[error("spec.bounds: a sandbox cannot have None; write Check or Mask, or leave it out")]
    SandboxBounds,
    #[error("spec.memory: it is too little for a sandbox; write {least} or more", least = Sandbox::LEAST_MEMORY)]
    SandboxMemory,
    #[error("spec.bounds: {0}")]
    Bounds(#[from] BoundsError),
    #[error("spec.placement.policy: {0}")]
    Policy(#[from] PolicyError),
    #[error("spec.resizeCeiling: {0}")]
    Ceiling(String),
}

impl GpuShareSpec {
    /// A best-effort share of one GPU.
    pub fn of(memory: &str) -> Self {
        Self {
            memory: Memory::Text(memory.into()),
            compute: ComputeSpec::default(),
            resize_ceiling: None,
            placement: PlacementSpec::default(),
            gpus: one(),
            isolation: process(),
            bounds: None,
            sandbox: None,
        }
    }

    /// What a pod admitted under this spec asks for.
    pub fn request(&self) -> Result<Request, SpecError> {
        let sandbox = self.sandbox()?;
        let memory = self.memory.bytes()?;
        let ComputeSpec { request_percent, limit_percent, ref priority, ref max_wait } =
            self.compute;
        let compute = Compute::new(request_percent.try_into()?, limit_percent.try_into()?)?
            .with_urgency(priority.parse()?, max_wait.as_deref().map(str::parse).transpose()?);
        let gpus = usize::try_from(self.gpus).ok().filter(|n| (1..=Grant::MOST_GPUS).contains(n));
        let gpus = gpus.ok_or(SpecError::Gpus(self.gpus))?;
        let size = Ceiling { memory, request_percent: compute.request() };
        let ceiling = self.resize_ceiling.as_ref().map(|ceiling| ceiling.above(size));
        let bounds = self.bounds.as_deref().map(str::parse).transpose()?;
        let request = Request {
            gpus,
            memory,
            compute,
            bounds: bounds.unwrap_or(if sandbox.is_some() { Bounds::Check } else { Bounds::None }),
            sandbox,
            ceiling: ceiling.transpose().map_err(SpecError::Ceiling)?.filter(|&it| it != size),
            policy: self.placement.policy.parse()?,
            models: self.placement.models.iter().map(|name| Model::new(name)).collect(),
        };
        let is_virtual = sandbox.is_some_and(|sandbox| sandbox.multi_gpu.is_some());
        match request.isolation() {
            Isolation::Sandbox if gpus > 1 && !is_virtual => Err(SpecError::SandboxGpus),
            Isolation::Sandbox if request.bounds.is_none() => Err(SpecError::SandboxBounds),
            Isolation::Sandbox if memory < Sandbox::LEAST_MEMORY => Err(SpecError::SandboxMemory),
            _ => Ok(request),
        }
    }

    fn sandbox(&self) -> Result<Option<SandboxRequest>, SpecError> {
        if self.isolation.parse::<Isolation>().map_err(SpecError::Isolation)? == Isolation::Process
        {
            return if self.sandbox.is_some() { Err(SpecError::NotASandbox) } else { Ok(None) };
        }
        self.sandbox.clone().unwrap_or_default().request().map(Some)
    }
}

impl SandboxSpec {
    fn request(&self) -> Result<SandboxRequest, SpecError> {
        let timeout =
            self.kernel_timeout.as_deref().map_or(Ok(KernelTimeout::default()), str::parse);
        let policy = self.device_policy.as_deref().map(str::parse).transpose()?;
        let elastic = self.elastic == Some(true);
        let multi_gpu = match self.multi_gpu {
            Some(true) => Some(MultiGpu { policy: policy.unwrap_or_default(), elastic }),
            _ if policy.is_some() => return Err(SpecError::NotMultiGpu("devicePolicy")),
            _ if elastic => return Err(SpecError::NotMultiGpu("elastic")),
            _ => None,
        };
        Ok(SandboxRequest { kernel_timeout: timeout.map_err(SpecError::KernelTimeout)?, multi_gpu })
    }
}

impl Memory {
    fn bytes(&self) -> Result<Bytes, QuantityError> {
        match self {
            Self::Number(bytes) => Bytes::parse_quota(&bytes.to_string()),
            Self::Text(text) => Bytes::parse_quota(text),
        }
    }
}

impl ResizeCeiling {
    /// What is left out is the share's own `size`.
    fn above(&self, size: Ceiling) -> Result<Ceiling, String> {
        let memory = self.memory.as_ref().map(Memory::bytes).transpose();
        let percent = self.request_percent.map(Percent::try_from).transpose();
        let ceiling = Ceiling {
            memory: memory.map_err(|e| e.to_string())?.unwrap_or(size.memory),
            request_percent: percent.map_err(|e| e.to_string())?.unwrap_or(size.request_percent),
        };
        if ceiling.memory < size.memory || ceiling.request_percent < size.request_percent {
            return Err("it is below the share's own size; raise it, or remove it".into());
        }
        Ok(ceiling)
    }
}

impl Default for PlacementSpec {
    fn default() -> Self {
        Self { policy: "Pack".into(), models: Vec::new() }
    }
}

impl Default for ComputeSpec {
    fn default() -> Self {
        Self {
            request_percent: Percent::ZERO.into(),
            limit_percent: Percent::ALL.into(),
            priority: "Normal".into(),
            max_wait: None,
        }
    }
}

fn process() -> String {
    "Process".into()
}

fn one() -> i64 {
    1
}
