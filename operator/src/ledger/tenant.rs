use std::collections::BTreeMap;
use std::fmt;

use gpushare_api::moving::{Ask, Move};
use gpushare_api::names::{GRANT_ANNOTATION, PREFIX};
use gpushare_api::pod::{self, Granted, Hold, Request};
use gpushare_placement::Gpu;
use k8s_openapi::api::core::v1::{Pod, PodCondition};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

/// The most that a preempted pod gets to end in. With no bound, any pod could make itself immune.
pub const LONGEST_GRACE_SECONDS: i64 = 600;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// What the ledger keeps of a pod that names a share.
#[derive(Debug)]
pub struct Tenant {
    pub pod: PodRef,
    /// NAMESPACE/NAME.
    pub share: String,
    pub request: Option<Request>,
    pub stage: Stage,
    /// The grant's annotation, letter for letter, since a rewrite must quote it.
    pub grant_text: String,
    /// From its PriorityClass.
    pub priority: i32,
    pub may_preempt: bool,
    /// It has a scheduling gate, as while Kueue queues it.
    pub gated: bool,
    pub created: Timestamp,
    /// It has been deleted, with no more than [`LONGEST_GRACE_SECONDS`] to end in.
    pub terminating: bool,
    pub labels: BTreeMap<String, String>,
    grace_seconds: Option<i64>,
    /// As the pod records it, which may trail the ledger's.
    pub hold: Option<Hold>,
    /// The move that is asked for, letter for letter.
    pub ask: Option<String>,
    /// Ours only.
    pub conditions: Vec<PodCondition>,
}

#[derive(Debug, PartialEq)]
pub enum Stage {
    /// `refused`: the scheduler has tried the pod and set it aside.
    Waiting { refused: bool },
    /// No `granted`: it is there but unreadable, so the pod may hold anything.
    Bound { node: String, granted: Option<Granted> },
    /// Another scheduler gave it a node, as happens before gpushare is installed.
    Ungranted,
}

impl Tenant {
    /// Nothing for a pod that has ended.
    pub fn of(pod: &Pod) -> Option<Self> {
        if pod::has_ended(pod) {
            return None;
        }
        let spec = pod.spec.as_ref()?;
        let conditions = || pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let stage = match spec.node_name.clone() {
            Some(node) => match pod::granted(pod).transpose() {
                Some(granted) => Stage::Bound { node, granted: granted.ok() },
                None => Stage::Ungranted,
            },
            None => Stage::Waiting {
                refused: conditions().any(|it| it.reason.as_deref() == Some("Unschedulable")),
            },
        };
        let reference = PodRef::of(pod);
        Some(Self {
            share: format!("{}/{}", reference.namespace, pod::share(pod)?),
            pod: reference,
            request: pod::request(pod).ok().flatten(),
            stage,
            grant_text: pod.annotations().get(GRANT_ANNOTATION).cloned().unwrap_or_default(),
            priority: spec.priority.unwrap_or_default(),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            gated: spec.scheduling_gates.iter().flatten().next().is_some(),
            created: pod.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            terminating: pod.metadata.deletion_timestamp.is_some()
                && pod.metadata.deletion_grace_period_seconds <= Some(LONGEST_GRACE_SECONDS),
            labels: pod.labels().clone(),
            grace_seconds: spec.termination_grace_period_seconds,
            hold: pod::hold(pod).ok().flatten(),
            ask: Ask::on(pod).cloned(),
            conditions: conditions().filter(|it| it.type_.starts_with(PREFIX)).cloned().collect(),
        })
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Waiting { .. }) && !self.terminating
    }

    /// Its own grace period, up to `longest`. None at all would free its room while it still runs.
    pub fn grace_within(&self, longest: i64) -> i64 {
        self.grace_seconds.unwrap_or(longest).clamp(1, longest)
    }

    pub fn node(&self) -> Option<&str> {
        match &self.stage {
            Stage::Bound { node, .. } => Some(node),
            _ => None,
        }
    }

    pub fn moving(&self) -> Option<Move> {
        self.granted()?.moving
    }

    /// Takes its grant out of a sum.
    pub fn leave(&self, gpu: &mut Gpu) {
        if let Some(granted @ Granted { grant, .. }) = self.granted() {
            gpu.granted.remove(granted.held_memory(), grant.compute.request(), grant.isolation());
        }
    }

    pub fn granted(&self) -> Option<&Granted> {
        match &self.stage {
            Stage::Bound { granted, .. } => granted.as_ref(),
            _ => None,
        }
    }
}

impl PodRef {
    pub fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
        }
    }
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
