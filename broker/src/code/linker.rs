//! Has the driver compile verified text to a cubin. Unlike loading, that waits for no kernel.
//!
//! The driver's compiler needs the context, so it runs in the worker, where nothing can stop it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::{ptr, slice, thread};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUjit_option::*;
use cudarc::driver::sys::{CUcontext, CUjitInputType};
use gpushare_cuda_abi::driver::{
    CUDA_ERROR_INVALID_PTX, CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
};
use gpushare_ptx::{Capability, Target};

use super::survey::Survey;
use super::{limits, lines};
use crate::driver::{self, call};
use crate::refusal::Refusal;

/// The compiler's depth follows its input. Only what is used of this takes memory.
const STACK_BYTES: usize = 256 << 20;
const LOG_BYTES: usize = 16 << 10;

/// With the compiler's log.
type Failure = (driver::Error, String);

/// The cubin, and a NUL.
pub fn link(text: Vec<u8>, survey: &Survey) -> Result<Vec<u8>, Refusal> {
    // The driver would stop at a NUL, and so read another text than the verifier did.
    let text = CString::new(text).map_err(lines::our_fault)?;
    if !driver::is_cpu() {
        check_target(&survey.target, capability()?)?;
    }
    let mut context = ptr::null_mut();
    // SAFETY: it writes one handle.
    unsafe { call!(cuCtxGetCurrent(&mut context)) }?;
    let (context, version) = (context as usize, survey.version);
    let compiler = thread::Builder::new().name("ptxas".into()).stack_size(STACK_BYTES);
    let compiling = compiler.spawn(move || {
        // SAFETY: the caller keeps its context alive while it waits for this thread.
        unsafe { call!(cuCtxSetCurrent(context as CUcontext)) }?;
        let again = |(error, log): Failure| match registers_allowed(&log) {
            Some(registers) => compile(&text, Some(registers)),
            None => Err((error, log)),
        };
        compile(&text, None).or_else(again).map_err(|(error, log)| explain(error, &log, version))
    });
    let ended = compiling.map_err(lines::our_fault)?.join();
    match ended.map_err(|_| lines::our_fault("the compiler's thread panicked"))?? {
        cubin if cubin.len() as u64 <= limits::CUBIN_BYTES => Ok(cubin),
        _ => Err(lines::too_large("its machine code", limits::CUBIN_BYTES)),
    }
}

fn compile(text: &CStr, most_registers: Option<usize>) -> Result<Vec<u8>, Failure> {
    let number = ptr::without_provenance_mut::<c_void>;
    let mut log = [0u8; LOG_BYTES];
    let mut names =
        [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_MAX_REGISTERS];
    let mut values =
        [log.as_mut_ptr().cast(), number(LOG_BYTES), number(most_registers.unwrap_or(0))];
    let count = 2 + u32::from(most_registers.is_some());
    let (mut state, mut cubin, mut bytes) = (ptr::null_mut(), ptr::null_mut(), 0);
    // SAFETY: the options and the log outlive the state, the driver only reads the text, and the
    // cubin is copied before the state that owns it is destroyed.
    let linked = unsafe {
        call!(cuLinkCreate_v2(count, names.as_mut_ptr(), values.as_mut_ptr(), &mut state))
            .map_err(|error| (error, String::new()))?;
        let linked = call!(cuLinkAddData_v2(
            state,
            CUjitInputType::CU_JIT_INPUT_PTX,
            text.as_ptr().cast_mut().cast(),
            text.count_bytes() + 1,
            c"fenced.ptx".as_ptr(),
            0,
            ptr::null_mut(),
            ptr::null_mut(),
        ))
        .and_then(|()| call!(cuLinkComplete(state, &mut cubin, &mut bytes)))
        .map(|()| [slice::from_raw_parts(cubin.cast::<u8>(), bytes), b"\0"].concat());
        _ = call!(cuLinkDestroy(state));
        linked
    };
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
    linked.map_err(|error| (error, log.to_string_lossy().into()))
}

/// For a linker, ptxas compiles a function whose address is taken without regard to its callers'
/// launch bounds, and then refuses the call. This reads from that refusal what would have fitted.
fn registers_allowed(log: &str) -> Option<usize> {
    let counts = log.split("with max regcount of ").skip(1);
    counts.filter_map(|rest| rest.split(' ').next()?.parse().ok()).min()
}

fn capability() -> driver::Result<Capability> {
    let (mut device, mut major, mut minor) = (0, 0, 0);
    // SAFETY: each writes one number.
    unsafe {
        call!(cuCtxGetDevice(&mut device))?;
        call!(cuDeviceGetAttribute(
            &mut major,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            device
        ))?;
        call!(cuDeviceGetAttribute(
            &mut minor,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            device
        ))?;
    }
    Ok(Capability { major: major as u32, minor: minor as u32 })
}

fn check_target(target: &str, gpu: Capability) -> Result<(), Refusal> {
    if Target::from_name(target).is_some_and(|target| target.runs_on(gpu)) {
        return Ok(());
    }
    let cause = format!("its PTX is for {target}, and the GPU is sm_{gpu}");
    let mend = format!("build it with -arch=compute_{gpu}");
    Err(lines::module(CUDA_ERROR_NO_BINARY_FOR_GPU, cause, &mend))
}

fn explain(error: driver::Error, log: &str, (major, minor): (u32, u32)) -> Refusal {
    let first = log.lines().find(|line| !line.trim().is_empty());
    match (error.code, first) {
        (code @ CUDA_ERROR_UNSUPPORTED_PTX_VERSION, _) => {
            let cause = format!("its PTX, of version {major}.{minor}, is newer than the driver");
            lines::module(code, cause, "build it with an older CUDA, or upgrade the node's driver")
        }
        (code, Some(first)) => {
            let cause = format!("the driver refuses its fenced PTX ({first})");
            lines::module(code, cause, lines::CHECK_THE_TEXT)
        }
        (code @ CUDA_ERROR_INVALID_PTX, None) => {
            lines::module(code, "the driver refuses its fenced PTX", lines::CHECK_THE_TEXT)
        }
        (_, None) => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_compilers_failure_is_one_line_with_a_mend() {
        let line = |code, log| explain(driver::Error { call: "", code }, log, (9, 9)).line;
        let new = line(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "ptxas fatal: Unsupported .version");
        assert!(
            new.contains("version 9.9, is newer than the driver; build it with an older"),
            "{new}"
        );
        let bad = line(CUDA_ERROR_INVALID_PTX, "\nptxas error   : too much shared data\nfatal\n");
        assert!(bad.contains("(ptxas error : too much shared data); check"), "{bad}");
    }

    /// The words are those of ptxas 13.5.
    #[test]
    fn a_call_that_launch_bounds_forbid_tells_how_many_registers_to_allow() {
        let log = [64, 32].map(|most| {
            format!("Entry function 'k' with max regcount of {most} calls function 'f' with regcount of 70\n")
        });
        assert_eq!([&log.concat(), "other"].map(registers_allowed), [Some(32), None]);
    }
}
