//! Gives the planner's steps to the legs, and tells it of their ends.

use std::collections::{BTreeMap, VecDeque};

use gpushare_channel::{Place, Work};
use gpushare_graph::{Gpu, Lane, Resource, Step};

use super::Process;
use super::bounce::Remaining;
use super::progress::Mark;
use super::tasks::{Job, Task};
use crate::process::stop::Stop;

#[derive(Default)]
pub struct Flights {
    lanes: BTreeMap<Lane, VecDeque<Flight>>,
    /// Of device memory that the planner has yet to let go of.
    pub releases: usize,
}

/// A step that has started. The numbers are those of its work in the lane's stream.
pub enum Flight {
    Task { number: u64, mark: Mark, on_host: Option<Resource> },
    Pull { number: u64 },
    Bounce(Remaining),
}

impl Flights {
    pub fn abandon(&mut self, gpu: Gpu) {
        self.lanes.retain(|lane, _| lane.gpu() != gpu);
    }
}

impl Process {
    /// Sees to what the legs have, and gives them more. Tells whether anything has happened.
    pub(super) fn tend(&mut self) -> Result<bool, Stop> {
        self.watch_legs()?;
        let has_ended = self.pulls.bounce.advance(&mut self.legs) | self.retire();
        if has_ended {
            self.show_printed();
        }
        let has_finished =
            self.progress.settle(|stream, count| self.board.set_finished(stream, count));
        if has_finished {
            self.board.announce();
        }
        let mut steps = Vec::new();
        self.planner.plan(self.began.elapsed(), &mut steps);
        let has_started = !steps.is_empty();
        steps.into_iter().for_each(|step| self.take_step(step));
        Ok(has_ended || has_finished || has_started)
    }

    fn retire(&mut self) -> bool {
        let (now, mut has_ended) = (self.began.elapsed(), false);
        for (&lane, flights) in self.flights.lanes.iter_mut().filter(|it| !it.1.is_empty()) {
            let finished = self.legs[lane.gpu()].leg.finished(lane.index());
            let ended = flights.iter().take_while(|flight| match flight {
                Flight::Task { number, .. } | Flight::Pull { number } => *number <= finished,
                Flight::Bounce(remaining) => remaining.get() == 0,
            });
            let count = ended.count();
            self.planner.finished(lane, count, now);
            for flight in flights.drain(..count) {
                has_ended = true;
                if let Flight::Task { mark, on_host, .. } = flight {
                    self.progress.end(mark);
                    on_host.into_iter().for_each(|it| self.buffers.end_copy(&mut self.planner, it));
                }
            }
        }
        has_ended
    }

    fn take_step(&mut self, step: Step<Task>) {
        let (lane, flight) = match step {
            Step::Run { lane, task } => (lane, self.start(lane, task)),
            Step::Pull { lane, resource, from } => (lane, self.pull(lane, resource, from)),
            Step::Released(resource) => {
                if let Some(content) = self.space.empty(resource) {
                    self.flights.releases -= 1;
                    self.dispose_of(content);
                }
                return;
            }
            Step::Left(gpu) => return self.stand_by(gpu),
        };
        self.flights.lanes.entry(lane).or_default().push_back(flight);
    }

    fn start(&mut self, lane: Lane, Task { mark, job }: Task) -> Flight {
        let member = &mut self.legs[lane.gpu()];
        let (work, on_host) = match job {
            Job::Launch { kernel, shape, ref arguments } => {
                (Work::Launch { kernel: member.handle(kernel), shape, arguments }, None)
            }
            Job::Transfer(transfer, host) => {
                let mut work = transfer.as_work();
                if let (Work::Copy { to, from, .. }, Some((buffer, _))) = (&mut work, host) {
                    let end = if to.buffer == Place::DEVICE { from } else { to };
                    (end.buffer, end.at) = (member.handle(buffer.item), end.at + buffer.offset);
                }
                (work, host.map(|(_, resource)| resource))
            }
        };
        Flight::Task { number: member.leg.send(lane.index(), work), mark, on_host }
    }
}
