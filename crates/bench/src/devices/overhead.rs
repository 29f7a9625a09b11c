//! What the planner takes of the host's time, over devices that take none.

use std::collections::VecDeque;
use std::time::Duration;

use gpushare_graph::{Access, Kind, Lane, Reach, Step};
use gpushare_sim::Topology;
use gpushare_units::DevicePolicy;
use rustix::time::{ClockId, clock_gettime};

use super::kernels::Kernels;
use super::machine::Node;
use super::planned::{Loaded, load};
use super::program::{Call, Part, Program};
use super::workloads::Workload;
use crate::median;

const MOST_NANOSECONDS: f64 = 2000.0;
/// As many as a process may have.
const QUEUED: usize = 8192;
const ALLOCATIONS: usize = 65_536;
const SAMPLES: usize = 9;

/// It keeps the queue full, and reports the oldest step each time, one by one.
struct Driver<'a> {
    program: &'a Program,
    loaded: Loaded,
    /// Every so many calls reaches everything.
    barrier_period: usize,
    started: VecDeque<(Lane, Option<usize>)>,
    steps: Vec<Step<usize>>,
    submitted: usize,
    ended: usize,
    now: Duration,
}

impl Driver<'_> {
    fn nanoseconds_each(&mut self, calls: usize) -> f64 {
        let (began, until) = (thread_time(), self.ended + calls);
        while self.ended < until {
            let Loaded { planner, uses } = &mut self.loaded;
            while self.submitted < self.ended + QUEUED {
                let call = self.submitted % uses.len();
                self.submitted += 1;
                let is_barrier = self.submitted.is_multiple_of(self.barrier_period);
                let reach = if is_barrier { Reach::Everything } else { Reach::Only(&uses[call]) };
                planner.submit(self.program.calls[call].kind, reach, call);
            }
            planner.plan(self.now, &mut self.steps);
            self.started.extend(self.steps.drain(..).filter_map(|step| match step {
                Step::Run { lane, task } => Some((lane, Some(task))),
                Step::Pull { lane, .. } => Some((lane, None)),
                _ => None,
            }));
            let (lane, call) = self.started.pop_front().expect("something is under way");
            let cost = call.map_or(0, |call| self.program.calls[call].cost);
            self.now += Duration::from_nanos(1000 + cost / 8);
            self.ended += usize::from(call.is_some());
            planner.finished(lane, 1, self.now);
        }
        (thread_time() - began).as_nanos() as f64 / calls as f64
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("it is not negative")
}

/// Kernels that each read two small allocations and write a third, all chosen at random.
fn scattered() -> Program {
    let mut rng = fastrand::Rng::with_seed(1);
    let call = |_| Call {
        kind: Kind::Kernel { identity: rng.u64(..100) },
        uses: [Access::Read, Access::Read, Access::Write]
            .map(|it| (rng.usize(..ALLOCATIONS), it))
            .into(),
        cost: 50_000,
        part: Part::Whole,
    };
    Program { sizes: vec![1 << 16; ALLOCATIONS], calls: (0..ALLOCATIONS).map(call).collect() }
}

pub fn print(workloads: &[Workload], history: usize) {
    println!("The planner's host time for each call (ns), with its pulls and its end, on 8 GPUs,");
    println!("while {QUEUED} are queued. It must be under {MOST_NANOSECONDS}.\n");
    println!(
        "{:<44}{:>14}{:>18}",
        "",
        format!("after {}", history / 10),
        format!("after {history}")
    );
    let mut kernels = Kernels::new();
    for workload in workloads {
        row(&format!("{workload:?}"), &workload.program(&mut kernels), usize::MAX, history);
    }
    let program = scattered();
    row(&format!("At random, among {ALLOCATIONS} allocations"), &program, usize::MAX, history);
    row("  with every tenth reaching everything", &program, 10, history);
}

fn row(name: &str, program: &Program, barrier_period: usize, history: usize) {
    let node = Node { topology: Topology::Mesh, gpus: 8 };
    // By the first of these every allocation has been written, so that the work is of one kind.
    let mut drivers = [history / 10, history].map(|calls| {
        let loaded = load(program, node, DevicePolicy::Balanced);
        let (started, steps, submitted, ended, now) = Default::default();
        let mut driver =
            Driver { program, loaded, barrier_period, started, steps, submitted, ended, now };
        driver.nanoseconds_each(calls);
        driver
    });
    // In turns, so that a change in the host's speed falls on both.
    let pair = |_| drivers.each_mut().map(|driver| driver.nanoseconds_each(history / 200));
    let pairs: Vec<_> = (0..SAMPLES).map(pair).collect();
    let [early, late] = [0, 1].map(|side| median(pairs.iter().map(|pair| pair[side]).collect()));
    let verdict = if early.max(late) < MOST_NANOSECONDS { "met" } else { "MISSED" };
    println!("{name:<44}{early:>14.0}{late:>18.0}  {verdict}");
}
