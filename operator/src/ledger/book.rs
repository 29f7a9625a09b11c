//! One node's GPUs, and the sum of what its pods hold or may come to hold on each.

use std::collections::BTreeSet;
use std::sync::Arc;

use gpushare_api::{GpuDevice, GpuNode, Sandboxes};
use gpushare_placement::{Gpu, Load};
use gpushare_units::{Bytes, GpuUuid, Grant, Model, Percent, Sandbox};

use super::holds::Holding;
use super::{Ledger, PodRef, Stage, Tenant};

#[derive(Default)]
pub struct Book {
    /// Those that are bound here, or have a claim here.
    pub pods: BTreeSet<String>,
    /// With every grant and claim.
    pub gpus: Vec<Gpu>,
    /// Likewise, if it takes sandboxes. No pod is placed on it.
    pub cpu: Option<Gpu>,
    pub has_holds: bool,
    pub unreadable: Option<PodRef>,
}

/// Room for a grant that is not on the pod yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub node: String,
    pub grant: Grant,
    pub purpose: Purpose,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    /// Each Binding has a number of its own, since any one of a pod's may be the one to land.
    Bind(u64),
    /// `landed`: the API server has said so, and the watch has yet to.
    Rewrite {
        from_revision: u64,
        landed: bool,
    },
    Hold(Holding),
}

impl Claim {
    pub fn has_landed(&self) -> bool {
        matches!(self.purpose, Purpose::Rewrite { landed: true, .. })
    }
}

impl Ledger {
    /// The pods bound to `node`.
    pub fn residents<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Tenant> {
        let pods = self.books.get(node).into_iter().flat_map(|book| &book.pods);
        pods.filter_map(|uid| self.tenant(uid)).filter(move |tenant| tenant.node() == Some(node))
    }

    /// The node's GPUs with only what is granted on them.
    pub fn granted_gpus(&self, node: &str) -> Vec<Gpu> {
        self.tally(node, |_| true, |_| false)
    }

    /// Those on their way count, and those on a GPU that the node no longer lists.
    pub fn has_sandboxes(&self, node: &str) -> bool {
        let pods = self.books.get(node).into_iter().flat_map(|book| &book.pods);
        let mut requests = pods.filter_map(|uid| self.tenant(uid)?.request.as_ref());
        requests.any(|request| request.sandbox.is_some())
    }

    /// The node's GPUs with the chosen pods' grants and chosen claims. A pod counts for the largest
    /// of these, since it ends up with only one. A hold also keeps the room that sandboxes move into for it.
    pub(super) fn tally(
        &self,
        node: &str,
        counts_pod: impl Fn(&Tenant) -> bool,
        counts_claim: impl Fn(&Claim) -> bool,
    ) -> Vec<Gpu> {
        let gpus = self.books.get(node).map(|book| book.gpus.clone()).unwrap_or_default();
        self.tally_on(gpus, node, counts_pod, counts_claim)
    }

    /// The same for all pods, with the node's CPU last if that takes sandboxes.
    pub(super) fn tally_all(&self, node: &str, counts_claim: impl Fn(&Claim) -> bool) -> Vec<Gpu> {
        let devices = self.books.get(node).into_iter().flat_map(Book::devices);
        self.tally_on(devices.cloned().collect(), node, |_| true, counts_claim)
    }

    fn tally_on(
        &self,
        mut gpus: Vec<Gpu>,
        node: &str,
        counts_pod: impl Fn(&Tenant) -> bool,
        counts_claim: impl Fn(&Claim) -> bool,
    ) -> Vec<Gpu> {
        let Some(book) = self.books.get(node) else { return gpus };
        gpus.iter_mut().for_each(|gpu| gpu.granted = Load::default());
        let planned = self.planned_on(node, &counts_claim);
        let mut parts = Vec::new();
        for tenant in book.pods.iter().filter_map(|uid| self.tenant(uid)).filter(|t| counts_pod(t))
        {
            let granted = tenant.granted().filter(|_| tenant.node() == Some(node));
            let claims = self.claims_on(node, &tenant.pod.uid).filter(|claim| counts_claim(claim));
            parts.clear();
            let planned = planned.iter().find(|(uid, _)| *uid == tenant.pod.uid);
            let target = tenant.moving().or(planned.map(|(_, it)| *it)).map(|it| it.to);
            parts.extend(granted.map(|granted| (&granted.grant, granted.held_memory(), target)));
            parts.extend(claims.map(|claim| (&claim.grant, claim.grant.memory, None)));
            let Some(isolation) = parts.first().map(|(grant, ..)| grant.isolation()) else {
                continue;
            };
            for gpu in &mut gpus {
                let here = parts.iter().filter(|(grant, _, target)| {
                    grant.gpus.contains(&gpu.uuid) || *target == Some(gpu.uuid)
                });
                let sizes = here.map(|(grant, memory, _)| (*memory, grant.compute.request()));
                let larger =
                    |a: (Bytes, Percent), b: (Bytes, Percent)| (a.0.max(b.0), a.1.max(b.1));
                sizes
                    .reduce(larger)
                    .inspect(|&(memory, percent)| gpu.granted.add(memory, percent, isolation));
            }
        }
        gpus
    }

    pub(super) fn claims_on<'a>(
        &'a self,
        node: &'a str,
        uid: &str,
    ) -> impl Iterator<Item = &'a Claim> + use<'a> {
        self.claims.get(uid).into_iter().flatten().filter(move |claim| claim.node == node)
    }

    pub(super) fn claim(&mut self, uid: &str, claim: Claim) {
        let node = claim.node.clone();
        self.claims.entry(uid.into()).or_default().push(claim);
        self.rebook(&node, uid);
    }

    pub(super) fn release(&mut self, uid: &str, done: impl Fn(&Claim) -> bool) {
        self.drop_claims(uid, done).iter().for_each(|node| self.rebook(node, uid));
    }

    /// Returns the nodes that must be rebooked.
    pub(super) fn drop_claims(&mut self, uid: &str, done: impl Fn(&Claim) -> bool) -> Vec<String> {
        let Some(claims) = self.claims.get_mut(uid) else { return Vec::new() };
        let nodes = claims.extract_if(.., |claim| done(claim)).map(|claim| claim.node).collect();
        if claims.is_empty() {
            self.claims.remove(uid);
        }
        nodes
    }

    /// After a change to what the pod `uid` has on `node`.
    pub(super) fn rebook(&mut self, node: &str, uid: &str) {
        let here = self.tenant(uid).is_some_and(|tenant| tenant.node() == Some(node))
            || self.claims_on(node, uid).next().is_some();
        let pods = &mut self.books.entry(node.into()).or_default().pods;
        _ = if here { pods.insert(uid.into()) } else { pods.remove(uid) };
        self.recount(node);
    }

    /// After a change to the node's own GPUs.
    pub(super) fn reequip(&mut self, node: &str) {
        let listed = self.gpu_nodes.entries.get(node);
        let cordon = listed.map(|it| it.cordon().gpus).unwrap_or_default();
        let book = self.books.entry(node.into()).or_default();
        (book.gpus, book.cpu) =
            (listed.map(empty_gpus).unwrap_or_default(), listed.and_then(empty_cpu));
        book.gpus.iter_mut().for_each(|gpu| gpu.cordoned = cordon.contains(&gpu.uuid));
        _ = if cordon.is_empty() {
            self.cordoned.remove(node)
        } else {
            self.cordoned.insert(node.into())
        };
        self.sleepers.note_room(node);
        self.recount(node);
    }

    fn recount(&mut self, node: &str) {
        let mut gpus = self.tally_all(node, |_| true);
        let cpu = gpus.pop_if(|last| last.uuid == GpuUuid::CPU);
        let unreadable = self
            .residents(node)
            .find(|tenant| matches!(tenant.stage, Stage::Bound { granted: None, .. }))
            .map(|tenant| tenant.pod.clone());
        let has_holds = self.holds_on(node).next().is_some();

        let book = self.books.get_mut(node).expect("the caller made it");
        let lighter = |(old, new): (&Gpu, &Gpu)| {
            let (old, new) = (old.granted, new.granted);
            new.memory < old.memory || new.percent < old.percent || new.pods < old.pods
        };
        if book.gpus.iter().zip(&gpus).any(lighter) || book.unreadable != unreadable {
            self.sleepers.note_room(node);
        }
        (book.gpus, book.cpu, book.has_holds, book.unreadable) = (gpus, cpu, has_holds, unreadable);
        if book.pods.is_empty() && book.gpus.is_empty() {
            self.books.remove(node);
        }
    }
}

impl Book {
    pub fn devices(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().chain(&self.cpu)
    }
}

fn empty_cpu(node: &GpuNode) -> Option<Gpu> {
    Some(Gpu {
        uuid: GpuUuid::CPU,
        model: Arc::new(Model::new("CPU")),
        usable: true,
        cordoned: false,
        links: 0,
        // Placement sets the broker's memory aside on any device, and the budget is the sandboxes' alone.
        allocatable: node.spec.cpu_bytes?.saturating_add(Sandbox::BROKER_MEMORY),
        slots: Sandbox::MOST_ON_A_GPU,
        has_broker: node.spec.gpus.first()?.sandboxes.is_some(),
        has_hub: node.spec.gpus.first()?.moves,
        mixes: false,
        granted: Load::default(),
    })
}

/// With no cordon, which says nothing of what a node could ever take.
pub fn empty_gpus(node: &GpuNode) -> Vec<Gpu> {
    let devices = &node.spec.gpus;
    let gpu = |device: &GpuDevice| {
        let peers = devices.iter().zip(0..u64::BITS);
        let linked = peers.filter(|(peer, _)| device.links.contains(&peer.index));
        Gpu {
            uuid: device.uuid,
            model: Arc::new(Model::new(&device.model)),
            usable: device.fault.is_none(),
            cordoned: false,
            links: linked.fold(0, |links, (_, position)| links | 1 << position),
            allocatable: device.allocatable_bytes,
            slots: device.slots,
            has_broker: device.sandboxes.is_some(),
            has_hub: device.moves,
            mixes: device.sandboxes == Some(Sandboxes::Mixed),
            granted: Load::default(),
        }
    };
    devices.iter().map(gpu).collect()
}
