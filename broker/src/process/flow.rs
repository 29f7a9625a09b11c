//! Moves a process's work from its queues to the device as its budget allows, and sees it end.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gpushare_budget::{Demand, Time};

use super::Process;
use super::lanes::{Engine, Flight};
use super::queues::Op;
use super::stop::Stop;
use crate::driver;

/// How much copying to or from the host may be queued. It is not budgeted, but others wait for it.
const BUS_DEPTH: Duration = Duration::from_millis(4);
/// While a process runs, the budget is asked again this often, rather than at each launch.
const LEAVE_LASTS: Duration = Duration::from_micros(250);

/// What the budget and the pauses have been told of the process, and have told it.
#[derive(Default)]
pub struct Standing {
    demand: Demand,
    /// A depth, and the time until which it holds.
    leave: Option<(Option<Duration>, Time)>,
    pub waits_to_zero: bool,
    is_busy: bool,
    /// A stream found every lane taken, so the others must let theirs empty.
    lacks_lane: bool,
}

/// What one round of the streams has done and found.
#[derive(Default)]
pub struct Round {
    pub has_progressed: bool,
    /// Some work is ready, and waits for a reason that nothing will announce the end of.
    pub is_held: bool,
    is_waiting_to_compute: bool,
    lacks_lane: bool,
    /// It is asked once in a round.
    may_submit: Option<bool>,
}

impl Process {
    /// Sees to what is on the device, and if `is_issuing`, gives it more.
    pub(super) fn tend(&mut self, is_issuing: bool) -> Result<Round, Stop> {
        self.pulse.beat();
        let (now, mut round) = (self.gpu.now(), Round::default());
        if !self.lanes.is_empty() {
            round.has_progressed = self.retire(now)?;
            self.look_for_runaways(now)?;
        }
        if is_issuing {
            for _ in 0..self.queues.active_count() {
                let Some(stream) = self.queues.begin_turn() else { break };
                while self.advance(stream, now, &mut round)? {
                    round.has_progressed = true;
                    // The process may be waiting for the last piece's room in its staging area.
                    if self.lanes.is_copying(stream) {
                        break;
                    }
                }
                self.queues.end_turn(stream);
            }
            self.standing.lacks_lane = round.lacks_lane;
        }
        self.report(round.is_waiting_to_compute || self.standing.waits_to_zero);
        if self.lanes.is_empty() {
            self.set_idle();
        }
        if round.has_progressed {
            self.board.announce();
        }
        Ok(round)
    }

    fn retire(&mut self, now: Time) -> Result<bool, Stop> {
        let (mut has_ended, mut has_printed) = (false, false);
        self.completed.clear();
        self.lanes.retire(now, |stream, flight| {
            has_ended = true;
            has_printed |= flight.kernel.as_ref().is_some_and(|(kernel, _)| kernel.prints);
            self.completed.extend(flight.completes.then_some(stream));
        })?;
        // A kernel that has reported is never shown as finished.
        if let Some(report) = self.holdings.bound.as_ref().and_then(|bound| bound.signal.report()) {
            return Err(Stop::violation(report, self.reporter(report)));
        }
        if has_printed {
            self.gpu.printer.collect();
            self.board.set_printed(self.tray.has_text());
        }
        for run in self.completed.chunk_by(usize::eq) {
            self.board.set_finished(run[0], self.queues.finish(run[0], run.len() as u64));
        }
        Ok(has_ended)
    }

    pub(super) fn note_starts(&mut self, now: Time) -> driver::Result {
        let bound = self.holdings.bound.as_ref().filter(|_| self.lanes.has_long_kernel(now));
        bound.map_or(Ok(()), |bound| self.lanes.note_starts(&bound.signal))
    }

    fn look_for_runaways(&mut self, now: Time) -> Result<(), Stop> {
        self.note_starts(now)?;
        let timeout = self.tenant.sandbox.kernel_timeout;
        if let Some(kernel) = self.lanes.overdue(now, self.time_allowed(now)) {
            return Err(Stop::timeout(&kernel.name, timeout));
        }
        self.restart_if_stuck(now);
        Ok(())
    }

    pub(super) fn restart_if_stuck(&self, now: Time) {
        if self.lanes.is_stuck(now) {
            self.gpu.restart("work on the device never ended", None);
        }
    }

    /// Takes one step in a stream, if it can.
    fn advance(&mut self, stream: usize, now: Time, round: &mut Round) -> Result<bool, Stop> {
        let number = self.queues.finished(stream) + 1;
        let engine = match self.queues.first(stream) {
            None => return Ok(false),
            Some(Op::Hold) => return Ok(self.pass(stream, self.board.released(stream) >= number)),
            Some(&mut Op::After { stream: other, count }) => {
                return Ok(self.pass(stream, self.queues.finished(other) >= count));
            }
            Some(Op::Stamp(_)) => Engine::Either,
            Some(Op::Transfer(transfer)) if !transfer.is_on_device() => Engine::Bus,
            Some(Op::Transfer(_) | Op::Launch { .. }) => Engine::Compute,
        };
        let is_launch = matches!(self.queues.first(stream), Some(Op::Launch { .. }));
        if !self.lanes.can_follow(stream, engine) || self.is_withheld(stream, is_launch, now) {
            return Ok(false);
        }
        let is_admitted = self.admit(stream, engine, now, round);
        round.is_held |= !is_admitted;
        round.is_waiting_to_compute |= !is_admitted && engine == Engine::Compute;
        if is_admitted {
            self.issue(stream, engine, now)?;
        }
        Ok(is_admitted)
    }

    /// Finishes a wait that `is_met`, once the stream's earlier work has.
    fn pass(&mut self, stream: usize, is_met: bool) -> bool {
        let passes = is_met && !self.lanes.is_busy(stream);
        if passes {
            self.queues.pop(stream);
            self.board.set_finished(stream, self.queues.finish(stream, 1));
        }
        passes
    }

    fn admit(&mut self, stream: usize, engine: Engine, now: Time, round: &mut Round) -> bool {
        let has_lane = self.lanes.is_busy(stream);
        if !has_lane && self.lanes.are_all_taken() {
            round.lacks_lane = true;
            return false;
        }
        let depth = match engine {
            Engine::Compute => self.depth(now),
            Engine::Bus => Some(BUS_DEPTH),
            Engine::Either => Some(Duration::MAX),
        };
        depth.is_some_and(|depth| self.lanes.has_room(stream, depth, now))
            && !(has_lane && self.standing.lacks_lane)
            && *round.may_submit.get_or_insert_with(|| self.may_submit())
    }

    /// How much the budget lets the process have queued. `None` if it must wait.
    pub(super) fn depth(&mut self, now: Time) -> Option<Duration> {
        let Standing { demand, leave, .. } = &mut self.standing;
        if let Some((depth, _)) = leave.filter(|it| demand.running && now < it.1) {
            return depth;
        }
        let depth = self.gpu.overlap(|overlap, now| overlap.leave(now, self.tenant.id, self.id));
        *demand = Demand { running: demand.running || depth.is_some(), waiting: true };
        *leave = Some((depth, now + LEAVE_LASTS));
        depth
    }

    fn issue(&mut self, stream: usize, engine: Engine, now: Time) -> Result<(), Stop> {
        let (lanes, holdings) = (&mut self.lanes, &mut self.holdings);
        let mut flight =
            Flight { engine, kernel: None, cost: Some(Duration::ZERO), completes: true };
        match self.queues.first(stream) {
            Some(&mut Op::Launch { kernel, shape, ref arguments }) => {
                let found = holdings.kernels.get(kernel);
                let kernel = found.ok_or_else(|| Stop::bad_handle("kernel", kernel))?;
                flight.cost = kernel.estimate(shape.blocks());
                flight.kernel = Some((kernel.clone(), shape.blocks()));
                lanes.issue(stream, now, flight, |on| kernel.launch(shape, arguments, on))?;
                self.tenant.launches.fetch_add(1, Relaxed);
            }
            Some(Op::Transfer(transfer)) => {
                let piece = transfer.take_piece();
                (flight.cost, flight.completes) =
                    (Some(transfer.cost_of(piece)), transfer.is_done());
                lanes.issue(stream, now, flight, |on| holdings.issue_piece(transfer, piece, on))?;
                if !transfer.is_done() {
                    return Ok(());
                }
            }
            Some(&mut Op::Stamp(stamp)) => {
                let event = holdings.stamps.event_to_record(stamp)?;
                lanes.issue(stream, now, flight, |on| event.record(on))?;
            }
            Some(Op::Hold | Op::After { .. }) | None => unreachable!("a wait is never issued"),
        }
        self.queues.pop(stream);
        Ok(())
    }

    pub(super) fn report(&mut self, waiting: bool) {
        let demand = Demand { running: self.lanes.is_computing(), waiting };
        if std::mem::replace(&mut self.standing.demand, demand) != demand {
            self.gpu.overlap(|overlap, now| overlap.report(now, self.id, demand));
        }
    }

    /// If so, it counts as busy until [`Self::set_idle`].
    pub(super) fn may_submit(&mut self) -> bool {
        let may = self.gpu.pauses(|pauses, now| pauses.may_submit(now, self.id));
        self.standing.is_busy |= may;
        may
    }

    pub(super) fn set_idle(&mut self) {
        if std::mem::take(&mut self.standing.is_busy) {
            self.gpu.pauses(|pauses, now| pauses.set_idle(now, self.id));
        }
    }
}
