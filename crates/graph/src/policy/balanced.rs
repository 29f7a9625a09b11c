//! The default policy: the GPU where a task could begin soonest, with a toll for what must be moved.
//!
//! The toll is there because links are shared, and because one task's gain may be the next one's loss.

use smallvec::SmallVec;

use super::{Choice, Question, View};
use crate::gpus::GpuSet;
use crate::lanes::{Engine, TRIFLE};
use crate::links::LATENCY;
use crate::{Access, Gpu, MOST_GPUS, Nanos, Resource};

/// A tiny task stays with its data unless it would gain more than this, which estimates may be out by.
const DOUBT: Nanos = 250_000;

impl View<'_> {
    pub(super) fn balanced(&self, question: &Question<'_>) -> Option<Choice> {
        let &Question { engine, uses, cost, turn, .. } = question;
        let mut among = question.among;
        for &(resource, _) in uses.iter().filter(|it| it.1 == Access::Overwrite) {
            among = (among & self.anchor(resource, engine, cost)).or(among);
        }
        let [mut begins, mut arrives, mut toll] = [[0; MOST_GPUS]; 3];
        for gpu in among.iter() {
            begins[gpu] = self.backlog(gpu, engine);
        }
        // All are looked up first, so that their cache misses overlap.
        let all: SmallVec<[_; 4]> = uses.iter().map(|it| (&self.resources[it.0], it.1)).collect();
        for (index, &(copies, access)) in all.iter().enumerate() {
            let (Some(bytes), holders) = (copies.bytes(), copies.current()) else { continue };
            if access == Access::Overwrite {
                // What was made from it last time is near where it was. This only breaks ties.
                for gpu in (among - holders).iter() {
                    toll[gpu] += self.links.with_host(gpu, bytes) / 2;
                }
                continue;
            }
            let mut ready = [0; MOST_GPUS];
            for mark in copies.writers() {
                let gpu = mark.lane.gpu();
                ready[gpu] = self.lanes.remaining(mark, self.now);
                begins[gpu] = begins[gpu].max(if holders.has(gpu) { ready[gpu] } else { 0 });
            }
            // A pull serves all who share it. A resource that is written stays where it has gone.
            let is_worth_more = access == Access::Write || question.shared >> index & 1 == 1;
            let sources = self.gpus.sources(holders);
            for to in (among - holders).iter() {
                let way = |from: Gpu| (ready[from], self.links.pull(from, to, bytes));
                let mut ways = sources.iter().map(way);
                let (mut wait, mut takes) = ways.next()?;
                for other in ways {
                    if other.0 + other.1 < wait + takes {
                        (wait, takes) = other;
                    }
                }
                let free =
                    if arrives[to] == 0 { self.backlog(to, Engine::Pull) } else { arrives[to] };
                arrives[to] = free.max(wait) + takes;
                begins[to] = begins[to].max(arrives[to] + LATENCY);
                // What is still being made cannot be fetched ahead, so the task pays for the pull.
                toll[to] += if wait > 0 { LATENCY } else { 0 };
                if !copies.expected().has(to) {
                    toll[to] += LATENCY + ((takes - LATENCY) >> u8::from(is_worth_more));
                }
            }
        }
        let soonest = among.iter().map(|gpu| begins[gpu]).min()?;
        let as_good = soonest + if cost < TRIFLE { DOUBT } else { 0 };
        let price = |&gpu: &Gpu| (begins[gpu].max(as_good) + toll[gpu], begins[gpu]);
        let gpu = among.round_from(turn).min_by_key(price)?;
        // Others can use a long wait, but hardly one that is shorter than this task.
        Some(Choice { gpu, idle: (begins[gpu] - self.backlog(gpu, engine)).min(cost) })
    }

    /// Where a task that overwrites a resource belongs, whatever the load. It has no input to follow.
    fn anchor(&self, resource: Resource, engine: Engine, cost: Nanos) -> GpuSet {
        let near = match engine {
            Engine::Upload => self.kin.leader(resource),
            Engine::Compute if cost < TRIFLE => Some(resource),
            _ => None,
        };
        near.map(|it| self.resources.expected(it)).unwrap_or_default()
    }
}
