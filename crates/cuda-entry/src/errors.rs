//! The driver's codes as results, and their names.

use std::collections::BTreeSet;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread::yield_now;

use gpushare_cuda_abi::driver::*;

pub type Result<T = ()> = std::result::Result<T, CUresult>;

#[inline]
pub fn ensure(condition: bool, otherwise: CUresult) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

#[inline]
pub fn valid(condition: bool) -> Result {
    ensure(condition, CUDA_ERROR_INVALID_VALUE)
}

/// Keeps a panic from reaching C.
#[inline]
pub fn guarded(body: impl FnOnce() -> Result) -> CUresult {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(CUDA_ERROR_UNKNOWN));
    outcome.err().unwrap_or(CUDA_SUCCESS)
}

/// Whether this library has yet to say `line`.
pub fn is_news(line: &str) -> bool {
    /// Lines can hold sizes and names, so there is no end to them.
    const MOST_REMEMBERED: usize = 1024;
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    // The holder may be a thread that a fork left behind, so the wait is bounded.
    let said = (0..10_000).find_map(|_| SAID.try_lock().inspect_err(|_| yield_now()).ok());
    said.is_none_or(|mut said| {
        if said.len() == MOST_REMEMBERED {
            said.clear();
        }
        said.insert(line.into())
    })
}

macro_rules! descriptions {
    ($($code:ident $meaning:literal)*) => {
        /// The name and the meaning of a code that one of our libraries can return.
        pub fn describe(code: CUresult) -> Option<[*const c_char; 2]> {
            let texts = match code {
                $($code => [concat!(stringify!($code), "\0"), concat!($meaning, "\0")],)*
                _ => return None,
            };
            Some(texts.map(|text| text.as_ptr().cast()))
        }
    };
}

descriptions! {
    CUDA_SUCCESS "no error"
    CUDA_ERROR_INVALID_VALUE "invalid argument"
    CUDA_ERROR_OUT_OF_MEMORY "out of memory"
    CUDA_ERROR_NOT_INITIALIZED "cuInit has not succeeded in this process"
    CUDA_ERROR_DEINITIALIZED "the driver is shutting down"
    CUDA_ERROR_NO_DEVICE "no GPU is visible"
    CUDA_ERROR_INVALID_DEVICE "no such device"
    CUDA_ERROR_INVALID_IMAGE "the module's image is not valid"
    CUDA_ERROR_INVALID_CONTEXT "no valid context"
    CUDA_ERROR_NO_BINARY_FOR_GPU "the module has no code that this GPU can run"
    CUDA_ERROR_UNSUPPORTED_LIMIT "this GPU has no such limit"
    CUDA_ERROR_PEER_ACCESS_UNSUPPORTED "these GPUs cannot reach each other's memory"
    CUDA_ERROR_INVALID_PTX "the PTX does not compile"
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION "the PTX is newer than the driver"
    CUDA_ERROR_FILE_NOT_FOUND "no such file"
    CUDA_ERROR_OPERATING_SYSTEM "a system call failed"
    CUDA_ERROR_INVALID_HANDLE "no such handle"
    CUDA_ERROR_ILLEGAL_STATE "the object is in the wrong state for this call"
    CUDA_ERROR_NOT_FOUND "no such name"
    CUDA_ERROR_NOT_READY "the work has not finished"
    CUDA_ERROR_ILLEGAL_ADDRESS "a kernel made an illegal memory access"
    CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES "the launch needs more than a multiprocessor has"
    CUDA_ERROR_LAUNCH_TIMEOUT "a kernel ran for too long"
    CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED "access to that peer is already enabled"
    CUDA_ERROR_PEER_ACCESS_NOT_ENABLED "access to that peer is not enabled"
    CUDA_ERROR_CONTEXT_IS_DESTROYED "the current context has been destroyed"
    CUDA_ERROR_ASSERT "a kernel's assertion failed"
    CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED "the host memory is already registered"
    CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED "the host memory is not registered"
    CUDA_ERROR_ILLEGAL_INSTRUCTION "a kernel ran an illegal instruction"
    CUDA_ERROR_MISALIGNED_ADDRESS "a kernel used a misaligned address"
    CUDA_ERROR_INVALID_ADDRESS_SPACE "a kernel used an address of the wrong state space"
    CUDA_ERROR_INVALID_PC "a kernel jumped to an invalid address"
    CUDA_ERROR_LAUNCH_FAILED "a kernel failed"
    CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE "the cooperative launch's blocks do not all fit at once"
    CUDA_ERROR_NOT_PERMITTED "the call is not permitted here"
    CUDA_ERROR_NOT_SUPPORTED "the call is not supported"
    CUDA_ERROR_SYSTEM_NOT_READY "a service that the driver needs is not ready"
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED "the call is not allowed during a capture"
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED "an earlier error spoilt the capture"
    CUDA_ERROR_STREAM_CAPTURE_MERGE "the call would merge two captures"
    CUDA_ERROR_STREAM_CAPTURE_UNMATCHED "the capture began on another stream"
    CUDA_ERROR_STREAM_CAPTURE_UNJOINED "a stream of the capture was not joined again"
    CUDA_ERROR_STREAM_CAPTURE_ISOLATION "captured work cannot wait for work outside the capture"
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT "the legacy stream would wait for a capturing stream"
    CUDA_ERROR_CAPTURED_EVENT "the event was last recorded in a capture"
    CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD "the capture began on another thread"
    CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE "the graph differs too much from the executable one"
    CUDA_ERROR_UNKNOWN "unknown error"
}
