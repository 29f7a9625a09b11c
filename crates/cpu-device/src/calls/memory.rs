use std::ops::Range;
use std::sync::Arc;

use super::prelude::*;
use crate::memory::{Allocation, GRANULARITY, space, space_mut};
use crate::pages::Pages;

fn range(start: u64, bytes: usize) -> Result<Range<u64>> {
    let end = start.checked_add(bytes as u64).filter(|_| bytes > 0);
    end.map(|end| start..end).ok_or(CUDA_ERROR_INVALID_VALUE)
}

fn is_whole(bytes: usize) -> bool {
    bytes > 0 && (bytes as u64).is_multiple_of(GRANULARITY)
}

fn pin(start: usize, bytes: usize) -> Result {
    let (end, mut space) = (range(start as u64, bytes)?.end as usize, space_mut());
    let is_new = space.pinned.range(..end).next_back().is_none_or(|(_, &below)| below <= start);
    ensure(is_new, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)?;
    space.pinned.insert(start, end);
    Ok(())
}

/// It waits for all that is queued, so that the memory may then be unmapped.
fn unpin(start: usize) -> Result {
    let known = space_mut().pinned.remove(&start);
    ensure(known.is_some(), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED)?;
    crate::pool::wait_for_all()
}

calls!(
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize) -> address {
        let allocation = valid(bytes > 0).and_then(|()| Allocation::new(bytes, 1))?;
        let address = allocation.mapping.address;
        space_mut().allocations.insert(address, allocation);
        Ok(address)
    }

    fn cuMemFree_v2(address: CUdeviceptr) {
        let freed = space_mut().allocations.remove(&address);
        valid(freed.is_some())
    }

    fn cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, _flags: c_uint) -> start {
        let allocation = valid(bytes > 0).and_then(|()| Allocation::new(bytes, 1))?;
        let start = allocation.mapping.pages.start();
        pin(start as usize, bytes)?;
        space_mut().host_allocations.insert(start as usize, allocation);
        Ok(start.cast())
    }

    fn cuMemFreeHost(start: *mut c_void) {
        let freed = space_mut().host_allocations.remove(&(start as usize));
        valid(freed.is_some()).and_then(|()| unpin(start as usize))
    }

    /// Only for the start of what `cuMemHostAlloc` gave.
    fn cuMemHostGetDevicePointer_v2(
        address: *mut CUdeviceptr,
        start: *mut c_void,
        _flags: c_uint,
    ) -> address {
        let found = space().host_allocations.get(&(start as usize)).map(|it| it.mapping.address);
        found.ok_or(CUDA_ERROR_INVALID_VALUE)
    }

    /// Copies can then use it after their calls return. Kernels never reach it.
    fn cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: c_uint) {
        ensure(flags & CU_MEMHOSTREGISTER_DEVICEMAP == 0, CUDA_ERROR_NOT_SUPPORTED)?;
        pin(start as usize, bytes)
    }

    fn cuMemHostUnregister(start: *mut c_void) {
        unpin(start as usize)
    }

    fn cuMemGetAllocationGranularity(
        granularity: *mut usize,
        _properties: *const sys::CUmemAllocationProp,
        _option: sys::CUmemAllocationGranularity_flags,
    ) -> granularity {
        Ok(GRANULARITY as usize)
    }

    fn cuMemAddressReserve(
        address: *mut CUdeviceptr,
        bytes: usize,
        alignment: usize,
        hint: CUdeviceptr,
        _flags: u64,
    ) -> address {
        valid(is_whole(bytes) && (alignment == 0 || alignment.is_power_of_two()))?;
        space_mut().reserve(bytes as u64, GRANULARITY.max(alignment as u64), hint)
    }

    fn cuMemAddressFree(address: CUdeviceptr, bytes: usize) {
        space_mut().unreserve(range(address, bytes)?)
    }

    fn cuMemCreate(
        handle: *mut u64,
        bytes: usize,
        _properties: *const sys::CUmemAllocationProp,
        _flags: u64,
    ) -> handle {
        valid(is_whole(bytes))?;
        let (handle, pages) = (new_handle() as u64, Arc::new(Pages::new(bytes)?));
        space_mut().physical.insert(handle, pages);
        Ok(handle)
    }

    /// The memory lasts until it is unmapped too.
    fn cuMemRelease(handle: u64) {
        let released = space_mut().physical.remove(&handle);
        valid(released.is_some())
    }

    fn cuMemMap(address: CUdeviceptr, bytes: usize, offset: usize, handle: u64, _flags: u64) {
        ensure(offset == 0, CUDA_ERROR_NOT_SUPPORTED)?;
        let pages = space().physical.get(&handle).cloned().ok_or(CUDA_ERROR_INVALID_VALUE)?;
        space_mut().map(range(address, bytes)?, pages)
    }

    fn cuMemUnmap(address: CUdeviceptr, bytes: usize) {
        let unmapped = space_mut().unmap(range(address, bytes)?);
        unmapped.map(drop)
    }

    fn cuMemSetAccess(
        address: CUdeviceptr,
        bytes: usize,
        grants: *const sys::CUmemAccessDesc,
        count: usize,
    ) {
        // SAFETY: it is null, or the caller's first description.
        let grant =
            unsafe { grants.as_ref() }.filter(|_| count == 1).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        ensure(grant.location.id == 0, CUDA_ERROR_INVALID_DEVICE)?;
        space_mut().set_access(range(address, bytes)?, grant.flags as u32)
    }

    fn cuMemExportToShareableHandle(
        _out: *mut c_void,
        _handle: u64,
        _kind: sys::CUmemAllocationHandleType,
        _flags: u64,
    ) {
        Err(CUDA_ERROR_NOT_SUPPORTED)
    }

    fn cuMemImportFromShareableHandle(
        _handle: *mut u64,
        _shared: *mut c_void,
        _kind: sys::CUmemAllocationHandleType,
    ) {
        Err(CUDA_ERROR_NOT_SUPPORTED)
    }
);
