//! The cause of a refusal whose code alone would leave a tenant guessing.

use std::cell::Cell;

use gpushare_cuda_abi::driver::CUresult;

thread_local!(static LAST: Cell<Option<String>> = const { Cell::new(None) });

/// Why this thread's last call failed, if there is more to say than its code.
pub fn take_complaint() -> Option<String> {
    LAST.take()
}

pub fn complain(code: CUresult, cause: impl ToString) -> CUresult {
    LAST.set(Some(cause.to_string()));
    code
}
