//! A virtual GPU's legs, own and borrowed. One is named to the hub only once its worker serves it, and
//! is released only once the hub has let go of it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpushare_broker_api::{HUB, Leg, LegState, Order};
use gpushare_units::{GpuUuid, Grant, Percent, Priority};

use super::Sandbox;
use crate::sandboxes::seat::{ASK_AGAIN, Loan, Parting, Role, Seat};
use crate::sandboxes::tally::Tally;

/// How long a GPU is not lent to a sandbox whose loan of it went wrong.
const SHUNNED_FOR: Duration = Duration::from_secs(30);
/// Likewise, if it has kept the owners waiting.
const BARRED_FOR: Duration = Duration::from_secs(600);
/// How long admissions wait to hear what an earlier daemon has lent.
const DOUBTED_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Spread {
    /// What the hub should have. Nothing, while a worker that it needs has yet to answer.
    legs: Option<Vec<Leg>>,
    /// Whether the hub has listed the legs since the last change.
    is_heard: bool,
    /// When it was restored, until the hub has said what legs it has.
    doubted_since: Option<Instant>,
    /// Until when, by GPU.
    shunned: BTreeMap<GpuUuid, Instant>,
}

impl Spread {
    fn shun(&mut self, now: Instant, gpu: GpuUuid, time: Duration) {
        let until = self.shunned.entry(gpu).or_insert(now);
        *until = (now + time).max(*until);
    }
}

impl Sandbox {
    pub fn is_elastic(&self) -> bool {
        self.grant.multi_gpu().is_some_and(|multi_gpu| multi_gpu.elastic)
    }

    /// With no request and the lowest priority, it gets only time that nobody else wants.
    pub fn loan_on(&self, gpu: GpuUuid) -> Grant {
        let compute = self.grant.compute.requesting_at_most(Percent::ZERO);
        Grant { compute: compute.with_urgency(Priority::Low, None), ..self.grant_on(gpu) }
    }

    pub fn borrow(&mut self, gpu: GpuUuid) -> &mut Seat {
        let loan = Loan { grant: self.loan_on(gpu), is_recalled: false, deadline: None };
        self.seats.entry(gpu).or_insert(Seat::new(Role::Loan(loan), false))
    }

    pub fn bar(&mut self, now: Instant, gpu: GpuUuid) {
        self.spread.shun(now, gpu, BARRED_FOR);
        let Some(seat) = self.seats.get_mut(&gpu) else { return };
        if seat.loan().is_some_and(|loan| !loan.is_recalled) {
            self.news.push(format!("it loses {gpu} for a while, having kept the owners waiting"));
        }
        seat.recall(None);
    }

    /// One at a time, so that each shows what it is worth.
    pub fn may_borrow(&self, now: Instant, gpu: GpuUuid) -> bool {
        let is_shunned = self.spread.shunned.get(&gpu).is_some_and(|&until| now < until);
        let is_ready = !self.is_restless() && self.is_current(HUB);
        // One seat is the hub's.
        is_ready
            && self.seats.len() <= Grant::MOST_GPUS
            && !self.seats.contains_key(&gpu)
            && !is_shunned
    }

    pub fn may_have_unknown_loans(&self, now: Instant) -> bool {
        self.is_elastic() && self.spread.doubted_since.is_some_and(|at| now < at + DOUBTED_FOR)
    }

    /// Whether a worker where it has no seat may hold something that it needs.
    pub fn is_doubted(&self) -> bool {
        self.spread.doubted_since.is_some()
    }

    pub(super) fn doubt_legs(&mut self, now: Instant) {
        self.spread.doubted_since = Some(now);
        let legs = self.seats.iter_mut().filter(|&(&device, _)| device != HUB);
        legs.for_each(|(_, seat)| seat.leg = Some(LegState::Joining));
    }

    pub(super) fn spread_order(&self) -> Option<Order> {
        let (name, grant, legs) =
            (self.name.clone(), self.grant.clone(), self.spread.legs.clone()?);
        Some(Order::Spread { name, grant, legs })
    }

    /// The grant has changed, and the legs must follow it before the hub does.
    pub(super) fn withhold_spread(&mut self) {
        self.spread.legs = None;
    }

    /// Those that its workers should serve as its own. Until a move has arrived, that is both.
    pub(super) fn own_legs(&self) -> impl Iterator<Item = GpuUuid> {
        self.grant.gpus.iter().copied().chain(self.swap().map(|(_, to)| to))
    }

    fn accepted_legs(&self) -> &[Leg] {
        match self.seats.get(&HUB).and_then(|hub| hub.served.as_ref()) {
            Some(Order::Spread { legs, .. }) => legs,
            _ => &[],
        }
    }

    pub(super) fn is_named_as_own(&self, gpu: GpuUuid) -> bool {
        self.accepted_legs().contains(&Leg { gpu, is_borrowed: false }) && self.is_current(gpu)
    }

    pub(super) fn are_legs_settled(&self) -> bool {
        let is_settled = |seat: &Seat| match (&seat.leg, seat.loan()) {
            (Some(LegState::Joining | LegState::Leaving), _) | (None, Some(_)) => false,
            (_, loan) => loan.is_none_or(|loan| !loan.is_recalled),
        };
        // A hub that serves nothing has nothing to tell.
        let is_served = !self.accepted_legs().is_empty();
        !is_served || (self.spread.is_heard && self.seats.values().all(is_settled))
    }

    pub(super) fn note_change_of_legs(&mut self) {
        self.spread.is_heard = false;
    }

    pub(super) fn note_named(&mut self, legs: &[Leg]) {
        for (gpu, seat) in &mut self.seats {
            seat.leg = match (legs.iter().any(|leg| leg.gpu == *gpu), seat.leg.take()) {
                (true, Some(LegState::Serving)) => Some(LegState::Serving),
                (true, _) => Some(LegState::Joining),
                (false, before) => before.map(|_| LegState::Leaving),
            };
        }
    }

    /// `is_known` tells whether the node has a GPU.
    pub fn note_legs(
        &mut self,
        listed: Vec<(GpuUuid, LegState)>,
        is_known: impl Fn(GpuUuid) -> bool,
    ) {
        if self.spread.doubted_since.take().is_some() {
            let loans =
                listed.iter().filter(|(gpu, _)| !self.seats.contains_key(gpu) && is_known(*gpu));
            for gpu in Vec::from_iter(loans.map(|&(gpu, _)| gpu)) {
                let seat = self.borrow(gpu);
                seat.tally = Tally::new(true);
                seat.recall(None);
            }
        }
        let (named, mut listed) = (self.accepted_legs().to_vec(), BTreeMap::from_iter(listed));
        for (gpu, seat) in &mut self.seats {
            seat.leg = match (named.iter().any(|leg| leg.gpu == *gpu), listed.remove(gpu)) {
                (true, None) => Some(LegState::Joining),
                (false, Some(LegState::Failed(_))) => None,
                (_, state) => state,
            };
        }
        self.spread.is_heard = true;
    }

    pub(super) fn note_leg_or_hub_gone(&mut self, now: Instant, device: GpuUuid) {
        if device == HUB {
            self.seats.values_mut().for_each(|seat| seat.leg = None);
            self.spread.doubted_since = None;
        } else if let Some(seat) = self.seats.get_mut(&device)
            && seat.served.is_some()
        {
            seat.recall(None);
            self.spread.shun(now, device, SHUNNED_FOR);
        }
    }

    pub(super) fn advance_legs(&mut self, now: Instant) {
        let own = Vec::from_iter(self.own_legs());
        let is_hub_troubled = self.seats.get(&HUB).is_some_and(|hub| hub.trouble().is_some());
        let mut is_worth_repeating = false;
        for (&gpu, seat) in self.seats.iter_mut().filter(|(_, it)| it.parting == Parting::Staying) {
            let failure = match &seat.leg {
                Some(LegState::Failed(why)) => Some(why.clone()),
                _ => None,
            };
            let is_wanted = match &seat.role {
                Role::Hub => continue,
                Role::Own(_) => own.contains(&gpu),
                Role::Loan(loan) if loan.deadline.is_some_and(|deadline| now >= deadline) => {
                    self.news.push(format!("{gpu} is taken back by force, since a grant needs it"));
                    self.spread.shun(now, gpu, SHUNNED_FOR);
                    seat.dismiss();
                    continue;
                }
                Role::Loan(_)
                    if failure.is_some() || seat.trouble().is_some() || is_hub_troubled =>
                {
                    self.spread.shun(now, gpu, SHUNNED_FOR);
                    seat.recall(None);
                    false
                }
                Role::Loan(loan) => !loan.is_recalled,
            };
            if !is_wanted && seat.leg.is_none() {
                seat.dismiss();
            } else if seat.benched_until.take_if(|until| now >= *until).is_some() {
                (seat.leg, is_worth_repeating) = (seat.leg.take().map(|_| LegState::Joining), true);
            } else if let Some(why) = failure.filter(|_| is_wanted && seat.benched_until.is_none())
            {
                self.news.push(format!("it goes on without {gpu} for now: {why}"));
                seat.benched_until = Some(now + ASK_AGAIN);
            }
        }
        let legs = self.plan_legs(&own);
        if let Some(hub) = self.seats.get_mut(&HUB) {
            hub.is_stale |= is_worth_repeating;
            hub.refused.take_if(|_| legs.is_some() && legs != self.spread.legs);
        }
        self.spread.legs = legs;
    }

    fn plan_legs(&self, own: &[GpuUuid]) -> Option<Vec<Leg>> {
        let (mut legs, is_running) = (Vec::new(), !self.accepted_legs().is_empty());
        for (&gpu, seat) in own.iter().filter_map(|gpu| self.seats.get_key_value(gpu)) {
            // To leave out a leg that is in use would empty it, and a first process should find all.
            let is_needed = seat.leg.is_some() || !is_running;
            if is_needed && !self.is_current(gpu) && seat.trouble().is_none() {
                return None;
            } else if seat.served.is_some() && seat.benched_until.is_none() {
                legs.push(Leg { gpu, is_borrowed: false });
            }
        }
        if let Some((from, to)) = self.swap()
            && legs.last().is_some_and(|last| last.gpu == to)
            && let Some(position) = legs.iter().position(|leg| leg.gpu == from)
        {
            legs.swap_remove(position);
        }
        legs.first()?;
        for (&gpu, seat) in self.seats.iter().filter(|(_, it)| it.parting == Parting::Staying) {
            let is_lent = seat.loan().is_some_and(|loan| !loan.is_recalled);
            if is_lent && (seat.served.is_some() || seat.leg.is_some()) {
                legs.push(Leg { gpu, is_borrowed: true });
            }
        }
        Some(legs)
    }
}
