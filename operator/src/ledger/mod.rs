//! Who holds what on each GPU: a function of the API server's objects and the writes in flight.
//!
//! It does no I/O and stores nothing, so a new leader rebuilds it from a list. This file follows
//! the watches; the others decide on binds, resizes, moves, preemptions and whom to wake.

mod binds;
mod book;
mod budgets;
mod holds;
mod mirror;
mod moves;
mod preemption;
mod repacking;
mod resize;
mod sleepers;
mod targets;
mod tenant;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Instant;

use gpushare_api::names::{
    CORDON_ANNOTATION, HIGHEST_PRIORITY_LABEL, LEAST_ISOLATION_LABEL, MODEL_LABEL_PREFIX,
};
use gpushare_api::pod::Request;
use gpushare_api::{GpuNode, GpuShare, SpecError};
use gpushare_placement::{Demand, Mix};
use gpushare_units::{Isolation, Priority};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::Event;
use kube::{Resource, ResourceExt};

pub use self::binds::{Applicant, Reservation, Unfit};
pub use self::book::empty_gpus;
use self::book::{Book, Claim, Purpose};
use self::budgets::Budget;
pub use self::holds::HoldWork;
pub use self::mirror::Mirror;
use self::moves::History;
pub use self::moves::MoveWork;
pub use self::resize::{Progress, Resize};
use self::sleepers::Sleepers;
pub use self::tenant::{PodRef, Stage, Tenant};

/// The ledger behind a lock, whose changes can be awaited.
pub type Shared = tokio::sync::watch::Sender<Ledger>;

/// Pods are keyed by UID throughout, since a pod's name can be reused at once.
#[derive(Default)]
pub struct Ledger {
    /// By NAMESPACE/NAME.
    shares: Mirror<Share>,
    gpu_nodes: Mirror<GpuNode>,
    /// By node: those that it has now.
    model_labels: Mirror<BTreeSet<String>>,
    /// By namespace.
    limits: Mirror<Limits>,
    budgets: Mirror<Budget>,
    tenants: Mirror<Tenant>,
    /// By share, whether or not it exists.
    members: HashMap<String, HashSet<String>>,
    /// By node.
    books: HashMap<String, Book>,
    /// By pod: room that its grant does not show.
    claims: HashMap<String, Vec<Claim>>,
    /// How many Bindings there have been.
    bindings: u64,
    /// Pods whose grant may be due for a rewrite.
    unsettled: HashSet<String>,
    /// Pods whose annotation records a hold.
    recorded_holds: HashSet<String>,
    /// Pods whose eviction was refused, and when.
    spared: HashMap<String, Instant>,
    /// Pods that are moving, or are asked to.
    movers: BTreeSet<String>,
    /// By pod.
    histories: HashMap<String, History>,
    /// By waiting pod: since when moves that are planned for it have yet to begin.
    unbegun_since: HashMap<String, Instant>,
    /// Waiting pods for which a move has failed, or has not begun in time.
    let_down: HashSet<String>,
    /// Nodes with a cordoned GPU.
    cordoned: BTreeSet<String>,
    never_repacks: bool,
    sleepers: Sleepers,
    mix: Mix,
    /// How many pods have each priority.
    priorities: BTreeMap<i32, usize>,
}

pub struct Share {
    pub object: GpuShare,
    pub request: Result<Request, SpecError>,
}

/// What a namespace's labels allow. A value that is not known allows the least.
#[derive(Clone, Copy, Default, PartialEq)]
struct Limits {
    highest_priority: Option<Priority>,
    only_sandboxes: bool,
}

impl Ledger {
    pub fn new(repacks: bool) -> Self {
        Self { never_repacks: !repacks, ..Self::default() }
    }

    /// Whether every kind of object has been listed once.
    pub fn is_complete(&self) -> bool {
        self.shares.is_complete()
            && self.gpu_nodes.is_complete()
            && self.model_labels.is_complete()
            && self.limits.is_complete()
            && self.budgets.is_complete()
            && self.tenants.is_complete()
    }

    pub fn observe_share(&mut self, event: Event<GpuShare>) {
        let key =
            |it: &GpuShare| format!("{}/{}", it.namespace().unwrap_or_default(), it.name_any());
        let keep = |it: GpuShare| Some(Share { request: it.spec.request(), object: slim(it) });
        for (key, before) in self.shares.observe(event, key, keep) {
            let now = self.shares.entries.get(&key).map(|share| &share.request);
            if now != before.as_ref().map(|share| &share.request) {
                let members = self.members.get(&key).cloned().unwrap_or_default();
                members.into_iter().for_each(|uid| self.reconsider(uid));
            }
        }
    }

    pub fn observe_namespace(&mut self, event: Event<PartialObjectMeta<Namespace>>) {
        let keep = |namespace: PartialObjectMeta<Namespace>| {
            let [highest, least] = [HIGHEST_PRIORITY_LABEL, LEAST_ISOLATION_LABEL]
                .map(|label| namespace.labels().get(label));
            let limits = Limits {
                highest_priority: highest.map(|word| word.parse().unwrap_or(Priority::Low)),
                only_sandboxes: least.is_some_and(|word| word.parse() != Ok(Isolation::Process)),
            };
            (limits != Limits::default()).then_some(limits)
        };
        for (name, before) in self.limits.observe(event, ResourceExt::name_any, keep) {
            if self.limits.entries.get(&name) != before.as_ref() {
                let inside = self.tenants.entries.values().filter(|it| it.pod.namespace == name);
                let inside = Vec::from_iter(inside.map(|tenant| tenant.pod.uid.clone()));
                inside.into_iter().for_each(|uid| self.reconsider(uid));
            }
        }
    }

    pub fn observe_node(&mut self, event: Event<PartialObjectMeta<Node>>) {
        self.model_labels.observe(event, ResourceExt::name_any, |node| {
            let labels = node.metadata.labels.unwrap_or_default().into_keys();
            Some(labels.filter(|label| label.starts_with(MODEL_LABEL_PREFIX)).collect())
        });
    }

    pub fn observe_gpu_node(&mut self, event: Event<GpuNode>) {
        for (name, before) in self.gpu_nodes.observe(event, GpuNode::name_any, |it| Some(slim(it)))
        {
            fn equipment(node: &GpuNode) -> impl PartialEq {
                (&node.spec.gpus, node.spec.cpu_bytes, node.cordon().gpus)
            }
            if self.gpu_nodes.entries.get(&name).map(equipment) != before.as_ref().map(equipment) {
                self.reequip(&name);
            }
        }
    }

    pub fn observe_pod(&mut self, event: Event<Pod>) {
        let uid = |pod: &Pod| pod.uid().unwrap_or_default();
        for (uid, before) in self.tenants.observe(event, uid, |pod| Tenant::of(&pod)) {
            self.index(&uid, before.as_ref());
            let now = self.tenants.entries.get(&uid);
            let mut nodes = BTreeSet::new();
            if now.map(|now| &now.stage) != before.as_ref().map(|before| &before.stage) {
                let stays = before.iter().chain(now).filter_map(Tenant::node);
                nodes.extend(stays.map(str::to_owned));
            }
            if now.is_some_and(|now| now.granted().is_some()) {
                self.unsettled.insert(uid.clone());
            }
            match now.filter(|now| now.is_waiting()) {
                Some(_) if before.is_none() => self.take_over(&uid),
                Some(_) => {}
                None => {
                    self.sleepers.forget(&uid);
                    self.let_down.remove(&uid);
                }
            }
            nodes.extend(self.drop_settled_claims(&uid));
            nodes.iter().for_each(|node| self.rebook(node, &uid));
        }
    }

    /// Keeps the indexes in step with a tenant's arrival, change or end.
    fn index(&mut self, uid: &str, before: Option<&Tenant>) {
        if let Some(old) = before {
            self.members.entry(old.share.clone()).or_default().remove(uid);
            if self.members[&old.share].is_empty() {
                self.members.remove(&old.share);
            }
            *self.priorities.entry(old.priority).or_default() -= 1;
            self.priorities.retain(|_, count| *count > 0);
            old.request.iter().for_each(|request| self.mix.remove(&demand(request)));
            self.recorded_holds.remove(uid);
            self.movers.remove(uid);
        }
        if let Some(new) = self.tenants.entries.get(uid) {
            self.members.entry(new.share.clone()).or_default().insert(uid.into());
            *self.priorities.entry(new.priority).or_default() += 1;
            new.request.iter().for_each(|request| self.mix.add(&demand(request)));
            self.recorded_holds.extend(new.hold.is_some().then(|| uid.into()));
            self.movers.extend((new.ask.is_some() || new.moving().is_some()).then(|| uid.into()));
        }
    }

    /// A pod that is new to us may have been refused, or promised room, by an earlier leader.
    fn take_over(&mut self, uid: &str) {
        self.adopt_hold(uid);
        let tenant = &self.tenants.entries[uid];
        if tenant.stage == (Stage::Waiting { refused: true }) {
            self.sleepers.inherit(&tenant.pod);
        }
    }

    /// What the pod should have has changed.
    fn reconsider(&mut self, uid: String) {
        self.sleepers.rouse(&uid);
        self.unsettled.insert(uid);
    }

    /// A claim lasts until the watch shows how its write ended, because a write whose answer was
    /// lost can still land. Returns the nodes of those that it drops.
    fn drop_settled_claims(&mut self, uid: &str) -> Vec<String> {
        let tenant = self.tenants.entries.get(uid);
        let stage = tenant.map(|tenant| &tenant.stage);
        let revision = tenant.and_then(Tenant::granted).map(|granted| granted.revision);
        let (unbound, waiting) =
            (matches!(stage, Some(Stage::Waiting { .. })), tenant.is_some_and(Tenant::is_waiting));
        self.drop_claims(uid, |claim| match claim.purpose {
            Purpose::Bind(_) => !unbound,
            Purpose::Hold(_) => !waiting,
            Purpose::Rewrite { from_revision, .. } => revision != Some(from_revision),
        })
    }

    /// The pod's request under its share's present spec and its namespace's limit. A share that has
    /// gone leaves the pod as it is.
    pub fn wanted(&self, tenant: &Tenant) -> Option<Request> {
        let request = tenant.request.as_ref()?;
        let share = self.shares.entries.get(&tenant.share);
        let mut wanted = match (share.and_then(|it| it.request.as_ref().ok()), tenant.granted()) {
            (Some(edited), _) => request.resized(edited),
            (None, Some(granted)) => request.resized(&Request::from(&granted.grant)),
            (None, None) => request.clone(),
        };
        if let Some(highest) = self.limits_of(tenant).highest_priority {
            wanted.compute.priority = wanted.compute.priority.at_most(highest);
        }
        Some(wanted)
    }

    fn limits_of(&self, tenant: &Tenant) -> Limits {
        self.limits.entries.get(&tenant.pod.namespace).copied().unwrap_or_default()
    }

    /// Each share, with its pods.
    pub fn shares(&self) -> impl Iterator<Item = (&Share, Vec<&Tenant>)> {
        self.shares.entries.iter().map(|(key, share)| {
            let members = self.members.get(key).into_iter().flatten();
            (share, members.filter_map(|uid| self.tenant(uid)).collect())
        })
    }

    pub fn gpu_nodes(&self) -> impl Iterator<Item = &GpuNode> {
        self.gpu_nodes.entries.values()
    }

    pub fn gpu_node(&self, name: &str) -> Option<&GpuNode> {
        self.gpu_nodes.entries.get(name)
    }

    /// Each node, with the model labels that it has.
    pub fn model_labels(&self) -> impl Iterator<Item = (&String, &BTreeSet<String>)> {
        self.model_labels.entries.iter()
    }

    pub fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.entries.values()
    }

    pub fn tenant(&self, uid: &str) -> Option<&Tenant> {
        self.tenants.entries.get(uid)
    }
}

pub fn demand(request: &Request) -> Demand<'_> {
    let &Request { gpus, memory, compute, policy, ref models, .. } = request;
    Demand {
        gpus,
        memory,
        compute: compute.request(),
        isolation: request.isolation(),
        needs_hub: request.sandbox.is_some_and(|sandbox| sandbox.multi_gpu.is_some()),
        policy,
        models,
    }
}

/// Annotations can be bulky, and only a cordon is read here.
fn slim<K: Resource>(mut object: K) -> K {
    object.annotations_mut().retain(|name, _| name == CORDON_ANNOTATION);
    object
}

/// Runs `change` under the lock, and returns its result.
pub fn update<T>(ledger: &Shared, change: impl FnOnce(&mut Ledger) -> T) -> T {
    let mut result = None;
    ledger.send_modify(|ledger| result = Some(change(ledger)));
    result.expect("send_modify always calls its closure")
}
