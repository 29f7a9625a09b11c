//! A discrete-event run of the real planner, behind a modelled hub and its workers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use gpushare_graph::{Access, Kind, Lane, Planner, Reach, Resource, Step, Tenure, Use};
use gpushare_units::{Bytes, DevicePolicy};

use super::machine::{Job, Nanos, Node, Port};
use super::program::Program;

/// The hub takes this long over each call, and plans before it has seen the next.
const PER_CALL: Nanos = 2_000;
/// From the hub, through a worker and its driver, to the device.
const TO_DEVICE: Nanos = 6_000;
/// From a step's end until the hub knows.
const TO_HUB: Nanos = 10_000;

/// A planner that has a program's buffers. Its tasks are the calls' numbers.
pub struct Loaded {
    pub planner: Planner<usize>,
    /// Of each call, with the pinned memory that a copy has to itself.
    pub uses: Vec<Vec<Use>>,
}

pub fn load(program: &Program, node: Node, policy: DevicePolicy) -> Loaded {
    let mut planner = Planner::new(policy);
    for to in 0..node.gpus {
        planner.join(to, Tenure::Owned);
        planner.set_host_bandwidth(to, Bytes(node.topology.host_bandwidth()));
        for from in (0..node.gpus).filter(|&from| from != to) {
            planner.set_bandwidth(from, to, Bytes(node.bandwidth(from, to)));
        }
    }
    let buffers: Vec<Resource> =
        program.sizes.iter().map(|&size| planner.add_memory(Bytes(size))).collect();
    let uses = program.calls.iter().map(|call| {
        let pinned = match call.kind {
            Kind::FromHost(_) => Some((planner.add_host(), Access::Read)),
            Kind::ToHost(_) => Some((planner.add_host(), Access::Write)),
            _ => None,
        };
        call.uses.iter().map(|&(buffer, access)| (buffers[buffer], access)).chain(pinned).collect()
    });
    Loaded { uses: uses.collect(), planner }
}

enum Event {
    Called(usize),
    Arrived(Lane, Job),
    Ended(Lane),
    /// Its lane goes on.
    Passed(Lane),
    Heard(Lane),
}

pub struct Run<'a> {
    program: &'a Program,
    node: Node,
    loaded: Loaded,
    /// By time, and then in the order of their making.
    events: BTreeMap<(Nanos, u64), Event>,
    made: u64,
    now: Nanos,
    lanes: BTreeMap<Lane, VecDeque<Job>>,
    /// Lanes whose first job waits for a port, oldest first.
    waiting: Vec<Lane>,
    taken: Vec<Port>,
}

impl<'a> Run<'a> {
    pub fn new(program: &'a Program, node: Node, policy: DevicePolicy) -> Self {
        let (events, lanes, waiting, taken) = Default::default();
        let loaded = load(program, node, policy);
        Self { program, node, loaded, events, made: 0, now: 0, lanes, waiting, taken }
    }

    /// Makes every call, and synchronises.
    pub fn round(&mut self) -> Nanos {
        let began = self.now;
        for call in 0..self.program.calls.len() {
            self.after(PER_CALL * (call as u64 + 1), Event::Called(call));
        }
        while let Some(((now, _), event)) = self.events.pop_first() {
            self.now = now;
            match event {
                Event::Called(call) => {
                    let reach = Reach::Only(&self.loaded.uses[call]);
                    self.loaded.planner.submit(self.program.calls[call].kind, reach, call);
                    self.plan();
                }
                Event::Arrived(lane, job) => {
                    let jobs = self.lanes.entry(lane).or_default();
                    self.waiting.extend(jobs.is_empty().then_some(lane));
                    jobs.push_back(job);
                    self.begin_jobs();
                }
                Event::Ended(lane) => {
                    let job = self.lanes[&lane][0];
                    self.taken.retain(|port| !job.ports.contains(port));
                    // A pull by way of the host is two workers' copies, with the hub between them.
                    let is_relayed = matches!(job.ports, [Port::ToHost(_), Port::FromHost(_)]);
                    self.after(
                        if is_relayed { TO_HUB + TO_DEVICE } else { 0 },
                        Event::Passed(lane),
                    );
                    self.begin_jobs();
                }
                Event::Passed(lane) => {
                    let jobs = self.lanes.entry(lane).or_default();
                    jobs.pop_front();
                    self.waiting.extend(jobs.front().map(|_| lane));
                    self.after(TO_HUB, Event::Heard(lane));
                    self.begin_jobs();
                }
                Event::Heard(lane) => {
                    self.loaded.planner.finished(lane, 1, Duration::from_nanos(now));
                    self.plan();
                }
            }
        }
        assert!(self.loaded.planner.is_idle());
        self.now - began
    }

    fn after(&mut self, delay: Nanos, event: Event) {
        self.made += 1;
        self.events.insert((self.now + delay, self.made), event);
    }

    fn plan(&mut self) {
        let mut steps = Vec::new();
        self.loaded.planner.plan(Duration::from_nanos(self.now), &mut steps);
        for step in steps {
            let (lane, job) = match step {
                Step::Run { lane, task } => {
                    let (call, gpu) = (&self.program.calls[task], lane.gpu());
                    match call.kind {
                        Kind::FromHost(bytes) => (lane, self.node.upload(gpu, bytes.0)),
                        Kind::ToHost(bytes) => (lane, self.node.download(gpu, bytes.0)),
                        _ => (lane, Job::compute(gpu, call.cost)),
                    }
                }
                Step::Pull { lane, resource, from } => {
                    let bytes = self.program.sizes[resource.index()];
                    (lane, self.node.between(from, lane.gpu(), bytes))
                }
                Step::Released(_) | Step::Left(_) => unreachable!("nothing is released or left"),
            };
            self.after(TO_DEVICE, Event::Arrived(lane, job));
        }
    }

    fn begin_jobs(&mut self) {
        for lane in std::mem::take(&mut self.waiting) {
            let job = self.lanes[&lane][0];
            if job.ports.iter().any(|port| self.taken.contains(port)) {
                self.waiting.push(lane);
            } else {
                self.taken.extend(job.ports);
                self.after(job.takes, Event::Ended(lane));
            }
        }
    }
}
