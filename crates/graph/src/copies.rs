//! Where each resource is current, and which unfinished steps touch each copy of it.

use gpushare_units::Bytes;
use smallvec::SmallVec;

use crate::gpus::GpuSet;
use crate::lanes::Mark;
use crate::slots::Slots;
use crate::{Access, Gpu, Resource};

struct Touch {
    /// A resource of the host's has one copy, which has none.
    copy: Option<u8>,
    by: Mark,
    writes: bool,
}

pub struct Copies {
    /// None for a resource of the host's.
    bytes: Option<Bytes>,
    /// As it will be once the steps that have started end.
    current: GpuSet,
    /// As it will be once the tasks that have a GPU have run. It is only a hint.
    expected: GpuSet,
    touches: SmallVec<[Touch; 2]>,
    /// Its place among the scattered.
    listed_at: Option<u32>,
}

impl Copies {
    pub fn bytes(&self) -> Option<Bytes> {
        self.bytes
    }

    pub fn current(&self) -> GpuSet {
        self.current
    }

    pub fn expected(&self) -> GpuSet {
        self.expected
    }

    /// Its size, if such an access on that GPU needs a pull first.
    #[inline]
    pub fn lack(&self, gpu: Gpu, access: Access) -> Option<Bytes> {
        self.bytes.filter(|_| access != Access::Overwrite && !self.current.has(gpu))
    }

    fn copy_for(&self, gpu: Gpu) -> Option<u8> {
        self.bytes.map(|_| gpu as u8)
    }

    /// The steps that such an access on that GPU must follow.
    #[inline]
    pub fn hazards(&self, gpu: Gpu, access: Access) -> impl Iterator<Item = Mark> {
        let copy = self.copy_for(gpu);
        let conflicts = move |it: &&Touch| it.copy == copy && (it.writes || access != Access::Read);
        self.touches.iter().filter(conflicts).map(|touch| touch.by)
    }

    /// At most one for each copy.
    #[inline]
    pub fn writers(&self) -> impl Iterator<Item = Mark> {
        self.touches.iter().filter(|touch| touch.writes).map(|touch| touch.by)
    }

    pub fn users(&self) -> impl Iterator<Item = Mark> {
        self.touches.iter().map(|touch| touch.by)
    }

    /// The step follows its hazards, so it can stand for them.
    #[inline]
    fn touch(&mut self, gpu: Gpu, by: Mark, writes: bool) {
        let copy = self.copy_for(gpu);
        let is_covered = |it: &Touch| writes || (!it.writes && it.by.lane == by.lane);
        self.touches.retain(|it| !(it.copy == copy && is_covered(it)));
        self.touches.push(Touch { copy, by, writes });
    }
}

#[derive(Default)]
pub struct Resources {
    all: Slots<Copies>,
    /// Where barriers run.
    home: Option<Gpu>,
    /// All that is not just at home, so that a barrier looks only at what has changed since the last.
    scattered: Vec<Resource>,
}

impl std::ops::Index<Resource> for Resources {
    type Output = Copies;

    #[inline]
    fn index(&self, resource: Resource) -> &Copies {
        &self.all[resource.0]
    }
}

impl Resources {
    pub fn add(&mut self, bytes: Option<Bytes>, current: GpuSet) -> Resource {
        let copies =
            Copies { bytes, current, expected: current, touches: SmallVec::new(), listed_at: None };
        let resource = Resource(self.all.insert(copies));
        self.set_current(resource, current);
        resource
    }

    pub fn remove(&mut self, resource: Resource) {
        self.unlist(resource);
        self.all.remove(resource.0);
    }

    /// Those on the device, from an index on.
    pub fn memory_from(&self, first: u32) -> impl Iterator<Item = Resource> {
        let is_memory = |&slot: &u32| self.all.get(slot).is_some_and(|it| it.bytes.is_some());
        (first..self.all.end()).filter(is_memory).map(Resource)
    }

    #[inline]
    fn set_current(&mut self, resource: Resource, current: GpuSet) {
        let copies = &mut self.all[resource.0];
        copies.current = current;
        if self.home.map(GpuSet::only) == Some(current) {
            self.unlist(resource);
        } else if copies.bytes.is_some() && copies.listed_at.is_none() {
            copies.listed_at = Some(self.scattered.len() as u32);
            self.scattered.push(resource);
        }
    }

    fn unlist(&mut self, resource: Resource) {
        let Some(at) = self.all[resource.0].listed_at.take() else { return };
        self.scattered.swap_remove(at as usize);
        if let Some(moved) = self.scattered.get(at as usize) {
            self.all[moved.0].listed_at = Some(at);
        }
    }

    #[inline]
    pub fn expect(&mut self, resource: Resource, access: Access, gpu: Gpu) {
        let expected = &mut self.all[resource.0].expected;
        let kept = if access == Access::Read { *expected } else { GpuSet::default() };
        *expected = kept | GpuSet::only(gpu);
    }

    /// Empty for one that has gone.
    pub fn expected(&self, resource: Resource) -> GpuSet {
        self.all.get(resource.0).map(Copies::expected).unwrap_or_default()
    }

    #[inline]
    pub fn start_use(&mut self, resource: Resource, access: Access, by: Mark) {
        self.all[resource.0].touch(by.lane.gpu(), by, access != Access::Read);
        if access != Access::Read {
            self.set_current(resource, GpuSet::only(by.lane.gpu()));
        }
    }

    pub fn start_pull(&mut self, resource: Resource, from: Gpu, by: Mark) {
        let copies = &mut self.all[resource.0];
        copies.touch(from, by, false);
        copies.touch(by.lane.gpu(), by, true);
        let current = copies.current | GpuSet::only(by.lane.gpu());
        self.set_current(resource, current);
    }

    #[inline]
    pub fn end_use(&mut self, resource: Resource, by: Mark) {
        let touches = &mut self.all[resource.0].touches;
        touches.retain(|touch| touch.by != by);
        if touches.is_empty() && touches.capacity() > 16 {
            touches.shrink_to_fit();
        }
    }

    /// Keeps the home if it is among `owned`, and otherwise picks the one that holds the most.
    pub fn settle(&mut self, owned: GpuSet) -> Option<Gpu> {
        if self.home.is_some_and(|home| owned.has(home)) {
            return self.home;
        }
        let held_by = |gpu: &Gpu| -> u64 {
            let there = self.memory_from(0).filter(|&it| self[it].current.has(*gpu));
            there.filter_map(|it| self[it].bytes).map(|bytes| bytes.0).sum()
        };
        self.home = Some(owned.iter().max_by_key(held_by)?);
        self.change_all(|current| current);
        self.home
    }

    pub fn last_scattered(&self) -> Option<Resource> {
        self.scattered.last().copied()
    }

    /// It is current at home, and the other copies are given up.
    pub fn gather(&mut self, resource: Resource, home: Gpu) {
        self.set_current(resource, GpuSet::only(home));
    }

    pub fn forget(&mut self, gpu: Gpu) {
        self.home = self.home.filter(|&home| home != gpu);
        self.change_all(|current| current - GpuSet::only(gpu));
    }

    fn change_all(&mut self, change: impl Fn(GpuSet) -> GpuSet) {
        for slot in 0..self.all.end() {
            if let Some(copies) = self.all.get(slot) {
                self.set_current(Resource(slot), change(copies.current));
            }
        }
    }
}
