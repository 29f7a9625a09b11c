//! Host memory that the device copies in place.
#![allow(unsafe_code)]

use crate::driver::{self, call};

/// Dropping it may wait for the whole context, so that needs a pause.
pub struct Registered {
    start: *mut u8,
    bytes: u64,
}

impl Registered {
    /// # Safety
    /// The range stays mapped until this is dropped, and by then no copy of it is on the device.
    pub unsafe fn new(start: *mut u8, bytes: usize) -> driver::Result<Self> {
        // SAFETY: the caller's promise. A kernel cannot reach it, as it lies in no window.
        unsafe { call!(cuMemHostRegister_v2(start.cast(), bytes, 0)) }?;
        Ok(Self { start, bytes: bytes as u64 })
    }

    pub fn part(&self, at: u64, bytes: u64) -> Option<*mut u8> {
        (at.checked_add(bytes)? <= self.bytes).then(|| self.start.wrapping_add(at as usize))
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: we registered it, and nothing is on the device.
        let _ = unsafe { call!(cuMemHostUnregister(self.start.cast())) };
    }
}
