//! Steps go into lanes, when no hazard forbids it.

use gpushare_units::Bytes;
use smallvec::SmallVec;

use super::Planner;
use crate::costs::{Cost, SHORT};
use crate::lanes::{Doing, Engine, Estimate};
use crate::order::Job;
use crate::waiting::Awaited;
use crate::{Access, Gpu, Kind, LANES, Lane, Nanos, Resource, Step, Use};

/// On a borrowed GPU. The rest of the 100 ms in which it is given back is for hearing that it is
/// wanted, and for estimates that are low.
const MOST_LENT: Nanos = 2 * SHORT;

const MOST_HEIRS: usize = 32;
/// A pull of it is mostly latency.
const SMALL: Bytes = Bytes(256 << 10);

// Each `bool` here says whether the thing has started.
impl<T> Planner<T> {
    pub(super) fn start_task(
        &mut self,
        slot: u32,
        kind: Kind,
        gpu: Gpu,
        awaited: &mut Awaited,
        steps: &mut Vec<Step<T>>,
    ) -> bool {
        let mut has_inputs = true;
        for index in 0..self.order.tasks[slot].uses.len() {
            let (resource, access) = self.order.tasks[slot].uses[index];
            if self.resources[resource].lack(gpu, access).is_some() {
                has_inputs &= self.pull(resource, gpu, awaited, steps);
            }
        }
        if !has_inputs {
            self.prefetch_for_heirs(slot, gpu, awaited, steps);
            return false;
        }
        let (uses, engine) = (&self.order.tasks[slot].uses, Engine::of(kind));
        let hazards = || {
            let on_copies = uses.iter().flat_map(|it| self.resources[it.0].hazards(gpu, it.1));
            on_copies.chain(self.barrier)
        };
        let lanes = hazards().fold(0, |lanes, mark| lanes | mark.lane.bit());
        // Kernels on trial keep to one lane, so that each is timed without the others.
        let trial = self.trial(kind);
        let mut own = engine.lanes(gpu).take(if trial.is_some() { 1 } else { LANES });
        // It goes straight behind what it follows, unless other work has got there first.
        let chain = own.clone().find(|lane| lane.bit() == lanes);
        let chain = chain.filter(|_| hazards().any(|mark| self.lanes.is_near_last(mark)));
        let lane = match chain {
            Some(lane) if self.lanes.has_room(lane) => Some(lane),
            Some(lane) => return !awaited.add([self.lanes.first(lane)]),
            None if lanes != 0 => {
                awaited.add(hazards());
                self.prefetch_for_heirs(slot, gpu, awaited, steps);
                return false;
            }
            None if trial.is_some() => own.find(|&lane| self.lanes.has_room(lane)),
            None => self.lanes.vacant(gpu, engine),
        };
        let estimate = self.estimate(kind, uses, gpu);
        let Some(lane) = lane.filter(|_| self.may_add(gpu, estimate)) else {
            awaited.room = Some(engine);
            return false;
        };
        self.run(slot, lane, estimate, steps);
        trial.into_iter().for_each(|identity| self.costs.count_trial(identity));
        true
    }

    /// The identity of a kernel that a borrowed GPU could take, if it were known to be short.
    fn trial(&self, kind: Kind) -> Option<u64> {
        let Kind::Kernel { identity } = kind else { return None };
        let could_borrow = !(self.gpus.borrowed - self.gpus.wanted).is_empty();
        (could_borrow && self.costs.of(identity).is_some_and(Cost::is_worth_a_trial))
            .then_some(identity)
    }

    /// Tasks that gather into one resource get their turns one by one, and would each wait for a pull.
    /// They are likely to run where the first does, and a small pull is little to lose.
    fn prefetch_for_heirs(
        &mut self,
        slot: u32,
        gpu: Gpu,
        awaited: &mut Awaited,
        steps: &mut Vec<Step<T>>,
    ) {
        let mut wanted = SmallVec::<[Resource; MOST_HEIRS]>::new();
        let written = self.order.tasks[slot].uses.iter().filter(|it| it.1 != Access::Read);
        let heirs = written.flat_map(|it| self.order.heirs(it.0)).take(MOST_HEIRS);
        let read =
            heirs.flat_map(|heir| &self.order.tasks[heir].uses).filter(|it| it.1 == Access::Read);
        let is_small =
            |it: &&Use| self.resources[it.0].lack(gpu, it.1).is_some_and(|it| it <= SMALL);
        wanted.extend(read.filter(is_small).map(|it| it.0));
        for resource in wanted {
            if !self.resources[resource].current().has(gpu) {
                self.pull(resource, gpu, awaited, steps);
            }
        }
    }

    pub(super) fn pull(
        &mut self,
        resource: Resource,
        to: Gpu,
        awaited: &mut Awaited,
        steps: &mut Vec<Step<T>>,
    ) -> bool {
        let copies = &self.resources[resource];
        if copies.current().len() == 1 && awaited.add(copies.writers()) {
            return false;
        }
        let Some(lane) = self.lanes.vacant(to, Engine::Pull) else {
            awaited.room = Some(Engine::Pull);
            return false;
        };
        let source = self.view().source(resource, to).expect("memory is current somewhere");
        let from = source.gpu;
        let hazards = copies.hazards(from, Access::Read).chain(copies.hazards(to, Access::Write));
        if awaited.add(hazards.chain(self.barrier)) {
            return false;
        }
        let estimate = Estimate { cost: source.takes, bound: source.takes, is_guess: false };
        if !self.may_add(to, estimate) {
            awaited.room = Some(Engine::Pull);
            return false;
        }
        self.resources.start_pull(resource, from, self.lanes.next(lane));
        self.lanes.start(lane, Doing::Pull { resource, from }, estimate, self.now);
        steps.push(Step::Pull { lane, resource, from });
        true
    }

    pub(super) fn start_release(
        &mut self,
        slot: u32,
        awaited: &mut Awaited,
        steps: &mut Vec<Step<T>>,
    ) -> bool {
        let (resource, _) = self.order.tasks[slot].uses[0];
        // A step that others stand for has ended by the time that they have.
        if awaited.add(self.resources[resource].users().chain(self.barrier)) {
            return false;
        }
        self.order.start(slot);
        self.resources.remove(resource);
        steps.push(Step::Released(resource));
        true
    }

    /// Barriers keep to one GPU, so that only the first has to fetch everything.
    pub(super) fn start_barrier(&mut self, steps: &mut Vec<Step<T>>) -> bool {
        let Some(slot) = self.order.due_barrier() else { return false };
        let Some(home) = self.resources.settle(self.gpus.owned) else { return false };
        while let Some(resource) = self.resources.last_scattered() {
            if !self.resources[resource].current().has(home)
                && !self.pull(resource, home, &mut Awaited::default(), steps)
            {
                return false;
            }
            self.resources.gather(resource, home);
        }
        let is_alone = |lane: &Lane| self.lanes.busy() & !lane.bit() == 0;
        let lane = Engine::Compute.lanes(home).find(is_alone);
        let Some(lane) = lane.filter(|&lane| self.lanes.has_room(lane)) else { return false };
        let kind = self.order.tasks[slot].kind().expect("a release is no barrier");
        self.barrier = Some(self.lanes.next(lane));
        self.run(slot, lane, self.estimate(kind, &[], home), steps);
        true
    }

    fn may_add(&self, gpu: Gpu, estimate: Estimate) -> bool {
        let lent = self.lanes.bound(gpu);
        !self.gpus.borrowed.has(gpu) || lent == 0 || lent + estimate.bound <= MOST_LENT
    }

    fn run(&mut self, slot: u32, lane: Lane, estimate: Estimate, steps: &mut Vec<Step<T>>) {
        let started = self.order.start(slot);
        let Job::Run(kind, task) = started.job else { unreachable!("a release has no lane") };
        for &(resource, access) in &started.uses {
            self.resources.start_use(resource, access, self.lanes.next(lane));
        }
        self.lanes.start(lane, Doing::Task { kind, uses: started.uses }, estimate, self.now);
        steps.push(Step::Run { lane, task });
    }
}
