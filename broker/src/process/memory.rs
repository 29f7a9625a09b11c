//! A process's window. Every chunk of addresses that its kernels can reach is mapped: to memory of
//! its own if something is allocated there, and otherwise to its one scratch chunk.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::fd::OwnedFd;

use gpushare_cuda_abi::driver::CUDA_ERROR_OUT_OF_MEMORY;
use gpushare_fence_abi::{CHUNK, Window};
use gpushare_heap::Heap;
use serde::{Deserialize, Serialize};

use crate::allowance::Taken;
use crate::driver;
use crate::gpu::mapping::{Physical, Reservation, allow_access, unmap};
use crate::tenant::{Shortage, Tenant};

/// The scratch chunk and the last one's unused part are paid for, so small quotas get small chunks.
/// Yet each chunk of a window's addresses takes a mapping.
const CHUNKS_IN_A_QUOTA: u64 = 32;
const LEAST_CHUNK: u64 = 8 << 20;

/// All that fixes a window's addresses, on any device.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Layout {
    /// Of its reservation.
    pub start: u64,
    pub ceiling: u64,
    pub chunk: u64,
}

pub struct Memory {
    pub window: Window,
    pub layout: Layout,
    heap: Heap,
    own: BTreeMap<u64, Chunk>,
    /// Those of them that hold nothing.
    spare: BTreeSet<u64>,
    covered: Range<u64>,
    scratch: Chunk,
    _reservation: Reservation,
    /// On its addresses. The hub holds a leg's.
    pub lease: Option<OwnedFd>,
}

/// Memory that is charged and created. It may hold another tenant's data.
pub struct Chunk {
    pub number: u64,
    pub physical: Physical,
    _charge: Taken,
}

/// Chunks that are yet to be mapped, each with its address.
type Fresh = Vec<(u64, Chunk)>;

/// Where a block is to go.
#[derive(Clone, Copy)]
pub enum Spot {
    Aligned(u64),
    At(u64),
}

pub enum Lack {
    Of(Shortage),
    /// The device cannot have a window as it is on another.
    Layout,
    Driver(driver::Error),
}

impl From<driver::Error> for Lack {
    fn from(error: driver::Error) -> Self {
        match error.code {
            CUDA_ERROR_OUT_OF_MEMORY => Self::Of(Shortage::Gpu),
            _ => Self::Driver(error),
        }
    }
}

pub fn chunk_for(quota: u64) -> u64 {
    1 << (quota / CHUNKS_IN_A_QUOTA).clamp(LEAST_CHUNK, CHUNK).ilog2()
}

/// For a window that is opened now.
pub fn chunk_bytes(tenant: &Tenant) -> u64 {
    chunk_for(tenant.memory.limit()).max(tenant.gpu.device.granularity)
}

fn create(tenant: &Tenant, count: usize, bytes: u64) -> Result<Vec<Chunk>, Lack> {
    let mut charge = tenant.memory.take(count as u64 * bytes).ok_or(Lack::Of(Shortage::Quota))?;
    let create = |_| {
        let (number, physical) =
            (tenant.gpu.new_id(), Physical::create(&tenant.gpu.device, bytes)?);
        Ok(Chunk { number, physical, _charge: charge.split_off(bytes) })
    };
    (0..count).map(create).collect::<Result<_, _>>().inspect(|_| tenant.note_peak())
}

impl Layout {
    pub fn window(self) -> Option<Window> {
        Window::within(self.start, self.ceiling)
    }
}

impl Memory {
    /// [`Self::scratch`] must be zeroed before any kernel runs.
    pub fn open(tenant: &Tenant) -> Result<Self, Lack> {
        // A tenant chooses its ceiling, and no quota pays for the mappings.
        let ceiling = tenant.sandbox.ceiling.0.min(tenant.gpu.device.memory_bytes);
        let no_addresses = || Lack::Of(Shortage::Addresses);
        let bytes = Window::reservation_bytes(ceiling).ok_or_else(no_addresses)?;
        let lease = tenant.gpu.leases.take(bytes).ok();
        // With no lease, or if the driver puts it elsewhere, it only cannot move.
        let reservation = Reservation::new(lease.as_ref().map_or(0, |lease| lease.start), bytes)?;
        let layout = Layout { start: reservation.range.start, ceiling, chunk: chunk_bytes(tenant) };
        Self::cover(tenant, layout, reservation, lease.map(|lease| lease.file))
    }

    /// Likewise, as it is on another device.
    pub fn open_at(tenant: &Tenant, layout: Layout, lease: Option<OwnedFd>) -> Result<Self, Lack> {
        let least = LEAST_CHUNK.max(tenant.gpu.device.granularity);
        let is_fit = layout.chunk.is_power_of_two()
            && (least..=CHUNK).contains(&layout.chunk)
            && layout.ceiling <= tenant.sandbox.ceiling.0;
        let bytes = Window::reservation_bytes(layout.ceiling).filter(|_| is_fit);
        match Reservation::new(layout.start, bytes.ok_or(Lack::Layout)?)? {
            reservation if reservation.range.start != layout.start => Err(Lack::Layout),
            reservation => Self::cover(tenant, layout, reservation, lease),
        }
    }

    fn cover(
        tenant: &Tenant,
        layout: Layout,
        _reservation: Reservation,
        lease: Option<OwnedFd>,
    ) -> Result<Self, Lack> {
        let scratch = create(tenant, 1, layout.chunk)?.remove(0);
        let window = layout.window().ok_or(Lack::Of(Shortage::Addresses))?;
        let (mut heap, reachable) = (Heap::default(), window.reachable());
        heap.extend(window.heap());
        let (own, spare, covered) =
            (BTreeMap::new(), BTreeSet::new(), reachable.start..reachable.start);
        let mut memory =
            Self { window, layout, heap, own, spare, covered, scratch, _reservation, lease };
        while memory.covered.end < reachable.end {
            memory.scratch.physical.map(memory.covered.end, layout.chunk)?;
            memory.covered.end += layout.chunk;
        }
        allow_access(reachable)?;
        Ok(memory)
    }

    pub fn scratch(&self) -> Range<u64> {
        self.covered.start..self.covered.start + self.layout.chunk
    }

    /// What could be allocated, with `room` left in the quota.
    pub fn available(&self, room: u64) -> u64 {
        room - room % self.layout.chunk + self.own.len() as u64 * self.layout.chunk
            - self.heap.taken()
    }

    pub fn spare_chunks(&self) -> usize {
        self.spare.len()
    }

    /// A block, and the memory that must be given to [`Self::back`] before it is used.
    pub fn take(
        &mut self,
        tenant: &Tenant,
        bytes: u64,
        spot: Spot,
    ) -> Result<(Range<u64>, Fresh), Lack> {
        let is_within_quota = bytes <= self.available(tenant.memory.left());
        let shortage = if is_within_quota { Shortage::Addresses } else { Shortage::Quota };
        let block = match spot {
            Spot::Aligned(alignment) => self.heap.take(bytes, alignment),
            Spot::At(start) => self.heap.take_at(start, bytes),
        };
        let block = block.ok_or(Lack::Of(shortage))?;
        let missing = Vec::from_iter(self.chunks(&block).filter(|it| !self.own.contains_key(it)));
        // Even nothing is refused beyond a lowered quota, which then stops all allocation.
        let fresh = create(tenant, missing.len(), self.layout.chunk);
        let fresh = fresh.inspect_err(|_| self.heap.give_back(block.clone()))?;
        self.chunks(&block).for_each(|start| _ = self.spare.remove(&start));
        Ok((block, missing.into_iter().zip(fresh).collect()))
    }

    /// Makes these its only blocks, in exactly these chunks. It has no others, as after
    /// [`Self::spare_all_but`] and [`Self::shed`].
    pub fn take_only(
        &mut self,
        tenant: &Tenant,
        mut blocks: impl Iterator<Item = Range<u64>>,
        chunks: impl Iterator<Item = u64>,
    ) -> Result<Fresh, Lack> {
        self.heap = Heap::default();
        self.heap.extend(self.window.heap());
        if !blocks.all(|it| self.heap.take_at(it.start, it.end - it.start).is_some()) {
            return Err(Lack::Layout);
        }
        let missing = Vec::from_iter(chunks.filter(|it| !self.own.contains_key(it)));
        let fresh = create(tenant, missing.len(), self.layout.chunk)?;
        Ok(missing.into_iter().zip(fresh).collect())
    }

    pub fn spare_all_but(&mut self, kept: impl Iterator<Item = u64>) {
        self.spare = self.own.keys().copied().collect();
        kept.for_each(|start| _ = self.spare.remove(&start));
    }

    pub fn chunk_at(&self, start: u64) -> Option<&Chunk> {
        self.own.get(&start)
    }

    pub fn chunks_in_use(&self) -> impl Iterator<Item = (u64, &Chunk)> {
        let own = self.own.iter().map(|(&start, chunk)| (start, chunk));
        own.filter(|(start, _)| !self.spare.contains(start))
    }

    /// Its chunks stay mapped, so work that still uses it harms nobody else.
    pub fn give_back(&mut self, block: Range<u64>) {
        self.heap.give_back(block.clone());
        let is_spare = |start: &u64| self.heap.is_free(*start..start + self.layout.chunk);
        self.spare.extend(Vec::from_iter(self.chunks(&block).filter(is_spare)));
    }

    /// Maps the chunks, and gives their ranges, which must be zeroed before any work runs.
    ///
    /// # Safety
    /// A remap has a gap that would fault, so none of the process's work may be on the device. After
    /// an error, none may ever be.
    pub unsafe fn back(&mut self, fresh: Fresh) -> driver::Result<Vec<Range<u64>>> {
        let runs = self.runs(&Vec::from_iter(fresh.iter().map(|it| it.0)));
        for (start, chunk) in fresh {
            self.remap(start, &chunk)?;
            self.own.insert(start, chunk);
        }
        runs.iter().cloned().try_for_each(allow_access).map(|()| runs)
    }

    /// Gives the spare chunks back to the driver and the quota.
    ///
    /// # Safety
    /// As for [`Self::back`].
    pub unsafe fn shed(&mut self) -> driver::Result {
        let spare = Vec::from_iter(std::mem::take(&mut self.spare));
        for &start in &spare {
            self.remap(start, &self.scratch)?;
            self.own.remove(&start);
        }
        self.runs(&spare).into_iter().try_for_each(allow_access)
    }

    fn chunks(&self, block: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
        (block.start - block.start % self.layout.chunk..block.end)
            .step_by(self.layout.chunk as usize)
    }

    fn runs(&self, starts: &[u64]) -> Vec<Range<u64>> {
        let runs = starts.chunk_by(|low, high| low + self.layout.chunk == *high);
        runs.map(|run| run[0]..run[0] + run.len() as u64 * self.layout.chunk).collect()
    }

    fn remap(&self, start: u64, chunk: &Chunk) -> driver::Result {
        self.unmap(start).and_then(|()| chunk.physical.map(start, self.layout.chunk))
    }

    fn unmap(&self, start: u64) -> driver::Result {
        // SAFETY: a chunk of our own reservation, which no work on the device can reach.
        unsafe { unmap(start, self.layout.chunk) }
    }
}

/// None of the process's work may be on the device.
impl Drop for Memory {
    fn drop(&mut self) {
        self.chunks(&self.covered).for_each(|start| _ = self.unmap(start));
    }
}
