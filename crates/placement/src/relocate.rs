//! Where a running sandbox may go, from one of its GPUs.

use std::cmp::Reverse;
use std::fmt;

use gpushare_units::{Bytes, GpuUuid, Isolation, Model, Percent, Policy};

use crate::gpu::Positions;
use crate::{Cost, Demand, Gpu, Mix};

/// A sandbox, which is counted in what its GPUs have granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Movable<'a> {
    pub gpus: &'a [GpuUuid],
    pub memory: Bytes,
    pub compute: Percent,
    pub policy: Policy,
    /// Any of these will do. None means any GPU.
    pub models: &'a [Model],
}

/// The first reason, in this order, for which a GPU cannot take a sandbox. Its text follows the GPU's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Own,
    Model,
    Unlike,
    Faulty,
    Cordoned,
    Broker,
    Isolation,
    Memory,
    Compute,
    Slots,
}

impl Movable<'_> {
    /// Whether it could have `target` in place of `from`. `gpus` are its node's.
    pub fn check(&self, from: GpuUuid, target: &Gpu, gpus: &[Gpu]) -> Result<(), Obstacle> {
        let demand = self.demand();
        let unless = |is_met: bool, obstacle| if is_met { Ok(()) } else { Err(obstacle) };
        unless(!self.gpus.contains(&target.uuid), Obstacle::Own)?;
        unless(self.models.is_empty() || target.model.is_among(self.models), Obstacle::Model)?;
        let is_alike = |gpu: &Gpu| {
            gpu.model == target.model || [gpu.uuid, target.uuid].contains(&GpuUuid::CPU)
        };
        unless(self.kept(from, gpus).all(|at| is_alike(&gpus[at])), Obstacle::Unlike)?;
        unless(target.usable, Obstacle::Faulty)?;
        unless(!target.cordoned, Obstacle::Cordoned)?;
        unless(target.has_broker, Obstacle::Broker)?;
        unless(target.has_company_for(&demand), Obstacle::Isolation)?;
        unless(target.has_memory_for(&demand), Obstacle::Memory)?;
        unless(target.has_time_for(&demand), Obstacle::Compute)?;
        unless(target.has_a_slot_for(&demand), Obstacle::Slots)
    }

    /// The best GPU to have in place of `from`: of the same model, then with the most links to those
    /// that it keeps, then by its policy. Failing that, the nearest miss among the node's other GPUs.
    pub fn relocate(
        &self,
        from: GpuUuid,
        gpus: &[Gpu],
        mix: &Mix,
    ) -> Result<GpuUuid, Option<(GpuUuid, Obstacle)>> {
        let others =
            Positions::all(gpus).map(|at| &gpus[at]).filter(|it| !self.gpus.contains(&it.uuid));
        let (fitting, unfit): (Vec<_>, Vec<_>) =
            others.map(|gpu| (gpu, self.check(from, gpu, gpus))).partition(|(_, fit)| fit.is_ok());
        let model = gpus.iter().find(|gpu| gpu.uuid == from).map(|gpu| &gpu.model);
        let best = fitting.into_iter().map(|(gpu, _)| gpu).min_by_key(|gpu| {
            let links = self.kept(from, gpus).and(Positions(gpu.links)).size();
            (Some(&gpu.model) != model, Reverse(links), Cost::of_gpu(gpu, &self.demand(), mix))
        });
        let misses = unfit.into_iter().filter_map(|(gpu, fit)| Some((gpu.uuid, fit.err()?)));
        best.map(|gpu| gpu.uuid).ok_or_else(|| misses.min_by_key(|&(_, why)| Reverse(why)))
    }

    /// What it needs on one GPU.
    pub(crate) fn demand(&self) -> Demand<'_> {
        let &Self { memory, compute, policy, models, .. } = self;
        let isolation = Isolation::Sandbox;
        Demand { gpus: 1, memory, compute, isolation, needs_hub: false, policy, models }
    }

    fn kept(&self, from: GpuUuid, gpus: &[Gpu]) -> Positions {
        Positions::all(gpus)
            .such_that(|at| gpus[at].uuid != from && self.gpus.contains(&gpus[at].uuid))
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Own => "is one of its own already",
            Self::Model => "is not among its share's models",
            Self::Unlike => "is not of the model of its other GPUs",
            Self::Faulty => "has a fault",
            Self::Cordoned => "is cordoned",
            Self::Broker => "takes no sandboxes now, as the node's broker or plugin is away",
            Self::Isolation => "has Process pods",
            Self::Memory => "has too little memory free",
            Self::Compute => "has too little time unreserved",
            Self::Slots => "has no slot free",
        })
    }
}
