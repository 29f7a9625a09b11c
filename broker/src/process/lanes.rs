//! A process's work that is on the device. Each busy stream has a lane: one of the driver's streams,
//! with an event after each piece of work. Nothing on the device waits for another stream or for
//! the host, so whatever is there ends by itself or by the abort word.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use gpushare_budget::Time;

use super::kernel::Kernel;
use crate::driver::{self, Event, Stream};
use crate::gpu::{GRACE, Gpu, Lent, Signal, Suspect};
use crate::lock;

const MOST_LANES: usize = 8;
const MOST_IN_A_LANE: usize = 16;
/// A kernel that has been first in its lane for this long is asked after, and then as often.
const LONG: Duration = Duration::from_millis(20);
/// The cost of a kernel that has never finished, so that nothing is queued behind it.
const UNKNOWN: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// Charged as GPU time.
    Compute,
    /// A copy to or from the host.
    Bus,
    /// A stamp.
    Either,
}

pub struct Flight {
    pub engine: Engine,
    /// With its number of blocks.
    pub kernel: Option<(Rc<Kernel>, u64)>,
    /// An estimate, if there is one.
    pub cost: Option<Duration>,
    /// False for all but the last piece of a copy or a fill.
    pub completes: bool,
}

struct Lane {
    /// The process's stream.
    owner: usize,
    stream: Lent,
    /// Never empty, once its first has been issued.
    flights: VecDeque<(Flight, Event)>,
    /// When the first of them became so.
    first_since: Time,
    /// Since when that has been seen to run, if it is a kernel.
    running_since: Option<Time>,
}

pub struct Lanes {
    gpu: &'static Gpu,
    lanes: Vec<Lane>,
    spare_events: Vec<Event>,
    /// It wraps round, as the count of starts does.
    kernels_ended: u32,
    asked_at: Time,
}

impl Lane {
    fn first_kernel(&self) -> Option<&Kernel> {
        Some(&self.flights.front()?.0.kernel.as_ref()?.0)
    }

    /// The estimated time until its first piece of work ends, and until its last does.
    fn remaining(&self, now: Time) -> (Duration, Duration) {
        let mut costs = self.flights.iter().map(|(flight, _)| flight.cost.unwrap_or(UNKNOWN));
        let first = costs.next().unwrap_or_default().saturating_sub(now - self.first_since);
        (first, first + costs.sum::<Duration>())
    }
}

impl Lanes {
    pub fn new(gpu: &'static Gpu) -> Self {
        Self {
            gpu,
            lanes: Vec::new(),
            spare_events: Vec::new(),
            kernels_ended: 0,
            asked_at: Time::ZERO,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    fn flights(&self) -> impl Iterator<Item = &Flight> {
        self.lanes.iter().flat_map(|lane| &lane.flights).map(|(flight, _)| flight)
    }

    pub fn is_computing(&self) -> bool {
        self.flights().any(|flight| flight.engine == Engine::Compute)
    }

    pub fn has_kernel(&self) -> bool {
        self.flights().any(|flight| flight.kernel.is_some())
    }

    pub fn has_copy(&self) -> bool {
        self.flights().any(|flight| flight.engine == Engine::Bus)
    }

    fn of(&self, stream: usize) -> Option<&Lane> {
        self.lanes.iter().find(|lane| lane.owner == stream)
    }

    pub fn is_busy(&self, stream: usize) -> bool {
        self.of(stream).is_some()
    }

    pub fn is_copying(&self, stream: usize) -> bool {
        self.of(stream)
            .and_then(|lane| lane.flights.back())
            .is_some_and(|it| it.0.engine == Engine::Bus)
    }

    pub fn are_all_taken(&self) -> bool {
        self.lanes.len() >= MOST_LANES
    }

    /// A copy is not queued behind a kernel, where it would block a copy engine's queue for others.
    pub fn can_follow(&self, stream: usize, engine: Engine) -> bool {
        let mixes = |it: Engine| it != engine && it != Engine::Either && engine != Engine::Either;
        self.of(stream).is_none_or(|lane| !lane.flights.iter().any(|it| mixes(it.0.engine)))
    }

    /// `depth` is how much time the process may have queued, in all of its lanes.
    pub fn has_room(&self, stream: usize, depth: Duration, now: Time) -> bool {
        self.of(stream).is_none_or(|lane| {
            lane.flights.len() < MOST_IN_A_LANE
                && lane.remaining(now).1 < depth / self.lanes.len() as u32
        })
    }

    /// Whatever `issue` puts on the device is in a lane afterwards, even if this fails.
    pub fn issue<E: From<driver::Error>>(
        &mut self,
        owner: usize,
        now: Time,
        flight: Flight,
        issue: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<(), E> {
        let marker = self.spare_events.pop().map_or_else(Event::untimed, Ok)?;
        let lane = match self.lanes.iter().position(|lane| lane.owner == owner) {
            Some(index) => &mut self.lanes[index],
            None => self.lanes.push_mut(Lane {
                owner,
                stream: self.gpu.streams.borrow()?,
                flights: VecDeque::with_capacity(MOST_IN_A_LANE),
                first_since: now,
                running_since: None,
            }),
        };
        let issued = issue(&lane.stream);
        if let Err(error) = marker.record(&lane.stream) {
            // Its end could never be known, so its memory could never be freed.
            self.gpu.restart_after_fault(error, Vec::new());
        }
        lane.flights.push_back((flight, marker));
        issued
    }

    /// Takes out the work that has ended, and gives each piece to `ended` with its stream.
    pub fn retire(&mut self, now: Time, mut ended: impl FnMut(usize, &Flight)) -> driver::Result {
        for lane in &mut self.lanes {
            let mut count = 0;
            while lane.flights.get(count).map_or(Ok(false), |(_, marker)| marker.is_done())? {
                count += 1;
            }
            if count == 0 {
                continue;
            }
            let each_took = (now - lane.first_since) / count as u32;
            for (flight, marker) in lane.flights.drain(..count) {
                if let Some((kernel, blocks)) = &flight.kernel {
                    self.kernels_ended = self.kernels_ended.wrapping_add(1);
                    kernel.note_finished(*blocks, each_took);
                    if kernel.prints {
                        // It returns at once, and makes the driver write what was printed.
                        marker.wait()?;
                    }
                }
                ended(lane.owner, &flight);
                self.spare_events.push(marker);
            }
            if now - lane.first_since >= LONG {
                *lock(&self.gpu.cleared_at) = now;
            }
            (lane.first_since, lane.running_since) = (now, None);
        }
        self.lanes.retain(|lane| !lane.flights.is_empty());
        Ok(())
    }

    /// Whether it is time for [`Self::note_starts`].
    pub fn has_long_kernel(&self, now: Time) -> bool {
        let is_long = |lane: &Lane| lane.first_kernel().is_some() && now - lane.first_since >= LONG;
        now - self.asked_at >= LONG && self.lanes.iter().any(is_long)
    }

    /// Starts the clocks of the kernels that run, so that one which only waits for room is never
    /// timed out. The count says how many those are, and they are taken to be the oldest.
    pub fn note_starts(&mut self, signal: &Signal) -> driver::Result {
        let running = signal.starts()?.wrapping_sub(self.kernels_ended).cast_signed();
        let now = self.gpu.now();
        self.asked_at = now;
        self.lanes.sort_by_key(|lane| lane.first_since);
        let kernels = self.lanes.iter_mut().filter(|lane| lane.first_kernel().is_some());
        for (rank, lane) in (0..).zip(kernels) {
            lane.running_since = (rank < running).then(|| lane.running_since.unwrap_or(now));
        }
        Ok(())
    }

    /// A kernel that has been running for longer than `allowed`.
    pub fn overdue(&self, now: Time, allowed: Duration) -> Option<&Kernel> {
        let is_overdue = |lane: &&Lane| lane.running_since.is_some_and(|it| now > it + allowed);
        self.lanes.iter().find(is_overdue)?.first_kernel()
    }

    /// Whether work has waited for longer than any kernel before it could have run.
    pub fn is_stuck(&self, now: Time) -> bool {
        let Some(since) = self.lanes.iter().map(|lane| lane.first_since).min() else {
            return false;
        };
        now > since + GRACE
            && now > since.max(*lock(&self.gpu.cleared_at)) + self.gpu.longest_wait()
    }

    /// About how long nothing will happen for. `None` if nothing is on the device.
    pub fn quiet_for(&self, now: Time) -> Option<Duration> {
        let quiet = |lane: &Lane| {
            let is_known = lane.flights.front().is_some_and(|(first, _)| first.cost.is_some());
            let expected = if is_known { lane.remaining(now).0 / 2 } else { Duration::ZERO };
            expected.max((now - lane.first_since) / 32)
        };
        self.lanes.iter().map(quiet).min()
    }

    pub fn suspects(&self, tenant: &str) -> Vec<Suspect> {
        let kernels = self.flights().filter_map(|flight| flight.kernel.as_ref());
        kernels.map(|(kernel, _)| kernel.suspect(tenant)).collect()
    }
}
