//! The device's addresses, and what is mapped at them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use gpushare_cuda_abi::driver::*;
use gpushare_cuda_entry::errors::{Result, valid};
use gpushare_heap::Heap;

use crate::pages::{HOST_PAGE, Pages};

/// Of what `cuMemCreate` makes, and where it is mapped.
pub const GRANULARITY: u64 = 2 << 20;
/// The addresses that the device chooses itself: above those that the broker asks for, and below
/// where Linux puts a program.
const OWN_ADDRESSES: Range<u64> = 0x5000_0000_0000..0x5500_0000_0000;

static SPACE: LazyLock<RwLock<Space>> = LazyLock::new(|| {
    let mut space = Space::default();
    space.own.extend(OWN_ADDRESSES);
    RwLock::new(space)
});

#[derive(Default)]
pub struct Space {
    own: Heap,
    /// Each one's start and end.
    reservations: BTreeMap<u64, u64>,
    mappings: BTreeMap<u64, Mapping>,
    /// What `cuMemCreate` has made, by handle.
    pub physical: BTreeMap<u64, Arc<Pages>>,
    /// What `cuMemAlloc` has, by device address, and `cuMemHostAlloc`, by the host's.
    pub allocations: BTreeMap<u64, Allocation>,
    pub host_allocations: BTreeMap<usize, Allocation>,
    /// The start and end of each range of the host's that a copy may use after its call returns.
    pub pinned: BTreeMap<usize, usize>,
}

/// A copy of it keeps its bytes alive, even once it is unmapped. It starts on a page of the host's.
#[derive(Clone)]
pub struct Mapping {
    pub address: u64,
    pub pages: Arc<Pages>,
    access: u32,
}

/// Mapped memory at an address of the device's choice. Dropping it takes the lock on the space.
pub struct Allocation {
    pub mapping: Mapping,
    addresses: Range<u64>,
}

pub fn space() -> RwLockReadGuard<'static, Space> {
    SPACE.read().unwrap_or_else(PoisonError::into_inner)
}

pub fn space_mut() -> RwLockWriteGuard<'static, Space> {
    SPACE.write().unwrap_or_else(PoisonError::into_inner)
}

impl Mapping {
    pub fn end(&self) -> u64 {
        self.address + self.pages.length() as u64
    }

    pub fn contains(&self, address: u64) -> bool {
        (self.address..self.end()).contains(&address)
    }

    /// Where `address` is on the host, and how many bytes follow it, if the access is allowed.
    pub fn locate(&self, address: u64, write: bool) -> Option<(*mut u8, usize)> {
        let least =
            if write { CU_MEM_ACCESS_FLAGS_PROT_READWRITE } else { CU_MEM_ACCESS_FLAGS_PROT_READ };
        (self.contains(address) && self.access >= least).then(|| {
            let offset = (address - self.address) as usize;
            (self.pages.start().wrapping_add(offset), self.pages.length() - offset)
        })
    }
}

impl Allocation {
    /// Zeroed. `alignment` is a power of two.
    pub fn new(bytes: usize, alignment: usize) -> Result<Self> {
        let (pages, mut space) = (Arc::new(Pages::new(bytes)?), space_mut());
        let addresses = space.own.take(bytes as u64, alignment.max(HOST_PAGE) as u64);
        let addresses = addresses.ok_or(CUDA_ERROR_OUT_OF_MEMORY)?;
        let mapping =
            Mapping { address: addresses.start, pages, access: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        space.mappings.insert(mapping.address, mapping.clone());
        Ok(Self { mapping, addresses })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut space = space_mut();
        space.mappings.remove(&self.addresses.start);
        space.own.give_back(self.addresses.clone());
    }
}

impl Space {
    pub fn mapping(&self, address: u64) -> Option<&Mapping> {
        let (_, below) = self.mappings.range(..=address).next_back()?;
        below.contains(address).then_some(below)
    }

    /// Whether every byte of a range allows the access.
    pub fn allows(&self, Range { mut start, end }: Range<u64>, write: bool) -> bool {
        while start < end {
            match self.mapping(start).and_then(|mapping| mapping.locate(start, write)) {
                Some((_, length)) => start += length as u64,
                None => return false,
            }
        }
        true
    }

    pub fn is_pinned(&self, range: Range<usize>) -> bool {
        self.pinned.range(..=range.start).next_back().is_some_and(|(_, &end)| range.end <= end)
    }

    /// At `hint` if that is free.
    pub fn reserve(&mut self, bytes: u64, alignment: u64, hint: u64) -> Result<u64> {
        let is_free = |end: &u64| {
            let below = self.reservations.range(..*end).next_back();
            *end <= OWN_ADDRESSES.start && below.is_none_or(|(_, &below)| below <= hint)
        };
        let range = match hint.checked_add(bytes).filter(is_free) {
            Some(end) if hint != 0 && hint.is_multiple_of(alignment) => hint..end,
            _ => self.own.take(bytes, alignment).ok_or(CUDA_ERROR_OUT_OF_MEMORY)?,
        };
        self.reservations.insert(range.start, range.end);
        Ok(range.start)
    }

    pub fn unreserve(&mut self, range: Range<u64>) -> Result {
        valid(self.reservations.get(&range.start) == Some(&range.end))?;
        valid(self.mappings.range(range.clone()).next().is_none())?;
        self.reservations.remove(&range.start);
        if OWN_ADDRESSES.contains(&range.start) {
            self.own.give_back(range);
        }
        Ok(())
    }

    /// A new mapping allows no access.
    pub fn map(&mut self, range: Range<u64>, pages: Arc<Pages>) -> Result {
        valid(
            range.start.is_multiple_of(GRANULARITY)
                && range.end - range.start == pages.length() as u64,
        )?;
        let below = self.mappings.range(..range.end).next_back();
        valid(
            self.is_reserved(&range) && below.is_none_or(|(_, below)| below.end() <= range.start),
        )?;
        let (address, access) = (range.start, CU_MEM_ACCESS_FLAGS_PROT_NONE);
        self.mappings.insert(address, Mapping { address, pages, access });
        Ok(())
    }

    /// Returns them, so that the host can be given its pages back outside the lock.
    pub fn unmap(&mut self, range: Range<u64>) -> Result<Vec<Mapping>> {
        self.check_whole(&range)?;
        Ok(self.mappings.extract_if(range, |_, _| true).map(|(_, mapping)| mapping).collect())
    }

    pub fn set_access(&mut self, range: Range<u64>, access: u32) -> Result {
        self.check_whole(&range)?;
        self.mappings.range_mut(range).for_each(|(_, mapping)| mapping.access = access);
        Ok(())
    }

    fn is_reserved(&self, range: &Range<u64>) -> bool {
        self.reservations
            .range(..=range.start)
            .next_back()
            .is_some_and(|(_, &end)| range.end <= end)
    }

    /// Whole mappings of one reservation must make up the range.
    fn check_whole(&self, range: &Range<u64>) -> Result {
        let mut within = self.mappings.range(range.clone());
        let end = within
            .try_fold(range.start, |at, (&start, mapping)| (start == at).then(|| mapping.end()));
        valid(self.is_reserved(range) && end == Some(range.end))
    }
}
