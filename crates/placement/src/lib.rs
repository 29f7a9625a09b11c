//! Chooses a pod's GPUs on one node, or says why there are none, or who must move or leave. No I/O.
//!
//! A pod must fit each of its GPUs whole, in bytes, requested time and slots: a node's totals
//! decide nothing. A GPU that has a sandbox also holds the broker, and by default no other kind of pod.
#![forbid(unsafe_code)]

mod cost;
mod gpu;
mod links;
mod mix;
mod preempt;
mod refusal;
mod relocate;
mod repack;

use gpushare_units::{Bytes, GpuUuid, Isolation, Model, Percent, Policy};

pub use cost::{Cost, scores};
pub use gpu::{Gpu, Load};
pub use mix::Mix;
pub use preempt::{Harm, Occupant, Preemption, preempt};
pub use refusal::{Refusal, Shortage};
pub use relocate::{Movable, Obstacle};
pub use repack::{Repacking, Shift, has_room_in_all, repack};

use gpu::Positions;

/// What a pod needs: `memory` and `compute` on each of `gpus` different GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand<'a> {
    pub gpus: usize,
    pub memory: Bytes,
    pub compute: Percent,
    pub isolation: Isolation,
    /// It is a sandbox with `multiGpu`, even if on one GPU.
    pub needs_hub: bool,
    pub policy: Policy,
    /// Any of these will do. None means any GPU.
    pub models: &'a [Model],
}

impl Demand<'_> {
    /// Whether it is for one virtual GPU over several.
    fn is_virtual(&self) -> bool {
        self.isolation == Isolation::Sandbox && self.gpus > 1
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// In the order in which the node lists them.
    pub gpus: Vec<GpuUuid>,
    pub cost: Cost,
}

/// Takes the GPUs of the lowest [`Cost`] among those that fit. Ties go to the first listed.
///
/// Only a node's first 64 GPUs are looked at.
pub fn place(demand: &Demand, gpus: &[Gpu], mix: &Mix) -> Result<Placement, Refusal> {
    let better = |a: Result<Placement, Refusal>, b: Result<Placement, Refusal>| match (&a, &b) {
        (Ok(first), Ok(second)) if second.cost < first.cost => b,
        (Err(first), Err(second)) if second.shortage > first.shortage => b,
        (Err(_), Ok(_)) => b,
        _ => a,
    };
    let tries = Positions::families(demand, gpus).map(|it| place_among(it, demand, gpus, mix));
    tries.reduce(better).expect("there is always a family")
}

fn place_among(
    family: Positions,
    demand: &Demand,
    gpus: &[Gpu],
    mix: &Mix,
) -> Result<Placement, Refusal> {
    let fitting = refusal::fitting(family, demand, gpus)?;
    let cost_at = |position: usize| Cost::of_gpu(&gpus[position], demand, mix);
    let (chosen, cost) = if demand.gpus == 1 {
        let cheapest = fitting.map(|position| (cost_at(position), position)).min();
        cheapest.map(|(cost, position)| (Positions::only(position), cost)).unwrap_or_default()
    } else {
        links::best_group(demand.gpus, fitting, gpus, cost_at)
    };
    let cost = cost + Cost::of_node(gpus, demand.policy);
    Ok(Placement { gpus: chosen.map(|position| gpus[position].uuid).collect(), cost })
}
