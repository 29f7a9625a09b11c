//! Chooses the sandboxes that move so that a waiting pod fits. Its hold keeps their targets too.

use std::cmp::Reverse;
use std::mem;
use std::time::Instant;

use gpushare_api::moving::{Cause, Move};
use gpushare_placement::{Repacking, has_room_in_all, repack};

use super::book::{Claim, Purpose};
use super::holds::Holding;
use super::moves::OVERDUE_AFTER;
use super::{Applicant, Ledger, Tenant, demand};

/// That are searched for one pod, since the ledger is locked meanwhile.
const MOST_NODES: usize = 16;

/// Each with its pod's UID.
pub type Plan = Vec<(String, Move)>;

impl Ledger {
    /// The hold on one of `nodes` that moves the fewest bytes. None if room is on its way as it is.
    pub(super) fn repacking_hold(
        &self,
        uid: &str,
        nodes: &[String],
        urgent: bool,
    ) -> Option<Claim> {
        let waiting = self.tenant(uid).filter(|it| it.is_waiting() && !self.never_repacks)?;
        let pod = self.applicant(waiting).filter(|pod| !pod.is_barred)?;
        let hopeful = nodes.iter().filter_map(|node| {
            let book = self.books.get(node).filter(|book| book.unreadable.is_none())?;
            // A hold counts twice what is being moved for it.
            (book.has_holds || has_room_in_all(&demand(&pod.request), &book.gpus)).then(|| {
                let free =
                    book.gpus.iter().map(|gpu| gpu.allocatable.saturating_sub(gpu.granted.memory));
                (Reverse(free.map(|free| u128::from(free.0)).sum::<u128>()), node)
            })
        });
        let mut hopeful = Vec::from_iter(hopeful);
        hopeful.sort_unstable();
        let plans = hopeful.into_iter().take(MOST_NODES);
        let plans = plans.filter_map(|(_, node)| Some((node, self.repacking(&pod, node, urgent)?)));
        let (node, (plan, moves)) =
            plans.min_by_key(|(_, (plan, moves))| (plan.bytes, moves.len()))?;
        (!moves.is_empty()).then(|| Claim {
            node: node.clone(),
            grant: pod.request.granted_on(plan.gpus),
            purpose: Purpose::Hold(Holding { moves, ..Holding::at(pod.priority) }),
        })
    }

    fn repacking(&self, pod: &Applicant, node: &str, urgent: bool) -> Option<(Repacking, Plan)> {
        let (gpus, staying) = self.once_vacated(pod, node);
        let planned = self.planned_on(node, |_| true);
        let is_free = |it: &&Tenant| {
            it.moving().is_none()
                && self.may_move(it, urgent && it.priority < pod.priority)
                && planned.iter().all(|(uid, _)| *uid != it.pod.uid)
        };
        let movable = staying.into_iter().map(|(tenant, _)| tenant).filter(is_free);
        let (tenants, sandboxes): (Vec<_>, Vec<_>) =
            movable.filter_map(|tenant| Some((tenant, self.mover(tenant).ok()?.2))).unzip();
        let plan = repack(&demand(&pod.request), &gpus, &sandboxes)?;
        let moves = plan.moves.iter().map(|it| {
            (
                tenants[it.sandbox].pod.uid.clone(),
                Move { from: it.from, to: it.to, cause: Cause::Fragmentation },
            )
        });
        let moves = moves.collect();
        Some((plan, moves))
    }

    /// The moves of the chosen holds on `node` that have yet to begin.
    pub(super) fn planned_on<'a>(
        &'a self,
        node: &'a str,
        counts: impl Fn(&Claim) -> bool,
    ) -> Vec<&'a (String, Move)> {
        let holds = self.holds_on(node).filter(|(_, claim)| counts(claim));
        holds.flat_map(|(_, claim)| self.to_begin(claim)).collect()
    }

    pub(super) fn to_begin<'a>(
        &'a self,
        hold: &'a Claim,
    ) -> impl Iterator<Item = &'a (String, Move)> {
        hold.holding().into_iter().flat_map(|holding| &holding.moves).filter(|(uid, planned)| {
            let granted = self.tenant(uid).and_then(Tenant::granted);
            granted.is_some_and(|it| it.moving.is_none() && it.grant.gpus.contains(&planned.from))
        })
    }

    /// Those whose hold is on record, so that the next leader would keep the room too.
    pub(super) fn planned_moves(&self) -> Plan {
        let recorded = self.recorded_holds.iter().filter_map(|uid| {
            self.hold_of(uid)
                .filter(|hold| self.tenant(uid).is_some_and(|it| it.hold == Some(hold.record())))
        });
        recorded.flat_map(|hold| self.to_begin(hold)).cloned().collect()
    }

    /// Lets the pods preempt whose moves are long in beginning. A new plan gains no more time.
    pub(super) fn give_up_on_unbegun(&mut self, now: Instant) {
        let known = mem::take(&mut self.unbegun_since);
        let waits = |uid: &&String| {
            self.hold_of(uid).is_some_and(|hold| self.to_begin(hold).next().is_some())
        };
        for uid in Vec::from_iter(self.claims.keys().filter(waits).cloned()) {
            let since = known.get(&uid).copied().unwrap_or(now);
            if now < since + OVERDUE_AFTER {
                self.unbegun_since.insert(uid, since);
            } else {
                self.start_over(&uid);
                self.let_down.insert(uid);
            }
        }
    }

    /// The move of the pod `uid` has failed. Those that it was to make room for may now preempt,
    /// and any other hold on its node may have counted on it.
    pub(super) fn give_up_on(&mut self, uid: &str) {
        let Some(node) = self.tenant(uid).and_then(Tenant::node) else { return };
        let needs = |hold: &Claim| {
            hold.holding().is_some_and(|it| it.moves.iter().any(|(mover, _)| mover == uid))
        };
        let holders =
            Vec::from_iter(self.holds_on(node).map(|(holder, hold)| (holder.clone(), needs(hold))));
        for (holder, needed_it) in holders {
            self.sleepers.rouse(&holder);
            if needed_it {
                self.start_over(&holder);
                self.let_down.insert(holder);
            }
        }
    }
}
