//! Where a waiting pod fits, and the room that its Binding takes.

use std::borrow::Cow;

use gpushare_api::names::LEAST_ISOLATION_LABEL;
use gpushare_api::pod::Request;
use gpushare_placement::{Gpu, Placement, Refusal, Shortage, place};
use gpushare_units::Grant;

use super::book::{Claim, Purpose};
use super::{Ledger, PodRef, Tenant, demand};

/// A waiting pod, as placement sees it.
pub struct Applicant<'a> {
    pub uid: &'a str,
    pub priority: i32,
    pub request: Request,
    /// It is no sandbox, and its namespace has come to demand that since it was admitted.
    pub is_barred: bool,
}

#[derive(Debug, PartialEq)]
pub struct Reservation {
    pub grant: Grant,
    pub uid: String,
    number: u64,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the grant of pod {0} is unreadable (delete that pod, or upgrade gpushare)")]
    UnreadableGrant(Box<PodRef>),
    #[error(
        "the namespace's label {LEAST_ISOLATION_LABEL} now demands a sandbox (recreate the pod as one)"
    )]
    Barred,
    #[error("the pod is not waiting for a GPU")]
    NotWaiting,
}

impl Unfit {
    /// One word for the nearest miss among a pod's refusals.
    pub fn nearest<'a>(all: impl Iterator<Item = &'a Self>) -> &'static str {
        let mut nearest = None;
        for unfit in all {
            match unfit {
                Self::Refused(refusal) => nearest = nearest.max(Some(refusal.shortage)),
                Self::Barred => return "NotASandbox",
                Self::UnreadableGrant(_) | Self::NotWaiting => {}
            }
        }
        match nearest {
            Some(Shortage::Gpus) => "TooManyGpus",
            Some(Shortage::Model) => "NoSuchModel",
            Some(Shortage::Size) => "TooLarge",
            Some(Shortage::Faulty) => "GpusFaulty",
            Some(Shortage::Broker) => "NoBroker",
            Some(Shortage::Memory) => "NoMemory",
            Some(Shortage::Compute) => "NoCompute",
            Some(Shortage::Fragmented | Shortage::FragmentedCompute) => "Fragmented",
            Some(Shortage::Slots) => "NoSlot",
            Some(Shortage::Isolation) => "OtherIsolation",
            Some(Shortage::Cordoned) => "Cordoned",
            None => "UnreadableGrant",
        }
    }
}

impl Ledger {
    pub fn applicant<'a>(&self, tenant: &'a Tenant) -> Option<Applicant<'a>> {
        let request = self.wanted(tenant)?;
        let is_barred = request.sandbox.is_none() && self.limits_of(tenant).only_sandboxes;
        Some(Applicant { uid: &tenant.pod.uid, priority: tenant.priority, request, is_barred })
    }

    /// Where on `node` the pod would go.
    pub fn fit(&self, pod: &Applicant, node: &str) -> Result<Placement, Unfit> {
        Ok(place(&demand(&pod.request), &self.seen_by(pod, node)?, &self.mix)?)
    }

    /// The pod's own claims are not in its way, nor is room that is held for less important pods.
    pub(super) fn seen_by(&self, pod: &Applicant, node: &str) -> Result<Cow<'_, [Gpu]>, Unfit> {
        if pod.is_barred {
            return Err(Unfit::Barred);
        }
        let Some(book) = self.books.get(node) else { return Ok(Cow::Borrowed(&[])) };
        if let Some(pod) = &book.unreadable {
            return Err(Unfit::UnreadableGrant(pod.clone().into()));
        }
        Ok(match book.has_holds || self.claims_on(node, pod.uid).next().is_some() {
            true => {
                self.tally(node, |it| it.pod.uid != pod.uid, |it| it.binds(pod.priority)).into()
            }
            false => Cow::Borrowed(&book.gpus),
        })
    }

    /// Chooses the pod's GPUs on `node`, and holds them in the same step.
    pub fn reserve(&mut self, uid: &str, node: &str) -> Result<Reservation, Unfit> {
        let waiting = self.tenant(uid).filter(|tenant| tenant.is_waiting());
        let pod = waiting.and_then(|tenant| self.applicant(tenant)).ok_or(Unfit::NotWaiting)?;
        let grant = pod.request.granted_on(self.fit(&pod, node)?.gpus);
        self.bindings += 1;
        let purpose = Purpose::Bind(self.bindings);
        self.claim(uid, Claim { node: node.into(), grant: grant.clone(), purpose });
        Ok(Reservation { grant, uid: uid.into(), number: self.bindings })
    }

    /// Gives back the room of a Binding that is certain never to land.
    pub fn unreserve(&mut self, Reservation { uid, number, .. }: &Reservation) {
        self.release(uid, |claim| claim.purpose == Purpose::Bind(*number));
    }
}
