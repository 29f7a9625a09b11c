//! A copy that writes past the caches. memcpy does that only for the largest sizes, so a large copy
//! that is made in pieces would first read every line that it writes.

use std::arch::x86_64::{_MM_HINT_T1, _mm_loadu_si128, _mm_prefetch, _mm_sfence, _mm_stream_si128};
use std::ptr::copy_nonoverlapping;

const LINE: usize = 64;
const PAGE: usize = 4096;
/// Four pages are read side by side, since the processor reads ahead only within one.
const BLOCK: usize = 4 * PAGE;
/// Each is this far ahead of the last. At one offset in all four, an AMD processor copies seven times slower.
const STAGGER: usize = PAGE / 4;

/// # Safety
/// As for [`copy_nonoverlapping`].
pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
    let head = to.align_offset(LINE).min(bytes);
    let tail = bytes - (bytes - head) % BLOCK;
    // SAFETY: every access is within the two ranges, and streamed stores are aligned and fenced. A
    // prefetch cannot fault.
    unsafe {
        copy_nonoverlapping(from, to, head);
        for block in (head..tail).step_by(BLOCK) {
            for index in 0..BLOCK / LINE {
                let page = index % 4;
                let line = block + page * PAGE + (page * STAGGER + index / 4 * LINE) % PAGE;
                _mm_prefetch::<_MM_HINT_T1>(from.wrapping_add(line + BLOCK).cast());
                let load = |at| (at, _mm_loadu_si128(from.add(at).cast()));
                for (at, part) in [0, 16, 32, 48].map(|part| load(line + part)) {
                    _mm_stream_si128(to.add(at).cast(), part);
                }
            }
        }
        _mm_sfence();
        copy_nonoverlapping(from.add(tail), to.add(tail), bytes - tail);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_bytes_asked_for_are_copied_at_any_alignment() {
        let from = Vec::from_iter((0..3 * BLOCK).map(|at| (at % 251 + 1) as u8));
        for start in 0..LINE {
            for bytes in [0, 1, BLOCK - 1, BLOCK, BLOCK + LINE, 2 * BLOCK + 77] {
                let mut to = vec![0; from.len()];
                let mut expected = to.clone();
                expected[start..][..bytes].copy_from_slice(&from[3..][..bytes]);
                // SAFETY: both vectors are long enough.
                unsafe { copy(from[3..].as_ptr(), to[start..].as_mut_ptr(), bytes) };
                assert!(to == expected, "{bytes} bytes at {start}");
            }
        }
    }
}
