//! A planner whose tasks are names, and whose steps end when a test says.

use std::time::Duration;

use gpushare_graph::{Access, Gpu, Kind, Lane, Planner, Reach, Resource, Step, Tenure, Use};
use gpushare_units::{Bytes, DevicePolicy};

pub type Name = &'static str;

pub struct Rig {
    pub planner: Planner<Name>,
    /// Runs and pulls that have not ended, oldest first.
    pub started: Vec<Step<Name>>,
    /// The other steps.
    pub notices: Vec<Step<Name>>,
    pub now: Duration,
}

pub const SIZE: Bytes = Bytes::mib(16);

pub fn lane_of(step: &Step<Name>) -> Option<Lane> {
    match *step {
        Step::Run { lane, .. } | Step::Pull { lane, .. } => Some(lane),
        _ => None,
    }
}

impl Rig {
    pub fn new(policy: DevicePolicy, gpus: usize) -> Self {
        let mut planner = Planner::new(policy);
        (0..gpus).for_each(|gpu| planner.join(gpu, Tenure::Owned));
        Self { planner, started: Vec::new(), notices: Vec::new(), now: Duration::ZERO }
    }

    pub fn memory<const N: usize>(&mut self) -> [Resource; N] {
        std::array::from_fn(|_| self.planner.add_memory(SIZE))
    }

    /// Memory that is current only on that GPU, of the first `gpus`, with nothing under way.
    pub fn memory_on(&mut self, gpu: Gpu, gpus: usize, bytes: Bytes) -> Resource {
        let others = (0..gpus).filter(|&other| other != gpu);
        others.clone().for_each(|other| self.planner.join(other, Tenure::Borrowed));
        let resource = self.planner.add_memory(bytes);
        self.submit("fill", Kind::OnDevice(bytes), &[(resource, Access::Overwrite)]);
        self.end("fill");
        others.for_each(|other| self.planner.join(other, Tenure::Owned));
        resource
    }

    pub fn plan(&mut self) {
        self.planner.plan(self.now, &mut self.started);
        self.notices.extend(self.started.extract_if(.., |step| lane_of(step).is_none()));
    }

    pub fn submit(&mut self, name: Name, kind: Kind, uses: &[Use]) {
        self.planner.submit(kind, Reach::Only(uses), name);
        self.plan();
    }

    /// Its name is its identity.
    pub fn launch(&mut self, name: Name, uses: &[Use]) {
        let identity = name.bytes().fold(0u64, |sum, byte| sum.wrapping_mul(257) ^ u64::from(byte));
        self.submit(name, Kind::Kernel { identity }, uses);
    }

    pub fn barrier(&mut self, name: Name) {
        self.planner.submit(Kind::Kernel { identity: 0 }, Reach::Everything, name);
        self.plan();
    }

    pub fn lanes(&self, name: Name) -> Vec<Lane> {
        let is_named = |step: &&Step<Name>| matches!(step, Step::Run { task, .. } if *task == name);
        self.started.iter().filter(is_named).filter_map(lane_of).collect()
    }

    pub fn lane(&self, name: Name) -> Option<Lane> {
        self.lanes(name).first().copied()
    }

    pub fn gpu(&self, name: Name) -> Option<Gpu> {
        self.lane(name).map(Lane::gpu)
    }

    /// What, from where, and to where.
    pub fn pulls(&self) -> Vec<(Resource, Gpu, Gpu)> {
        let pull = |step: &Step<Name>| match *step {
            Step::Pull { lane, resource, from } => Some((resource, from, lane.gpu())),
            _ => None,
        };
        self.started.iter().filter_map(pull).collect()
    }

    pub fn end_first(&mut self, lane: Lane) {
        let at = self.started.iter().position(|step| lane_of(step) == Some(lane));
        self.started.remove(at.unwrap());
        self.planner.finished(lane, 1, self.now);
        self.plan();
    }

    pub fn end(&mut self, name: Name) {
        self.end_first(self.lane(name).unwrap());
    }

    pub fn end_pulls(&mut self) {
        while let Some(pull) = self.started.iter().find(|it| matches!(it, Step::Pull { .. })) {
            self.end_first(lane_of(pull).unwrap());
        }
    }

    /// Gives the steps as they end, oldest first.
    pub fn drain(&mut self) -> Vec<Step<Name>> {
        let mut ended = Vec::new();
        while let Some(step) = self.started.first().cloned() {
            self.end_first(lane_of(&step).unwrap());
            ended.push(step);
        }
        assert!(self.planner.is_idle());
        ended
    }

    /// Runs a kernel once, alone.
    pub fn teach(&mut self, name: Name, milliseconds: u64) {
        self.launch(name, &[]);
        self.now += Duration::from_millis(milliseconds);
        self.end(name);
    }
}
