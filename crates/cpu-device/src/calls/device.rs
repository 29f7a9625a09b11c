//! The one device, and its one context, which is current on every thread.

use super::prelude::*;
use crate::attributes::{self, CORES, DRIVER_VERSION};

const CONTEXT: sys::CUcontext = std::ptr::dangling_mut();

fn check(device: CUdevice) -> Result {
    ensure(device == 0, CUDA_ERROR_INVALID_DEVICE)
}

/// `cuDeviceGetAttribute`, for numbers that cudarc has no name for.
///
/// # Safety
/// `value` must be null or writable.
pub unsafe extern "C" fn get_attribute(value: *mut c_int, attribute: c_int, device: c_int) -> u32 {
    let find = || check(device).map(|()| attributes::of_device(attribute as u32));
    // SAFETY: as the caller promises.
    unsafe { super::Output::receive(value, find) }.err().unwrap_or(CUDA_SUCCESS)
}

calls!(
    fn cuInit(flags: c_uint) {
        valid(flags == 0)
    }

    fn cuDriverGetVersion(version: *mut c_int) -> version {
        Ok(DRIVER_VERSION)
    }

    fn cuDeviceGetCount(count: *mut c_int) -> count {
        Ok(1)
    }

    fn cuDeviceGetUuid_v2(uuid: *mut sys::CUuuid, device: CUdevice) -> uuid {
        check(device).map(|()| sys::CUuuid { bytes: [0; 16] })
    }

    fn cuDeviceGetName(name: *mut c_char, capacity: c_int, device: CUdevice) {
        check(device).and(valid(!name.is_null() && capacity > 0))?;
        let mut text = format!("CPU with {} cores", *CORES).into_bytes();
        text.truncate(capacity as usize - 1);
        text.push(0);
        // SAFETY: the caller has room for `capacity` bytes.
        unsafe { name.copy_from(text.as_ptr().cast(), text.len()) };
        Ok(())
    }

    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) -> bytes {
        check(device).map(|()| attributes::memory_bytes())
    }

    fn cuDeviceGetAttribute(
        value: *mut c_int,
        attribute: sys::CUdevice_attribute,
        device: CUdevice,
    ) -> value {
        check(device).map(|()| attributes::of_device(attribute as u32))
    }

    fn cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice) -> can {
        check(device).and(check(peer)).map(|()| 0)
    }

    /// A wait always sleeps.
    fn cuDevicePrimaryCtxSetFlags_v2(device: CUdevice, _flags: c_uint) {
        check(device)
    }

    fn cuDevicePrimaryCtxRetain(context: *mut sys::CUcontext, device: CUdevice) -> context {
        check(device).map(|()| CONTEXT)
    }

    fn cuCtxSetCurrent(context: sys::CUcontext) {
        ensure(context == CONTEXT, CUDA_ERROR_INVALID_CONTEXT)
    }

    fn cuCtxGetCurrent(context: *mut sys::CUcontext) -> context {
        Ok(CONTEXT)
    }

    fn cuCtxGetDevice(device: *mut CUdevice) -> device {
        Ok(0)
    }

    /// Stacks grow as needed, and `printf` has no buffer to overflow.
    fn cuCtxSetLimit(limit: sys::CUlimit, _value: usize) {
        let known = [CU_LIMIT_STACK_SIZE, CU_LIMIT_PRINTF_FIFO_SIZE].contains(&(limit as u32));
        ensure(known, CUDA_ERROR_UNSUPPORTED_LIMIT)
    }
);
