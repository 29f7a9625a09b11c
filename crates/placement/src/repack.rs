//! Chooses which sandboxes move within a node so that a pod fits.
//!
//! For each group of GPUs that the pod might get, it searches the sets of sandboxes whose going
//! would do, by branch and bound, and then for seats for them on the other GPUs. No sandbox moves
//! twice or to a GPU that another leaves, so the moves can be made in any order, or all at once.

use std::cmp::Reverse;

use gpushare_units::{Bytes, GpuUuid, Isolation, Percent};

use crate::gpu::Positions;
use crate::{Demand, Gpu, Load, Mix, Movable, place, refusal};

/// Every group of a node of 8 GPUs.
const MOST_GROUPS: usize = 70;
/// Shared out among the groups. When a group's are spent, the best plan so far stands.
const MOST_STEPS: usize = 20_000;
/// For one set of sandboxes, so that one which cannot be seated leaves steps for the next.
const MOST_STEPS_TO_SEAT: usize = 200;
const MOST_MOVES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repacking {
    /// Where the pod fits once the moves are made.
    pub gpus: Vec<GpuUuid>,
    pub moves: Vec<Shift>,
    /// The sum of the moved sandboxes' memory. Lower is better, on any node.
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shift {
    /// Its index.
    pub sandbox: usize,
    pub from: GpuUuid,
    pub to: GpuUuid,
}

/// A quick test, without which [`repack`] finds no plan with a move in it.
pub fn has_room_in_all(demand: &Demand, gpus: &[Gpu]) -> bool {
    let open = || gpus.iter().filter(|gpu| gpu.usable && !gpu.cordoned);
    let memory = open().map(|gpu| u128::from(gpu.allocatable.saturating_sub(gpu.granted.memory).0));
    let percent = open().map(|gpu| gpu.free_percent() as usize);
    open().count() > demand.gpus
        && open().any(|gpu| gpu.granted.sandboxes > 0)
        && memory.sum::<u128>() >= u128::from(demand.memory.0) * demand.gpus as u128
        && percent.sum::<usize>() >= usize::from(demand.compute.get()) * demand.gpus
}

/// The moves of the fewest bytes, and of those the fewest, after which the pod fits. There are none
/// if it fits as it is. On a crowded node the search is cut short, and may miss the best plan or all.
pub fn repack(demand: &Demand, gpus: &[Gpu], sandboxes: &[Movable]) -> Option<Repacking> {
    if let Ok(placement) = place(demand, gpus, &Mix::default()) {
        return Some(Repacking { gpus: placement.gpus, moves: Vec::new(), bytes: Bytes::ZERO });
    }
    let mut search = Search::new(demand, gpus, sandboxes);
    let suitable =
        Positions::families(demand, gpus).flat_map(|it| refusal::suitable(it, demand, gpus));
    let groups = Vec::from_iter(suitable.flat_map(|suitable| search.groups(suitable)));
    for &group in &groups {
        (search.group, search.steps) = (group, MOST_STEPS / groups.len());
        search.clear(None, Bytes::ZERO);
    }
    search.best
}

/// A copy of a node, on which moves are tried.
struct Search<'a> {
    demand: &'a Demand<'a>,
    sandboxes: &'a [Movable<'a>],
    gpus: Vec<Gpu>,
    /// By GPU: the sandboxes on it that some other GPU could take, the largest first.
    residents: Vec<Vec<usize>>,
    /// The GPUs that are being cleared for the pod.
    group: Positions,
    /// Each sandbox that has been taken off, and from where.
    leaving: Vec<(usize, usize)>,
    steps: usize,
    best: Option<Repacking>,
}

impl<'a> Search<'a> {
    fn new(demand: &'a Demand, gpus: &[Gpu], sandboxes: &'a [Movable]) -> Self {
        let residents = |gpu: &Gpu| {
            let can_go = |it: &Movable| gpus.iter().any(|to| can_take(to, it, gpu, gpus));
            let is_here =
                |&n: &usize| sandboxes[n].gpus.contains(&gpu.uuid) && can_go(&sandboxes[n]);
            let mut here = Vec::from_iter((0..sandboxes.len()).filter(is_here));
            here.sort_by_key(|&n| Reverse((sandboxes[n].memory, sandboxes[n].compute)));
            here
        };
        let residents = gpus.iter().map(residents).collect();
        let (group, leaving) = Default::default();
        Self {
            demand,
            sandboxes,
            gpus: gpus.to_vec(),
            residents,
            group,
            leaving,
            steps: 0,
            best: None,
        }
    }

    /// Those that lack the least memory come first.
    fn groups(&self, suitable: Positions) -> Vec<Positions> {
        let mut hopeful = Vec::from_iter(suitable.filter(|&at| self.could_be_cleared(at, 0)));
        hopeful.sort_by_key(|&at| self.lack(at));
        let mut groups = Vec::new();
        combine(Positions::default(), self.demand.gpus, &hopeful, &mut groups);
        groups
    }

    /// The fewest bytes that must yet leave. The broker's may go with the last sandbox.
    fn lack(&self, at: usize) -> Bytes {
        let gpu = &self.gpus[at];
        gpu.granted.memory.saturating_add(self.demand.memory).saturating_sub(gpu.allocatable)
    }

    /// Whether the pod would fit if the residents from the `first` on went too.
    fn could_be_cleared(&self, at: usize, first: usize) -> bool {
        let mut gpu = self.gpus[at].clone();
        for sandbox in self.residents[at][first..].iter().map(|&n| &self.sandboxes[n]) {
            gpu.granted.remove(sandbox.memory, sandbox.compute, Isolation::Sandbox);
        }
        gpu.has_room_for(self.demand)
    }

    fn change(&mut self, how: fn(&mut Load, Bytes, Percent, Isolation), n: usize, at: usize) {
        let Movable { memory, compute, .. } = self.sandboxes[n];
        how(&mut self.gpus[at].granted, memory, compute, Isolation::Sandbox);
    }

    /// Takes sandboxes off the group's first GPU that is too full. `last` is the GPU and the rank of
    /// the one that was taken last, and `bytes` have been taken so far.
    fn clear(&mut self, last: Option<(usize, usize)>, bytes: Bytes) {
        let full = self.group.such_that(|at| !self.gpus[at].has_room_for(self.demand));
        let least = full.map(|at| self.lack(at)).fold(bytes, Bytes::saturating_add);
        let least = (least, self.leaving.len() + full.size());
        let is_beaten = self.best.as_ref().is_some_and(|it| (it.bytes, it.moves.len()) <= least);
        if is_beaten || least.1 > MOST_MOVES {
            return;
        }
        let Some(at) = full.into_iter().next() else { return self.finish(bytes) };
        let first = last.filter(|&(gpu, _)| gpu == at).map_or(0, |(_, rank)| rank + 1);
        let mut tried: Option<&Movable> = None;
        for rank in first..self.residents[at].len() {
            let n = self.residents[at][rank];
            let sandbox = &self.sandboxes[n];
            // Of sandboxes that are alike, it is all one which goes.
            if self.leaving.iter().any(|&(other, _)| other == n)
                || tried.replace(sandbox) == Some(sandbox)
            {
                continue;
            }
            if self.steps == 0 || !self.could_be_cleared(at, rank) {
                return;
            }
            self.steps -= 1;
            self.change(Load::remove, n, at);
            self.leaving.push((n, at));
            self.clear(Some((at, rank)), bytes.saturating_add(sandbox.memory));
            self.leaving.pop();
            self.change(Load::add, n, at);
        }
    }

    fn finish(&mut self, bytes: Bytes) {
        let mut steps = MOST_STEPS_TO_SEAT;
        self.seat(&mut Vec::new(), bytes, &mut steps);
        self.steps = self.steps.saturating_sub(MOST_STEPS_TO_SEAT - steps);
    }

    /// Seats those that are leaving and have no move yet, trying the tightest fit first, and keeps
    /// the plan if all find a seat.
    fn seat(&mut self, moves: &mut Vec<Shift>, bytes: Bytes, steps: &mut usize) -> bool {
        let Some(&(sandbox, from)) = self.leaving.get(moves.len()) else {
            let gpus = self.group.map(|at| self.gpus[at].uuid).collect();
            self.best = Some(Repacking { gpus, moves: moves.clone(), bytes });
            return true;
        };
        let (from, gpus) = (&self.gpus[from], &self.gpus);
        let others = Positions::all(gpus).without(self.group);
        let fits = |&at: &usize| can_take(&gpus[at], &self.sandboxes[sandbox], from, gpus);
        let (from, mut targets) = (from.uuid, Vec::from_iter(others.filter(fits)));
        targets.sort_by_key(|&at| gpus[at].free_memory(Isolation::Sandbox));
        targets.into_iter().any(|at| {
            let Some(left) = steps.checked_sub(1) else { return false };
            *steps = left;
            self.change(Load::add, sandbox, at);
            moves.push(Shift { sandbox, from, to: self.gpus[at].uuid });
            let is_seated = self.seat(moves, bytes, steps);
            moves.pop();
            self.change(Load::remove, sandbox, at);
            is_seated
        })
    }
}

/// Another model may be slower, or unable to run the sandbox's code, and it did not ask to move.
fn can_take(target: &Gpu, sandbox: &Movable, from: &Gpu, gpus: &[Gpu]) -> bool {
    target.model == from.model && sandbox.check(from.uuid, target, gpus).is_ok()
}

/// Adds to `groups` the ways to extend `group` by `more` of the `candidates`.
fn combine(group: Positions, more: usize, candidates: &[usize], groups: &mut Vec<Positions>) {
    match candidates.split_first() {
        _ if groups.len() == MOST_GROUPS || candidates.len() < more => {}
        Some((&first, rest)) if more > 0 => {
            combine(group.with(first), more - 1, rest, groups);
            combine(group, more, rest, groups);
        }
        _ => groups.push(group),
    }
}
