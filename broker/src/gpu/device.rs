//! The driver, the one context, and the device as a sandbox sees it.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ops::RangeInclusive;
use std::path::Path;
use std::ptr;

use anyhow::{Context, anyhow, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute::*};
use gpushare_channel::limits::MOST_LOCAL_BYTES;
use gpushare_fence_abi::CHUNK;
use gpushare_units::GpuUuid;

use crate::allowance::Allowance;
use crate::driver::{self, call};
use crate::supervisor::LIBCUDA;

/// The worker's own GPU is the first that it sees.
const ORDINAL: c_int = 0;
/// With room for the driver's own `vprintf`.
const STACK_BYTES: usize = MOST_LOCAL_BYTES as usize + 512;
/// All tenants print into one buffer, which overwrites its oldest text.
const PRINTF_BYTES: usize = 32 << 20;

/// The attributes that are as true of a sandbox as of the device: sizes, clocks, caches and the
/// PCI address. The rest, and any that a later driver adds, read 0.
const SHOWN: [RangeInclusive<usize>; 13] = [
    1..=16,
    18..=18,
    30..=41,
    50..=51,
    75..=76,
    79..=82,
    84..=85,
    87..=87,
    90..=90,
    97..=97,
    106..=106,
    111..=111,
    139..=140,
];
/// True of every sandbox.
const PROVIDED: [sys::CUdevice_attribute; 2] =
    [CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED];

pub struct Device {
    pub uuid: GpuUuid,
    /// Of a mapping's size and address.
    pub granularity: u64,
    pub memory_bytes: u64,
    /// Those whose memory it can map.
    linked: Vec<GpuUuid>,
    /// Whether another process can map its own.
    shares_memory: bool,
    name: String,
    driver_version: i32,
    attributes: Vec<i32>,
    context: sys::CUcontext,
}

// SAFETY: a context can be current on many threads at once.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

/// Gives `cuDeviceGetAttribute`, in a form that takes numbers that cudarc has no name for.
fn load(folder: &Path) -> anyhow::Result<unsafe extern "C" fn(*mut c_int, c_int, c_int) -> u32> {
    let path = folder.join(LIBCUDA);
    // SAFETY: the administrator named this driver, and the symbol has this type in every version.
    // The library is never unloaded.
    unsafe {
        let library = libloading::Library::new(&path)
            .map_err(|error| anyhow!("cannot load {}: {error:#}", path.display()))?;
        let library = Box::leak(Box::new(library));
        let name = "cuDeviceGetAttribute";
        let (ours, cudarcs) = (library.get::<usize>(name)?, sys::culib().get::<usize>(name)?);
        ensure!(*ours == *cudarcs, "another libcuda comes before {}", path.display());
        Ok(*library.get(name)?)
    }
}

fn properties(is_shared: bool) -> sys::CUmemAllocationProp {
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: match is_shared {
            true => sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            false => sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        },
        location: Device::location(),
        win32HandleMetaData: ptr::null_mut(),
        // SAFETY: they are all numbers, and zero asks for nothing special.
        allocFlags: unsafe { std::mem::zeroed() },
    }
}

fn linked_gpus() -> Vec<GpuUuid> {
    let linked = |peer| {
        let (mut uuid, mut can_access) = (sys::CUuuid { bytes: [0; 16] }, 0);
        // SAFETY: each writes only the value that it is given.
        unsafe {
            call!(cuDeviceGetUuid_v2(&mut uuid, peer)).ok()?;
            call!(cuDeviceCanAccessPeer(&mut can_access, ORDINAL, peer)).ok()?;
        }
        (can_access != 0).then(|| GpuUuid(uuid.bytes.map(|byte| byte as u8)))
    };
    let mut count = 0;
    // SAFETY: it writes one number.
    let _ = unsafe { call!(cuDeviceGetCount(&mut count)) };
    (ORDINAL + 1..count).filter_map(linked).collect()
}

impl Device {
    pub fn open(uuid: GpuUuid, driver: &Path) -> anyhow::Result<Self> {
        let get_attribute = match uuid {
            GpuUuid::CPU => {
                driver::use_cpu();
                gpushare_cpu_device::get_attribute
            }
            _ => load(driver)?,
        };
        let (mut found, mut name) = (sys::CUuuid { bytes: [0; 16] }, [0; 256]);
        let (mut context, mut driver_version, mut granularity) = (ptr::null_mut(), 0, 0);
        let (mut memory_bytes, mut shares_memory) = (0, 0);
        // SAFETY: each call writes only the value or buffer that it is given, of the size stated.
        let started = (|| unsafe {
            call!(cuInit(0))?;
            call!(cuDriverGetVersion(&mut driver_version))?;
            call!(cuDeviceGetUuid_v2(&mut found, ORDINAL))?;
            call!(cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int - 1, ORDINAL))?;
            call!(cuDeviceTotalMem_v2(&mut memory_bytes, ORDINAL))?;
            let sleeping = sys::CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC;
            call!(cuDevicePrimaryCtxSetFlags_v2(ORDINAL, sleeping as u32))?;
            call!(cuDevicePrimaryCtxRetain(&mut context, ORDINAL))?;
            call!(cuCtxSetCurrent(context))?;
            call!(cuCtxSetLimit(sys::CUlimit::CU_LIMIT_STACK_SIZE, STACK_BYTES))?;
            call!(cuCtxSetLimit(sys::CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE, PRINTF_BYTES))?;
            let shares = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
            get_attribute(&mut shares_memory, shares as c_int, ORDINAL);
            let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
            call!(cuMemGetAllocationGranularity(
                &mut granularity,
                &properties(shares_memory != 0),
                least
            ))
        })();
        started.with_context(|| format!("the broker cannot use {uuid}"))?;
        ensure!(found.bytes.map(|byte| byte as u8) == uuid.0, "the driver does not show {uuid}");
        let granularity = granularity as u64;
        ensure!(CHUNK.is_multiple_of(granularity), "{uuid} maps memory in too large a unit");

        let mut attributes = vec![0; CU_DEVICE_ATTRIBUTE_MAX as usize];
        for number in SHOWN.into_iter().flatten() {
            // SAFETY: it writes one number, or nothing if this driver lacks the attribute.
            unsafe { get_attribute(&mut attributes[number], number as c_int, ORDINAL) };
        }
        PROVIDED.into_iter().for_each(|attribute| attributes[attribute as usize] = 1);
        // SAFETY: the buffer's last byte is still zero.
        let name = unsafe { CStr::from_ptr(name.as_ptr()) }.to_string_lossy().into();
        let memory_bytes = memory_bytes as u64;
        let (linked, shares_memory) = (linked_gpus(), shares_memory != 0);
        Ok(Self {
            uuid,
            granularity,
            memory_bytes,
            linked,
            shares_memory,
            name,
            driver_version,
            attributes,
            context,
        })
    }

    pub fn make_current(&self) -> driver::Result {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxSetCurrent(self.context)) }
    }

    pub fn attribute(&self, attribute: sys::CUdevice_attribute) -> u32 {
        self.attributes[attribute as usize] as u32
    }

    pub fn location() -> sys::CUmemLocation {
        sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: ORDINAL,
        }
    }

    pub fn own_memory(&self) -> sys::CUmemAllocationProp {
        properties(self.shares_memory)
    }

    pub fn is_linked(&self, gpu: GpuUuid) -> bool {
        self.shares_memory && self.linked.contains(&gpu)
    }

    pub fn as_seen_with(&self, memory: &Allowance) -> gpushare_channel::Device {
        gpushare_channel::Device {
            name: self.name.clone(),
            uuid: self.uuid.0,
            driver_version: self.driver_version,
            attributes: self.attributes.clone(),
            quota: memory.limit(),
            used: memory.used(),
        }
    }
}
