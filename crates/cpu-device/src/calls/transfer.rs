//! Copies and fills.

use super::prelude::*;
use crate::pool::{Work, pool, wait};
use crate::transfer::{Rows, Source, Transfer};

fn host(pointer: *const c_void, pitch: usize) -> Rows {
    Rows { address: pointer as u64, pitch, on_host: true }
}

/// Rows on the host must be those of the driver's caller, who vouches for them.
fn submit(to: Rows, from: Source, [width, height]: [usize; 2], stream: sys::CUstream) -> Result {
    if width == 0 || height == 0 {
        return Ok(());
    }
    // SAFETY: pinned memory lasts until it is unregistered, which waits. For any other, this waits.
    let (transfer, outlasts_call) = unsafe { Transfer::new(to, from, width, height) }?;
    let mut pool = pool()?;
    pool.submit(stream as usize, Work::Transfer(transfer))?;
    if outlasts_call {
        return Ok(());
    }
    let end = pool.mark(stream as usize)?;
    drop(pool);
    wait(&end)
}

fn fill(
    to: CUdeviceptr,
    pitch: usize,
    element: &[u8],
    [count, height]: [usize; 2],
    stream: sys::CUstream,
) -> Result {
    let width = count.checked_mul(element.len()).ok_or(CUDA_ERROR_INVALID_VALUE)?;
    valid((to as usize | if height > 1 { pitch } else { 0 }).is_multiple_of(element.len()))?;
    let pattern = std::array::from_fn(|at| element[at % element.len()]);
    submit(Rows::on_device(to, pitch), Source::Pattern(pattern), [width, height], stream)
}

/// One end of a rectangle, which starts `column` bytes into `row`.
fn corner(
    kind: sys::CUmemorytype,
    pointer: *const c_void,
    address: CUdeviceptr,
    pitch: usize,
    [column, row]: [usize; 2],
) -> Result<Rows> {
    let rows = match kind {
        sys::CUmemorytype::CU_MEMORYTYPE_HOST => host(pointer, pitch),
        sys::CUmemorytype::CU_MEMORYTYPE_DEVICE => Rows::on_device(address, pitch),
        _ => return Err(CUDA_ERROR_NOT_SUPPORTED),
    };
    let address = u128::from(rows.address) + row as u128 * pitch as u128 + column as u128;
    Ok(Rows { address: address.try_into().map_err(|_| CUDA_ERROR_INVALID_VALUE)?, ..rows })
}

calls!(
    fn cuMemcpyHtoDAsync_v2(
        to: CUdeviceptr,
        from: *const c_void,
        bytes: usize,
        stream: sys::CUstream,
    ) {
        submit(Rows::on_device(to, 0), Source::Rows(host(from, 0)), [bytes, 1], stream)
    }

    fn cuMemcpyDtoHAsync_v2(
        to: *mut c_void,
        from: CUdeviceptr,
        bytes: usize,
        stream: sys::CUstream,
    ) {
        submit(host(to, 0), Source::Rows(Rows::on_device(from, 0)), [bytes, 1], stream)
    }

    fn cuMemcpyDtoDAsync_v2(
        to: CUdeviceptr,
        from: CUdeviceptr,
        bytes: usize,
        stream: sys::CUstream,
    ) {
        submit(Rows::on_device(to, 0), Source::Rows(Rows::on_device(from, 0)), [bytes, 1], stream)
    }

    fn cuMemcpy2DAsync_v2(copy: *const sys::CUDA_MEMCPY2D, stream: sys::CUstream) {
        // SAFETY: it is null, or the caller's description.
        let it = unsafe { copy.as_ref() }.ok_or(CUDA_ERROR_INVALID_VALUE)?;
        let to = corner(
            it.dstMemoryType,
            it.dstHost,
            it.dstDevice,
            it.dstPitch,
            [it.dstXInBytes, it.dstY],
        )?;
        let from = corner(
            it.srcMemoryType,
            it.srcHost,
            it.srcDevice,
            it.srcPitch,
            [it.srcXInBytes, it.srcY],
        )?;
        submit(to, Source::Rows(from), [it.WidthInBytes, it.Height], stream)
    }

    fn cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: sys::CUstream) {
        fill(to, 0, &[value], [count, 1], stream)
    }

    fn cuMemsetD16Async(to: CUdeviceptr, value: u16, count: usize, stream: sys::CUstream) {
        fill(to, 0, &value.to_le_bytes(), [count, 1], stream)
    }

    fn cuMemsetD32Async(to: CUdeviceptr, value: u32, count: usize, stream: sys::CUstream) {
        fill(to, 0, &value.to_le_bytes(), [count, 1], stream)
    }

    fn cuMemsetD2D8Async(
        to: CUdeviceptr,
        pitch: usize,
        value: u8,
        count: usize,
        rows: usize,
        stream: sys::CUstream,
    ) {
        fill(to, pitch, &[value], [count, rows], stream)
    }

    fn cuMemsetD2D16Async(
        to: CUdeviceptr,
        pitch: usize,
        value: u16,
        count: usize,
        rows: usize,
        stream: sys::CUstream,
    ) {
        fill(to, pitch, &value.to_le_bytes(), [count, rows], stream)
    }

    fn cuMemsetD2D32Async(
        to: CUdeviceptr,
        pitch: usize,
        value: u32,
        count: usize,
        rows: usize,
        stream: sys::CUstream,
    ) {
        fill(to, pitch, &value.to_le_bytes(), [count, rows], stream)
    }
);
