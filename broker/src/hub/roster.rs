//! Which legs a sandbox's processes should have, and which they do. A new leg gets no work until
//! all of them have joined it, and the one that it replaces comes back if it fails.

use std::collections::BTreeMap;

use gpushare_broker_api::{Leg, LegState};
use gpushare_units::GpuUuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It has all that the process has made, but none of its data or work.
    Standby,
    Owned,
    Borrowed,
}

/// Each leg that a process has, and whether that is ready for work.
pub type Holding = Vec<(GpuUuid, bool)>;

#[derive(Default)]
pub struct Roster {
    /// As the daemon last said.
    named: Vec<Leg>,
    serving: Vec<Leg>,
    /// Owned legs that have been replaced, while some process still has them.
    replaced: Vec<Leg>,
    failed: BTreeMap<GpuUuid, String>,
    processes: BTreeMap<u64, Holding>,
}

fn find(legs: &[Leg], gpu: GpuUuid) -> Option<Leg> {
    legs.iter().copied().find(|leg| leg.gpu == gpu)
}

impl Roster {
    pub fn named(&self, gpu: GpuUuid) -> Option<Leg> {
        find(&self.named, gpu)
    }

    /// `unfit` are those of them that must not be joined, each with its cause.
    pub fn name(&mut self, legs: Vec<Leg>, unfit: Vec<(GpuUuid, String)>) {
        self.failed.retain(|&gpu, _| find(&legs, gpu).is_some());
        self.failed.extend(unfit);
        self.named = legs;
        self.settle();
    }

    /// `None` once the process has ended.
    pub fn note(&mut self, process: u64, holding: Option<Holding>) {
        match holding {
            Some(holding) => self.processes.insert(process, holding),
            None => self.processes.remove(&process),
        };
        self.settle();
    }

    /// A leg that the sandbox has come to rely on stays, since its worker will be started again.
    pub fn fail(&mut self, gpu: GpuUuid, cause: String) {
        let is_owned = find(&self.serving, gpu).is_some_and(|leg| !leg.is_borrowed);
        if self.named(gpu).is_some() && !(is_owned && self.replaced.is_empty()) {
            self.failed.entry(gpu).or_insert(cause);
            self.serving.retain(|leg| leg.gpu != gpu);
            if is_owned {
                self.serving.append(&mut self.replaced);
            }
            self.settle();
        }
    }

    fn settle(&mut self) {
        for leg in &self.named {
            let is_joined = self.processes.values().all(|it| it.contains(&(leg.gpu, true)));
            match self.serving.iter_mut().find(|it| it.gpu == leg.gpu) {
                Some(serving) => serving.is_borrowed &= leg.is_borrowed,
                None if is_joined && !self.failed.contains_key(&leg.gpu) => self.serving.push(*leg),
                None => {}
            }
        }
        let is_complete = self.named.iter().all(|it| it.is_borrowed || self.serving.contains(it));
        self.serving.retain_mut(|leg| match find(&self.named, leg.gpu) {
            _ if !leg.is_borrowed && !is_complete => true,
            Some(named) => {
                *leg = named;
                true
            }
            None => {
                self.replaced.extend(Some(*leg).filter(|leg| !leg.is_borrowed));
                false
            }
        });
        let is_held = |gpu| self.processes.values().flatten().any(|it| it.0 == gpu);
        self.replaced.retain(|leg| is_held(leg.gpu) && find(&self.serving, leg.gpu).is_none());
    }

    pub fn roles(&self) -> BTreeMap<GpuUuid, Role> {
        let standing_by = self.named.iter().filter(|leg| !self.failed.contains_key(&leg.gpu));
        let role = |leg: &Leg| if leg.is_borrowed { Role::Borrowed } else { Role::Owned };
        let serving = self.serving.iter().map(|leg| (leg.gpu, role(leg)));
        standing_by.map(|leg| (leg.gpu, Role::Standby)).chain(serving).collect()
    }

    pub fn states(&self) -> Vec<(GpuUuid, LegState)> {
        let held = self.processes.values().flatten().map(|it| it.0);
        let kept = held.chain(self.serving.iter().map(|leg| leg.gpu));
        let mut states = BTreeMap::from_iter(kept.map(|gpu| (gpu, LegState::Leaving)));
        states.extend(self.named.iter().map(|leg| match self.failed.get(&leg.gpu) {
            Some(cause) => (leg.gpu, LegState::Failed(cause.clone())),
            None if find(&self.serving, leg.gpu).is_some() => (leg.gpu, LegState::Serving),
            None => (leg.gpu, LegState::Joining),
        }));
        states.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use LegState::*;

    use super::*;

    const A: GpuUuid = GpuUuid([1; 16]);
    const B: GpuUuid = GpuUuid([2; 16]);

    fn owned(gpu: GpuUuid) -> Leg {
        Leg { gpu, is_borrowed: false }
    }

    /// Two processes are on A, and the first has joined B, which is to replace it.
    fn moving() -> Roster {
        let mut roster = Roster::default();
        roster.name(vec![owned(A)], vec![]);
        roster.note(2, Some(vec![(A, true)]));
        roster.name(vec![owned(B)], vec![]);
        roster.note(1, Some(vec![(A, true), (B, true)]));
        roster
    }

    #[test]
    fn a_leg_is_replaced_once_every_process_has_the_new_one_and_listed_until_none_has_it() {
        let mut roster = moving();
        assert_eq!(roster.roles(), [(A, Role::Owned), (B, Role::Standby)].into());
        assert_eq!(roster.states(), [(A, Leaving), (B, Joining)]);
        roster.note(2, None);
        assert_eq!(roster.roles(), [(B, Role::Owned)].into());
        assert_eq!(roster.states(), [(A, Leaving), (B, Serving)]);
        roster.note(1, Some(vec![(B, true)]));
        roster.fail(B, "restarted".into());
        assert_eq!(roster.states(), [(B, Serving)]);
    }

    #[test]
    fn the_old_leg_stays_if_the_new_one_fails_before_or_after_it_is_joined() {
        for is_joined in [false, true] {
            let mut roster = moving();
            roster.note(2, Some(vec![(A, true), (B, is_joined)]));
            roster.fail(B, "full".into());
            assert_eq!(roster.roles(), [(A, Role::Owned)].into());
            assert_eq!(roster.states(), [(A, Leaving), (B, Failed("full".into()))]);
            roster.name(vec![owned(A)], vec![]);
            assert_eq!(roster.states(), [(A, Serving), (B, Leaving)]);
        }
    }
}
