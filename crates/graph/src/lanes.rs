//! The steps that have started and not ended, and when they are expected to end.

use std::collections::VecDeque;

use crate::costs::Sample;
use crate::links::LATENCY;
use crate::{Gpu, Kind, MOST_GPUS, Nanos, Resource, Uses};

/// Of each GPU.
pub const LANES: usize = 8;
pub const ENGINES: usize = 4;
/// Of each engine, and then the end.
const FIRST_LANES: [usize; ENGINES + 1] = [0, 4, 5, 6, LANES];
/// A lane is fed this far ahead, which hides the way to the driver and back.
const HORIZON: Nanos = 1_000_000;
/// Waiting for this much costs less than a second lane, whose end only the driver can wait for.
pub const TRIFLE: Nanos = 50_000;
const DEEPEST: usize = 64;
const MOST_GUESSES: usize = 4;

/// A queue of steps on one GPU, which run in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(u8);

impl Lane {
    #[inline]
    pub fn new(gpu: Gpu, index: usize) -> Self {
        assert!(gpu < MOST_GPUS && index < LANES);
        Self((gpu * LANES + index) as u8)
    }

    pub fn gpu(self) -> Gpu {
        usize::from(self.0) / LANES
    }

    /// Below [`LANES`].
    pub fn index(self) -> usize {
        usize::from(self.0) % LANES
    }

    pub(crate) fn bit(self) -> LaneSet {
        1 << self.0
    }
}

pub type LaneSet = u128;

pub fn lanes_of(gpu: Gpu) -> LaneSet {
    ((1 << LANES) - 1) << (gpu * LANES)
}

/// The parts of a GPU that work at the same time. Each has lanes of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Compute,
    Upload,
    Download,
    Pull,
}

impl Engine {
    pub const ALL: [Self; ENGINES] = [Self::Compute, Self::Upload, Self::Download, Self::Pull];

    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Kernel { .. } | Kind::OnDevice(_) => Self::Compute,
            Kind::FromHost(_) => Self::Upload,
            Kind::ToHost(_) => Self::Download,
        }
    }

    #[inline]
    pub fn lanes(self, gpu: Gpu) -> impl Iterator<Item = Lane> + Clone {
        (FIRST_LANES[self as usize]..FIRST_LANES[self as usize + 1])
            .map(move |it| Lane::new(gpu, it))
    }

    #[inline]
    pub fn behind(lane: Lane) -> Self {
        use Engine::*;
        [Compute, Compute, Compute, Compute, Upload, Download, Pull, Pull][lane.index()]
    }
}

/// A step, by its number in its lane, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub lane: Lane,
    count: u64,
}

pub enum Doing {
    Task { kind: Kind, uses: Uses },
    Pull { resource: Resource, from: Gpu },
}

/// What a step is expected to take.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    /// Of its engine's time.
    pub cost: Nanos,
    /// From its beginning to its end, if it is alone, at worst.
    pub bound: Nanos,
    /// It is a kernel that has never ended, and so may take any time.
    pub is_guess: bool,
}

impl Estimate {
    /// Of a pull. It is never 0.
    fn on_the_wire(self) -> Nanos {
        self.cost - LATENCY + 1
    }
}

struct Started {
    doing: Doing,
    estimate: Estimate,
    /// Its engine's `ever`, with it.
    through: Nanos,
    through_lane: Nanos,
}

#[derive(Default)]
struct Queue {
    steps: VecDeque<Started>,
    finished: u64,
    cost: Nanos,
    ever: Nanos,
    guesses: usize,
    /// When the first step came to the front, by the clock and by its engine's `shared`.
    since: Nanos,
    shared_since: Nanos,
}

#[derive(Clone, Copy, Default)]
struct Load {
    steps: usize,
    cost: Nanos,
    /// The cost of all that was ever started. It wraps.
    ever: Nanos,
    /// When a step last ended, or the engine ceased to be idle.
    since: Nanos,
    busy_lanes: u64,
    /// A clock that runs slower by the number of busy lanes, and when it was last read.
    shared: Nanos,
    shared_at: Nanos,
}

impl Load {
    fn advance(&mut self, now: Nanos) {
        self.shared += (now - self.shared_at) / self.busy_lanes.max(1);
        self.shared_at = now;
    }
}

pub struct Lanes {
    queues: Vec<Queue>,
    loads: [[Load; ENGINES]; MOST_GPUS],
    bounds: [Nanos; MOST_GPUS],
    /// The time that the pulls from each GPU spend on links.
    outgoing: [Nanos; MOST_GPUS],
    busy: LaneSet,
}

impl Default for Lanes {
    fn default() -> Self {
        let queues = std::iter::repeat_with(Queue::default).take(MOST_GPUS * LANES).collect();
        let (loads, bounds, outgoing) = Default::default();
        Self { queues, loads, bounds, outgoing, busy: 0 }
    }
}

impl Lanes {
    #[inline]
    fn queue(&self, lane: Lane) -> &Queue {
        &self.queues[usize::from(lane.0)]
    }

    pub fn busy(&self) -> LaneSet {
        self.busy
    }

    #[inline]
    pub fn len(&self, lane: Lane) -> usize {
        self.queue(lane).steps.len()
    }

    pub fn steps(&self, gpu: Gpu, engine: Engine) -> usize {
        self.loads[gpu][engine as usize].steps
    }

    /// How long the GPU may take to fall quiet.
    pub fn bound(&self, gpu: Gpu) -> Nanos {
        self.bounds[gpu]
    }

    pub fn outgoing(&self, gpu: Gpu) -> Nanos {
        self.outgoing[gpu]
    }

    #[inline]
    pub fn has_ended(&self, mark: Mark) -> bool {
        self.queue(mark.lane).finished >= mark.count
    }

    pub fn first(&self, lane: Lane) -> Mark {
        Mark { lane, count: self.queue(lane).finished + 1 }
    }

    #[inline]
    pub fn last(&self, lane: Lane) -> Mark {
        Mark { lane, count: self.queue(lane).finished + self.len(lane) as u64 }
    }

    /// Whether little or nothing is behind an unfinished step in its lane.
    #[inline]
    pub fn is_near_last(&self, mark: Mark) -> bool {
        let queue = self.queue(mark.lane);
        let step = &queue.steps[(mark.count - queue.finished - 1) as usize];
        queue.ever.wrapping_sub(step.through_lane) < TRIFLE
    }

    /// Whether it takes a step that could not begin sooner anywhere else.
    #[inline]
    pub fn has_room(&self, lane: Lane) -> bool {
        let Queue { steps, cost, guesses, .. } = self.queue(lane);
        let behind_first = cost - steps.front().map_or(0, |first| first.estimate.cost);
        behind_first < HORIZON && steps.len() < DEEPEST && *guesses < MOST_GUESSES
    }

    /// For a step that follows nothing.
    #[inline]
    pub fn vacant(&self, gpu: Gpu, engine: Engine) -> Option<Lane> {
        let ahead = |lane| self.queue(lane).cost + self.queue(lane).guesses as Nanos * HORIZON;
        let lane = engine.lanes(gpu).min_by_key(|&lane| ahead(lane))?;
        // A kernel does not wait behind a long one, since another lane may be free sooner.
        let is_soon = engine != Engine::Compute || ahead(lane) < HORIZON;
        (is_soon && self.has_room(lane)).then_some(lane)
    }

    /// How long from now the engine is busy. What is overdue is taken to need as long again.
    #[inline]
    pub fn backlog(&self, gpu: Gpu, engine: Engine, now: Nanos) -> Nanos {
        let load = &self.loads[gpu][engine as usize];
        if load.steps == 0 { 0 } else { (load.since + load.cost).abs_diff(now) }
    }

    /// How long from now an unfinished step ends.
    #[inline]
    pub fn remaining(&self, mark: Mark, now: Nanos) -> Nanos {
        let (gpu, engine) = (mark.lane.gpu(), Engine::behind(mark.lane));
        let queue = self.queue(mark.lane);
        let step = &queue.steps[(mark.count - queue.finished - 1) as usize];
        let later = self.loads[gpu][engine as usize].ever.wrapping_sub(step.through);
        self.backlog(gpu, engine, now).saturating_sub(later)
    }

    /// The mark that the lane's next step will have.
    #[inline]
    pub fn next(&self, lane: Lane) -> Mark {
        Mark { lane, count: self.last(lane).count + 1 }
    }

    pub fn start(&mut self, lane: Lane, doing: Doing, estimate: Estimate, now: Nanos) {
        let load = &mut self.loads[lane.gpu()][Engine::behind(lane) as usize];
        let queue = &mut self.queues[usize::from(lane.0)];
        if load.steps == 0 {
            load.since = now;
        }
        if queue.steps.is_empty() {
            load.advance(now);
            load.busy_lanes += 1;
            (queue.since, queue.shared_since) = (now, load.shared);
            self.busy |= lane.bit();
        }
        load.steps += 1;
        load.cost += estimate.cost;
        load.ever = load.ever.wrapping_add(estimate.cost);
        queue.cost += estimate.cost;
        queue.guesses += usize::from(estimate.is_guess);
        queue.ever = queue.ever.wrapping_add(estimate.cost);
        self.bounds[lane.gpu()] += estimate.bound;
        if let Doing::Pull { from, .. } = doing {
            self.outgoing[from] += estimate.on_the_wire();
        }
        queue.steps.push_back(Started {
            doing,
            estimate,
            through: load.ever,
            through_lane: queue.ever,
        });
    }

    /// Steps that are seen to end together part the time by their estimates.
    pub fn finish(
        &mut self,
        lane: Lane,
        count: usize,
        now: Nanos,
        mut each: impl FnMut(Mark, Doing, Sample),
    ) {
        let load = &mut self.loads[lane.gpu()][Engine::behind(lane) as usize];
        let queue = &mut self.queues[usize::from(lane.0)];
        load.advance(now);
        let (elapsed, shared) = (now - queue.since, load.shared - queue.shared_since);
        let cost: Nanos = queue.steps.range(..count).map(|step| step.estimate.cost).sum();
        for Started { doing, estimate, .. } in queue.steps.drain(..count) {
            queue.finished += 1;
            queue.guesses -= usize::from(estimate.is_guess);
            self.bounds[lane.gpu()] -= estimate.bound;
            if let Doing::Pull { from, .. } = doing {
                self.outgoing[from] -= estimate.on_the_wire();
            }
            let part = || (shared as f64 * estimate.cost as f64 / cost as f64) as Nanos;
            let share = if count == 1 { shared } else { part() };
            each(Mark { lane, count: queue.finished }, doing, Sample { share, elapsed });
        }
        (load.steps, load.cost, load.since) = (load.steps - count, load.cost - cost, now);
        (queue.cost, queue.since, queue.shared_since) = (queue.cost - cost, now, load.shared);
        if queue.steps.is_empty() {
            load.busy_lanes -= 1;
            self.busy &= !lane.bit();
        }
    }
}
