//! Memory of another process or another GPU, as far as a sandbox's move rests on it.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::Command;

use gpushare_cuda_abi::driver::*;
use gpushare_cuda_abi::nvml::{NVML_P2P_CAPS_INDEX_NVLINK, NVML_P2P_STATUS_OK};
use gpushare_units::{Bytes, GpuUuid};

use super::mappings::{CHUNK, ONE_GPU, allow, mapped_chunk, on, word_at};
use super::memory::create_physical_on;
use super::time::least;
use crate::Finding;
use crate::gpu::{Gpu, eventually, judge, used, used_since};
use crate::nvml::Nvml;

/// The argument with which this program imports its standard input.
pub const IMPORTER: &str = "--importer";
const DESCRIPTOR: u32 = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Copies the first word into memory of its first GPU, and counts it up from there.
pub fn importer() -> Finding {
    let (gpu, (own, _)) = (Gpu::open()?, mapped_chunk(0)?);
    let theirs = map(get!(cuMemImportFromShareableHandle(0, DESCRIPTOR)))?;
    call!(cuMemcpyDtoDAsync_v2(own, theirs, CHUNK, gpu.stream));
    gpu.count_at(gpu.stream, theirs)?;
    Ok(format!("copied {}", word_at(own)?))
}

fn map(handle: u64) -> Finding<u64> {
    let address = get!(cuMemAddressReserve(CHUNK, 0, 0, 0));
    call!(cuMemMap(address, CHUNK, 0, handle, 0));
    allow(0, address, CHUNK).map(|()| address)
}

/// A mapped chunk of the first GPU, whose first word is 7.
struct Exported {
    address: u64,
    handle: u64,
    descriptor: OwnedFd,
}

impl Exported {
    fn new() -> Finding<Self> {
        let properties = CUmemAllocationProp {
            kind: CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: DESCRIPTOR,
            location: on(0),
            win32HandleMetaData: std::ptr::null_mut(),
            allocFlags: [0; 8],
        };
        let handle = get!(cuMemCreate(CHUNK, &properties, 0));
        let address = map(handle)?;
        call!(cuMemsetD32_v2(address, 7, 1));
        call!(cuCtxSynchronize());
        let descriptor = get!(cuMemExportToShareableHandle(handle, DESCRIPTOR, 0));
        // SAFETY: the driver has just opened it for us.
        let descriptor = unsafe { OwnedFd::from_raw_fd(descriptor as i32) };
        Ok(Self { address, handle, descriptor })
    }

    /// What an importer says that sees these of our GPUs, in this order.
    fn import_on(&self, devices: &[CUdevice]) -> Finding {
        let visible: Vec<_> = devices.iter().map(|&device| uuid(device)).collect::<Finding<_>>()?;
        let output = std::env::current_exe().and_then(|program| {
            let mut importer = Command::new(program);
            importer.arg(IMPORTER).env("CUDA_VISIBLE_DEVICES", visible.join(","));
            importer.stdin(self.descriptor.try_clone()?).output()
        });
        let said = String::from_utf8_lossy(&output.map_err(|error| error.to_string())?.stdout)
            .into_owned();
        Ok(said.split_once(": ").map_or("nothing", |(_, finding)| finding.trim()).into())
    }
}

fn uuid(device: CUdevice) -> Finding {
    let mut uuid = GpuUuid([0; 16]);
    call!(cuDeviceGetUuid_v2(&mut uuid.0, device));
    Ok(uuid.to_string())
}

/// The GPUs after the first.
fn others() -> Finding<Vec<CUdevice>> {
    Ok((1..get!(cuDeviceGetCount()) as CUdevice).collect())
}

fn has_nvlink_to(device: CUdevice) -> Finding<bool> {
    let (nvml, other, mut status) = (Nvml::open()?, Nvml::of(&uuid(device)?)?.device, 0u32);
    call!(nvmlDeviceGetP2PStatus(nvml.device, other, NVML_P2P_CAPS_INDEX_NVLINK, &mut status));
    Ok(status == NVML_P2P_STATUS_OK)
}

pub fn exports_are_asked_for() -> Finding {
    let (_gpu, (_, plain), _asked_for) = (Gpu::open()?, mapped_chunk(0)?, Exported::new()?);
    let attribute = CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
    let says = get!(cuDeviceGetAttribute(attribute, 0));
    let code = code!(cuMemExportToShareableHandle(&mut 0u64, plain, DESCRIPTOR, 0));
    let seen = format!("the attribute is {says}; exporting plain memory returned {code}");
    judge(says == 1 && code != CUDA_SUCCESS, seen)
}

pub fn exports_cross_processes() -> Finding {
    let (_gpu, exported) = (Gpu::open()?, Exported::new()?);
    let (said, value) = (exported.import_on(&[0])?, word_at(exported.address)?);
    judge(said == "copied 7" && value == 8, format!("the importer {said}, and left {value}"))
}

pub fn imports_keep_memory() -> Finding {
    let (_gpu, before) = (Gpu::open()?, used()?);
    let Exported { address, handle, descriptor } = Exported::new()?;
    call!(cuMemUnmap(address, CHUNK));
    call!(cuMemRelease(handle));
    let imported = get!(cuMemImportFromShareableHandle(descriptor.as_raw_fd(), DESCRIPTOR));
    drop(descriptor);
    // Had the first been freed, this would be given its memory.
    let other = Exported::new()?;
    call!(cuMemsetD32_v2(other.address, 9, 1));
    let address = map(imported)?;
    let (value, held) = (word_at(address)?, used_since(before)?);
    call!(cuMemUnmap(address, CHUNK));
    call!(cuMemRelease(imported));
    eventually("it is freed", || Ok(used_since(before)? < Bytes(2 * CHUNK)))?;
    let seen = format!("released by its exporter, it held {value}; two chunks took {held}");
    judge(value == 7 && held >= Bytes(2 * CHUNK), seen)
}

pub fn imports_need_a_visible_gpu() -> Finding {
    let (_gpu, exported) = (Gpu::open()?, Exported::new()?);
    if others()?.is_empty() {
        return Ok(ONE_GPU.into());
    }
    let said = exported.import_on(&[1])?;
    judge(said.starts_with("cuMemImportFromShareableHandle returned"), said)
}

pub fn imports_cross_links() -> Finding {
    let (_gpu, exported, mut seen) = (Gpu::open()?, Exported::new()?, Vec::new());
    for other in others()? {
        let expected = match get!(cuDeviceCanAccessPeer(other, 0)) {
            0 => "cuMemSetAccess returned".into(),
            _ => format!("copied {}", word_at(exported.address)?),
        };
        let said = exported.import_on(&[other, 0])?;
        seen.push(judge(said.starts_with(&expected), format!("GPU {other}: {said}"))?);
    }
    summary(&seen)
}

pub fn access_follows_links() -> Finding {
    let (gpu, mut seen) = (Gpu::open()?, Vec::new());
    for other in others()? {
        let (can, context) =
            (get!(cuDeviceCanAccessPeer(0, other)) == 1, get!(cuCtxCreate_v2(0, other)));
        let theirs = get!(cuMemAlloc_v2(4));
        call!(cuMemsetD32_v2(theirs, 0, 1));
        call!(cuCtxSynchronize());
        call!(cuCtxSetCurrent(gpu.context));
        let enabled = code!(cuCtxEnablePeerAccess(context, 0)) == CUDA_SUCCESS;
        if enabled {
            gpu.count_at(gpu.stream, theirs)?;
        }
        let (counted, linked) = (word_at(theirs)?, has_nvlink_to(other)?);
        let right = enabled == can && counted == u64::from(can) && (can || !linked);
        let said = format!("GPU {other}: NVLink {linked}, access {can}, counted {counted}");
        seen.push(judge(right, said)?);
        call!(cuCtxDestroy_v2(context));
    }
    summary(&seen)
}

pub fn links_are_faster() -> Finding {
    let (gpu, (own, _), mut seen) = (Gpu::open()?, mapped_chunk(0)?, Vec::new());
    let pinned = get!(cuMemHostAlloc(CHUNK, 0));
    let speed = |copy: &dyn Fn() -> Finding<()>| {
        least(|| gpu.timed(|| (0..4).try_for_each(|_| copy())))
            .map(|ms| 4.0 * CHUNK as f32 / ms / 1e6)
    };
    let host = speed(&|| {
        call!(cuMemcpyHtoDAsync_v2(own, pinned, CHUNK, gpu.stream));
        Ok(())
    })?;
    for other in others()? {
        if has_nvlink_to(other)? {
            let (theirs, handle) =
                (get!(cuMemAddressReserve(CHUNK, 0, 0, 0)), create_physical_on(on(other), CHUNK)?);
            call!(cuMemMap(theirs, CHUNK, 0, handle, 0));
            allow(0, theirs, CHUNK)?;
            let link = speed(&|| {
                call!(cuMemcpyDtoDAsync_v2(own, theirs, CHUNK, gpu.stream));
                Ok(())
            })?;
            seen.push(judge(
                link > host,
                format!("GPU {other}: {link:.0} GB/s, the host {host:.0}"),
            )?);
        }
    }
    summary(&seen)
}

pub fn unused_gpus_hold_nothing() -> Finding {
    let (_gpu, mut seen) = (Gpu::open()?, Vec::new());
    // Where PIDs are not the caller's, no list would name it.
    let is_listed = |gpu| -> Finding<bool> {
        Ok(Nvml::of(&uuid(gpu)?)?.processes()?.iter().any(|it| it.pid == std::process::id()))
    };
    for other in others()? {
        let listed = [is_listed(0)?, is_listed(other)?];
        seen.push(judge(
            listed == [true, false],
            format!("listed on GPUs 0 and {other}: {listed:?}"),
        )?);
    }
    summary(&seen)
}

fn summary(seen: &[String]) -> Finding {
    Ok(if seen.is_empty() { ONE_GPU.into() } else { seen.join("; ") })
}
