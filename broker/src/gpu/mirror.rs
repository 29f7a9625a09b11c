//! Another worker's chunks of a window, mapped here to be copied from. It lies in no window, so no
//! kernel can reach it.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::fd::OwnedFd;

use gpushare_cuda_abi::driver::CUDA_ERROR_INVALID_VALUE;

use super::mapping::{Physical, Reservation, allow_access, unmap};
use crate::driver;

/// No copy from it may be on the device when it is dropped.
pub struct Mirror {
    heap: Range<u64>,
    chunk: u64,
    /// By their addresses in the window.
    mapped: BTreeSet<u64>,
    reservation: Reservation,
}

impl Mirror {
    pub fn new(heap: Range<u64>, chunk: u64) -> driver::Result<Self> {
        let reservation = Reservation::new(0, heap.end - heap.start)?;
        Ok(Self { heap, chunk, mapped: BTreeSet::new(), reservation })
    }

    fn here(&self, address: u64) -> u64 {
        self.reservation.range.start + (address - self.heap.start)
    }

    /// The chunk must not be mapped already.
    pub fn import(&mut self, start: u64, file: &OwnedFd) -> driver::Result {
        if !self.heap.contains(&start) || !start.is_multiple_of(self.chunk) {
            return Err(driver::Error { call: "cuMemMap", code: CUDA_ERROR_INVALID_VALUE });
        }
        let here = self.here(start);
        Physical::import(file)?.map(here, self.chunk)?;
        if let Err(error) = allow_access(here..here + self.chunk) {
            // SAFETY: it has only just been mapped.
            let _ = unsafe { unmap(here, self.chunk) };
            return Err(error);
        }
        self.mapped.insert(start);
        Ok(())
    }

    /// Lets go of the chunks that start in a range.
    ///
    /// # Safety
    /// No copy from them may be on the device.
    pub unsafe fn forget(&mut self, range: Range<u64>) {
        for start in Vec::from_iter(self.mapped.extract_if(range, |_| true)) {
            // SAFETY: the caller's promise.
            let _ = unsafe { unmap(self.here(start), self.chunk) };
        }
    }

    pub fn has_any(&self, range: Range<u64>) -> bool {
        self.mapped.range(range).next().is_some()
    }

    /// Where to copy from, if all of those bytes are mapped.
    pub fn find(&self, at: u64, bytes: u64) -> Option<u64> {
        let mut chunks =
            (at - at % self.chunk..at.checked_add(bytes)?).step_by(self.chunk as usize);
        (bytes > 0 && chunks.all(|start| self.mapped.contains(&start))).then(|| self.here(at))
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        // SAFETY: its owner's promise.
        unsafe { self.forget(self.heap.clone()) };
    }
}
