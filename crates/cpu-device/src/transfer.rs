//! Copies and fills, of rows of bytes.

use gpushare_cuda_abi::driver::*;
use gpushare_cuda_entry::errors::{Result, valid};

use crate::memory::{Mapping, space};
use crate::pages::HOST_PAGE;
use crate::pool::Next;

/// About a millisecond's work.
const SLICE_BYTES: usize = 2 << 20;
/// A row takes about as long to find as this much takes to move.
const ROW_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub struct Rows {
    pub address: u64,
    pub pitch: usize,
    pub on_host: bool,
}

#[derive(Clone, Copy)]
pub enum Source {
    Rows(Rows),
    /// Repeated along each row, which starts at a multiple of the element's size.
    Pattern([u8; 4]),
}

pub struct Transfer {
    to: Rows,
    from: Source,
    width: usize,
    height: usize,
    row: usize,
    column: usize,
}

/// Some bytes of the host's, and the mapping that keeps them alive if they are the device's.
struct Piece {
    start: *mut u8,
    length: usize,
    mapping: Option<Mapping>,
}

impl Rows {
    pub fn on_device(address: u64, pitch: usize) -> Self {
        Self { address, pitch, on_host: false }
    }

    /// Tells whether the device may still use them after the call has returned.
    fn check(self, width: usize, height: usize, write: bool) -> Result<bool> {
        let span = (height - 1).checked_mul(self.pitch).and_then(|span| span.checked_add(width));
        let end = span.and_then(|span| self.address.checked_add(span as u64));
        let end =
            end.filter(|_| height == 1 || width <= self.pitch).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        if self.on_host {
            return valid(self.address != 0)
                .map(|()| space().is_pinned(self.address as usize..end as usize));
        }
        valid(space().allows(self.address..end, write)).map(|()| true)
    }

    fn piece(self, row: usize, column: usize, write: bool) -> Result<Piece> {
        let address = self.address + (row * self.pitch + column) as u64;
        if self.on_host {
            return Ok(Piece { start: address as *mut u8, length: usize::MAX, mapping: None });
        }
        let mapping = space().mapping(address).cloned();
        let found = mapping.as_ref().and_then(|mapping| mapping.locate(address, write));
        let (start, length) = found.ok_or(CUDA_ERROR_ILLEGAL_ADDRESS)?;
        Ok(Piece { start, length, mapping })
    }
}

impl Transfer {
    /// Also tells whether its call may return before it ends. It must not be empty.
    ///
    /// # Safety
    /// Rows on the host must be valid until it ends.
    pub unsafe fn new(to: Rows, from: Source, width: usize, height: usize) -> Result<(Self, bool)> {
        let mut outlasts_call = to.check(width, height, true)?;
        if let Source::Rows(from) = from {
            outlasts_call &= from.check(width, height, false)?;
        }
        Ok((Self { to, from, width, height, row: 0, column: 0 }, outlasts_call))
    }

    /// Whether it is quicker to do than to hand to another thread.
    pub fn is_small(&self) -> bool {
        self.height == 1 && self.width <= HOST_PAGE
    }

    pub fn step(&mut self) -> Result<Next> {
        let mut spent = 0;
        while self.row < self.height && spent < SLICE_BYTES {
            let to = self.to.piece(self.row, self.column, true)?;
            let most = to.length.min(self.width - self.column).min(SLICE_BYTES);
            let done = match self.from {
                Source::Pattern(pattern) => fill(&to, most, pattern),
                Source::Rows(from) => {
                    let from = from.piece(self.row, self.column, false)?;
                    let length = most.min(from.length);
                    // SAFETY: both pieces are alive for `length` bytes, and no reference points at them.
                    unsafe { to.start.copy_from(from.start, length) };
                    length
                }
            };
            (spent, self.column) = (spent + done + ROW_BYTES, self.column + done);
            if self.column == self.width {
                (self.row, self.column) = (self.row + 1, 0);
            }
        }
        Ok(if self.row < self.height { Next::Now } else { Next::Done })
    }
}

/// Fills up to `length` bytes, and says how many.
fn fill(to: &Piece, length: usize, pattern: [u8; 4]) -> usize {
    // Zeroing a new chunk must not make the host find memory for it.
    if let Some(Mapping { pages, .. }) =
        to.mapping.as_ref().filter(|_| pattern == [0; 4] && length >= HOST_PAGE)
        && let zeroed @ 1.. = pages.discard(to.start as usize - pages.start() as usize, length)
    {
        return zeroed;
    }
    let mut filled = length.min(pattern.len());
    // SAFETY: the piece is alive for `length` bytes, and no reference points at them.
    unsafe {
        to.start.copy_from(pattern.as_ptr(), filled);
        while filled < length {
            let doubled = length.min(2 * filled);
            to.start.add(filled).copy_from(to.start, doubled - filled);
            filled = doubled;
        }
    }
    length
}
