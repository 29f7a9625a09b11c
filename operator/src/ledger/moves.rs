//! Takes each move of a sandbox through its two rewrites of the pod's grant.
//!
//! The first names the target, whose room is claimed before it is written, and is the node's order.
//! The second drops one of the two devices, and is written only on the node's word. Since the grant
//! records all of it, any leader can finish what another began.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use gpushare_api::MoveReport;
use gpushare_api::moving::{Cause, Move, News, Step};
use gpushare_api::pod::Granted;
use gpushare_units::{GpuUuid, Grant};

use super::book::{Claim, Purpose};
use super::{Ledger, PodRef, Resize, Tenant};

/// On one node. Moves share its links, so more at once would only pause each for longer.
const MOST_AT_ONCE: usize = 4;
/// For which the operator leaves a sandbox alone after a move. It doubles with each failure in a row.
pub const REST: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(1800);
/// After which no waiting pod counts on a move. A kernel can delay one by a minute.
pub const OVERDUE_AFTER: Duration = Duration::from_secs(180);

/// One write to a pod.
#[derive(Debug)]
pub struct MoveWork {
    pub pod: PodRef,
    /// The ask that it answers, and removes.
    pub ask: Option<String>,
    /// None if the move is not begun.
    pub rewrite: Option<Resize>,
    pub cause: Cause,
    pub news: News,
}

/// What this leader has seen of a sandbox's moves.
#[derive(Default)]
pub struct History {
    /// The revision of the latest, and when it was first seen.
    began: Option<(u64, Instant)>,
    is_judged: bool,
    /// In a row.
    failures: u32,
    rests_until: Option<Instant>,
}

impl Ledger {
    /// The writes that are due, whose room is claimed by this call.
    pub fn moves(&mut self, now: Instant) -> Vec<MoveWork> {
        self.histories.retain(|uid, history| {
            let tenant = self.tenants.entries.get(uid);
            history
                .rests_until
                .take_if(|until| now >= *until && tenant.and_then(Tenant::moving).is_none());
            tenant.is_some()
        });
        self.give_up_on_unbegun(now);
        let movers = Vec::from_iter(self.movers.iter().cloned());
        let mut work = Vec::from_iter(movers.iter().filter_map(|uid| self.follow(uid, now)));
        work.extend(movers.iter().filter_map(|uid| self.answer(uid)));
        for (uid, planned) in self.planned_moves() {
            work.extend(self.begin(&uid, planned));
        }
        for uid in self.evacuees() {
            let escape = self.tenant(&uid).and_then(|tenant| self.evacuation(tenant)?.ok());
            work.extend(escape.and_then(|escape| self.begin(&uid, escape)));
        }
        work
    }

    /// The write that was to begin a move is certain never to land, which counts as a failed move.
    /// Its claim is the pod's only one, since a move begins only at rest.
    pub fn move_denied(&mut self, uid: &str, now: Instant) {
        self.release(uid, |claim| matches!(claim.purpose, Purpose::Rewrite { .. }));
        self.histories.entry(uid.into()).or_default().rest(false, now);
        self.give_up_on(uid);
    }

    /// Ends a move that the node has told the outcome of.
    fn follow(&mut self, uid: &str, now: Instant) -> Option<MoveWork> {
        let tenant = self.tenant(uid)?;
        let (granted, moving, report) =
            (tenant.granted()?.clone(), tenant.moving()?, self.outcome(tenant).cloned());
        let history = self.histories.entry(uid.into()).or_default();
        if history.judge(granted.revision, report.as_ref().map(|it| it.arrived), now) == Some(false)
        {
            self.give_up_on(uid);
        }
        let (MoveReport { arrived, message, .. }, tenant) = (report?, self.tenant(uid)?);
        let node = tenant.node()?;
        if self.claims_on(node, uid).any(Claim::has_landed) {
            return None;
        }
        let [from, to] = self.names(node, moving)?;
        let (gpus, step, message) = match arrived {
            true => (
                moving.applied_to(&granted.grant.gpus),
                Step::Done,
                format!("moved from {from} to {to}: {message}"),
            ),
            false => (
                granted.grant.gpus.clone(),
                Step::Failed,
                format!("it stays on {from}, and did not get to {to}: {message}"),
            ),
        };
        let next = Granted { grant: Grant { gpus, ..granted.grant }, moving: None, ..granted };
        self.work(uid, next, moving.cause, News { step, message })
    }

    /// Begins the move that is asked for, or says why not.
    fn answer(&mut self, uid: &str) -> Option<MoveWork> {
        let tenant =
            self.tenant(uid).filter(|tenant| tenant.node().is_none() || self.is_at_rest(tenant))?;
        let (pod, ask) = (tenant.pod.clone(), tenant.ask.clone());
        let (step, message) = match self.asked_move(tenant, ask.as_ref()?) {
            Ok(asked) if asked.from != asked.to => {
                return Some(MoveWork { ask, ..self.begin(uid, asked)? });
            }
            Ok(asked) => {
                (Step::Done, format!("it is on {} already", self.names(tenant.node()?, asked)?[1]))
            }
            Err(why) => (Step::Refused, why),
        };
        Some(MoveWork {
            pod,
            ask,
            rewrite: None,
            cause: Cause::Asked,
            news: News { step, message },
        })
    }

    /// Nothing while the pod or its node is busy, or the target lacks the room.
    fn begin(&mut self, uid: &str, moving: Move) -> Option<MoveWork> {
        let tenant = self.tenant(uid).filter(|tenant| self.is_at_rest(tenant))?;
        let (node, granted) = (tenant.node()?, tenant.granted()?);
        if self.residents(node).filter(|other| !self.is_at_rest(other)).count() >= MOST_AT_ONCE {
            return None;
        }
        // Holds have had their say, and may count on room that is not free yet.
        let devices = self.tally_all(node, |claim| claim.holding().is_none());
        self.check_target(tenant, moving, &devices).ok()?;
        let [from, to] = self.names(node, moving)?;
        let why = match moving.cause {
            Cause::Asked => "as was asked",
            Cause::Cordon => "since the first is cordoned",
            Cause::Fragmentation => "to make room for a waiting pod",
        };
        let news = News { step: Step::Begun, message: format!("from {from} to {to}, {why}") };
        let next = Granted { moving: Some(moving), ..granted.clone() };
        self.work(uid, next, moving.cause, news)
    }

    fn work(&mut self, uid: &str, next: Granted, cause: Cause, news: News) -> Option<MoveWork> {
        let room = Grant {
            gpus: next.held_gpus().collect(),
            memory: next.held_memory(),
            ..next.grant.clone()
        };
        let rewrite = self.rewrite(uid, next, room)?;
        Some(MoveWork { pod: rewrite.pod.clone(), ask: None, rewrite: Some(rewrite), cause, news })
    }

    /// No move or rewrite of it is under way.
    pub(super) fn is_at_rest(&self, tenant: &Tenant) -> bool {
        let mut claims = self.claims.get(&tenant.pod.uid).into_iter().flatten();
        tenant.moving().is_none() && !claims.any(|it| matches!(it.purpose, Purpose::Rewrite { .. }))
    }

    /// Whether the operator may move it unasked. Unless that is `urgent`, not soon after any move.
    pub(super) fn may_move(&self, tenant: &Tenant, urgent: bool) -> bool {
        let rest = self.histories.get(&tenant.pod.uid).filter(|it| it.rests_until.is_some());
        !tenant.terminating && rest.is_none_or(|history| urgent && history.failures == 0)
    }

    /// The device that a moving sandbox will give up, if that can be counted on.
    pub(super) fn giving_up(&self, tenant: &Tenant) -> Option<GpuUuid> {
        let moving = tenant.moving()?;
        let history = self.histories.get(&tenant.pod.uid);
        let revision = tenant.granted().map(|granted| granted.revision);
        let is_overdue =
            history.is_some_and(|it| it.is_judged && it.began.map(|it| it.0) == revision);
        match self.outcome(tenant) {
            Some(report) => Some(if report.arrived { moving.from } else { moving.to }),
            None => (!is_overdue).then_some(moving.from),
        }
    }

    /// The word of the pod's own node, on this very move.
    fn outcome(&self, tenant: &Tenant) -> Option<&MoveReport> {
        let report = self.report_on(tenant)?.moved.as_ref()?;
        (report.revision == tenant.granted()?.revision).then_some(report)
    }

    fn names(&self, node: &str, Move { from, to, .. }: Move) -> Option<[String; 2]> {
        let spec = &self.gpu_node(node)?.spec;
        Some([from, to].map(|device| spec.name_of(device)))
    }

    /// The pods of nodes with a cordon: the most important first, then the largest.
    fn evacuees(&self) -> Vec<String> {
        let mut pods = Vec::from_iter(self.cordoned.iter().flat_map(|node| self.residents(node)));
        pods.sort_by_key(|it| Reverse((it.priority, it.granted().map(Granted::held_memory))));
        pods.into_iter().map(|tenant| tenant.pod.uid.clone()).collect()
    }
}

impl History {
    /// Notes how the move of `revision` stands. Once for each move, it says whether that went well.
    fn judge(&mut self, revision: u64, arrived: Option<bool>, now: Instant) -> Option<bool> {
        if self.began.is_none_or(|(known, _)| known != revision) {
            (self.began, self.is_judged, self.rests_until) = (Some((revision, now)), false, None);
        }
        let is_overdue = self.began.is_some_and(|(_, since)| now >= since + OVERDUE_AFTER);
        let went_well = arrived.or(is_overdue.then_some(false)).filter(|_| !self.is_judged)?;
        self.is_judged = true;
        self.rest(went_well, now);
        Some(went_well)
    }

    fn rest(&mut self, went_well: bool, now: Instant) {
        self.failures = if went_well { 0 } else { self.failures.saturating_add(1) };
        let rest = REST.saturating_mul(2u32.saturating_pow(self.failures.saturating_sub(1)));
        self.rests_until = Some(now + rest.min(LONGEST_REST));
    }
}
