use std::ptr::{null, null_mut};

use cudarc::driver::sys;
use gpushare_cuda_abi::driver::*;

use crate::{alone, new_stream, read, write};

const CHUNK: usize = 2 << 20;

fn allow(address: u64, bytes: usize) {
    let location =
        sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: 0 };
    let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    ok!(cuMemSetAccess(address, bytes, &sys::CUmemAccessDesc { location, flags }, 1));
}

fn reserve(bytes: usize, hint: u64) -> u64 {
    get!(cuMemAddressReserve(bytes, 0, hint, 0))
}

#[test]
fn a_hint_is_honoured_while_it_is_free() {
    let (hint, bytes) = (0x2345_0000_0000, 1 << 38);
    assert_eq!(reserve(bytes, hint), hint);
    for overlapping in [hint, hint - CHUNK as u64, hint + CHUNK as u64] {
        assert_ne!(reserve(bytes, overlapping), overlapping);
    }
    ok!(cuMemAddressFree(hint, bytes));
    assert_eq!(reserve(bytes, hint), hint);
}

#[test]
fn mappings_alias_need_access_and_outlast_their_handle() {
    let (start, handle) = (reserve(3 * CHUNK, 0), get!(cuMemCreate(CHUNK, null(), 0)));
    let (second, stream) = (start + CHUNK as u64, new_stream());
    [start, second].into_iter().for_each(|at| ok!(cuMemMap(at, CHUNK, 0, handle, 0)));
    assert_eq!(code!(cuMemMap(second, CHUNK, 0, handle, 0)), CUDA_ERROR_INVALID_VALUE);
    ok!(cuMemRelease(handle));
    assert_eq!(code!(cuMemsetD8Async(start, 1, 1, stream)), CUDA_ERROR_INVALID_VALUE);
    allow(start, 2 * CHUNK);
    write(second - 4, &[7u32, 8]);
    assert_eq!([read(start, 1), read(second + CHUNK as u64 - 4, 1)], [[8], [7]]);

    let refused = [
        code!(cuMemsetD8Async(second, 1, CHUNK + 1, stream)),
        code!(cuMemUnmap(start, CHUNK / 2)),
        code!(cuMemUnmap(start, 3 * CHUNK)),
        code!(cuMemAddressFree(start, 3 * CHUNK)),
    ];
    assert_eq!(refused, [CUDA_ERROR_INVALID_VALUE; 4]);
    ok!(cuMemUnmap(start, 2 * CHUNK));
    ok!(cuMemAddressFree(start, 3 * CHUNK));
}

#[test]
fn memory_is_the_hosts_only_while_it_holds_something() {
    alone(|| {
        let resident_mib = || {
            let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
            pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() / 256
        };
        let (before, stream, bytes) = (resident_mib(), new_stream(), 2 << 30);
        let (start, handle) = (reserve(bytes, 0), get!(cuMemCreate(bytes, null(), 0)));
        ok!(cuMemMap(start, bytes, 0, handle, 0));
        allow(start, bytes);
        ok!(cuMemsetD8Async(start, 0, bytes, stream));
        ok!(cuMemsetD8Async(start, 1, 64 << 20, stream));
        ok!(cuStreamSynchronize(stream));
        let written = resident_mib() - before;
        ok!(cuMemRelease(handle));
        ok!(cuMemUnmap(start, bytes));
        let left = resident_mib().saturating_sub(before);
        assert!((56..96).contains(&written) && left < 32, "{written} MiB, then {left}");
    });
}

#[test]
fn fills_and_copies_follow_their_stream_and_their_pitches() {
    let (pitch, rows, stream) = (3 << 20, 3, new_stream());
    let (device, pinned): (u64, *mut _) =
        (get!(cuMemAlloc_v2(pitch * rows)), get!(cuMemHostAlloc(24, 0)));
    ok!(cuMemsetD32Async(device, 0x0101_0101, pitch * rows / 4, stream));
    ok!(cuMemsetD2D16Async(device + 2, pitch, 0x0302, pitch / 2 - 2, 2, stream));
    ok!(cuMemsetD2D8Async(device + pitch as u64, pitch, 0, pitch - 3, 2, stream));
    let copy = sys::CUDA_MEMCPY2D {
        srcXInBytes: pitch - 4,
        srcY: 0,
        srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
        srcHost: null(),
        srcDevice: device,
        srcArray: null_mut(),
        srcPitch: pitch,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_HOST,
        dstHost: pinned,
        dstDevice: 0,
        dstArray: null_mut(),
        dstPitch: 8,
        WidthInBytes: 4,
        Height: rows,
    };
    ok!(cuMemcpy2DAsync_v2(&copy, stream));
    ok!(cuStreamSynchronize(stream));
    let seen = read(get!(cuMemHostGetDevicePointer_v2(pinned, 0)), 6);
    assert_eq!(seen, [0x0101_0302, 0, 0x0101_0300, 0, 0x0101_0100, 0]);
}
