//! A sandbox's totals, which go on as its seats come and go.

use std::collections::BTreeMap;

use gpushare_units::{GpuTime, GpuUuid};

use super::Sandbox;
use crate::count::{Brokered, Count, Source};
use crate::sandboxes::seat::{Parting, Role, Seat};
use crate::sandboxes::tally::Totals;

#[derive(Clone)]
pub struct Past {
    /// For each position in the grant.
    own: Vec<Totals>,
    borrowed: Totals,
    spent: BTreeMap<GpuUuid, GpuTime>,
    pub restarts: u64,
}

impl Past {
    pub fn new(gpus: usize) -> Self {
        let (borrowed, spent, restarts) = Default::default();
        Self { own: vec![Totals::default(); gpus], borrowed, spent, restarts }
    }

    pub fn absorb(&mut self, device: GpuUuid, seat: &mut Seat) {
        self.add(device, &seat.role, &seat.tally.take());
    }

    fn add(&mut self, device: GpuUuid, role: &Role, totals: &Totals) {
        match *role {
            Role::Own(position) => self.own[position].add(totals),
            Role::Hub => self.own[0].add(totals),
            Role::Loan(_) => self.borrowed.add(totals),
        }
        *self.spent.entry(device).or_default() += totals.usage.gpu_time;
    }
}

impl Sandbox {
    pub fn count(&self) -> Count {
        let mut sum = self.past.clone();
        self.seats.iter().for_each(|(&device, it)| sum.add(device, &it.role, &it.tally.totals));
        let mut all = sum.borrowed;
        sum.own.iter().for_each(|totals| all.add(totals));
        let loans = self.seats.iter().filter(|(_, it)| it.parting != Parting::Gone);
        let loans = loans.filter_map(|(&gpu, seat)| {
            seat.loan().map(|_| (gpu, seat.tally.totals.usage, seat.tally.totals.memory))
        });
        Count {
            name: self.name.clone(),
            grant: self.grant.clone(),
            launches: all.launches,
            usage: sum.own.iter().map(|totals| totals.usage).collect(),
            source: Source::Broker(Brokered {
                memory: sum.own.iter().map(|totals| totals.memory).collect(),
                timeouts: all.timeouts,
                restarts: sum.restarts,
                claimed: self.claim().gpus,
                moving_to: self.moving.as_ref().map(|moving| moving.to),
                loans: loans.collect(),
                borrowed: sum.borrowed.usage.gpu_time,
                spent: sum.spent,
            }),
        }
    }
}
