//! What the driver calls.

mod members;
mod placing;
mod starting;

use std::time::Duration;

use gpushare_units::{Bytes, DevicePolicy};

use crate::copies::Resources;
use crate::costs::Costs;
use crate::gpus::{GpuSet, Gpus};
use crate::kin::Kin;
use crate::lanes::{Doing, ENGINES, LaneSet, Lanes, Mark};
use crate::links::Links;
use crate::order::{Job, Order};
use crate::policy::View;
use crate::waiting::Waiting;
use crate::{Access, Gpu, Kind, Lane, MOST_USES, Nanos, Reach, Resource, Step, Use, Uses};

/// `T` is the driver's own record of a task. Times are from any origin.
///
/// It keeps only what is unfinished, so the driver bounds its memory by how much it submits. It
/// panics if it is given a resource that has been released, or told of steps that it never gave.
pub struct Planner<T> {
    policy: DevicePolicy,
    gpus: Gpus,
    links: Links,
    costs: Costs,
    resources: Resources,
    kin: Kin,
    order: Order<T>,
    waiting: Waiting,
    /// For each engine, the GPU after the one that it last chose.
    turns: [Gpu; ENGINES],
    lanes: Lanes,
    /// Those in which a step has ended since the last plan.
    advanced: LaneSet,
    /// The last task that reached everything, until it ends. Every later step follows it.
    barrier: Option<Mark>,
    /// The resources below this are all current on a GPU that stays. None once all are.
    evacuated: Option<u32>,
    is_paused: bool,
    now: Nanos,
}

impl<T> Planner<T> {
    pub fn new(policy: DevicePolicy) -> Self {
        Self {
            policy,
            gpus: Gpus::default(),
            links: Links::default(),
            costs: Costs::default(),
            resources: Resources::default(),
            kin: Kin::default(),
            order: Order::default(),
            waiting: Waiting::default(),
            turns: Default::default(),
            lanes: Lanes::default(),
            advanced: 0,
            barrier: None,
            evacuated: None,
            is_paused: false,
            now: 0,
        }
    }

    /// How fast a pull goes, by whatever way the driver does it.
    pub fn set_bandwidth(&mut self, from: Gpu, to: Gpu, per_second: Bytes) {
        self.links.set(from, to, per_second);
    }

    pub fn set_host_bandwidth(&mut self, gpu: Gpu, per_second: Bytes) {
        self.links.set_host(gpu, per_second);
    }

    /// An allocation, or a module's variables. It is current on every GPU that has joined and not
    /// yet left, of which there must be one.
    pub fn add_memory(&mut self, bytes: Bytes) -> Resource {
        let everywhere = self.gpus.staying() | self.gpus.leaving;
        assert!(!everywhere.is_empty(), "memory needs a GPU");
        let resource = self.add(Some(bytes), everywhere);
        if !self.gpus.leaving.is_empty() {
            self.evacuated = Some(self.evacuated.map_or(resource.0, |it| it.min(resource.0)));
        }
        resource
    }

    /// Something that only orders the tasks that use it, such as a pinned buffer.
    pub fn add_host(&mut self) -> Resource {
        self.add(None, GpuSet::default())
    }

    fn add(&mut self, bytes: Option<Bytes>, current: GpuSet) -> Resource {
        let resource = self.resources.add(bytes, current);
        self.kin.add(resource);
        self.order.add(resource);
        resource
    }

    /// No later task may name it. [`Step::Released`] follows when the earlier ones have ended.
    pub fn release(&mut self, resource: Resource) {
        self.order.submit(Job::Release, Some(merged(&[(resource, Access::Overwrite)])));
    }

    /// The outcome is as if tasks ran one by one, in the order of these calls.
    pub fn submit(&mut self, kind: Kind, reach: Reach<'_>, task: T) {
        let uses = match reach {
            Reach::Only(uses) => Some(merged(uses)).filter(|uses| uses.len() <= MOST_USES),
            Reach::Everything => None,
        };
        if let Some(uses) = &uses {
            self.kin.observe(kind, uses, &self.resources);
        }
        self.order.submit(Job::Run(kind, task), uses);
    }

    /// Meanwhile no task or release starts, so a GPU that is leaving stays whole until it has left.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Adds the steps that can start now. Call it after any other call, or after a batch of them.
    pub fn plan(&mut self, now: Duration, steps: &mut Vec<Step<T>>) {
        self.set_time(now);
        self.evacuate(steps);
        if self.is_paused {
            return;
        }
        self.retry_placed(steps);
        while self.place_due(steps) || self.start_barrier(steps) {}
    }

    /// The first `count` of the lane's unfinished steps have ended.
    pub fn finished(&mut self, lane: Lane, count: usize, now: Duration) {
        if count == 0 {
            return;
        }
        self.set_time(now);
        self.advanced |= lane.bit();
        let mut newly_known = Vec::new();
        self.lanes.finish(lane, count, self.now, |mark, doing, sample| match doing {
            Doing::Pull { resource, .. } => self.resources.end_use(resource, mark),
            Doing::Task { kind, uses } => {
                uses.iter().for_each(|&(resource, _)| self.resources.end_use(resource, mark));
                if let Kind::Kernel { identity } = kind
                    && self.costs.learn(identity, sample)
                {
                    newly_known.push(kind);
                }
            }
        });
        self.barrier.take_if(|barrier| self.lanes.has_ended(*barrier));
        if !newly_known.is_empty() && self.policy == DevicePolicy::Balanced {
            self.choose_again(|kind| newly_known.contains(&kind));
        }
    }

    /// Whether every task and release has ended, and no pull is under way.
    pub fn is_idle(&self) -> bool {
        self.order.tasks.len() == 0 && self.lanes.busy() == 0
    }

    fn set_time(&mut self, now: Duration) {
        self.now = self.now.max(now.as_nanos() as Nanos);
    }

    fn view(&self) -> View<'_> {
        let Self { gpus, resources, kin, lanes, links, waiting, now, .. } = self;
        View { gpus: *gpus, resources, kin, lanes, links, waiting, now: *now }
    }
}

fn merged(uses: &[Use]) -> Uses {
    let mut uses = Uses::from_slice(uses);
    uses.sort_unstable_by_key(|&(resource, _)| resource);
    uses.dedup_by(|later, kept| {
        if later.0 == kept.0 && later.1 != kept.1 {
            kept.1 = Access::Write;
        }
        later.0 == kept.0
    });
    uses.shrink_to_fit();
    uses
}
