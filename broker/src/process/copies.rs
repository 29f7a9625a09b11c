//! Checks both ends of a copy or a fill, and gives a piece of it to the driver.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::{self, CUmemorytype};
use gpushare_channel::Place;

use super::holdings::Holdings;
use super::stop::Stop;
use super::transfer::{Piece, Source, Transfer};
use crate::driver::{self, Stream, call};

/// The start of a piece, in memory that is the process's own.
#[derive(Clone, Copy)]
enum End {
    Device(u64),
    Host(*mut c_void),
}

impl Holdings {
    /// All of the transfer must fit, so that one which is refused has touched nothing.
    fn end(&self, transfer: &Transfer, piece: Piece, place: Place) -> Result<End, Stop> {
        let Place { buffer, at, .. } = place;
        let bytes = transfer.checked_extent(place)?;
        let outside = |what| Stop::outside(at, bytes, what);
        if buffer == Place::DEVICE {
            let end =
                self.spans.locate(at, bytes).map(|at| End::Device(at + piece.offset_in(place)));
            return end.ok_or_else(|| outside("one allocation"));
        }
        let pinned = match buffer {
            Place::STAGING => self.bound.as_ref().map(|bound| &bound.staging),
            _ => self.pinned.get(buffer).map(|buffer| &buffer.pinned),
        };
        let pinned = pinned.ok_or_else(|| Stop::bad_handle("host buffer", buffer))?;
        let start = pinned.registered.part(at, bytes).ok_or_else(|| outside("its host buffer"))?;
        Ok(End::Host(start.wrapping_add(piece.offset_in(place) as usize).cast()))
    }

    pub fn issue_piece(&self, transfer: &Transfer, piece: Piece, on: &Stream) -> Result<(), Stop> {
        let to = (self.end(transfer, piece, transfer.to)?, transfer.to.pitch);
        // SAFETY: each end has been checked, and is freed only once nothing is on the device.
        Ok(unsafe {
            match (transfer.from, to) {
                (Source::Place(from), _) => {
                    copy(to, (self.end(transfer, piece, from)?, from.pitch), piece, on)
                }
                (Source::Peer(peer), (End::Device(at), _)) => {
                    let from = self.mirrors.get(&peer).and_then(|it| it.find(at, piece.width));
                    let from = from.ok_or_else(|| Stop::bad_handle("peer", peer))?;
                    copy(to, (End::Device(from), 0), piece, on)
                }
                (Source::Value { value, element }, (End::Device(to), pitch)) => {
                    fill((to, pitch), value, element, piece, on)
                }
                _ => unreachable!("a fill or a pull is made only for the device"),
            }
        }?)
    }
}

/// # Safety
/// The piece lies within both ends, each given with its pitch.
unsafe fn copy(to: (End, u64), from: (End, u64), piece: Piece, on: &Stream) -> driver::Result {
    let (bytes, stream) = (piece.width as usize, on.raw());
    let parts = |end| match end {
        End::Device(address) => (CUmemorytype::CU_MEMORYTYPE_DEVICE, ptr::null_mut(), address),
        End::Host(pointer) => (CUmemorytype::CU_MEMORYTYPE_HOST, pointer, 0),
    };
    // SAFETY: the caller's promise.
    unsafe {
        match (piece.rows, to.0, from.0) {
            (1, End::Device(to), End::Device(from)) => {
                call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream))
            }
            (1, End::Device(to), End::Host(from)) => {
                call!(cuMemcpyHtoDAsync_v2(to, from, bytes, stream))
            }
            (1, End::Host(to), End::Device(from)) => {
                call!(cuMemcpyDtoHAsync_v2(to, from, bytes, stream))
            }
            _ => {
                let (source, destination) = (parts(from.0), parts(to.0));
                let rectangle = sys::CUDA_MEMCPY2D {
                    srcXInBytes: 0,
                    srcY: 0,
                    srcMemoryType: source.0,
                    srcHost: source.1,
                    srcDevice: source.2,
                    srcArray: ptr::null_mut(),
                    srcPitch: from.1 as usize,
                    dstXInBytes: 0,
                    dstY: 0,
                    dstMemoryType: destination.0,
                    dstHost: destination.1,
                    dstDevice: destination.2,
                    dstArray: ptr::null_mut(),
                    dstPitch: to.1 as usize,
                    WidthInBytes: bytes,
                    Height: piece.rows as usize,
                };
                call!(cuMemcpy2DAsync_v2(&rectangle, stream))
            }
        }
    }
}

/// # Safety
/// The piece lies within the end, which is aligned to the element.
unsafe fn fill(
    (to, pitch): (u64, u64),
    value: u32,
    element: u8,
    piece: Piece,
    on: &Stream,
) -> driver::Result {
    let (width, rows) = (piece.width as usize / usize::from(element), piece.rows as usize);
    let (pitch, stream) = (pitch as usize, on.raw());
    // SAFETY: the caller's promise.
    unsafe {
        match (element, rows) {
            (1, 1) => call!(cuMemsetD8Async(to, value as u8, width, stream)),
            (2, 1) => call!(cuMemsetD16Async(to, value as u16, width, stream)),
            (_, 1) => call!(cuMemsetD32Async(to, value, width, stream)),
            (1, _) => call!(cuMemsetD2D8Async(to, pitch, value as u8, width, rows, stream)),
            (2, _) => call!(cuMemsetD2D16Async(to, pitch, value as u16, width, rows, stream)),
            _ => call!(cuMemsetD2D32Async(to, pitch, value, width, rows, stream)),
        }
    }
}
