//! Neither the rewriter nor the verifier panics, whatever the text.
#![no_main]

use gpushare_fence::{Level, Mode, Options, Refused, fence};
use gpushare_fence_verify::verify;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // The length picks the options, so that every input stays plain PTX.
    let pick = |bit: usize| text.len() >> bit & 1;
    let level = [Level::Memory, Level::Contained][pick(0)];
    let mode = [Mode::Mask, Mode::Check][pick(1)];
    let refused = [Refused::Drop, Refused::Keep][pick(2)];
    let counts_starts = pick(3) == 1;
    if gpushare_ptx::parse(text).is_ok() {
        let _ = verify(text, level);
        if let Ok(fenced) = fence(text, Options { mode, level, refused, counts_starts }) {
            let _ = verify(&fenced.ptx, level);
        }
    }
});
