//! Chooses who leaves a node so that a pod fits.

mod victims;

use std::cmp::Reverse;

use gpushare_units::{Bytes, GpuUuid, Isolation, Percent};

use crate::gpu::Positions;
use crate::{Demand, Gpu, Load, Mix, place, refusal};
use victims::{Candidate, Need};

/// A pod that may be evicted, and that is counted in what its GPUs have granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    pub gpus: Vec<GpuUuid>,
    pub memory: Bytes,
    pub compute: Percent,
    pub isolation: Isolation,
    pub priority: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    /// Where the pod fits once the victims have gone.
    pub gpus: Vec<GpuUuid>,
    /// Indexes of occupants, in order.
    pub victims: Vec<usize>,
    pub harm: Harm,
}

/// Lower is better, on any node: the highest victim's priority, then the number of victims, then
/// the next highest priorities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    highest: Option<i32>,
    victims: usize,
    next_highest: [i32; 7],
}

/// The victims whose going does the least [`Harm`], and of equals the youngest: `occupants` come
/// youngest first. There are none if the pod fits as it is, and never one that could stay.
pub fn preempt(demand: &Demand, gpus: &[Gpu], occupants: &[Occupant]) -> Option<Preemption> {
    let suitable =
        Positions::families(demand, gpus).flat_map(|it| refusal::suitable(it, demand, gpus));
    let plans = suitable.filter_map(|it| preempt_among(it, demand, gpus, occupants));
    plans.min_by_key(|plan| plan.harm)
}

fn preempt_among(
    suitable: Positions,
    demand: &Demand,
    gpus: &[Gpu],
    occupants: &[Occupant],
) -> Option<Preemption> {
    let mut node = Node::new(suitable, demand, gpus, occupants);
    if !node.has_room() {
        let pool = node.lowest_that_suffice()?;
        node.make_room(&pool)?;
        node.reprieve(&pool);
    }
    let victims: Vec<_> = (0..occupants.len()).filter(|&n| node.gone[n]).collect();
    let priorities = node.priorities(&victims);
    let harm = Harm {
        highest: priorities.first().copied(),
        victims: victims.len(),
        next_highest: std::array::from_fn(|n| priorities.get(n + 1).copied().unwrap_or(i32::MIN)),
    };
    Some(Preemption { gpus: place(demand, &node.gpus, &Mix::default()).ok()?.gpus, victims, harm })
}

/// A copy of a node, on which evictions are tried.
struct Node<'a> {
    demand: &'a Demand<'a>,
    occupants: &'a [Occupant],
    gpus: Vec<Gpu>,
    suitable: Positions,
    /// By occupant: the suitable GPUs that it is on.
    seats: Vec<Positions>,
    gone: Vec<bool>,
}

impl<'a> Node<'a> {
    fn new(
        suitable: Positions,
        demand: &'a Demand,
        gpus: &[Gpu],
        occupants: &'a [Occupant],
    ) -> Self {
        let seats = |pod: &Occupant| suitable.such_that(|at| pod.gpus.contains(&gpus[at].uuid));
        let seats = occupants.iter().map(seats).collect();
        let gone = vec![false; occupants.len()];
        Self { demand, occupants, gpus: gpus.to_vec(), suitable, seats, gone }
    }

    /// None if no amount of room would do.
    fn need(&self, gpu: &Gpu) -> Option<Need> {
        gpu.has_company_for(self.demand).then(|| Need::of(self.demand, gpu))
    }

    fn fitting(&self) -> Positions {
        self.suitable.such_that(|at| self.need(&self.gpus[at]).is_some_and(Need::is_met))
    }

    fn has_room(&self) -> bool {
        self.fitting().size() >= self.demand.gpus
    }

    fn set_gone(&mut self, occupants: &[usize], gone: bool) {
        for &n in occupants {
            let Occupant { memory, compute, isolation, .. } = self.occupants[n];
            self.gone[n] = gone;
            for at in self.seats[n] {
                let load = &mut self.gpus[at].granted;
                let change = if gone { Load::remove } else { Load::add };
                change(load, memory, compute, isolation);
            }
        }
    }

    /// Highest first.
    fn priorities(&self, occupants: &[usize]) -> Vec<i32> {
        let mut priorities: Vec<_> =
            occupants.iter().map(|&n| self.occupants[n].priority).collect();
        priorities.sort_unstable_by_key(|&priority| Reverse(priority));
        priorities
    }

    /// The occupants of the lowest priorities whose going would make room, most expendable first.
    fn lowest_that_suffice(&mut self) -> Option<Vec<usize>> {
        let occupants = self.occupants;
        let mut pool: Vec<_> = (0..occupants.len()).collect();
        pool.sort_by_key(|&n| occupants[n].priority);
        let mut taken = 0;
        pool.chunk_by(|&a, &b| occupants[a].priority == occupants[b].priority).find(|level| {
            self.set_gone(level, true);
            taken += level.len();
            self.has_room()
        })?;
        pool.truncate(taken);
        self.set_gone(&pool, false);
        Some(pool)
    }

    /// Pods of the other isolation are worth more together than one by one: their going can open
    /// the GPU to this pod, or free the broker's memory.
    fn victims_on(&self, position: usize, pool: &[usize]) -> Option<Vec<usize>> {
        let is_here = |&n: &usize| self.seats[n].has(position) && !self.gone[n];
        let present = Vec::from_iter(pool.iter().copied().filter(is_here));
        let (alike, others): (Vec<_>, Vec<_>) =
            present.iter().partition(|&&n| self.occupants[n].isolation == self.demand.isolation);
        let any = self.victims_among(position, &present, &[]);
        if others.is_empty() {
            return any;
        }
        let plans = any.into_iter().chain(self.victims_among(position, &alike, &others));
        plans.min_by_key(|victims| (victims.len(), self.priorities(victims), victims.clone()))
    }

    /// All who are `doomed`, and as few `candidates` as must go too; the least expendable first.
    fn victims_among(
        &self,
        position: usize,
        candidates: &[usize],
        doomed: &[usize],
    ) -> Option<Vec<usize>> {
        let mut gpu = self.gpus[position].clone();
        for pod in doomed.iter().map(|&n| &self.occupants[n]) {
            gpu.granted.remove(pod.memory, pod.compute, pod.isolation);
        }
        let candidates = candidates.iter().map(|&n| Candidate::new(n, &self.occupants[n]));
        let mut victims = victims::choose(self.need(&gpu)?, &Vec::from_iter(candidates))?;
        victims.extend(doomed);
        victims.sort_unstable_by_key(|&n| Reverse((self.occupants[n].priority, n)));
        Some(victims)
    }

    /// Clears one GPU after another, each time with the fewest victims for each GPU gained: a pod
    /// on several GPUs may clear them all.
    fn make_room(&mut self, pool: &[usize]) -> Option<()> {
        let mut plans: Vec<Option<Vec<usize>>> = vec![None; self.gpus.len()];
        let mut changed = self.suitable;
        for _ in 0..self.demand.gpus {
            if self.has_room() {
                break;
            }
            let fitting = self.fitting();
            for at in changed {
                plans[at] = if fitting.has(at) { None } else { self.victims_on(at, pool) };
            }
            let weigh = |victims: &&Vec<usize>| {
                self.set_gone(victims, true);
                let gained = self.fitting().size().min(self.demand.gpus) - fitting.size();
                self.set_gone(victims, false);
                let each = victims.len() * Positions::MOST.pow(2) / gained.max(1);
                (each, self.priorities(victims), victims.to_vec())
            };
            let victims = plans.iter().flatten().min_by_key(weigh)?;
            self.set_gone(victims, true);
            changed =
                victims.iter().flat_map(|&n| self.seats[n]).fold(Positions(0), Positions::with);
        }
        Some(())
    }

    /// A later victim on several GPUs can make an earlier one needless.
    fn reprieve(&mut self, pool: &[usize]) {
        for &n in pool.iter().rev() {
            if self.gone[n] {
                self.set_gone(&[n], false);
                if !self.has_room() {
                    self.set_gone(&[n], true);
                }
            }
        }
    }
}
