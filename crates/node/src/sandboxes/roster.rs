//! The node's sandboxes, and how the talk with each process of the broker's stands. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use gpushare_broker_api::{self as api, Answer, Arrival, HUB, Order};
use gpushare_units::{Bytes, GpuUuid};
use gpushare_usage::{Broker, Moves, Problem};

use super::doorstep::Doorstep;
use super::incident::named;
use super::sandbox::{Move, Sandbox};
use super::seat::{Parting, Seat};

/// How a broker of an earlier release begins its refusal of a later order.
const NOT_UNDERSTOOD: &str = "the broker does not understand an order";

#[derive(Default)]
pub struct Roster {
    pub sandboxes: BTreeMap<String, Sandbox>,
    /// One for each device, and one for the hub.
    pub desks: BTreeMap<GpuUuid, Desk>,
    pub moves: Moves,
    pub has_been_reached: bool,
    /// Whether the front door has said yet which GPUs to keep clear.
    pub may_lend: bool,
    pub is_stopping: bool,
}

#[derive(Default)]
pub struct Desk {
    /// The broker has these here, and the daemon has not.
    pub strays: BTreeSet<String>,
    pub service: Service,
    /// The order that has yet to be answered.
    pub asked: Option<Order>,
    pub wants_count: bool,
    /// Whether the last answer came quickly.
    pub is_prompt: bool,
    pub supervisor: Option<u32>,
    /// The front door wants nothing lent here.
    pub is_kept_clear: bool,
    /// Whether it has a tenant of Process isolation.
    pub has_processes: bool,
    restarts: u64,
}

#[derive(Clone, Default, PartialEq)]
pub enum Service {
    /// The broker may be starting, so processes are left to wait for it.
    #[default]
    Awaited,
    Up,
    Down(Problem),
}

impl Desk {
    pub fn ask_if_prompt(&mut self) -> bool {
        let is_ready = self.service == Service::Up && self.asked.is_none();
        self.wants_count |= is_ready;
        is_ready && self.is_prompt
    }

    pub fn is_counting(&self) -> bool {
        self.service == Service::Up && (self.wants_count || self.asked == Some(Order::Count))
    }

    pub fn outage(&self) -> Option<&Problem> {
        if let Service::Down(why) = &self.service { Some(why) } else { None }
    }
}

/// The sandbox that an order is about.
pub fn subject(order: &Order) -> Option<&str> {
    match order {
        Order::Count => None,
        Order::Serve { name, .. }
        | Order::Release { name }
        | Order::Receive { name, .. }
        | Order::Send { name }
        | Order::Arrival { name }
        | Order::Departure { name }
        | Order::ServeLeg { name, .. }
        | Order::Spread { name, .. }
        | Order::Legs { name } => Some(name),
    }
}

/// Lowest first. Whoever waits to be served goes before a release, which can be slow, and questions
/// that are asked again and again go last.
fn rank(order: &Order) -> u8 {
    match order {
        Order::Release { .. } => 1,
        Order::Count => 2,
        Order::Arrival { .. } | Order::Departure { .. } | Order::Legs { .. } => 3,
        _ => 0,
    }
}

impl Roster {
    pub fn desk(&mut self, device: GpuUuid) -> &mut Desk {
        self.desks.entry(device).or_default()
    }

    pub fn seats_on(&self, device: GpuUuid) -> impl Iterator<Item = (&Sandbox, &Seat)> {
        self.sandboxes.values().filter_map(move |it| Some((it, it.seats.get(&device)?)))
    }

    fn seats_on_mut(&mut self, device: GpuUuid) -> impl Iterator<Item = &mut Seat> {
        self.sandboxes.values_mut().filter_map(move |it| it.seats.get_mut(&device))
    }

    pub fn needs(&self, device: GpuUuid) -> bool {
        self.seats_on(device).any(|(_, seat)| seat.parting != Parting::Gone)
    }

    pub fn has_elastic(&self) -> bool {
        self.sandboxes.values().any(Sandbox::is_elastic)
    }

    /// The order to send now, which counts as sent.
    pub fn next_order(&mut self, now: Instant, device: GpuUuid) -> Option<Order> {
        let desk = self.desks.get_mut(&device).filter(|desk| desk.asked.is_none())?;
        let is_seated = |it: &Sandbox| it.seats.contains_key(&device);
        desk.strays.retain(|name| !self.sandboxes.get(name).is_some_and(is_seated));
        let due = self.sandboxes.values().filter_map(|sandbox| sandbox.order_for(now, device));
        let stray = desk.strays.first().map(|name| Order::Release { name: name.clone() });
        let order =
            due.chain(stray).chain(desk.wants_count.then_some(Order::Count)).min_by_key(rank)?;
        match order {
            Order::Count => desk.wants_count = false,
            Order::Serve { .. } | Order::ServeLeg { .. } => desk.wants_count = true,
            _ => {}
        }
        if let Some(sandbox) = subject(&order).and_then(|name| self.sandboxes.get_mut(name)) {
            sandbox.note_sent(now, device, &order);
        }
        desk.asked = Some(order.clone());
        Some(order)
    }

    /// Tells whether the broker has obeyed. An error ends the connection.
    pub fn hear(&mut self, now: Instant, device: GpuUuid, answer: Answer) -> Result<bool, String> {
        let order = self.desk(device).asked.take();
        let sandbox = order.as_ref().and_then(subject).and_then(|it| self.sandboxes.get_mut(it));
        match (order, answer) {
            (Some(Order::Count), Answer::Counts(counts)) => self.note_counts(now, device, counts),
            (Some(Order::Release { name }), Answer::Counts(last)) => {
                self.note_counts(now, device, last);
                self.note_released(device, &name);
            }
            // It holds nothing of a sandbox that it cannot serve.
            (Some(Order::Release { name }), Answer::Refused(_)) => {
                self.note_released(device, &name)
            }
            (None | Some(Order::Count), Answer::Refused(why)) => return Err(why),
            (Some(order), Answer::Refused(why)) => {
                let why = refusal(device, why);
                sandbox
                    .into_iter()
                    .for_each(|it| it.note_refused(now, device, &order, why.clone()));
                return Ok(false);
            }
            (Some(Order::Arrival { .. }), Answer::Arrival(arrival)) => {
                sandbox.map(|it| it.note_arrival(arrival)).unwrap_or_default()
            }
            (Some(Order::Departure { .. }), Answer::Arrival(departure)) => {
                sandbox.map(|it| it.note_departure(departure)).unwrap_or_default()
            }
            (Some(Order::Legs { .. }), Answer::Legs(legs)) => sandbox
                .filter(|it| !it.is_leaving)
                .map(|it| it.note_legs(legs, |gpu| self.desks.contains_key(&gpu)))
                .unwrap_or_default(),
            (Some(order), Answer::Served) if rank(&order) == 0 => {
                sandbox.map(|it| it.note_served(device, order)).unwrap_or_default()
            }
            _ => return Err("its answer does not fit the order".into()),
        }
        Ok(true)
    }

    fn note_counts(&mut self, now: Instant, device: GpuUuid, counts: Vec<api::Count>) {
        for mut count in counts {
            let Some(sandbox) = self.sandboxes.get_mut(&count.name) else { continue };
            let (is_current, is_doubted) = (sandbox.is_current(device), sandbox.is_doubted());
            if sandbox.is_virtual() && device != HUB {
                // Every leg refuses the same request, so the hub counts these for all.
                (count.refused_by_quota, count.refused_by_gpu, count.last_refused) =
                    Default::default();
                (count.violations, count.timeouts) = (0, 0);
            }
            match sandbox.seats.get_mut(&device) {
                Some(seat) => {
                    self.has_been_reached |= count.processes > 0 || count.peak > Bytes::ZERO;
                    seat.most_held = is_current.then(|| count.quota.max(count.used));
                    seat.tally.add(now, count);
                }
                // What is left of an earlier daemon's loan or move.
                None if !is_doubted => drop(self.desk(device).strays.insert(count.name)),
                None => {}
            }
        }
    }

    fn note_released(&mut self, device: GpuUuid, name: &str) {
        self.desk(device).strays.remove(name);
        let seat = self.sandboxes.get_mut(name).and_then(|it| it.seats.get_mut(&device));
        if let Some(seat) = seat.filter(|it| it.parting == Parting::Asked) {
            seat.parting = Parting::Gone;
        }
    }

    /// Returns the service as it was.
    pub fn set_service(&mut self, device: GpuUuid, service: Service) -> Service {
        let before = std::mem::replace(&mut self.desk(device).service, service);
        let outage = self.desk(device).outage().cloned();
        self.seats_on_mut(device).for_each(|seat| seat.outage.clone_from(&outage));
        before
    }

    pub fn forget_refusals(&mut self, device: GpuUuid) {
        self.seats_on_mut(device).for_each(|seat| seat.refused = None);
    }

    /// The next connection starts from nothing.
    pub fn note_detached(&mut self, device: GpuUuid) {
        self.seats_on_mut(device).for_each(|seat| seat.served = None);
        let desk = self.desk(device);
        (desk.asked, desk.is_prompt, desk.supervisor) = (None, false, None);
        if desk.service == Service::Up {
            desk.service = Service::Awaited;
        }
    }

    /// No process of the broker's holds this device. Returns the sandboxes that it was serving.
    pub fn note_gone(&mut self, now: Instant, device: GpuUuid) -> Vec<String> {
        let sandboxes = self.sandboxes.iter_mut();
        let failed =
            sandboxes.filter_map(|(name, it)| it.note_gone(now, device).then(|| name.clone()));
        let failed = Vec::from_iter(failed);
        self.desk(device).restarts += u64::from(!failed.is_empty());
        self.note_detached(device);
        failed
    }

    pub fn count_move(&mut self, ended: &Move) {
        match ended.arrival {
            Arrival::Arrived(_) => self.moves.arrived += 1,
            Arrival::Failed(_) | Arrival::Pending => self.moves.failed += 1,
        }
    }

    /// The sockets on which a process would wait in vain, each with the cause.
    pub fn unattended(&self, device: GpuUuid) -> Vec<(Arc<Doorstep>, String)> {
        let here = self.sandboxes.values().filter(|sandbox| sandbox.door() == device);
        here.filter_map(|it| Some((Arc::clone(&it.doorstep), it.absence()?.message.clone())))
            .collect()
    }

    /// Only where a sandbox lives. A loan or a move that is refused is no fault of the service.
    pub fn broker(&self, device: GpuUuid) -> Option<Broker> {
        let desk = self.desks.get(&device)?;
        let mut seats = self.seats_on(device).filter(|(it, _)| it.lives_on(device)).peekable();
        seats.peek()?;
        let refused = seats.find_map(|(_, seat)| Some(&seat.refused.as_ref()?.1));
        let problem = refused.or(desk.outage()).cloned();
        let up = desk.service == Service::Up && problem.is_none();
        Some(Broker { up, problem, restarts: desk.restarts })
    }
}

fn refusal(device: GpuUuid, why: String) -> Problem {
    let why = match why.starts_with(NOT_UNDERSTOOD) {
        true => {
            "it is older than the node daemon; restart it with the same release, which ends its sandboxes' processes"
        }
        false => &why,
    };
    let message = format!("the broker refuses {}: {why}", named(device));
    Problem { reason: "BrokerRefuses".into(), message }
}
