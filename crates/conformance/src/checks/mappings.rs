//! Mapped memory, as far as a fenced tenant's window and reports rest on it.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use gpushare_cuda_abi::driver::*;

use super::memory::create_physical_on;
use crate::Finding;
use crate::gpu::{Gpu, MIB, judge};

pub const CHUNK: u64 = 32 * MIB;
pub const ONE_GPU: &str = "not tried, since it takes two GPUs";

pub fn on(device: CUdevice) -> CUmemLocation {
    CUmemLocation { kind: CU_MEM_LOCATION_TYPE_DEVICE, id: device }
}

pub fn allow(device: CUdevice, address: u64, size: u64) -> Finding<()> {
    let grant = CUmemAccessDesc { location: on(device), flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    call!(cuMemSetAccess(address, size, &grant, 1));
    Ok(())
}

/// A chunk whose first word is zero, with as many addresses again after it. Gives its address and handle.
pub fn mapped_chunk(device: CUdevice) -> Finding<(u64, u64)> {
    let handle = create_physical_on(on(device), CHUNK)?;
    let address = get!(cuMemAddressReserve(2 * CHUNK, 0, 0, 0));
    call!(cuMemMap(address, CHUNK, 0, handle, 0));
    allow(device, address, CHUNK)?;
    call!(cuMemsetD32_v2(address, 0, 1));
    call!(cuCtxSynchronize());
    Ok((address, handle))
}

pub fn word_at(address: u64) -> Finding<u64> {
    call!(cuCtxSynchronize());
    Ok(get!(cuMemcpyDtoH_v2(address, 4)))
}

pub fn are_whole() -> Finding {
    let (_, (address, handle)) = (Gpu::open()?, mapped_chunk(0)?);
    let codes = [
        code!(cuMemMap(address + CHUNK, CHUNK / 2, CHUNK / 2, handle, 0)),
        code!(cuMemMap(address, CHUNK, 0, handle, 0)),
        code!(cuMemUnmap(address, CHUNK / 2)),
    ];
    call!(cuMemUnmap(address, CHUNK));
    let seen = format!("an offset, mapping over a mapping and unmapping half returned {codes:?}");
    judge(!codes.contains(&CUDA_SUCCESS), seen)
}

pub fn alias() -> Finding {
    const COUNT: u64 = 4112;
    let (gpu, handle) = (Gpu::open()?, create_physical_on(on(0), CHUNK)?);
    let (start, began) =
        (get!(cuMemAddressReserve(256 * 1024 * MIB, 0, 0, 0)), std::time::Instant::now());
    for address in (0..COUNT).map(|index| start + index * CHUNK) {
        call!(cuMemMap(address, CHUNK, 0, handle, 0));
    }
    allow(0, start, COUNT * CHUNK)?;
    let took = began.elapsed();
    call!(cuMemsetD32_v2(start + CHUNK - 4, 7, 2));
    call!(cuCtxSynchronize());
    gpu.count_at(gpu.stream, start + (COUNT - 1) * CHUNK)?;
    let value = word_at(start)?;
    judge(
        value == 8,
        format!("{COUNT} mappings took {took:.1?}; 7 and 1 through two others made {value}"),
    )
}

pub fn need_access() -> Finding {
    let (gpu, (address, handle)) = (Gpu::open()?, mapped_chunk(0)?);
    call!(cuMemUnmap(address, CHUNK));
    call!(cuMemMap(address, CHUNK, 0, handle, 0));
    faults(&gpu, address)
}

pub fn unmapped_addresses_fault() -> Finding {
    let (gpu, (address, _)) = (Gpu::open()?, mapped_chunk(0)?);
    gpu.count_at(gpu.stream, address)?;
    call!(cuCtxSynchronize());
    call!(cuMemUnmap(address, CHUNK));
    faults(&gpu, address)
}

fn faults(gpu: &Gpu, address: u64) -> Finding {
    gpu.count_at(gpu.stream, address)?;
    let code = code!(cuCtxSynchronize());
    judge(code == CUDA_ERROR_ILLEGAL_ADDRESS, format!("the kernel ended with {code}"))
}

pub fn outlive_contexts() -> Finding {
    let (first, (address, handle)) = (Gpu::open()?, mapped_chunk(0)?);
    first.count_at(first.stream, address)?;
    call!(cuCtxSynchronize());
    call!(cuCtxDestroy_v2(first.context));
    let second = Gpu::open()?;
    second.count_at(second.stream, address)?;
    let value = word_at(address)?;
    call!(cuCtxDestroy_v2(second.context));
    call!(cuMemUnmap(address, CHUNK));
    call!(cuMemRelease(handle));
    call!(cuMemAddressFree(address, 2 * CHUNK));
    judge(value == 2, format!("two contexts in turn counted to {value}"))
}

pub fn need_peer_copies() -> Finding {
    let (first, (from, _)) = (Gpu::open()?, mapped_chunk(0)?);
    if get!(cuDeviceGetCount()) < 2 {
        return Ok(ONE_GPU.into());
    }
    first.count_at(first.stream, from)?;
    call!(cuCtxSynchronize());
    let (second, (to, _)) = (get!(cuCtxCreate_v2(0, 1)), mapped_chunk(1)?);
    call!(cuMemcpyPeer(to, second, from, first.context, 4));
    let value = word_at(to)?;
    let plain = [code!(cuMemcpyDtoD_v2(to, from, 4)), code!(cuCtxSynchronize())];
    let seen = format!("a peer copy brought {value}; a plain one and its wait returned {plain:?}");
    judge(value == 1 && plain != [CUDA_SUCCESS; 2], seen)
}

pub fn refuse_sync_memops() -> Finding {
    let (gpu, (mapped, _)) = (Gpu::open()?, mapped_chunk(0)?);
    call!(cuPointerSetAttribute(&1u32, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, gpu.counter));
    let code = code!(cuPointerSetAttribute(&1u32, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, mapped));
    judge(code == CUDA_ERROR_NOT_SUPPORTED, format!("setting it on mapped memory returned {code}"))
}

pub fn registration_ends_with_context() -> Finding {
    #[repr(align(4096))]
    struct Page(AtomicU32);
    static PAGE: Page = Page(AtomicU32::new(0));
    for _ in 0..2 {
        let gpu = Gpu::open()?;
        call!(cuMemHostRegister_v2(&PAGE, size_of::<Page>(), CU_MEMHOSTREGISTER_DEVICEMAP));
        gpu.count_at(gpu.stream, get!(cuMemHostGetDevicePointer_v2(&PAGE, 0)))?;
        call!(cuCtxSynchronize());
        call!(cuCtxDestroy_v2(gpu.context));
    }
    let value = PAGE.0.load(SeqCst);
    judge(value == 2, format!("two contexts in turn registered a page, and counted to {value}"))
}
