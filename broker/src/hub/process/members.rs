//! Legs come and go as the sandbox's roster says, and as they fail.
//!
//! While data is being taken off an owned leg, no task starts. So that leg is whole until the end,
//! and the process can go back to it if the new one fails.

use std::time::{Duration, Instant};

use gpushare_broker_api::IncidentKind;
use gpushare_channel::LegCall;
use gpushare_cuda_abi::driver::*;
use gpushare_graph::{Gpu, MOST_GPUS, Tenure};
use gpushare_units::GpuUuid;

use super::Process;
use crate::door::refuse;
use crate::hub::legs::{Leg, Member, Stage};
use crate::hub::roster::Role;
use crate::process::stop::Stop;
use crate::refusal::Refusal;

/// How often a busy process asks whether a GPU that it borrows is wanted.
const ASK_AGAIN: Duration = Duration::from_millis(10);
const LOOK_AT_SOCKETS: Duration = Duration::from_millis(50);
/// Of what legs that have gone had printed.
const MOST_KEPT_TEXT: usize = 1 << 20;

#[derive(Default)]
pub struct Membership {
    /// Their workers are yet to free what they had.
    pub closing: Vec<Leg>,
    /// It has lost these or could not join them, and tries again only when the roster changes.
    shunned: Vec<GpuUuid>,
    /// Its legs' stages may not be what their roles call for.
    is_behind: bool,
    asked_at: Option<Instant>,
    looked_at: Option<Instant>,
}

fn is_due(last: &mut Option<Instant>, period: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= period);
    *last = if is_due { Some(Instant::now()) } else { *last };
    is_due
}

fn is_planned(member: &Member) -> bool {
    !member.is_joining() && member.stage != Stage::Standby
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
    pub(super) fn join_first_legs(&mut self) -> Result<(), Stop> {
        self.membership.is_behind = true;
        while self.tend_members() {}
        if !self.legs.any(Member::is_relied_on) {
            refuse(
                self.board.socket(),
                "the brokers of this sandbox's GPUs do not answer; try again",
            );
            return Err(Stop::HungUp);
        }
        Ok(())
    }

    pub(super) fn is_moving(&self) -> bool {
        self.legs.any(|member| member.stage == Stage::Leaving { was_owned: true })
    }

    /// Whether nothing is left to poll for.
    pub(super) fn is_settled(&self) -> bool {
        let is_changing =
            |it: &Member| matches!(it.stage, Stage::Joining { .. } | Stage::Leaving { .. });
        let Membership { closing, is_behind, .. } = &self.membership;
        closing.is_empty() && !is_behind && !self.legs.any(is_changing)
    }

    /// Never during a call, since it may add items. Tells whether anything has happened.
    pub(super) fn tend_members(&mut self) -> bool {
        if self.board.take_summons() {
            self.membership.shunned.clear();
            self.membership.is_behind = true;
        }
        let closed = self.membership.closing.extract_if(.., |leg| leg.close(Duration::ZERO));
        self.membership.is_behind |= closed.count() > 0;
        let mut has_progressed = false;
        for gpu in self.legs.those(Member::is_joining) {
            while self.legs.catch_up(gpu) {
                has_progressed = true;
            }
            if self.legs[gpu].is_in_step() {
                let introduced = self.space.span.is_some().then(|| self.introduce_legs());
                self.legs[gpu].fault =
                    self.legs[gpu].fault.take().or(introduced.and_then(Result::err));
                self.membership.is_behind = true;
            }
        }
        let is_behind = std::mem::take(&mut self.membership.is_behind);
        if is_behind {
            self.follow_roster();
        }
        has_progressed || is_behind
    }

    fn follow_roster(&mut self) {
        // What it says it has comes first, since that may settle the roster.
        let is_ready = |member: &Member| member.is_in_step();
        let members = self.legs.iter().map(|(_, it)| (it.leg.gpu, is_ready(it)));
        let closing = self.membership.closing.iter().map(|leg| (leg.gpu, false));
        let holding = Vec::from_iter(members.chain(closing));
        let roles = self.tenant.with_roster(|roster| {
            roster.note(self.id, Some(holding.clone()));
            roster.roles()
        });
        for &uuid in roles.keys().filter(|&&uuid| holding.iter().all(|it| it.0 != uuid)) {
            if !self.membership.shunned.contains(&uuid) {
                self.connect(uuid);
            }
        }
        // The planner takes a leg with a fault to have what it lacks, so that goes before any other.
        if self.legs.any(|member| member.fault.is_some() && is_planned(member)) {
            return;
        }
        let role_of = |member: &Member| roles.get(&member.leg.gpu).copied();
        for gpu in self.legs.those(|it| it.is_in_step() && role_of(it) == Some(Role::Owned)) {
            self.set_stage(gpu, Stage::Owned);
        }
        let has_home =
            self.legs.any(|it| it.stage == Stage::Owned && role_of(it) == Some(Role::Owned));
        for gpu in self.legs.those(|it| it.stage != Stage::Owned || has_home) {
            let member = &self.legs[gpu];
            match (role_of(member), member.stage) {
                (Some(Role::Borrowed), _) if member.is_in_step() => {
                    self.set_stage(gpu, Stage::Borrowed)
                }
                (None, Stage::Joining { .. } | Stage::Standby) => self.part_with(gpu),
                (None, Stage::Owned | Stage::Borrowed) => self.begin_leaving(gpu),
                _ => {}
            }
        }
    }

    fn connect(&mut self, uuid: GpuUuid) {
        let joined =
            self.tenant.connect(uuid).and_then(|it| Leg::join(uuid, it, self.board.clone()));
        match joined.map(|leg| self.legs.insert(leg)) {
            Ok(Some(_)) => self.membership.is_behind = true,
            Ok(None) => self.shun(uuid, &format!("a virtual GPU has at most {MOST_GPUS} at once")),
            Err(error) => self.shun(uuid, &format!("cannot reach its broker: {error}")),
        }
    }

    fn shun(&mut self, uuid: GpuUuid, cause: &str) {
        self.tenant.fail_leg(uuid, cause);
        self.membership.shunned.push(uuid);
        self.membership.is_behind = true;
    }

    /// Before a call that would wait for a GPU's owners, and hold them up.
    pub(super) fn give_up_wanted_loans(&mut self) {
        for (_, member) in self.legs.iter_mut().filter(|it| it.1.stage == Stage::Borrowed) {
            if member.leg.affirms(LegCall::IsWanted) {
                let line = "its owners are using it, and the process needs more memory or code";
                member.fault = Some(Refusal::new(CUDA_ERROR_NOT_READY, line));
            }
        }
    }

    fn begin_leaving(&mut self, gpu: Gpu) {
        self.set_stage(gpu, Stage::Leaving { was_owned: self.legs[gpu].stage == Stage::Owned });
    }

    fn set_stage(&mut self, gpu: Gpu, stage: Stage) {
        match std::mem::replace(&mut self.legs[gpu].stage, stage) {
            before if before == stage => {}
            _ if stage == Stage::Owned => self.planner.join(gpu, Tenure::Owned),
            _ if stage == Stage::Borrowed => {
                self.planner.join(gpu, Tenure::Borrowed);
                self.membership.asked_at = None;
            }
            _ => self.planner.leave(gpu),
        }
        self.planner.set_paused(self.is_moving());
    }

    /// The planner has let go of it, or never had it.
    pub(super) fn part_with(&mut self, gpu: Gpu) {
        self.flights.abandon(gpu);
        self.forget_links(gpu);
        let Some(mut leg) = self.legs.take(gpu) else { return };
        while leg.has_printed() && self.printed.len() < MOST_KEPT_TEXT {
            let text @ [_, ..] = &leg.take_printed()[..] else { break };
            self.printed.extend(text);
        }
        self.membership.closing.push(leg);
        self.membership.is_behind = true;
        self.planner.set_paused(self.is_moving());
    }

    /// An error is a failure that has cost the process some of its data or work.
    pub(super) fn watch_legs(&mut self) -> Result<(), Stop> {
        if self.board.is_over() {
            return Err(Stop::HungUp);
        }
        if is_due(&mut self.membership.looked_at, LOOK_AT_SOCKETS) {
            self.legs.iter_mut().for_each(|(_, member)| member.leg.look_at_socket());
        }
        if !self.planner.is_idle() && is_due(&mut self.membership.asked_at, ASK_AGAIN) {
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
        let Some(cause) = failure.clone().or(member.fault.clone()) else { return Ok(()) };
        if failure.is_none() && is_planned(member) {
            self.begin_leaving(gpu);
        } else if !is_planned(member)
            || self.legs.any(Member::is_relied_on) && self.planner.lose(gpu)
        {
            self.part_with(gpu);
        } else {
            let text = self.legs[gpu].leg.take_printed();
            self.printed.extend(text);
            return Err(stop_for(cause));
        }
        let bare = format!("its broker refused a call, with error {}", cause.code);
        self.shun(uuid, if cause.line.is_empty() { &bare } else { &cause.line });
        // A leg that was being replaced comes back at once.
        self.follow_roster();
        if self.legs.any(|it| it.stage == Stage::Owned) { Ok(()) } else { Err(stop_for(cause)) }
    }
}
