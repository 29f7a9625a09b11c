//! The host's memory behind the device's.

use gpushare_cuda_abi::driver::CUDA_ERROR_OUT_OF_MEMORY;
use gpushare_cuda_entry::errors::{Result, ensure};

pub const HOST_PAGE: usize = 4096;

/// Zeroed, taken from the host when written, and given back when dropped.
pub struct Pages {
    start: usize,
    length: usize,
}

impl Pages {
    pub fn new(length: usize) -> Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), length, access, flags, -1, 0) };
        ensure(start != libc::MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY)?;
        Ok(Self { start: start as usize, length })
    }

    pub fn start(&self) -> *mut u8 {
        self.start as *mut u8
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Zeroes the whole pages at the start of a range by giving them back, and says how much that was.
    pub fn discard(&self, offset: usize, length: usize) -> usize {
        let length = length.min(self.length.saturating_sub(offset)) / HOST_PAGE * HOST_PAGE;
        let start = self.start().wrapping_add(offset).cast();
        // SAFETY: the range is in our own mapping, to which no reference points. A start that is not
        // on a page is refused.
        if unsafe { libc::madvise(start, length, libc::MADV_DONTNEED) } == 0 { length } else { 0 }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever uses it holds these `Pages`.
        unsafe { libc::munmap(self.start().cast(), self.length) };
    }
}
