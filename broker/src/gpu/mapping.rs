//! Device addresses, physical memory, and mappings of the one to the other.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr;

use cudarc::driver::sys::{self, CUmemAllocationHandleType};

use super::Device;
use crate::driver::{self, call};

const FILE: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Its memory lasts while it, any mapping of it or any file of it does.
pub struct Physical(sys::CUmemGenericAllocationHandle);

/// Nothing may be mapped in it when it is dropped.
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

impl Physical {
    /// It may hold another tenant's data.
    pub fn create(device: &Device, bytes: u64) -> driver::Result<Self> {
        let mut handle = 0;
        // SAFETY: it reads the properties, and writes one handle.
        unsafe { call!(cuMemCreate(&mut handle, bytes as usize, &device.own_memory(), 0)) }?;
        Ok(Self(handle))
    }

    pub fn export(&self) -> driver::Result<OwnedFd> {
        let mut file = -1;
        // SAFETY: it writes one descriptor, which is ours to close.
        unsafe {
            call!(cuMemExportToShareableHandle((&raw mut file).cast(), self.0, FILE, 0))?;
            libc::fcntl(file, libc::F_SETFD, libc::FD_CLOEXEC);
            Ok(OwnedFd::from_raw_fd(file))
        }
    }

    pub fn import(file: &OwnedFd) -> driver::Result<Self> {
        let (mut handle, file) = (0, ptr::without_provenance_mut(file.as_raw_fd() as usize));
        // SAFETY: it takes the descriptor in place of a pointer, and writes one handle.
        unsafe { call!(cuMemImportFromShareableHandle(&mut handle, file, FILE)) }?;
        Ok(Self(handle))
    }

    /// Follow it with [`allow_access`].
    pub fn map(&self, start: u64, bytes: u64) -> driver::Result {
        // SAFETY: the driver checks that the range is reserved, and not mapped.
        unsafe { call!(cuMemMap(start, bytes as usize, 0, self.0, 0)) }
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        // SAFETY: our own handle, used no more.
        let _ = unsafe { call!(cuMemRelease(self.0)) };
    }
}

/// # Safety
/// The mapping is the caller's, and no work on the device can reach it.
pub unsafe fn unmap(start: u64, bytes: u64) -> driver::Result {
    // SAFETY: the caller's promise.
    unsafe { call!(cuMemUnmap(start, bytes as usize)) }
}

/// A new mapping allows none.
pub fn allow_access(range: Range<u64>) -> driver::Result {
    let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    let access = sys::CUmemAccessDesc { location: Device::location(), flags };
    // SAFETY: it reads one description.
    unsafe { call!(cuMemSetAccess(range.start, (range.end - range.start) as usize, &access, 1)) }
}
