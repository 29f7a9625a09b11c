//! Brings running pods' grants to what their shares now say.
//!
//! Growth claims its room before it is written. A smaller quota frees none until the node has seen
//! the pod's use within it, since the pod loses nothing that it has already allocated.

use std::cmp::Reverse;
use std::mem;

use gpushare_api::PodReport;
use gpushare_api::pod::{Granted, Request};
use gpushare_placement::Gpu;
use gpushare_units::{Bytes, Grant, Percent};

use super::book::{Claim, Purpose};
use super::{Ledger, PodRef, Tenant};

/// A rewrite of a pod's grant, to be made only if its annotation still reads `from`.
#[derive(Debug)]
pub struct Resize {
    pub pod: PodRef,
    pub from: String,
    pub to: Granted,
    /// Whether the pod will notice, which it does not when a shrink's room is given back.
    pub changes_size: bool,
}

/// How near a pod is to what it should have, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Done,
    UnderWay,
    Shrinking,
    NoRoom,
}

impl Progress {
    /// One word for a resize that is not done.
    pub fn reason(self) -> Option<&'static str> {
        match self {
            Self::Done => None,
            Self::UnderWay => Some("InProgress"),
            Self::Shrinking => Some("MemoryInUse"),
            Self::NoRoom => Some("NoRoom"),
        }
    }
}

impl Ledger {
    /// The rewrites that are due, whose room is claimed by this call. Where there is too little for
    /// all, the most important pod grows first, then the oldest.
    pub fn resizes(&mut self) -> Vec<Resize> {
        let mut uids = Vec::from_iter(mem::take(&mut self.unsettled));
        uids.sort_by_cached_key(|uid| {
            self.tenant(uid).map(|it| (Reverse(it.priority), it.created, it.pod.name.clone()))
        });
        let mut resizes = Vec::new();
        for uid in uids {
            let Some(tenant) = self.tenant(&uid) else { continue };
            let (Some(node), Some(now)) = (tenant.node(), tenant.granted()) else { continue };
            let in_doubt = self.claims.contains_key(&uid);
            if !in_doubt && self.progress(tenant) == Progress::Done {
                continue;
            }
            let next = self
                .next_grant(tenant)
                .filter(|_| !self.claims_on(node, &uid).any(Claim::has_landed));
            // Only a write that lands makes sure that an earlier one never will.
            if let Some(next) = next.filter(|next| in_doubt || next != now) {
                let room = next.grant.clone();
                resizes.extend(self.rewrite(&uid, next, room));
            }
            self.unsettled.insert(uid);
        }
        resizes
    }

    /// Claims `room` until the watch shows a later revision, whichever write made it.
    pub(super) fn rewrite(&mut self, uid: &str, next: Granted, room: Grant) -> Option<Resize> {
        let tenant = self.tenant(uid)?;
        let (node, now) = (tenant.node()?, tenant.granted()?);
        let purpose = Purpose::Rewrite { from_revision: now.revision, landed: false };
        let claim = Claim { node: node.into(), grant: room, purpose };
        let resize = Resize {
            pod: tenant.pod.clone(),
            from: tenant.grant_text.clone(),
            changes_size: (next.grant.memory, next.grant.compute)
                != (now.grant.memory, now.grant.compute),
            to: Granted { revision: now.revision + 1, ..next },
        };
        if !self.claims_on(node, uid).any(|earlier| *earlier == claim) {
            self.claim(uid, claim);
        }
        self.unsettled.insert(uid.into());
        Some(resize)
    }

    /// Spares a second write while the watch catches up.
    pub fn resize_landed(&mut self, Resize { pod, to, .. }: &Resize) {
        for claim in self.claims.get_mut(&pod.uid).into_iter().flatten() {
            if let Purpose::Rewrite { from_revision, landed } = &mut claim.purpose {
                *landed |= *from_revision + 1 == to.revision;
            }
        }
    }

    pub fn progress(&self, tenant: &Tenant) -> Progress {
        let (Some(now), Some(wanted)) = (tenant.granted(), self.wanted(tenant)) else {
            return Progress::Done;
        };
        if !meets(&now.grant, &wanted) {
            let blocked = self.next_grant(tenant).is_some_and(|next| !meets(&next.grant, &wanted));
            if blocked { Progress::NoRoom } else { Progress::UnderWay }
        } else if now.shrinking_from.is_some() {
            Progress::Shrinking
        } else {
            Progress::Done
        }
    }

    /// As much of what the pod should have as can be had now. Memory and time each grow whole or wait.
    /// All waits for the end of a move.
    fn next_grant(&self, tenant: &Tenant) -> Option<Granted> {
        let (node, now, wanted) = (tenant.node()?, tenant.granted()?, self.wanted(tenant)?);
        if now.moving.is_some() {
            return None;
        }
        let held = if self.has_shrunk(tenant) { now.grant.memory } else { now.held_memory() };
        let mut grant =
            Grant { memory: wanted.memory, compute: wanted.compute, ..now.grant.clone() };
        let (request, reserved) = (wanted.compute.request(), now.grant.compute.request());
        if wanted.memory > held || request > reserved {
            let (memory, percent) = self.room_for(&tenant.pod.uid, node, now);
            if wanted.memory > held.max(memory) {
                grant.memory = now.grant.memory;
            }
            if u32::from(request.get()) > percent {
                grant.compute = grant.compute.requesting_at_most(reserved);
            }
        }
        let shrinking_from = Some(held).filter(|&held| held > grant.memory);
        Some(Granted { grant, revision: now.revision, shrinking_from, moving: None })
    }

    /// What all other pods and the broker leave on the fullest of the pod's GPUs. It takes the pod's own part from
    /// the node's sums, since a waiting pod is asked this often.
    fn room_for(&self, uid: &str, node: &str, now: &Granted) -> (Bytes, u32) {
        let claimed = self.claims_on(node, uid).map(|claim| &claim.grant);
        let (own_memory, own_request) = claimed
            .fold((now.held_memory(), now.grant.compute.request()), |own, grant| {
                (own.0.max(grant.memory), own.1.max(grant.compute.request()))
            });
        let book = self.books.get(node).filter(|book| book.unreadable.is_none());
        let left = |uuid| match book.and_then(|it| it.devices().find(|gpu| gpu.uuid == uuid)) {
            Some(Gpu { allocatable, granted, .. }) => (
                allocatable.saturating_add(own_memory).saturating_sub(granted.held_memory()),
                u32::from(Percent::ALL.get() + own_request.get()).saturating_sub(granted.percent),
            ),
            None => (Bytes::ZERO, 0),
        };
        let least = |a: (Bytes, u32), b: (Bytes, u32)| (a.0.min(b.0), a.1.min(b.1));
        now.grant.gpus.iter().copied().map(left).reduce(least).unwrap_or_default()
    }

    /// Whether the node vouches for the present revision; its word on an earlier one is stale.
    fn has_shrunk(&self, tenant: &Tenant) -> bool {
        let revision = self.report_on(tenant).and_then(|report| report.shrunk_at_revision);
        tenant.granted().is_some_and(|granted| Some(granted.revision) == revision)
    }

    /// A node has a say over its own pods only.
    pub(super) fn report_on(&self, tenant: &Tenant) -> Option<&PodReport> {
        self.gpu_node(tenant.node()?)?.spec.pods.iter().find(|report| report.uid == tenant.pod.uid)
    }
}

fn meets(grant: &Grant, wanted: &Request) -> bool {
    (grant.memory, grant.compute) == (wanted.memory, wanted.compute)
}
