//! Device addresses with nothing mapped at them.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::driver::{self, call};

pub struct Reservation {
    pub range: Range<u64>,
}

impl Reservation {
    /// From `wanted` on, if the driver agrees. Anywhere, if that is 0.
    pub fn new(wanted: u64, bytes: u64) -> driver::Result<Self> {
        let mut start = 0;
        // SAFETY: it writes one address.
        unsafe { call!(cuMemAddressReserve(&mut start, bytes as usize, 0, wanted, 0)) }?;
        Ok(Self { range: start..start + bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Range { start, end } = self.range;
        // SAFETY: our own reservation. The driver refuses if anything is still mapped there.
        let _ = unsafe { call!(cuMemAddressFree(start, (end - start) as usize)) };
    }
}
