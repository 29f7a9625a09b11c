//! Notices legs that fail, and GPUs that their owners want, and gives those up where it can.

use std::time::{Duration, Instant};

use gpushare_broker_api::IncidentKind;
use gpushare_channel::LegCall;
use gpushare_cuda_abi::driver::*;
use gpushare_graph::Gpu;

use super::Process;
use crate::hub::legs::{Member, Stage};
use crate::process::stop::{Stop, Trouble};
use crate::refusal::Refusal;

/// How often a busy process asks whether a GPU that it borrows is wanted.
const ASK_AGAIN: Duration = Duration::from_millis(10);
const LOOK_AT_SOCKETS: Duration = Duration::from_millis(50);
const ENDED: &str = "the broker's process for it ended; read its log";

#[derive(Default)]
pub struct Watch {
    pub asked_at: Option<Instant>,
    looked_at: Option<Instant>,
}

fn is_due(last: &mut Option<Instant>, period: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= period);
    *last = if is_due { Some(Instant::now()) } else { *last };
    is_due
}

/// How a process is stopped for the failure of a leg.
fn stop_for(failure: Refusal) -> Stop {
    let incident = match failure.code {
        CUDA_ERROR_LAUNCH_TIMEOUT => Some(IncidentKind::Timeout),
        CUDA_ERROR_ILLEGAL_ADDRESS | CUDA_ERROR_LAUNCH_FAILED | CUDA_ERROR_ASSERT => {
            Some(IncidentKind::Violation)
        }
        _ => None,
    };
    Stop::Failed(failure, incident)
}

impl Process {
    /// Before a call that can take long, or that pauses a GPU. A loan that is recalled meanwhile is
    /// taken by force, so its data comes home first. One that is wanted now is given up.
    pub(super) fn set_loans_aside(&mut self) -> Result<(), Stop> {
        self.wait_until(|process| {
            let borrowed = process.legs.those(|member| member.stage == Stage::Borrowed);
            borrowed.into_iter().for_each(|gpu| process.begin_leaving(gpu));
            !process.legs.any(|member| matches!(member.stage, Stage::Leaving { .. }))
        })?;
        for (_, member) in self.legs.iter_mut().filter(|it| it.1.stage == Stage::Standby) {
            let named = self.tenant.with_roster(|roster| roster.named(member.leg.gpu));
            if named.is_none_or(|it| it.is_borrowed && member.leg.affirms(LegCall::IsWanted)) {
                let line = "its owners need it, and the process's next call would hold them up";
                member.fault = Some(Refusal::new(CUDA_ERROR_NOT_READY, line));
            }
        }
        self.watch_legs()
    }

    /// An error is a failure that has cost the process some of its data or work.
    pub(super) fn watch_legs(&mut self) -> Result<(), Stop> {
        if self.board.is_over() {
            return Err(Stop::HungUp);
        }
        if is_due(&mut self.watch.looked_at, LOOK_AT_SOCKETS) {
            self.legs.iter_mut().for_each(|(_, member)| member.leg.look_at_socket());
        }
        if !self.planner.is_idle() && is_due(&mut self.watch.asked_at, ASK_AGAIN) {
            for (gpu, member) in self.legs.iter_mut().filter(|it| it.1.stage == Stage::Borrowed) {
                self.planner.set_wanted(gpu, member.leg.affirms(LegCall::IsWanted));
            }
        }
        let is_leaving = |member: &Member| matches!(member.stage, Stage::Leaving { .. });
        for gpu in self
            .legs
            .those(|it| it.leg.failure().is_some() || it.fault.is_some() && !is_leaving(it))
        {
            self.give_up(gpu)?;
        }
        Ok(())
    }

    fn give_up(&mut self, gpu: Gpu) -> Result<(), Stop> {
        // Giving up another leg may have taken this one too.
        let Some((_, member)) = self.legs.iter().find(|it| it.0 == gpu) else { return Ok(()) };
        let (uuid, failure) = (member.leg.gpu, member.leg.failure());
        let is_silent = member.leg.has_vanished();
        let Some(cause) = failure.clone().or(member.fault.clone()) else { return Ok(()) };
        if failure.is_none() && member.is_planned() {
            self.begin_leaving(gpu);
        } else if !member.is_planned()
            || self.legs.any(Member::is_relied_on) && self.planner.lose(gpu)
        {
            self.part_with(gpu);
        } else {
            let text = self.legs[gpu].leg.take_printed();
            self.printed.extend(text);
            return Err(stop_for(cause));
        }
        self.shun(
            uuid,
            &if is_silent { ENDED.into() } else { Trouble::from(cause.clone()).cause() },
        );
        // A leg that was being replaced comes back at once.
        self.follow_roster();
        if self.legs.any(|it| it.stage == Stage::Owned) { Ok(()) } else { Err(stop_for(cause)) }
    }
}
