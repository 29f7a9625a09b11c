//! Legs come and go as the sandbox's roster says.
//!
//! While data is being taken off an owned leg, no task starts. So that leg is whole until the end,
//! and the process can go back to it if the new one fails.

use std::time::{Duration, Instant};

use gpushare_graph::{Gpu, MOST_GPUS, Tenure};
use gpushare_units::GpuUuid;

use super::Process;
use crate::hub::legs::{Leg, Member, Stage};
use crate::hub::roster::Role;
use crate::process::stop::Stop;

/// How long a leg that has failed is left alone, if the roster keeps it.
const SHUNNED_FOR: Duration = Duration::from_secs(5);
/// Of what legs that have gone had printed.
const MOST_KEPT_TEXT: usize = 1 << 20;

#[derive(Default)]
pub struct Membership {
    /// Their workers are yet to free what they had.
    pub closing: Vec<Leg>,
    /// It has lost these or could not join them, and when.
    shunned: Vec<(GpuUuid, Instant)>,
    /// Its legs' stages may not be what their roles call for.
    is_behind: bool,
}

impl Process {
    /// With none, it hangs up ungreeted, and the library tries again as for a broker that restarts.
    pub(super) fn join_first_legs(&mut self) -> Result<(), Stop> {
        self.membership.is_behind = true;
        while self.tend_members() {}
        self.legs.any(Member::is_relied_on).then_some(()).ok_or(Stop::HungUp)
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
        let forgiven = self.membership.shunned.extract_if(.., |it| it.1.elapsed() > SHUNNED_FOR);
        self.membership.is_behind |= closed.count() + forgiven.count() > 0;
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

    pub(super) fn follow_roster(&mut self) {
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
            if self.membership.shunned.iter().all(|it| it.0 != uuid) {
                self.connect(uuid);
            }
        }
        // The planner takes a leg with a fault to have what it lacks, so that goes before any other.
        if self.legs.any(|member| member.fault.is_some() && member.is_planned()) {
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

    pub(super) fn shun(&mut self, uuid: GpuUuid, cause: &str) {
        self.tenant.fail_leg(uuid, cause);
        self.membership.shunned.push((uuid, Instant::now()));
        self.membership.is_behind = true;
    }

    pub(super) fn begin_leaving(&mut self, gpu: Gpu) {
        self.set_stage(gpu, Stage::Leaving { was_owned: self.legs[gpu].stage == Stage::Owned });
    }

    fn set_stage(&mut self, gpu: Gpu, stage: Stage) {
        match std::mem::replace(&mut self.legs[gpu].stage, stage) {
            before if before == stage => {}
            _ if stage == Stage::Owned => self.planner.join(gpu, Tenure::Owned),
            _ if stage == Stage::Borrowed => {
                self.planner.join(gpu, Tenure::Borrowed);
                self.watch.asked_at = None;
            }
            _ => self.planner.leave(gpu),
        }
        self.planner.set_paused(self.is_moving());
    }

    /// Once the planner has let go of it. The roster then says whether a loan goes, or comes back.
    pub(super) fn stand_by(&mut self, gpu: Gpu) {
        if self.legs[gpu].stage != (Stage::Leaving { was_owned: false })
            || !self.legs[gpu].is_in_step()
        {
            return self.part_with(gpu);
        }
        self.legs[gpu].stage = Stage::Standby;
        self.membership.is_behind = true;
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
}
