//! Keeps room for a waiting pod while those that it displaces move or end.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use gpushare_api::pod::Hold;
use gpushare_placement::{Gpu, place};
use gpushare_units::GpuUuid;

use super::book::{Claim, Purpose};
use super::repacking::Plan;
use super::tenant::LONGEST_GRACE_SECONDS;
use super::{Applicant, Ledger, PodRef, Tenant, demand};

/// The scheduler offers a waiting pod's nodes every 30 s. Should it stop, as when the held node is
/// cordoned and there is no other, nobody tells us.
pub const HOLD_LAPSES_AFTER: Duration = Duration::from_secs(120);
/// How long a pod whose eviction was refused is not asked for again.
pub const SPARED_FOR: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub priority: i32,
    pub victims: Vec<PodRef>,
    pub moves: Plan,
    /// When a round first found that the scheduler had not asked about the pod since the last.
    pub unconfirmed_since: Option<Instant>,
}

/// A pod that stays on its node, and the devices that it will hold.
type Stayer<'a> = (&'a Tenant, Vec<GpuUuid>);

/// What must be written for one pod: its hold, or that it has none, and then the evictions.
#[derive(Debug, PartialEq)]
pub struct HoldWork {
    pub pod: PodRef,
    pub priority: i32,
    pub hold: Option<Hold>,
    pub victims: Vec<PodRef>,
}

impl Holding {
    pub fn at(priority: i32) -> Self {
        Self { priority, victims: Vec::new(), moves: Plan::new(), unconfirmed_since: None }
    }
}

impl Claim {
    /// As its pod records a hold.
    pub(super) fn record(&self) -> Hold {
        Hold { node: self.node.clone(), gpus: self.grant.gpus.clone() }
    }

    /// Its own, and those that sandboxes move to for it.
    fn gpus(&self) -> impl Iterator<Item = GpuUuid> {
        let moves = self.holding().into_iter().flat_map(|holding| &holding.moves);
        self.grant.gpus.iter().copied().chain(moves.map(|(_, planned)| planned.to))
    }

    /// Whether a pod of `priority` must leave this room alone.
    pub(super) fn binds(&self, priority: i32) -> bool {
        self.holding().is_none_or(|holding| holding.priority >= priority)
    }

    pub(super) fn holding(&self) -> Option<&Holding> {
        match &self.purpose {
            Purpose::Hold(holding) => Some(holding),
            _ => None,
        }
    }
}

impl Ledger {
    /// For a pod that fits on none of `nodes`: holds the room that does the least harm to take, and
    /// returns its node. Unless `nodes` are `all` that the pod could use, no new room is chosen.
    pub fn make_room(&mut self, uid: &str, nodes: &[String], all: bool) -> Option<String> {
        if let Some(node) = self.sound_hold(uid).filter(|node| nodes.contains(node)) {
            self.holding_mut(uid)?.unconfirmed_since = None;
            return Some(node);
        }
        self.drop_hold(uid);
        let claim = all.then(|| self.best_hold(uid, nodes))??;
        let (node, priority) = (claim.node.clone(), claim.holding()?.priority);
        let outranked = self.books[&node].pods.iter().filter(|other| {
            let mut holds = self.claims_on(&node, other).filter(|hold| !hold.binds(priority));
            holds.any(|hold| hold.gpus().any(|gpu| claim.gpus().any(|taken| taken == gpu)))
        });
        for other in outranked.cloned().collect::<Vec<_>>() {
            self.start_over(&other);
        }
        self.claim(uid, claim);
        Some(node)
    }

    /// Nobody is evicted where moves would do, unless moves have let this pod down before.
    fn best_hold(&self, uid: &str, nodes: &[String]) -> Option<Claim> {
        let evicting = self.least_harmful_hold(uid, nodes);
        match evicting.as_ref().and_then(Claim::holding) {
            Some(holding) if holding.victims.is_empty() || self.let_down.contains(uid) => evicting,
            _ => self.repacking_hold(uid, nodes, evicting.is_some()).or(evicting),
        }
    }

    /// The node of the pod's hold, if the pod will still fit there, and so will those that move for it.
    fn sound_hold(&self, uid: &str) -> Option<String> {
        let (hold @ Claim { node, grant, .. }, pod) =
            (self.hold_of(uid)?, self.applicant(self.tenant(uid)?)?);
        let mut held = self.once_vacated(&pod, node).0;
        let can_be_made = self.to_begin(hold).all(|(mover, planned)| {
            let Some(mover) = self.tenant(mover).filter(|it| !it.terminating) else { return true };
            let mut others = held.clone();
            others.iter_mut().filter(|gpu| gpu.uuid == planned.to).for_each(|gpu| mover.leave(gpu));
            self.check_target(mover, *planned, &others).is_ok()
        });
        held.iter_mut().for_each(|gpu| gpu.usable &= grant.gpus.contains(&gpu.uuid));
        let fits = !pod.is_barred && place(&demand(&pod.request), &held, &self.mix).is_ok();
        (fits && can_be_made && *grant == pod.request.granted_on(grant.gpus.clone()))
            .then(|| node.clone())
    }

    /// The node once the pods that are ending, or are about to be evicted, have gone, and moves are
    /// over; and who stays.
    pub(super) fn once_vacated<'a>(
        &'a self,
        pod: &Applicant,
        node: &'a str,
    ) -> (Vec<Gpu>, Vec<Stayer<'a>>) {
        let claims = self.holds_on(node).map(|(_, hold)| hold);
        let holds = claims.filter(|claim| claim.binds(pod.priority)).filter_map(Claim::holding);
        let doomed: HashSet<_> = holds.flat_map(|hold| &hold.victims).map(|it| &it.uid).collect();
        let stays = |it: &Tenant| !it.terminating && !doomed.contains(&it.pod.uid);
        let mut gpus =
            self.tally(node, |it| stays(it) && it.pod.uid != pod.uid, |it| it.binds(pod.priority));
        let planned = self.planned_on(node, |hold| hold.binds(pod.priority));
        let settle = |tenant: &'a Tenant| {
            let planned = planned.iter().find(|(uid, _)| *uid == tenant.pod.uid).map(|(_, it)| it);
            let left = planned.map(|it| it.from).or_else(|| self.giving_up(tenant));
            gpus.iter_mut().filter(|gpu| Some(gpu.uuid) == left).for_each(|gpu| tenant.leave(gpu));
            let held = tenant.granted().into_iter().flat_map(|granted| granted.held_gpus());
            (tenant, held.chain(planned.map(|it| it.to)).filter(|&gpu| Some(gpu) != left).collect())
        };
        let staying = self.residents(node).filter(|it| stays(it)).map(settle).collect();
        (gpus, staying)
    }

    /// Each with its pod's UID.
    pub(super) fn holds_on<'a>(
        &'a self,
        node: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Claim)> {
        let pods = self.books.get(node).into_iter().flat_map(|book| &book.pods);
        let claims =
            pods.flat_map(move |uid| self.claims_on(node, uid).map(move |claim| (uid, claim)));
        claims.filter(|(_, claim)| claim.holding().is_some())
    }

    /// Lets stale holds lapse, and returns what the API server has yet to show of the others.
    pub fn hold_work(&mut self, now: Instant) -> Vec<HoldWork> {
        self.spared.retain(|_, since| now < *since + SPARED_FOR);
        let claimants = self.claims.keys().filter(|uid| self.hold_of(uid).is_some());
        let uids: HashSet<String> = claimants.chain(&self.recorded_holds).cloned().collect();
        uids.iter().filter_map(|uid| self.work_for(uid, now)).collect()
    }

    fn work_for(&mut self, uid: &str, now: Instant) -> Option<HoldWork> {
        if let Some(holding) = self.holding_mut(uid)
            && now >= *holding.unconfirmed_since.get_or_insert(now) + HOLD_LAPSES_AFTER
        {
            self.drop_hold(uid);
        }
        let (tenant, claim) = (self.tenant(uid)?, self.hold_of(uid));
        let hold = claim.map(Claim::record);
        let victims = claim.and_then(Claim::holding).into_iter().flat_map(|it| &it.victims);
        let runs = |victim: &&PodRef| self.tenant(&victim.uid).is_some_and(|it| !it.terminating);
        let victims: Vec<_> = victims.filter(runs).cloned().collect();
        (hold != tenant.hold || !victims.is_empty()).then(|| HoldWork {
            pod: tenant.pod.clone(),
            priority: tenant.priority,
            hold,
            victims,
        })
    }

    /// The seconds that `victim` gets to end in, if the pod `uid` still needs it to go.
    pub fn grace_if_displaced(&self, uid: &str, victim: &PodRef) -> Option<i64> {
        self.hold_of(uid)?.holding().filter(|holding| holding.victims.contains(victim))?;
        Some(self.tenant(&victim.uid)?.grace_within(LONGEST_GRACE_SECONDS))
    }

    pub fn has_hold(&self, uid: &str) -> bool {
        self.hold_of(uid).is_some()
    }

    /// Whether sandboxes move for the pod's hold.
    pub fn is_repacking(&self, uid: &str) -> bool {
        self.hold_of(uid).and_then(Claim::holding).is_some_and(|holding| !holding.moves.is_empty())
    }

    /// The pod fits somewhere as it is. Its hold stays until it is bound, but nobody need go for it.
    pub fn call_off_displacements(&mut self, uid: &str) {
        self.holding_mut(uid)
            .into_iter()
            .for_each(|holding| *holding = Holding::at(holding.priority));
        if let Some(node) = self.hold_of(uid).map(|hold| hold.node.clone()) {
            self.rebook(&node, uid);
        }
    }

    /// The eviction of `victim` was refused, so the pod `uid` must find other room.
    pub fn spare(&mut self, uid: &str, victim: &PodRef, now: Instant) {
        self.spared.insert(victim.uid.clone(), now);
        self.start_over(uid);
    }

    /// An earlier leader may not have got to the moves or evictions, so the pod is also looked at anew.
    pub(super) fn adopt_hold(&mut self, uid: &str) {
        let tenant = &self.tenants.entries[uid];
        let (Some(Hold { node, gpus }), Some(request)) = (tenant.hold.clone(), self.wanted(tenant))
        else {
            return;
        };
        let purpose = Purpose::Hold(Holding::at(tenant.priority));
        self.sleepers.prompt(tenant.pod.clone());
        self.claim(uid, Claim { node, grant: request.granted_on(gpus), purpose });
    }

    pub(super) fn start_over(&mut self, uid: &str) {
        self.drop_hold(uid);
        self.sleepers.rouse(uid);
    }

    fn drop_hold(&mut self, uid: &str) {
        self.release(uid, |claim| claim.holding().is_some());
    }

    pub(super) fn hold_of(&self, uid: &str) -> Option<&Claim> {
        self.claims.get(uid)?.iter().find(|claim| claim.holding().is_some())
    }

    fn holding_mut(&mut self, uid: &str) -> Option<&mut Holding> {
        self.claims.get_mut(uid)?.iter_mut().find_map(|claim| match &mut claim.purpose {
            Purpose::Hold(holding) => Some(holding),
            _ => None,
        })
    }
}
