//! One sandbox: its seats in the broker, and the orders that are due for them. No I/O.

mod figures;
mod legs;
mod moves;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpushare_broker_api::{HUB, LegState, Order};
use gpushare_protocol::Listener;
use gpushare_units::{GpuUuid, Grant};
use gpushare_usage::Problem;

use self::figures::Past;
use self::legs::Spread;
pub use self::moves::Move;
use self::moves::Moving;
use super::doorstep::Doorstep;
use super::seat::{ASK_AGAIN, Parting, Role, Seat};
use crate::store::Record;

/// How often the broker is asked about something that is under way.
pub const POLL: Duration = Duration::from_millis(10);

pub struct Sandbox {
    pub name: String,
    pub grant: Grant,
    pub doorstep: Arc<Doorstep>,
    pub is_leaving: bool,
    /// By device.
    pub seats: BTreeMap<GpuUuid, Seat>,
    /// Lines for the log.
    pub news: Vec<String>,
    moving: Option<Moving>,
    last_move: Option<Move>,
    spread: Spread,
    polled_at: Instant,
    past: Past,
    /// A process of the broker's has failed it, and none has served it since.
    is_recovering: bool,
}

impl Sandbox {
    pub fn new(now: Instant, name: &str, record: Record, door: Listener, restored: bool) -> Self {
        let Record { grant, moving } = record;
        let own = grant.gpus.iter().enumerate().map(|(position, &gpu)| (gpu, Role::Own(position)));
        let roles = own.chain(grant.multi_gpu().map(|_| (HUB, Role::Hub)));
        let mut sandbox = Self {
            name: name.into(),
            seats: roles.map(|(device, role)| (device, Seat::new(role, restored))).collect(),
            past: Past::new(grant.gpus.len()),
            grant,
            doorstep: Doorstep::new(door).into(),
            is_leaving: false,
            news: Vec::new(),
            moving: None,
            last_move: None,
            spread: Spread::default(),
            polled_at: now,
            is_recovering: false,
        };
        moving.into_iter().for_each(|intent| sandbox.resume_move(now, intent));
        if restored && sandbox.is_virtual() {
            sandbox.doubt_legs(now);
        }
        sandbox
    }

    pub fn is_virtual(&self) -> bool {
        self.grant.multi_gpu().is_some()
    }

    /// The device that has its socket.
    pub fn door(&self) -> GpuUuid {
        if self.is_virtual() { HUB } else { self.grant.gpus[0] }
    }

    /// Whether it depends on that device, rather than visits it.
    pub fn lives_on(&self, device: GpuUuid) -> bool {
        device == self.door() || self.grant.gpus.contains(&device)
    }

    pub fn grant_on(&self, device: GpuUuid) -> Grant {
        Grant { gpus: vec![device], ..self.grant.clone() }
    }

    /// Its grant, on every device where it holds room. During a move that is one more.
    pub fn claim(&self) -> Grant {
        let own = self.seats.iter().filter(|(_, seat)| matches!(seat.role, Role::Own(_)));
        Grant { gpus: own.map(|(&device, _)| device).collect(), ..self.grant.clone() }
    }

    /// Its loans were made for the earlier grant, so they end.
    pub fn regrant(&mut self, grant: &Grant) {
        self.grant = grant.clone();
        for seat in self.seats.values_mut() {
            (seat.most_held, seat.refused) = (None, None);
            seat.recall(None);
        }
        self.withhold_spread();
    }

    /// Tells whether nothing of it is left in the broker.
    pub fn dismiss(&mut self) -> bool {
        self.is_leaving = true;
        self.seats.values_mut().for_each(Seat::dismiss);
        self.seats.values().all(|seat| seat.parting == Parting::Gone)
    }

    /// The order that says what `device` should be doing for it.
    fn service(&self, device: GpuUuid) -> Option<Order> {
        let name = self.name.clone();
        match &self.seats.get(&device)?.role {
            Role::Hub => self.spread_order(),
            Role::Loan(loan) => {
                (!loan.is_recalled).then(|| Order::ServeLeg { name, grant: loan.grant.clone() })
            }
            Role::Own(_) if self.is_virtual() => {
                let grant = self.grant_on(device);
                self.own_legs().any(|it| it == device).then_some(Order::ServeLeg { name, grant })
            }
            Role::Own(_) => (device == self.door() && !self.is_in_transit())
                .then(|| Order::Serve { name, grant: self.grant.clone() }),
        }
    }

    pub fn is_current(&self, device: GpuUuid) -> bool {
        self.service(device).is_some_and(|order| self.seats[&device].is_current(&order))
    }

    pub fn order_for(&self, now: Instant, device: GpuUuid) -> Option<Order> {
        let seat = self.seats.get(&device)?;
        match seat.parting {
            Parting::Staying => {}
            Parting::Asked => return Some(Order::Release { name: self.name.clone() }),
            Parting::Gone => return None,
        }
        let service = self.service(device).filter(|order| seat.is_due(now, order));
        service.or_else(|| match self.is_virtual() {
            true => {
                let period = if self.are_legs_settled() { ASK_AGAIN } else { POLL };
                let is_due = device == HUB && seat.served.is_some();
                (is_due && now >= self.polled_at + period)
                    .then(|| Order::Legs { name: self.name.clone() })
            }
            false => self.move_order(now, device),
        })
    }

    pub fn note_sent(&mut self, now: Instant, device: GpuUuid, order: &Order) {
        match order {
            Order::Spread { legs, .. } => self.note_named(legs),
            Order::Arrival { .. } | Order::Legs { .. } => self.polled_at = now,
            Order::Departure { .. } => self.note_source_asked(now),
            _ => self.seats.get_mut(&device).into_iter().for_each(|seat| seat.most_held = None),
        }
    }

    pub fn note_served(&mut self, device: GpuUuid, order: Order) {
        match (order, self.seats.get_mut(&device)) {
            (Order::Receive { .. }, _) => self.note_expected(),
            (Order::Send { .. }, _) | (_, None) => {}
            (order, Some(seat)) => {
                (seat.served, seat.is_stale, seat.refused) = (Some(order), false, None);
                self.is_recovering = false;
                self.note_change_of_legs();
            }
        }
    }

    pub fn note_refused(&mut self, now: Instant, device: GpuUuid, order: &Order, why: Problem) {
        let is_home = self.lives_on(device);
        let Some(seat) = self.seats.get_mut(&device) else { return };
        match order {
            Order::Receive { .. } | Order::Send { .. } | Order::Arrival { .. } => {
                self.fail_move(why.message)
            }
            // That says nothing of where it is.
            Order::Departure { .. } => {}
            Order::Legs { .. } => seat.is_stale = true,
            _ => {
                let before = seat.refused.replace((now, why.clone()));
                if is_home && before.is_none_or(|(_, before)| before != why) {
                    self.news.push(why.message);
                }
            }
        }
    }

    /// The process for `device` has ended. Tells whether that has failed the sandbox.
    pub fn note_gone(&mut self, now: Instant, device: GpuUuid) -> bool {
        let is_home = self.lives_on(device);
        let Some(seat) = self.seats.get_mut(&device) else { return false };
        let was_used = is_home || matches!(seat.leg, Some(LegState::Serving | LegState::Leaving));
        let has_failed = was_used && seat.served.is_some() && seat.parting != Parting::Gone;
        seat.tally.end_run();
        seat.most_held = Some(Default::default());
        if seat.parting == Parting::Asked {
            seat.parting = Parting::Gone;
        }
        if has_failed && !std::mem::replace(&mut self.is_recovering, true) {
            self.past.restarts += 1;
        }
        if self.is_virtual() {
            self.note_leg_or_hub_gone(now, device);
        } else {
            self.note_target_gone(device);
        }
        has_failed
    }

    /// Why its processes would wait in vain at its socket.
    pub fn absence(&self) -> Option<&Problem> {
        let door = self.seats.get(&self.door())?;
        let of_legs = self.grant.gpus.iter().map(|gpu| self.seats.get(gpu)?.absence());
        let of_legs = of_legs.collect::<Option<Vec<_>>>().filter(|_| door.served.is_none());
        of_legs.map(|all| all[0]).or(door.absence())
    }

    /// Whether it has steps to take that no order from a front door and no answer will prompt.
    pub fn is_eventful(&self) -> bool {
        !self.is_leaving && (self.moving.is_some() || self.is_virtual() || self.seats.len() > 1)
    }

    /// Whether one of those is near.
    pub fn is_restless(&self) -> bool {
        self.moving.is_some() || !self.are_legs_settled()
    }

    /// Draws the conclusions from the broker's answers, and from the time.
    pub fn advance(&mut self, now: Instant) {
        self.advance_move(now);
        if self.is_virtual() {
            self.advance_legs(now);
        }
        for (device, mut seat) in self.seats.extract_if(.., |_, it| it.parting == Parting::Gone) {
            self.past.absorb(device, &mut seat);
        }
    }
}
