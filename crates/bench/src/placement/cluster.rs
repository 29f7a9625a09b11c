//! Nodes, and the ways of choosing among them.

use std::sync::Arc;

use fastrand::Rng;
use gpushare_placement::{Demand, Gpu, Load, Mix, place};
use gpushare_units::{GpuUuid, Model, Policy};

use super::workload::CARD;

pub const GPUS_OF_A_NODE: usize = 8;

#[derive(Clone, Copy)]
pub enum Strategy {
    /// The first GPUs that fit.
    FirstFit,
    /// Those with the least free memory, then the least unreserved time, then the first.
    BestFit,
    Ours(Policy),
}

pub struct Cluster {
    pub nodes: Vec<Vec<Gpu>>,
    mix: Mix,
    /// kube-scheduler draws lots between equal nodes, so ours get no help from the nodes' order.
    lots: Rng,
}

pub struct Seat {
    node: usize,
    gpus: Vec<usize>,
}

/// Every GPU is linked to every other, as by a switch.
pub fn node(gpus: usize) -> Vec<Gpu> {
    let model = Arc::new(Model::new("NVIDIA H100 80GB HBM3"));
    let gpu = |position: usize| Gpu {
        uuid: GpuUuid([position as u8; 16]),
        model: model.clone(),
        usable: true,
        cordoned: false,
        links: !(1 << position),
        allocatable: CARD,
        slots: 48,
        has_broker: false,
        has_hub: false,
        mixes: false,
        granted: Load::default(),
    };
    (0..gpus).map(gpu).collect()
}

impl Cluster {
    pub fn new(nodes: usize, seed: u64) -> Self {
        let nodes = (0..nodes).map(|_| node(GPUS_OF_A_NODE)).collect();
        Self { nodes, mix: Mix::default(), lots: Rng::with_seed(!seed) }
    }

    pub fn admit(&mut self, demand: &Demand, strategy: Strategy) -> Option<Seat> {
        self.mix.add(demand);
        let seat = match strategy {
            Strategy::FirstFit => self.by_least(demand, |_| (0, 0)),
            Strategy::BestFit => self.by_least(demand, |Gpu { allocatable, granted, .. }| {
                (allocatable.0 - granted.memory.0, 100 - granted.percent)
            }),
            Strategy::Ours(policy) => self.by_cost(&Demand { policy, ..*demand }),
        };
        match &seat {
            Some(seat) => {
                self.loads(seat, |load| load.add(demand.memory, demand.compute, demand.isolation))
            }
            None => self.mix.remove(demand),
        }
        seat
    }

    pub fn release(&mut self, demand: &Demand, seat: &Seat) {
        self.mix.remove(demand);
        self.loads(seat, |load| load.remove(demand.memory, demand.compute, demand.isolation));
    }

    fn loads(&mut self, seat: &Seat, change: impl Fn(&mut Load)) {
        for &position in &seat.gpus {
            let gpu = &mut self.nodes[seat.node][position];
            change(&mut gpu.granted);
            assert!(is_within_bounds(gpu, gpu.granted), "a GPU is over-granted: {gpu:?}");
        }
    }

    fn by_cost(&mut self, demand: &Demand) -> Option<Seat> {
        let offers = self.nodes.iter().enumerate();
        let offers = offers.filter_map(|(n, gpus)| Some((n, place(demand, gpus, &self.mix).ok()?)));
        let (node, best) = offers.min_by_key(|(_, offer)| (offer.cost, self.lots.u32(..)))?;
        Some(Seat { node, gpus: best.gpus.iter().map(|uuid| uuid.0[0].into()).collect() })
    }

    fn by_least(&self, demand: &Demand, key: impl Fn(&Gpu) -> (u64, u32)) -> Option<Seat> {
        let offer = |(node, gpus): (usize, &Vec<Gpu>)| {
            let fits = |&position: &usize| {
                let mut load = gpus[position].granted;
                load.add(demand.memory, demand.compute, demand.isolation);
                is_within_bounds(&gpus[position], load)
            };
            let mut fitting: Vec<_> = (0..gpus.len()).filter(fits).collect();
            fitting.sort_by_key(|&position| key(&gpus[position]));
            let chosen = fitting.get(..demand.gpus)?;
            let keys = chosen.iter().map(|&position| key(&gpus[position]));
            let sum = keys.fold((0, 0), |sum, key| (sum.0 + key.0, sum.1 + key.1));
            Some((sum, Seat { node, gpus: chosen.to_vec() }))
        };
        let offers = self.nodes.iter().enumerate().filter_map(offer);
        offers.min_by_key(|offer| offer.0).map(|offer| offer.1)
    }
}

fn is_within_bounds(gpu: &Gpu, load: Load) -> bool {
    load.memory <= gpu.allocatable && load.percent <= 100 && load.pods <= gpu.slots
}
