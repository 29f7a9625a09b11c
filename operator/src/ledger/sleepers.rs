//! Waiting pods that the scheduler has set aside, and which of them are worth another try.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::mem;

use gpushare_placement::{Demand, place};

use super::{Applicant, Ledger, PodRef, Stage, Tenant, demand};

#[derive(Default)]
pub struct Sleepers {
    /// Orders refusals and gains of room, so that no pod is woken for room that it has turned down.
    clock: u64,
    /// Each with the time of its refusal.
    asleep: HashMap<String, (PodRef, u64)>,
    /// By node: when it last gained room.
    roomier: HashMap<String, u64>,
    /// To be woken, room or no room.
    due: HashMap<String, PodRef>,
    /// Why each was last refused. It outlasts a waking, which seldom changes it.
    reasons: HashMap<String, &'static str>,
}

impl Sleepers {
    pub fn note_room(&mut self, node: &str) {
        self.clock += 1;
        self.roomier.insert(node.into(), self.clock);
    }

    /// For an earlier leader's refusal, since which any node may have gained room.
    pub fn inherit(&mut self, pod: &PodRef) {
        self.asleep.insert(pod.uid.clone(), (pod.clone(), 0));
    }

    pub fn rouse(&mut self, uid: &str) {
        self.asleep.remove(uid).into_iter().for_each(|(pod, _)| self.prompt(pod));
    }

    pub fn prompt(&mut self, pod: PodRef) {
        self.due.insert(pod.uid.clone(), pod);
    }

    pub fn forget(&mut self, uid: &str) {
        self.asleep.remove(uid);
        self.due.remove(uid);
        self.reasons.remove(uid);
    }
}

impl Ledger {
    /// Notes that the scheduler has no node for the pod.
    pub fn put_to_sleep(&mut self, pod: &PodRef) {
        if self.tenant(&pod.uid).is_some_and(Tenant::is_waiting) {
            self.sleepers.asleep.insert(pod.uid.clone(), (pod.clone(), self.sleepers.clock));
        }
    }

    pub fn note_refusal(&mut self, uid: &str, reason: &'static str) {
        if self.tenant(uid).is_some_and(Tenant::is_waiting) {
            self.sleepers.reasons.insert(uid.into(), reason);
        }
    }

    /// In one word, for a pod that waits.
    pub fn why_pending(&self, tenant: &Tenant) -> Option<&'static str> {
        let refusal = self.sleepers.reasons.get(&tenant.pod.uid);
        tenant.is_waiting().then(|| match (&tenant.stage, refusal) {
            _ if tenant.gated => "Gated",
            _ if self.is_repacking(&tenant.pod.uid) => "Defragmenting",
            _ if tenant.hold.is_some() => "Preempting",
            (_, Some(reason)) => reason,
            // The scheduler has offered us no node.
            (Stage::Waiting { refused: true }, None) => "OtherConstraints",
            _ => "NotTried",
        })
    }

    pub fn wake_again(&mut self, uid: &str) {
        if let Some(tenant) = self.tenants.entries.get(uid).filter(|tenant| tenant.is_waiting()) {
            self.sleepers.prompt(tenant.pod.clone());
        }
    }

    /// Takes as many sleepers as the new room would hold, the most important and oldest first. Room
    /// that is still free at the next call is offered to the next, since these may not want it.
    pub fn wake(&mut self) -> Vec<PodRef> {
        let mut roomier = mem::take(&mut self.sleepers.roomier);
        let mut woken = Vec::new();
        if !roomier.is_empty() {
            let mut queues = self.queues();
            roomier.retain(|node, &mut gained| {
                let before = woken.len();
                woken.extend(self.fill(node, gained, &mut queues));
                woken.len() > before
            });
        }
        self.sleepers.roomier = roomier;
        woken.iter().for_each(|uid| self.sleepers.rouse(uid));
        self.sleepers.due.drain().map(|(_, pod)| pod).collect()
    }

    /// A queue for each kind of pod, so that a full node costs one try for a kind and not for a pod.
    fn queues(&self) -> Vec<VecDeque<(Applicant<'_>, u64)>> {
        let asleep = self.sleepers.asleep.iter();
        let mut tenants: Vec<_> =
            asleep.filter_map(|(uid, &(_, refused))| Some((self.tenant(uid)?, refused))).collect();
        tenants.sort_by_key(|(it, _)| (Reverse(it.priority), it.created, &it.pod.name));
        let (mut queues, mut positions) = (Vec::<VecDeque<_>>::new(), HashMap::new());
        for (tenant, refused) in tenants {
            let Some(pod) = self.applicant(tenant).filter(|pod| !pod.is_barred) else { continue };
            let wants = demand(&pod.request);
            let holds = self.claims.contains_key(pod.uid).then_some(pod.uid);
            let kind = (
                pod.priority,
                wants.gpus,
                wants.memory,
                wants.compute,
                wants.isolation,
                wants.needs_hub,
                wants.models.to_vec(),
            );
            let position = *positions.entry((kind, holds)).or_insert_with(|| {
                queues.push(VecDeque::new());
                queues.len() - 1
            });
            queues[position].push_back((pod, refused));
        }
        queues
    }

    fn fill(
        &self,
        node: &str,
        gained: u64,
        queues: &mut [VecDeque<(Applicant, u64)>],
    ) -> Vec<String> {
        let mut taken: Vec<(Applicant, Vec<_>)> = Vec::new();
        for queue in queues {
            while let Some(position) = queue.iter().position(|&(_, refused)| refused < gained) {
                let pod = &queue[position].0;
                let Ok(mut gpus) = self.seen_by(pod, node) else { break };
                // A pod's hold is counted already.
                for (other, on) in taken.iter().filter(|(it, _)| !self.claims.contains_key(it.uid))
                {
                    for gpu in gpus.to_mut().iter_mut().filter(|gpu| on.contains(&gpu.uuid)) {
                        let Demand { memory, compute, isolation, .. } = demand(&other.request);
                        gpu.granted.add(memory, compute, isolation);
                    }
                }
                let Ok(placement) = place(&demand(&pod.request), &gpus, &self.mix) else { break };
                taken.extend(queue.remove(position).map(|(pod, _)| (pod, placement.gpus)));
            }
        }
        taken.into_iter().map(|(pod, _)| pod.uid.into()).collect()
    }
}
