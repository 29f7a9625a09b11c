use std::sync::Arc;

use gpushare_units::{Bytes, GpuUuid, Isolation, Model, Percent, Sandbox};

use crate::Demand;

/// A GPU, and what is already promised on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    pub uuid: GpuUuid,
    pub model: Arc<Model>,
    /// It has no fault.
    pub usable: bool,
    /// An administrator wants it cleared.
    pub cordoned: bool,
    /// Bit `i`: it has an NVLink to the GPU at position `i` of its node.
    pub links: u64,
    pub allocatable: Bytes,
    pub slots: u32,
    /// Its node can run sandboxes.
    pub has_broker: bool,
    /// Its node's release has virtual GPUs.
    pub has_hub: bool,
    /// Sandboxes and other pods may be on it at once.
    pub mixes: bool,
    pub granted: Load,
}

/// The sum of a GPU's grants. It can exceed the GPU, as when a new driver reserves more memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// The pods' own. See [`Load::held_memory`].
    pub memory: Bytes,
    pub percent: u32,
    pub pods: u32,
    /// Those of `pods` that request no time.
    pub best_effort: u32,
    /// Those of `pods` that are sandboxes.
    pub sandboxes: u32,
}

/// Some of a node's GPUs, by position. It iterates from the first listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Positions(pub u64);

impl Load {
    pub fn add(&mut self, memory: Bytes, compute: Percent, isolation: Isolation) {
        self.memory = self.memory.saturating_add(memory);
        self.percent += u32::from(compute.get());
        self.pods += 1;
        self.best_effort += u32::from(compute.get() == 0);
        self.sandboxes += u32::from(isolation == Isolation::Sandbox);
    }

    pub fn remove(&mut self, memory: Bytes, compute: Percent, isolation: Isolation) {
        self.memory = self.memory.saturating_sub(memory);
        self.percent = self.percent.saturating_sub(compute.get().into());
        self.pods = self.pods.saturating_sub(1);
        self.best_effort = self.best_effort.saturating_sub(u32::from(compute.get() == 0));
        self.sandboxes = self.sandboxes.saturating_sub(u32::from(isolation == Isolation::Sandbox));
    }

    pub fn broker_memory(&self) -> Bytes {
        if self.sandboxes > 0 { Sandbox::BROKER_MEMORY } else { Bytes::ZERO }
    }

    /// The pods' memory and the broker's.
    pub fn held_memory(&self) -> Bytes {
        self.memory.saturating_add(self.broker_memory())
    }

    /// The same, once the pod has joined.
    pub(crate) fn held_memory_with(mut self, demand: &Demand) -> Bytes {
        self.add(demand.memory, demand.compute, demand.isolation);
        self.held_memory()
    }

    /// Whether any pod has another isolation.
    pub(crate) fn has_others_than(&self, isolation: Isolation) -> bool {
        match isolation {
            Isolation::Process => self.sandboxes > 0,
            Isolation::Sandbox => self.pods > self.sandboxes,
        }
    }
}

impl Gpu {
    /// The most that a pod of this isolation could have.
    pub(crate) fn free_memory(&self, isolation: Isolation) -> Bytes {
        let mut load = self.granted;
        load.add(Bytes::ZERO, Percent::ZERO, isolation);
        self.allocatable.saturating_sub(load.held_memory())
    }

    pub(crate) fn free_percent(&self) -> u32 {
        u32::from(Percent::ALL.get()).saturating_sub(self.granted.percent)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.granted.pods == 0
    }

    pub(crate) fn has_memory_for(&self, demand: &Demand) -> bool {
        self.free_memory(demand.isolation) >= demand.memory
    }

    pub(crate) fn has_time_for(&self, demand: &Demand) -> bool {
        self.free_percent() >= demand.compute.get().into()
    }

    /// How many pods it may have, with this one. All count toward the broker's limit, which errs
    /// on the safe side where isolations mix.
    pub(crate) fn slots_for(&self, demand: &Demand) -> u32 {
        match demand.isolation {
            Isolation::Process => self.slots,
            Isolation::Sandbox => self.slots.min(Sandbox::MOST_ON_A_GPU),
        }
    }

    pub(crate) fn has_a_slot_for(&self, demand: &Demand) -> bool {
        self.granted.pods < self.slots_for(demand)
    }

    pub(crate) fn has_company_for(&self, demand: &Demand) -> bool {
        self.mixes || !self.granted.has_others_than(demand.isolation)
    }

    pub(crate) fn has_room_for(&self, demand: &Demand) -> bool {
        self.has_memory_for(demand)
            && self.has_time_for(demand)
            && self.has_a_slot_for(demand)
            && self.has_company_for(demand)
    }
}

impl Positions {
    pub const MOST: usize = u64::BITS as usize;

    pub fn all(gpus: &[Gpu]) -> Self {
        let absent = Self::MOST.saturating_sub(gpus.len());
        Self(u64::MAX.checked_shr(absent as u32).unwrap_or(0))
    }

    /// The sets, at least one, within any of which the pod's GPUs may lie. Those of a virtual GPU
    /// are of one model, since its program is told of one device.
    pub fn families(demand: &Demand, gpus: &[Gpu]) -> impl Iterator<Item = Self> {
        let (mut left, is_virtual) = (Some(Self::all(gpus)), demand.is_virtual());
        std::iter::from_fn(move || {
            let all = left.take()?;
            let first = all.into_iter().next().filter(|_| is_virtual);
            let family =
                first.map_or(all, |first| all.such_that(|at| gpus[at].model == gpus[first].model));
            left = Some(all.without(family)).filter(|rest| rest.size() > 0);
            Some(family)
        })
    }

    pub fn only(position: usize) -> Self {
        Self(1 << position)
    }

    pub fn with(self, position: usize) -> Self {
        Self(self.0 | 1 << position)
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub fn and(self, others: Self) -> Self {
        Self(self.0 & others.0)
    }

    pub fn has(self, position: usize) -> bool {
        self.0 >> position & 1 == 1
    }

    pub fn size(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn such_that(self, mut test: impl FnMut(usize) -> bool) -> Self {
        Self(self.fold(0, |kept, position| kept | u64::from(test(position)) << position))
    }
}

impl Iterator for Positions {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        let first = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(first)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.size(), Some(self.size()))
    }
}
