//! What the simulator takes from the host's kernel.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use gpushare_cuda_abi::driver::*;

use super::LARGEST_REQUEST;
use super::shareable::{Import, Piece};
use crate::errors::{Result, ensure};

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const HOST_PAGE: usize = 4096;
/// Of released memory that keeps its contents for the next to ask.
const MOST_KEPT_BYTES: usize = 256 << 20;

/// The latest first.
static RELEASED: Mutex<VecDeque<Arc<Pages>>> = Mutex::new(VecDeque::new());

/// Host addresses, unmapped again on drop unless they are only borrowed.
pub struct Pages {
    start: usize,
    length: usize,
    backing: Backing,
}

enum Backing {
    Borrowed,
    Private,
    Exportable(Piece),
    Imported,
}

/// Addresses that nothing on the host has, or can touch.
pub struct Reservation {
    pub address: u64,
    pub size: u64,
    _pages: Pages,
}

impl Pages {
    /// Zeroed, and backed only when written.
    pub fn new(size: u64) -> Result<Self> {
        Self::map(0, size, READ_WRITE, None, Backing::Private)
    }

    pub fn imported(descriptor: i32, import: &Import) -> Result<Self> {
        Self::map(0, import.size, READ_WRITE, Some((descriptor, import.offset)), Backing::Imported)
    }

    pub fn piece(&self) -> Option<&Piece> {
        if let Backing::Exportable(piece) = &self.backing { Some(piece) } else { None }
    }

    /// As memory that the driver does not promise to clear: what this process released last, if that
    /// is of this size, and otherwise with junk at both ends. `size` is whole pages.
    pub fn soiled(size: u64, exportable: bool) -> Result<Arc<Self>> {
        let mut released = RELEASED.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = |pages: &Arc<Self>| {
            (pages.length as u64, pages.piece().is_some()) == (size, exportable)
                && Arc::strong_count(pages) == 1
        };
        if let Some(used) = released.iter().position(fits).and_then(|at| released.remove(at)) {
            return Ok(used);
        }
        let pages = match exportable.then(|| Piece::new(size)).transpose()? {
            Some(piece) => {
                Self::map(0, size, READ_WRITE, Some(piece.place()), Backing::Exportable(piece))
            }
            None => Self::new(size),
        }?;
        for start in [pages.start, pages.start + pages.length - HOST_PAGE] {
            // SAFETY: the mapping is new, and at least a page long.
            unsafe { (start as *mut u8).write_bytes(0xd1, HOST_PAGE) };
        }
        Ok(Arc::new(pages))
    }

    /// Offers them to [`Self::soiled`].
    pub fn release(self: &Arc<Self>) {
        if matches!(self.backing, Backing::Imported) {
            return;
        }
        let mut released = RELEASED.lock().unwrap_or_else(PoisonError::into_inner);
        released.push_front(Arc::clone(self));
        let mut kept = 0;
        released.retain(|pages| {
            kept += pages.length;
            kept <= MOST_KEPT_BYTES
        });
    }

    /// Memory of the program's own.
    pub fn borrowed(address: u64, size: u64) -> Self {
        Self { start: address as usize, length: size as usize, backing: Backing::Borrowed }
    }

    pub fn address(&self) -> u64 {
        self.start as u64
    }

    /// Zeroes the whole host pages in a range by giving them back, and returns the part that that
    /// covered: nothing, unless the range starts on a page.
    pub fn discard(&self, address: usize, length: usize) -> usize {
        let length = length - length % HOST_PAGE;
        let inside = address >= self.start && address + length <= self.start + self.length;
        let advice = match self.backing {
            Backing::Borrowed => return 0,
            Backing::Private => libc::MADV_DONTNEED,
            Backing::Exportable(_) | Backing::Imported => libc::MADV_REMOVE,
        };
        // SAFETY: the range is part of a mapping of ours to which no reference points.
        let discard = || unsafe { libc::madvise(address as *mut _, length, advice) };
        if inside && length > 0 && discard() == 0 { length } else { 0 }
    }

    /// `file` is a descriptor and an offset.
    fn map(
        hint: u64,
        size: u64,
        protection: i32,
        file: Option<(i32, u64)>,
        backing: Backing,
    ) -> Result<Self> {
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let (flags, file, offset) =
            file.map_or((private, -1, 0), |(file, at)| (libc::MAP_SHARED, file, at as i64));
        // SAFETY: without MAP_FIXED, a new mapping disturbs nothing.
        let start =
            unsafe { libc::mmap(hint as *mut _, size as usize, protection, flags, file, offset) };
        ensure(start != libc::MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY)?;
        Ok(Self { start: start as usize, length: size as usize, backing })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if !matches!(self.backing, Backing::Borrowed) {
            // SAFETY: the mapping is ours, and whoever uses it holds these `Pages`.
            unsafe { libc::munmap(self.start as *mut _, self.length) };
        }
    }
}

impl Reservation {
    /// At `hint` if that is free.
    pub fn new(size: u64, alignment: u64, hint: u64) -> Result<Self> {
        ensure(size.max(alignment) <= LARGEST_REQUEST, CUDA_ERROR_OUT_OF_MEMORY)?;
        let untouchable = |at, size| Pages::map(at, size, libc::PROT_NONE, None, Backing::Private);
        let mut pages = untouchable(hint, size)?;
        if !pages.address().is_multiple_of(alignment) {
            pages = untouchable(0, size + alignment)?;
        }
        Ok(Self { address: pages.address().next_multiple_of(alignment), size, _pages: pages })
    }
}
