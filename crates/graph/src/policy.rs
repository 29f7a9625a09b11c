//! Which GPU a task goes to, and which GPU an input comes from.

use gpushare_units::{Bytes, DevicePolicy};

use crate::copies::Resources;
use crate::gpus::{GpuSet, Gpus};
use crate::lanes::{ENGINES, Engine, Lanes};
use crate::links::{LATENCY, Links};
use crate::{Access, Gpu, MOST_GPUS, Nanos, Resource, Use};

/// Tasks that have a GPU, and have not started.
#[derive(Clone, Copy, Default)]
pub struct Promised {
    pub tasks: usize,
    pub cost: Nanos,
}

/// All that a choice goes by.
pub struct View<'a> {
    pub gpus: Gpus,
    pub resources: &'a Resources,
    pub lanes: &'a Lanes,
    pub links: &'a Links,
    pub promised: &'a [[Promised; ENGINES]; MOST_GPUS],
    pub now: Nanos,
}

impl View<'_> {
    /// Of equals, it takes the first from `turn` on.
    pub fn choose(
        &self,
        policy: DevicePolicy,
        engine: Engine,
        uses: &[Use],
        among: GpuSet,
        turn: Gpu,
    ) -> Option<Gpu> {
        let mut round = among.round_from(turn);
        if among.len() == 1 {
            return round.next();
        }
        match policy {
            DevicePolicy::Balanced => round.min_by_key(|&gpu| self.price(engine, uses, gpu)),
            DevicePolicy::RoundRobin => round.next(),
            DevicePolicy::LeastBusy => round.min_by_key(|&gpu| {
                self.lanes.steps(gpu, engine) + self.promised[gpu][engine as usize].tasks
            }),
            DevicePolicy::LeastBytes => self.nearest(uses, round, |_, _, bytes| Some(bytes.0)),
            DevicePolicy::FastestSource => self.nearest(uses, round, |holders, to, bytes| {
                holders.iter().map(|from| self.links.pull(from, to, bytes)).min()
            }),
            DevicePolicy::SlowestSource => self.nearest(uses, round, |holders, to, bytes| {
                holders.iter().map(|from| self.links.pull(from, to, bytes)).max()
            }),
        }
    }

    /// The GPU for which the inputs cost least, of those that hold a tenth of them.
    fn nearest(
        &self,
        uses: &[Use],
        mut round: impl Iterator<Item = Gpu> + Clone,
        cost: impl Fn(GpuSet, Gpu, Bytes) -> Option<u64>,
    ) -> Option<Gpu> {
        let inputs = uses.iter().filter(|(_, access)| *access != Access::Overwrite);
        let inputs = inputs.map(|&(resource, _)| &self.resources[resource]);
        let inputs = inputs.filter_map(|copies| Some((copies.current(), copies.bytes()?)));
        let lacking = |gpu| inputs.clone().filter(move |(holders, _)| !holders.has(gpu));
        let all: u64 = inputs.clone().map(|(_, bytes)| bytes.0).sum();
        let holds_enough =
            |&gpu: &Gpu| lacking(gpu).map(|(_, bytes)| bytes.0).sum::<u64>() * 10 <= all * 9;
        let total = |&gpu: &Gpu| -> u64 {
            lacking(gpu).filter_map(|(holders, bytes)| cost(holders, gpu, bytes)).sum()
        };
        round.clone().filter(holds_enough).min_by_key(total).or_else(|| round.next())
    }

    /// How long until the task could begin there, and the time on links that it would use up.
    fn price(&self, engine: Engine, uses: &[Use], gpu: Gpu) -> Nanos {
        let mut begins = self.backlog(gpu, engine);
        let (mut arrives, mut moving) = (self.backlog(gpu, Engine::Pull), 0);
        for &(resource, access) in uses {
            if self.resources[resource].lack(gpu, access).is_none() {
                begins = begins.max(self.wait(resource, gpu, access));
            } else if let Some(source) = self.source(resource, gpu) {
                arrives = arrives.max(source.wait) + source.takes;
                moving += source.takes;
                begins = begins.max(arrives + LATENCY);
            }
        }
        begins + moving
    }

    pub fn backlog(&self, gpu: Gpu, engine: Engine) -> Nanos {
        self.lanes.backlog(gpu, engine, self.now) + self.promised[gpu][engine as usize].cost
    }

    fn wait(&self, resource: Resource, gpu: Gpu, access: Access) -> Nanos {
        let hazards = self.resources[resource].hazards(gpu, access);
        hazards.map(|mark| self.lanes.remaining(mark, self.now)).max().unwrap_or(0)
    }

    /// The copy that could be there soonest, even if it is itself still on its way.
    pub fn source(&self, resource: Resource, to: Gpu) -> Option<Source> {
        let copies = &self.resources[resource];
        let bytes = copies.bytes()?;
        let sources = self.gpus.sources(copies.current()).iter().map(|gpu| {
            let wait = self.wait(resource, gpu, Access::Read).max(self.lanes.outgoing(gpu) / 2);
            Source { gpu, wait, takes: self.links.pull(gpu, to, bytes) }
        });
        sources.min_by_key(|source| source.wait + source.takes)
    }
}

pub struct Source {
    pub gpu: Gpu,
    wait: Nanos,
    pub takes: Nanos,
}
