//! GPUs come and go.

use super::Planner;
use crate::gpus::GpuSet;
use crate::lanes::{Doing, Engine, lanes_of};
use crate::waiting::Awaited;
use crate::{Gpu, Step, Tenure};

impl<T> Planner<T> {
    /// Nothing is current on a GPU that is new. For one that is here it sets the tenure, and calls
    /// off a leave. Most work waits until there is one that is owned.
    pub fn join(&mut self, gpu: Gpu, tenure: Tenure) {
        self.gpus.owned.set(gpu, tenure == Tenure::Owned);
        self.gpus.borrowed.set(gpu, tenure == Tenure::Borrowed);
        self.gpus.leaving.set(gpu, false);
        self.choose_again(|_| true);
    }

    /// It gets no more work, and what is current only there is moved to an owned GPU, once there is
    /// one. [`Step::Left`] follows.
    pub fn leave(&mut self, gpu: Gpu) {
        if self.gpus.staying().has(gpu) {
            self.gpus.owned.set(gpu, false);
            self.gpus.borrowed.set(gpu, false);
            self.gpus.leaving.set(gpu, true);
            self.evacuated = Some(0);
            self.choose_again(|_| true);
        }
    }

    /// Drops a GPU that has failed, with the pulls to it, if the program loses nothing by that.
    /// Otherwise it changes nothing, and says false.
    #[must_use]
    pub fn lose(&mut self, gpu: Gpu) -> bool {
        let has_tasks =
            |&engine: &Engine| engine != Engine::Pull && self.lanes.steps(gpu, engine) > 0;
        let is_only_there = |resource| self.resources[resource].current() == GpuSet::only(gpu);
        if Engine::ALL.iter().any(has_tasks)
            || self.lanes.outgoing(gpu) > 0
            || self.resources.memory_from(0).any(is_only_there)
        {
            return false;
        }
        for lane in Engine::Pull.lanes(gpu) {
            let count @ 1.. = self.lanes.len(lane) else { continue };
            self.advanced |= lane.bit();
            self.lanes.finish(lane, count, self.now, |mark, doing, _| {
                if let Doing::Pull { resource, .. } = doing {
                    self.resources.end_use(resource, mark);
                }
            });
        }
        self.leave(gpu);
        self.forget(gpu);
        true
    }

    /// While a borrowed GPU is wanted no step starts there, though others still pull from it what
    /// is nowhere else.
    pub fn set_wanted(&mut self, gpu: Gpu, is_wanted: bool) {
        let open = self.gpus.open();
        self.gpus.wanted.set(gpu, is_wanted);
        if self.gpus.open() != open {
            self.choose_again(|_| true);
        }
    }

    fn forget(&mut self, gpu: Gpu) {
        self.gpus.leaving.set(gpu, false);
        self.gpus.wanted.set(gpu, false);
        self.resources.forget(gpu);
    }

    /// No task starts on a GPU that is leaving, so one pass over the resources is enough.
    pub(super) fn evacuate(&mut self, steps: &mut Vec<Step<T>>) {
        if self.gpus.leaving.is_empty() {
            return;
        }
        while let Some(first) = self.evacuated {
            let is_stranded =
                |&it: &_| (self.resources[it].current() & self.gpus.staying()).is_empty();
            let stranded = self.resources.memory_from(first).find(is_stranded);
            self.evacuated = stranded.map(|resource| resource.0);
            let Some(resource) = stranded else { break };
            let view = self.view();
            let arrival = |&to: &Gpu| {
                view.backlog(to, Engine::Pull) + view.source(resource, to).map_or(0, |it| it.takes)
            };
            let Some(to) = self.gpus.owned.iter().min_by_key(arrival) else { return };
            if !self.pull(resource, to, &mut Awaited::default(), steps) {
                return;
            }
        }
        for gpu in self.gpus.leaving.iter() {
            if self.lanes.busy() & lanes_of(gpu) == 0 && self.lanes.outgoing(gpu) == 0 {
                self.forget(gpu);
                steps.push(Step::Left(gpu));
            }
        }
    }
}
