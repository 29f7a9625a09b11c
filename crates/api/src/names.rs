//! Labels, annotations and extended resources.

/// Starts the name of every label, annotation and resource of ours.
pub const PREFIX: &str = "gpushare.dev/";

/// On a pod: the GpuShare, in the pod's namespace, that sizes it.
pub const SHARE_LABEL: &str = "gpushare.dev/share";
/// On a node, set to `true`: its GPUs are shared.
pub const ENABLED_LABEL: &str = "gpushare.dev/enabled";

/// On a node, before each word of its GPUs' names, set to `true`.
pub const MODEL_LABEL_PREFIX: &str = "model.gpushare.dev/";
/// On a namespace: the highest `compute.priority` that its pods get.
pub const HIGHEST_PRIORITY_LABEL: &str = "gpushare.dev/highest-priority";
/// On a namespace: the least `isolation` that its pods must have.
pub const LEAST_ISOLATION_LABEL: &str = "gpushare.dev/least-isolation";

/// On a pod, by its author: the containers that get the GPU, parted by commas.
pub const CONTAINERS_ANNOTATION: &str = "gpushare.dev/containers";
/// On a pod, at admission: a [`Request`](crate::pod::Request).
pub const REQUEST_ANNOTATION: &str = "gpushare.dev/request";
/// On a queued Job's template, and so on its pods: the request that the queue counted.
pub const QUEUED_ANNOTATION: &str = "gpushare.dev/queued";
/// On a pod, with its node name: a [`Granted`](crate::pod::Granted).
pub const GRANT_ANNOTATION: &str = "gpushare.dev/grant";
/// On a waiting pod that others make room for: a [`Hold`](crate::pod::Hold).
pub const HOLD_ANNOTATION: &str = "gpushare.dev/hold";
/// On a waiting pod: changed to make the scheduler try it again. The value means nothing.
pub const RETRY_ANNOTATION: &str = "gpushare.dev/retry";
/// On a sandbox's pod, by an administrator: an [`Ask`](crate::moving::Ask).
pub const MOVE_ANNOTATION: &str = "gpushare.dev/move";
/// On a pod, from its first move: the latest [`News`](crate::moving::News).
pub const MOVE_STATUS_ANNOTATION: &str = "gpushare.dev/move-status";
/// On a GpuNode, by an administrator: the GPUs to clear, by index or UUID, parted by commas.
pub const CORDON_ANNOTATION: &str = "gpushare.dev/cordon";

/// One for each GPU of a pod. The only one of a pod's resources that nodes advertise.
pub const SLOTS_RESOURCE: &str = "gpushare.dev/slots";
/// Bytes, summed over a pod's GPUs.
pub const MEMORY_RESOURCE: &str = "gpushare.dev/memory";
/// Requested percent, summed over a pod's GPUs. Absent when it is zero.
pub const COMPUTE_RESOURCE: &str = "gpushare.dev/compute";
/// One on each node, for the broker's pod, which gets the driver and every GPU by it.
pub const BROKER_RESOURCE: &str = "gpushare.dev/broker";

/// On a pod, once one of its GPUs has had a fault: whether they are all sound now.
pub const GPU_HEALTHY_CONDITION: &str = "gpushare.dev/GpuHealthy";
/// On a pod, once the audit has found a breach: whether it keeps to its grant now.
pub const WITHIN_GRANT_CONDITION: &str = "gpushare.dev/WithinGrant";
/// On a GpuNode, while it has a cordon: whether every pod has left those GPUs.
pub const DRAINED_CONDITION: &str = "Drained";

/// The reasons of [`GpuDevice::fault`](crate::GpuDevice::fault).
pub mod fault {
    pub const XID: &str = "Xid";
    pub const MIG_ENABLED: &str = "MigEnabled";
    pub const OTHER_PLUGIN: &str = "OtherPlugin";
}

/// The reasons of [`PodReport::breach`](crate::PodReport::breach), gravest first.
pub mod breach {
    /// The driver shows more memory than the quota.
    pub const OVER_QUOTA: &str = "OverQuota";
    /// A process uses a GPU without the shim.
    pub const NOT_ENFORCED: &str = "NotEnforced";
}

/// The reasons of [`GpuNodeSpec::warnings`](crate::GpuNodeSpec::warnings).
pub mod warning {
    pub const BROKER_DOWN: &str = "BrokerDown";
    pub const CDI_OFF: &str = "CdiOff";
    pub const CDI_UNKNOWN: &str = "CdiUnknown";
    /// Pods with no share can take the GPUs, through NVIDIA's runtime.
    pub const GPUS_EXPOSED: &str = "GpusExposed";
    pub const UNKNOWN_EXPORTS: &str = "UnknownExports";
}
