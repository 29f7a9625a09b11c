//! All that a kernel can touch, for one slice of it.
//!
//! Other threads run kernels on the same bytes, so each access is made of atomic ones. A `memcpy`
//! may store a word twice, and so undo what another thread has stored in between.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use gpushare_ptx_exec::{Device, Inaccessible};

use crate::memory::{Mapping, space};
use crate::room::Room;

/// Most kernels use no more mappings than this.
const REMEMBERED: usize = 16;

pub struct Reach<'a> {
    remembered: Vec<Mapping>,
    room: &'a mut Room,
}

/// Runs `$body` with `$word` and `$atomic` as the types of `$bytes` bytes.
macro_rules! by_width {
    ($bytes:expr, $word:ident, $atomic:ident, $body:expr) => {
        match $bytes {
            1 => by_width!(@with $word = u8, $atomic = AtomicU8, $body),
            2 => by_width!(@with $word = u16, $atomic = AtomicU16, $body),
            4 => by_width!(@with $word = u32, $atomic = AtomicU32, $body),
            _ => by_width!(@with $word = u64, $atomic = AtomicU64, $body),
        }
    };
    (@with $word:ident = $plain:ty, $atomic:ident = $shared:ty, $body:expr) => {{
        type $word = $plain;
        type $atomic = $shared;
        $body
    }};
}

/// The widest word, of up to eight bytes, that a range is a whole number of, aligned.
fn width(start: *mut u8, length: usize) -> usize {
    1 << (start as usize | length | 8).trailing_zeros()
}

/// # Safety
/// `length` bytes from `start` must be alive while the result is, and aligned to `T`, an atomic integer.
unsafe fn words<'a, T>(start: *mut u8, length: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    unsafe { std::slice::from_raw_parts(start.cast(), length / size_of::<T>()) }
}

impl<'a> Reach<'a> {
    pub fn new(room: &'a mut Room) -> Self {
        Self { remembered: Vec::new(), room }
    }

    /// Alive for `length` bytes until the next call.
    fn locate(
        &mut self,
        address: u64,
        length: usize,
        write: bool,
    ) -> Result<*mut u8, Inaccessible> {
        let known = self.remembered.iter().position(|mapping| mapping.contains(address));
        if known.is_none() {
            let found = space().mapping(address).cloned().ok_or(Inaccessible)?;
            self.remembered.truncate(REMEMBERED - 1);
            self.remembered.insert(0, found);
        }
        match self.remembered[known.unwrap_or(0)].locate(address, write) {
            Some((start, available)) if length <= available => Ok(start),
            _ => Err(Inaccessible),
        }
    }
}

impl Device for Reach<'_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Inaccessible> {
        let start = self.locate(address, into.len(), false)?;
        by_width!(width(start, into.len()), Word, Atomic, {
            // SAFETY: they have just been located, and the width is one that they are aligned to.
            let from = unsafe { words::<Atomic>(start, into.len()) };
            for (bytes, word) in into.as_chunks_mut().0.iter_mut().zip(from) {
                *bytes = Word::to_le_bytes(word.load(Acquire));
            }
        });
        Ok(())
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), Inaccessible> {
        let start = self.locate(address, from.len(), true)?;
        by_width!(width(start, from.len()), Word, Atomic, {
            // SAFETY: they have just been located, and the width is one that they are aligned to.
            let into = unsafe { words::<Atomic>(start, from.len()) };
            for (bytes, word) in from.as_chunks().0.iter().zip(into) {
                word.store(Word::from_le_bytes(*bytes), Release);
            }
        });
        Ok(())
    }

    #[allow(clippy::useless_conversion, reason = "for one of the widths")]
    fn compare_exchange(
        &mut self,
        address: u64,
        size: usize,
        expected: u64,
        new: u64,
    ) -> Result<u64, Inaccessible> {
        let start = self.locate(address, size, true)?;
        if width(start, size) != size {
            return Err(Inaccessible);
        }
        by_width!(size, Word, Atomic, {
            // SAFETY: it has just been located, and is aligned to its size.
            let word = &unsafe { words::<Atomic>(start, size) }[0];
            let outcome = word.compare_exchange(expected as Word, new as Word, SeqCst, SeqCst);
            Ok(outcome.unwrap_or_else(|found| found).into())
        })
    }

    fn print(&mut self, text: &[u8]) {
        unsafe extern "C" {
            static stdout: *mut libc::FILE;
        }
        // SAFETY: `text` is readable for its length. `stdout` locks itself, which keeps it whole.
        unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout) };
    }

    fn has_room_for(&mut self, blocks: usize) -> bool {
        self.room.hold(blocks)
    }
}
