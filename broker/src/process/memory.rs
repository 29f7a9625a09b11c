//! A process's window. Every chunk of addresses that its kernels can reach is mapped: to memory of
//! its own if something is allocated there, and otherwise to its one scratch chunk.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cudarc::driver::sys;
use gpushare_cuda_abi::driver::CUDA_ERROR_OUT_OF_MEMORY;
use gpushare_fence_abi::{CHUNK, Window};
use gpushare_heap::Heap;

use crate::allowance::Taken;
use crate::driver::{self, call};
use crate::gpu::{Device, Reservation};
use crate::lease::Lease;
use crate::tenant::{Shortage, Tenant};

/// The scratch chunk and the last one's unused part are paid for, so small quotas get small chunks.
/// Yet each chunk of a window's addresses takes a mapping.
const CHUNKS_IN_A_QUOTA: u64 = 32;
const LEAST_CHUNK: u64 = 8 << 20;

pub struct Memory {
    pub window: Window,
    chunk: u64,
    heap: Heap,
    own: BTreeMap<u64, Taken>,
    /// Those of them that hold nothing.
    spare: BTreeSet<u64>,
    covered: Range<u64>,
    scratch: Chunk,
    _reservation: Reservation,
    _lease: Lease,
}

/// Memory that is charged and created. It may hold another tenant's data.
pub struct Chunk {
    physical: Physical,
    charge: Taken,
}

/// Chunks that are yet to be mapped, each with its address.
type Fresh = Vec<(u64, Chunk)>;

/// Its memory lasts while it or any mapping of it does.
struct Physical(sys::CUmemGenericAllocationHandle);

pub enum Lack {
    Of(Shortage),
    Driver(driver::Error),
}

impl Drop for Physical {
    fn drop(&mut self) {
        // SAFETY: our own handle, used no more.
        let _ = unsafe { call!(cuMemRelease(self.0)) };
    }
}

impl From<driver::Error> for Lack {
    fn from(error: driver::Error) -> Self {
        match error.code {
            CUDA_ERROR_OUT_OF_MEMORY => Self::Of(Shortage::Gpu),
            _ => Self::Driver(error),
        }
    }
}

/// For a window that is opened now.
pub fn chunk_bytes(tenant: &Tenant) -> u64 {
    let wanted = (tenant.memory.limit() / CHUNKS_IN_A_QUOTA).clamp(LEAST_CHUNK, CHUNK);
    (1 << wanted.ilog2()).max(tenant.gpu.device.granularity)
}

fn create(tenant: &Tenant, count: usize, bytes: u64) -> Result<Vec<Chunk>, Lack> {
    let mut charge = tenant.memory.take(count as u64 * bytes).ok_or(Lack::Of(Shortage::Quota))?;
    let create = |_| {
        let mut handle = 0;
        // SAFETY: it reads the properties, and writes one handle.
        unsafe { call!(cuMemCreate(&mut handle, bytes as usize, &Device::own_memory(), 0)) }?;
        Ok(Chunk { physical: Physical(handle), charge: charge.split_off(bytes) })
    };
    (0..count).map(create).collect::<Result<_, _>>().inspect(|_| tenant.note_peak())
}

impl Memory {
    /// [`Self::scratch`] must be zeroed before any kernel runs.
    pub fn open(tenant: &Tenant) -> Result<Self, Lack> {
        // A tenant chooses its ceiling, and no quota pays for the mappings.
        let ceiling = tenant.sandbox.ceiling.0.min(tenant.gpu.device.memory_bytes);
        let chunk = chunk_bytes(tenant);
        let scratch = create(tenant, 1, chunk)?.remove(0);
        let no_addresses = || Lack::Of(Shortage::Addresses);
        let bytes = Window::reservation_bytes(ceiling).ok_or_else(no_addresses)?;
        let _lease = tenant.gpu.leases.take(bytes).map_err(|_| no_addresses())?;
        let _reservation = Reservation::new(_lease.start, bytes)?;
        let window = Window::within(_reservation.range.start, ceiling).ok_or_else(no_addresses)?;
        let (mut heap, reachable) = (Heap::default(), window.reachable());
        heap.extend(window.heap());
        let (own, spare, covered) =
            (BTreeMap::new(), BTreeSet::new(), reachable.start..reachable.start);
        let mut memory =
            Self { window, chunk, heap, own, spare, covered, scratch, _reservation, _lease };
        while memory.covered.end < reachable.end {
            memory.map(memory.covered.end, &memory.scratch.physical)?;
            memory.covered.end += chunk;
        }
        allow_access(reachable)?;
        Ok(memory)
    }

    pub fn scratch(&self) -> Range<u64> {
        self.covered.start..self.covered.start + self.chunk
    }

    /// What could be allocated, with `room` left in the quota.
    pub fn available(&self, room: u64) -> u64 {
        room - room % self.chunk + self.own.len() as u64 * self.chunk - self.heap.taken()
    }

    pub fn spare_chunks(&self) -> usize {
        self.spare.len()
    }

    /// A block, and the memory that must be given to [`Self::back`] before it is used.
    pub fn take(
        &mut self,
        tenant: &Tenant,
        bytes: u64,
        alignment: u64,
    ) -> Result<(Range<u64>, Fresh), Lack> {
        let is_within_quota = bytes <= self.available(tenant.memory.left());
        let shortage = if is_within_quota { Shortage::Addresses } else { Shortage::Quota };
        let block = self.heap.take(bytes, alignment).ok_or(Lack::Of(shortage))?;
        let missing = Vec::from_iter(self.chunks(&block).filter(|it| !self.own.contains_key(it)));
        // Even nothing is refused beyond a lowered quota, which then stops all allocation.
        let fresh = create(tenant, missing.len(), self.chunk);
        let fresh = fresh.inspect_err(|_| self.heap.give_back(block.clone()))?;
        self.chunks(&block).for_each(|start| _ = self.spare.remove(&start));
        Ok((block, missing.into_iter().zip(fresh).collect()))
    }

    /// Its chunks stay mapped, so work that still uses it harms nobody else.
    pub fn give_back(&mut self, block: Range<u64>) {
        self.heap.give_back(block.clone());
        let is_spare = |start: &u64| self.heap.is_free(*start..start + self.chunk);
        self.spare.extend(Vec::from_iter(self.chunks(&block).filter(is_spare)));
    }

    /// Maps the chunks, and gives their ranges, which must be zeroed before any work runs.
    ///
    /// # Safety
    /// A remap has a gap that would fault, so none of the process's work may be on the device. After
    /// an error, none may ever be.
    pub unsafe fn back(&mut self, fresh: Fresh) -> driver::Result<Vec<Range<u64>>> {
        let runs = self.runs(&Vec::from_iter(fresh.iter().map(|it| it.0)));
        for (start, Chunk { physical, charge }) in fresh {
            self.own.insert(start, charge);
            self.unmap(start).and_then(|()| self.map(start, &physical))?;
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
            self.unmap(start).and_then(|()| self.map(start, &self.scratch.physical))?;
            self.own.remove(&start);
        }
        self.runs(&spare).into_iter().try_for_each(allow_access)
    }

    fn chunks(&self, block: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
        (block.start - block.start % self.chunk..block.end).step_by(self.chunk as usize)
    }

    fn runs(&self, starts: &[u64]) -> Vec<Range<u64>> {
        let runs = starts.chunk_by(|low, high| low + self.chunk == *high);
        runs.map(|run| run[0]..run[0] + run.len() as u64 * self.chunk).collect()
    }

    fn map(&self, start: u64, physical: &Physical) -> driver::Result {
        // SAFETY: a chunk of our own reservation, which the driver checks is unmapped.
        unsafe { call!(cuMemMap(start, self.chunk as usize, 0, physical.0, 0)) }
    }

    fn unmap(&self, start: u64) -> driver::Result {
        // SAFETY: a chunk of our own reservation, which no work on the device can reach.
        unsafe { call!(cuMemUnmap(start, self.chunk as usize)) }
    }
}

/// A new mapping allows none.
fn allow_access(range: Range<u64>) -> driver::Result {
    let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    let access = sys::CUmemAccessDesc { location: Device::location(), flags };
    // SAFETY: it reads one description.
    unsafe { call!(cuMemSetAccess(range.start, (range.end - range.start) as usize, &access, 1)) }
}

/// None of the process's work may be on the device.
impl Drop for Memory {
    fn drop(&mut self) {
        self.chunks(&self.covered).for_each(|start| _ = self.unmap(start));
    }
}
