//! Tasks whose turn has come get a GPU, and are looked at again when what they wait for ends.

use gpushare_units::DevicePolicy;

use super::Planner;
use crate::costs::{Cost, SHORT};
use crate::gpus::GpuSet;
use crate::lanes::{ENGINES, Engine, Estimate, LaneSet, lanes_of};
use crate::policy::{Choice, Question};
use crate::waiting::{Awaited, Placed};
use crate::{Gpu, Kind, MOST_GPUS, Nanos, Step, Use};

/// For each GPU and engine. Further tasks get theirs later, when more is known.
const MOST_PLACED: usize = 8;
/// A kernel that has never ended is guessed to take this, and a time for each byte that it reaches.
const LEAST_GUESS: Nanos = 20_000;
const GUESSED_BYTES_A_NANO: u64 = 100;
const FILLED_BYTES_A_NANO: u64 = 500;
const LEAST_COST: Nanos = 1_000;

impl<T> Planner<T> {
    /// Says whether there was any.
    pub(super) fn place_due(&mut self, steps: &mut Vec<Step<T>>) -> bool {
        let mut has_placed = false;
        let most = MOST_PLACED * self.gpus.open().len().max(1);
        for engine in Engine::ALL {
            while self.waiting.count(engine) < most
                && let Some(slot) = self.order.take_due(engine)
            {
                let Some(mut placed) = self.choose(slot) else {
                    self.order.make_due(slot);
                    break;
                };
                has_placed = true;
                if !self.attempt(&mut placed, steps) {
                    self.waiting.push(self.lanes_to_watch(&placed), placed);
                }
            }
        }
        has_placed
    }

    fn choose(&mut self, slot: u32) -> Option<Placed> {
        let task = &self.order.tasks[slot];
        let (engine, kind, awaited) = (task.engine(), task.kind(), Awaited::default());
        let Some(kind) = kind else {
            return Some(Placed { slot, engine, kind, gpu: 0, cost: 0, awaited });
        };
        let is_kernel = matches!(kind, Kind::Kernel { .. });
        let policy = if is_kernel { self.policy } else { DevicePolicy::Balanced };
        let among = self.gpus.owned | self.lenders(kind, &task.uses);
        let turn = self.turns[engine as usize];
        let cost = self.estimate(kind, &task.uses, among.iter().next()?).cost;
        let is_shared = task.uses.iter().map(|it| self.order.sharers(it.0) > 1);
        let shared = is_shared.rev().fold(0, |bits, it| bits << 1 | u64::from(it));
        let question = Question { engine, uses: &task.uses, shared, cost, among, turn };
        let Choice { gpu, idle } = self.view().choose(policy, &question)?;
        task.uses
            .iter()
            .for_each(|&(resource, access)| self.resources.expect(resource, access, gpu));
        if is_kernel || engine != Engine::Compute {
            self.turns[engine as usize] = (gpu + 1) % MOST_GPUS;
        }
        Some(Placed { slot, engine, kind: Some(kind), gpu, cost: cost + idle, awaited })
    }

    /// The borrowed GPUs that may take it.
    fn lenders(&self, kind: Kind, uses: &[Use]) -> GpuSet {
        let mut lenders = self.gpus.borrowed - self.gpus.wanted;
        let is_short = |identity| self.costs.of(identity).is_some_and(Cost::is_short);
        if lenders.is_empty() || !matches!(kind, Kind::Kernel { identity } if is_short(identity)) {
            return GpuSet::default();
        }
        let view = self.view();
        for gpu in lenders.iter() {
            let mut lacking =
                uses.iter().filter(|it| self.resources[it.0].lack(gpu, it.1).is_some());
            lenders.set(
                gpu,
                lacking.all(|it| view.source(it.0, gpu).is_some_and(|it| it.takes <= SHORT)),
            );
        }
        lenders
    }

    pub(super) fn estimate(&self, kind: Kind, uses: &[Use], gpu: Gpu) -> Estimate {
        let cost = match kind {
            Kind::Kernel { identity } => {
                if let Some(known) = self.costs.of(identity) {
                    let cost = known.share.max(LEAST_COST);
                    return Estimate { cost, bound: known.alone, is_guess: false };
                }
                let sizes = uses.iter().filter_map(|it| self.resources[it.0].bytes());
                LEAST_GUESS + sizes.map(|bytes| bytes.0 / GUESSED_BYTES_A_NANO).sum::<u64>()
            }
            Kind::OnDevice(bytes) => LEAST_COST + bytes.0 / FILLED_BYTES_A_NANO,
            Kind::FromHost(bytes) | Kind::ToHost(bytes) => self.links.with_host(gpu, bytes),
        };
        Estimate { cost, bound: cost, is_guess: matches!(kind, Kind::Kernel { .. }) }
    }

    /// Says whether the task has ceased to be placed.
    fn attempt(&mut self, placed: &mut Placed, steps: &mut Vec<Step<T>>) -> bool {
        placed.awaited.clear();
        match placed.kind {
            Some(kind) => {
                self.start_task(placed.slot, kind, placed.gpu, &mut placed.awaited, steps)
            }
            None => self.start_release(placed.slot, &mut placed.awaited, steps),
        }
    }

    fn lanes_to_watch(&self, Placed { gpu, awaited, .. }: &Placed) -> LaneSet {
        match awaited.room {
            None => awaited.lanes,
            Some(_) if self.gpus.borrowed.has(*gpu) => awaited.lanes | lanes_of(*gpu),
            Some(engine) => {
                engine.lanes(*gpu).fold(awaited.lanes, |lanes, lane| lanes | lane.bit())
            }
        }
    }

    pub(super) fn retry_placed(&mut self, steps: &mut Vec<Step<T>>) {
        let advanced = std::mem::take(&mut self.advanced);
        // Once one task has found no room on an engine, the rest need not look.
        let mut full = [GpuSet::default(); ENGINES];
        let mut next = 0;
        while let Some(at) = self.waiting.first_watching(advanced, next) {
            next = at + 1;
            let Placed { gpu, awaited, .. } = self.waiting.get(at);
            let may_fit = |engine| !full[engine as usize].has(*gpu);
            if !(awaited.room.is_some_and(may_fit) || awaited.has_news(&self.lanes)) {
                continue;
            }
            let mut placed = self.waiting.take(at);
            // What it waited for may have shown that it is not short after all.
            if let Some(kind) = placed.kind.filter(|_| self.gpus.borrowed.has(placed.gpu))
                && !self.lenders(kind, &self.order.tasks[placed.slot].uses).has(placed.gpu)
            {
                self.order.make_due(placed.slot);
            } else if !self.attempt(&mut placed, steps) {
                if let Some(engine) = placed.awaited.room {
                    full[engine as usize].set(placed.gpu, true);
                }
                self.waiting.put(at, self.lanes_to_watch(&placed), placed);
            }
        }
    }

    /// Takes back the GPUs of tasks that have not started.
    pub(super) fn choose_again(&mut self, is_affected: impl Fn(Kind) -> bool) {
        let withdrawn = self.waiting.take_all(|placed| placed.kind.is_some_and(&is_affected));
        withdrawn.into_iter().for_each(|placed| self.order.make_due(placed.slot));
    }
}
