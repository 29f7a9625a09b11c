//! GPUs that hold a value for each resource, and check that every step sees what it would if tasks
//! ran one by one. What a step writes is torn from its beginning to its end.

use std::collections::{BTreeMap, VecDeque};

use gpushare_graph::{Access, Gpu, Lane, MOST_GPUS, Resource, Step, Use};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Value {
    Junk,
    Fresh,
    Torn(Lane),
    /// By the number of the task that wrote it.
    From(usize),
}

struct Stored {
    is_host: bool,
    /// The host's is the first.
    copies: [Value; MOST_GPUS],
    /// After all that has been submitted.
    serial: Value,
    is_released: bool,
    /// Tasks that reach it, and have not ended.
    users: usize,
}

impl Stored {
    fn on(&mut self, gpu: Gpu) -> &mut Value {
        &mut self.copies[if self.is_host { 0 } else { gpu }]
    }
}

pub struct Task {
    pub identity: Option<u64>,
    number: usize,
    uses: Vec<(Resource, Access, Value)>,
}

#[derive(Default)]
struct Queue {
    steps: VecDeque<Step<Task>>,
    has_begun: bool,
    carried: Option<Value>,
}

#[derive(Default)]
pub struct Model {
    stored: BTreeMap<Resource, Stored>,
    queues: BTreeMap<Lane, Queue>,
    submitted: usize,
    ended: usize,
}

impl Model {
    pub fn add(&mut self, resource: Resource, is_host: bool, has: impl Fn(Gpu) -> bool) {
        let fresh = |gpu| if is_host || has(gpu) { Value::Fresh } else { Value::Junk };
        let copies = std::array::from_fn(fresh);
        let stored = Stored { is_host, copies, serial: Value::Fresh, is_released: false, users: 0 };
        assert!(self.stored.insert(resource, stored).is_none(), "{resource:?} is in use");
    }

    pub fn release(&mut self, resource: Resource) {
        self.stored.get_mut(&resource).unwrap().is_released = true;
    }

    pub fn live(&self) -> Vec<Resource> {
        self.stored.iter().filter(|(_, it)| !it.is_released).map(|(&it, _)| it).collect()
    }

    /// `uses` names each resource once.
    pub fn task(&mut self, identity: Option<u64>, uses: &[Use]) -> Task {
        self.submitted += 1;
        let expect = |&(resource, access): &Use| {
            let stored = self.stored.get_mut(&resource).unwrap();
            let before = stored.serial;
            stored.users += 1;
            if access != Access::Read {
                stored.serial = Value::From(self.submitted);
            }
            (resource, access, before)
        };
        Task { identity, uses: uses.iter().map(expect).collect(), number: self.submitted }
    }

    pub fn take(&mut self, step: Step<Task>) {
        let mut pulls = self.queues.values().flat_map(|it| &it.steps).filter_map(|it| match *it {
            Step::Pull { lane, resource, from } => Some((resource, [from, lane.gpu()])),
            _ => None,
        });
        match step {
            Step::Run { lane, .. } | Step::Pull { lane, .. } => {
                self.queues.entry(lane).or_default().steps.push_back(step)
            }
            Step::Released(resource) => {
                assert!(pulls.all(|(pulled, _)| pulled != resource), "released in a pull");
                let stored = self.stored.remove(&resource).unwrap();
                assert!(stored.is_released && stored.users == 0, "released while in use");
            }
            Step::Left(gpu) => {
                assert!(pulls.all(|(_, ends)| !ends.contains(&gpu)), "left in a pull");
                assert!(self.busy().iter().all(|lane| lane.gpu() != gpu), "left while busy");
                self.wipe(gpu);
            }
        }
    }

    pub fn wipe(&mut self, gpu: Gpu) {
        self.queues.retain(|lane, _| lane.gpu() != gpu);
        self.stored.values_mut().filter(|it| !it.is_host).for_each(|it| *it.on(gpu) = Value::Junk);
    }

    pub fn busy(&self) -> Vec<Lane> {
        self.queues.iter().filter(|(_, it)| !it.steps.is_empty()).map(|(&lane, _)| lane).collect()
    }

    /// Begins the lane's first step, or ends it and gives it back.
    pub fn advance(&mut self, lane: Lane) -> Option<Step<Task>> {
        let queue = self.queues.get_mut(&lane).unwrap();
        let is_end = queue.has_begun;
        queue.has_begun = !is_end;
        let write = |copy: &mut Value, value| {
            match is_end {
                true => assert_eq!(*copy, Value::Torn(lane), "written meanwhile"),
                false => assert!(!matches!(copy, Value::Torn(_)), "being written"),
            }
            *copy = if is_end { value } else { Value::Torn(lane) };
        };
        match &queue.steps[0] {
            Step::Run { task, .. } => {
                for &(resource, access, expected) in &task.uses {
                    let stored = self.stored.get_mut(&resource).unwrap();
                    stored.users -= usize::from(is_end);
                    let copy = stored.on(lane.gpu());
                    if access == Access::Read || (access == Access::Write && !is_end) {
                        assert_eq!(*copy, expected, "{resource:?} for task {}", task.number);
                    }
                    if access != Access::Read {
                        write(copy, Value::From(task.number));
                    }
                }
                self.ended += usize::from(is_end);
            }
            &Step::Pull { resource, from, .. } => {
                let stored = self.stored.get_mut(&resource).unwrap();
                let value = *stored.on(from);
                assert!(!stored.is_host && matches!(value, Value::Fresh | Value::From(_)));
                assert!(queue.carried.replace(value) == Some(value) || !is_end, "source changed");
                write(stored.on(lane.gpu()), value);
            }
            _ => unreachable!(),
        }
        queue.steps.pop_front_if(|_| is_end)
    }

    pub fn assert_all_done(&self) {
        assert_eq!(self.ended, self.submitted, "tasks are stuck");
        assert!(self.stored.values().all(|it| !it.is_released), "a release is stuck");
    }
}
