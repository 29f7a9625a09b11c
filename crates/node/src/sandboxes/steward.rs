//! The thread that takes the steps which concern several devices: those of moves, legs and loans. It
//! only changes the roster and the disk, and leaves the talking to the links.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use gpushare_broker_api::Arrival;
use gpushare_units::Percent;

use super::Office;
use super::lending::{Borrower, Decision, Lender, Lending};
use super::roster::Roster;
use super::sandbox::{Move, POLL, Sandbox};
use super::seat::Role;
use crate::store::Store;
use crate::{Gpu, Room};

/// How often loans are thought over, and a virtual GPU that is at rest is looked at.
const PERIOD: Duration = Duration::from_millis(100);

pub struct Steward {
    office: Arc<Office>,
    /// An admission holds it while it waits for a loan to end, so it is never waited for here.
    store: Arc<Mutex<Store>>,
    lending: Lending,
    began: Instant,
    lent_at: Instant,
}

impl Steward {
    pub fn new(office: Arc<Office>, store: Arc<Mutex<Store>>) -> Self {
        let now = Instant::now();
        Self { office, store, lending: Lending::default(), began: now, lent_at: now }
    }

    pub fn run(mut self) {
        let office = Arc::clone(&self.office);
        let mut roster = office.roster();
        while !roster.is_stopping {
            let now = Instant::now();
            self.lend(now, &mut roster);
            self.advance(now, &mut roster);
            let mut news = Vec::new();
            for (name, sandbox) in &mut roster.sandboxes {
                news.extend(sandbox.news.drain(..).map(|line| format!("sandbox {name}: {line}")));
            }
            if !news.is_empty() {
                drop(roster);
                news.iter().for_each(|line| tracing::warn!("{line}"));
                roster = office.roster();
            } else if roster.sandboxes.values().any(|sandbox| sandbox.unsaved().is_some())
                && let Some(store) = try_lock(&self.store)
            {
                drop(roster);
                self.save(&store);
                drop(store);
                roster = office.roster();
            } else {
                let eventful = roster.sandboxes.values().filter(|it| it.is_eventful());
                let patience =
                    eventful.map(|it| if it.is_restless() { POLL } else { PERIOD }).min();
                let woken = office.stirred.wait_timeout(roster, patience.unwrap_or(Duration::MAX));
                roster = woken.unwrap_or_else(PoisonError::into_inner).0;
            }
        }
    }

    fn advance(&self, now: Instant, Roster { sandboxes, desks, .. }: &mut Roster) {
        for sandbox in sandboxes.values_mut().filter(|it| it.is_eventful()) {
            for (device, seat) in &mut sandbox.seats {
                seat.outage = desks[device].outage().cloned();
            }
            sandbox.advance(now);
            let is_due = |&&device: &&_| {
                desks[&device].asked.is_none() && sandbox.order_for(now, device).is_some()
            };
            sandbox.seats.keys().filter(is_due).for_each(|&device| self.office.wake(device));
        }
    }

    fn save(&self, store: &Store) {
        let unsaved = |(name, it): (&String, &Sandbox)| Some((name.clone(), it.unsaved()?));
        let records = Vec::from_iter(self.office.roster().sandboxes.iter().filter_map(unsaved));
        for (name, record) in records {
            // The sandbox is where it is. A later daemon can still learn that from the broker.
            if let Err(error) = store.write(&name, &record) {
                tracing::warn!("sandbox {name}: {error}");
            }
            let mut roster = self.office.roster();
            let Some(ended) = roster.sandboxes.get_mut(&name).and_then(Sandbox::note_saved) else {
                continue;
            };
            roster.count_move(&ended);
            drop(roster);
            match ended {
                Move { from, to, arrival: Arrival::Failed(why) } => {
                    tracing::info!(
                        "sandbox {name} stays on {from}, and has not moved to {to}: {why}"
                    )
                }
                Move { from, to, .. } => {
                    tracing::info!("sandbox {name} has moved from {from} to {to}")
                }
            }
        }
    }

    fn lend(&mut self, now: Instant, roster: &mut Roster) {
        if !roster.has_elastic() {
            self.lending = Lending::default();
            return;
        }
        // Nothing is lent in the middle of an admission, which has already looked for loans.
        let Some(_store) = try_lock(&self.store).filter(|_| now >= self.lent_at + PERIOD) else {
            return;
        };
        self.lent_at = now;
        let (gpus, sound) = (self.office.devices.gpus(), self.office.sound_gpus());
        let lenders =
            Vec::from_iter(gpus.iter().map(|gpu| lender(roster, gpu, sound.contains(&gpu.uuid))));
        for decision in
            self.lending.decide(now - self.began, &lenders, &borrowers(now, roster, gpus))
        {
            let (Decision::Lend(gpu, name)
            | Decision::Recall(gpu, name)
            | Decision::Bar(gpu, name)) = &decision;
            let Some(sandbox) = roster.sandboxes.get_mut(name) else { continue };
            match decision {
                Decision::Bar(..) => sandbox.bar(now, *gpu),
                Decision::Lend(..) => drop(sandbox.borrow(*gpu)),
                Decision::Recall(..) => {
                    sandbox.seats.get_mut(gpu).into_iter().for_each(|it| it.recall(None))
                }
            }
        }
    }
}

fn lender(roster: &Roster, gpu: &Gpu, is_sound: bool) -> Lender {
    let desk = &roster.desks[&gpu.uuid];
    let (mut had, mut waited, mut borrowed) = (0.0, 0.0, 0.0);
    for (_, seat) in roster.seats_on(gpu.uuid) {
        match seat.loan() {
            Some(_) => borrowed += seat.tally.load,
            None => (had, waited) = (had + seat.tally.load, waited + seat.tally.waiting),
        }
    }
    let loan = roster.seats_on(gpu.uuid).find_map(|(it, seat)| Some((it, seat.loan()?)));
    Lender {
        gpu: gpu.uuid,
        is_open: is_sound && !desk.is_kept_clear && !desk.has_processes && desk.outage().is_none(),
        load: had + waited,
        obstruction: f64::min(waited, borrowed),
        borrower: loan.map(|(sandbox, _)| sandbox.name.clone()),
        is_recalled: loan.is_some_and(|(sandbox, loan)| loan.is_recalled || sandbox.is_leaving),
    }
}

/// A GPU with a tenant of Process isolation is not lent, so the sandboxes' claims are all that count.
fn borrowers(now: Instant, roster: &Roster, gpus: &[Gpu]) -> Vec<Borrower> {
    let claims = Vec::from_iter(roster.sandboxes.values().map(Sandbox::claim));
    let rooms = Vec::from_iter(gpus.iter().map(|gpu| (gpu, Room::left(gpu, claims.iter()))));
    // An earlier daemon's loan could be on any GPU.
    let is_known = !roster.sandboxes.values().any(|it| it.may_have_unknown_loans(now));
    let borrower = |sandbox: &Sandbox| {
        let fits = rooms.iter().filter(|(gpu, room)| {
            roster.may_lend
                && is_known
                && sandbox.may_borrow(now, gpu.uuid)
                && room.check(gpu, &sandbox.loan_on(gpu.uuid)).is_ok()
        });
        let limit = f64::from(sandbox.grant.compute.limit().get()) / f64::from(Percent::ALL.get());
        Borrower {
            name: sandbox.name.clone(),
            priority: sandbox.grant.compute.priority,
            load: sandbox.seats.values().map(|seat| seat.tally.load).sum::<f64>() / limit,
            gpus: sandbox.seats.values().filter(|seat| !matches!(seat.role, Role::Hub)).count(),
            fits: fits.map(|(gpu, _)| gpu.uuid).collect(),
        }
    };
    roster.sandboxes.values().filter(|it| it.is_elastic() && !it.is_leaving).map(borrower).collect()
}

fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
