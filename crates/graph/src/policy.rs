//! Which GPU a task goes to, and which GPU an input comes from.

mod balanced;

use gpushare_units::{Bytes, DevicePolicy};

use crate::copies::Resources;
use crate::gpus::{GpuSet, Gpus};
use crate::kin::Kin;
use crate::lanes::{Engine, Lanes};
use crate::links::{LATENCY, Links};
use crate::waiting::Waiting;
use crate::{Access, Gpu, Nanos, Resource, Use};

/// All that a choice goes by.
pub struct View<'a> {
    pub gpus: Gpus,
    pub resources: &'a Resources,
    pub kin: &'a Kin,
    pub lanes: &'a Lanes,
    pub links: &'a Links,
    pub waiting: &'a Waiting,
    pub now: Nanos,
}

/// A task that needs a GPU.
pub struct Question<'a> {
    pub engine: Engine,
    pub uses: &'a [Use],
    /// A bit for each of those that other tasks are about to read too.
    pub shared: u64,
    pub cost: Nanos,
    pub among: GpuSet,
    /// Of equals, the first from this one on is taken.
    pub turn: Gpu,
}

pub struct Choice {
    pub gpu: Gpu,
    /// How long its engine is expected to wait for the task's inputs.
    pub idle: Nanos,
}

impl View<'_> {
    pub fn choose(&self, policy: DevicePolicy, question: &Question<'_>) -> Option<Choice> {
        let &Question { engine, uses, among, turn, .. } = question;
        let mut round = among.round_from(turn);
        let gpu = match policy {
            _ if among.len() == 1 => round.next(),
            DevicePolicy::Balanced => return self.balanced(question),
            DevicePolicy::RoundRobin => round.next(),
            DevicePolicy::LeastBusy => round.min_by_key(|&gpu| {
                self.lanes.steps(gpu, engine) + self.waiting.promised(gpu, engine).tasks
            }),
            DevicePolicy::LeastBytes => self.nearest(uses, round, |_, _, bytes| Some(bytes.0)),
            DevicePolicy::FastestSource => self.nearest(uses, round, |holders, to, bytes| {
                holders.iter().map(|from| self.links.pull(from, to, bytes)).min()
            }),
            DevicePolicy::SlowestSource => self.nearest(uses, round, |holders, to, bytes| {
                holders.iter().map(|from| self.links.pull(from, to, bytes)).max()
            }),
        };
        Some(Choice { gpu: gpu?, idle: 0 })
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

    #[inline]
    pub fn backlog(&self, gpu: Gpu, engine: Engine) -> Nanos {
        self.lanes.backlog(gpu, engine, self.now) + self.waiting.promised(gpu, engine).cost
    }

    /// Until the driver knows that a copy can be read.
    fn wait(&self, resource: Resource, gpu: Gpu) -> Nanos {
        let hazards = self.resources[resource].hazards(gpu, Access::Read);
        hazards.map(|mark| self.lanes.remaining(mark, self.now) + LATENCY).max().unwrap_or(0)
    }

    /// The copy that could be there soonest, even if it is itself still on its way.
    pub fn source(&self, resource: Resource, to: Gpu) -> Option<Source> {
        let copies = &self.resources[resource];
        let bytes = copies.bytes()?;
        let sources = self.gpus.sources(copies.current()).iter().map(|gpu| {
            // Pulls from one GPU may share a link, so another source is preferred.
            let wait = self.wait(resource, gpu).max(self.lanes.outgoing(gpu));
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
