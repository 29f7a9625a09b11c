//! Calls to the driver, and handles that are destroyed when dropped. The context must be current.
//! In the CPU's worker, the same calls go to `gpushare-cpu-device`.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, ptr};

use cudarc::driver::sys;
use gpushare_cuda_abi::driver::CUDA_ERROR_NOT_READY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub call: &'static str,
    /// A `CUresult`.
    pub code: u32,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

/// `call!(cuName(arguments))`, inside `unsafe`.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(
            stringify!($name),
            match $crate::driver::is_cpu() {
                true => gpushare_cpu_device::$name($($argument),*),
                false => cudarc::driver::sys::$name($($argument),*) as u32,
            },
        )
    };
}
pub(crate) use call;

static IS_CPU: AtomicBool = AtomicBool::new(false);

/// Before any call.
pub fn use_cpu() {
    IS_CPU.store(true, Relaxed);
}

pub fn is_cpu() -> bool {
    IS_CPU.load(Relaxed)
}

/// The device's own line on the call that this thread has just seen fail, if it has one.
pub fn complaint() -> Option<String> {
    gpushare_cpu_device::take_complaint()
}

pub fn check(call: &'static str, code: u32) -> Result {
    if code == 0 { Ok(()) } else { Err(Error { call, code }) }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed with CUDA error {}", self.call, self.code)
    }
}

impl std::error::Error for Error {}

fn is_done(asked: Result) -> Result<bool> {
    match asked {
        Err(Error { code: CUDA_ERROR_NOT_READY, .. }) => Ok(false),
        asked => asked.map(|()| true),
    }
}

/// It never waits for the legacy stream.
pub struct Stream(sys::CUstream);

// SAFETY: any thread may use a stream, also at the same time as another.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    /// A lower priority goes first, and the driver clamps it.
    pub fn new(priority: i32) -> Result<Self> {
        let (mut raw, flags) = (ptr::null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING);
        // SAFETY: it writes one handle.
        unsafe { call!(cuStreamCreateWithPriority(&mut raw, flags as u32, priority)) }?;
        Ok(Self(raw))
    }

    pub fn raw(&self) -> sys::CUstream {
        self.0
    }

    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: our own stream.
        is_done(unsafe { call!(cuStreamQuery(self.0)) })
    }

    pub fn wait(&self) -> Result {
        // SAFETY: our own stream.
        unsafe { call!(cuStreamSynchronize(self.0)) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: our own stream, used no more.
        let _ = unsafe { call!(cuStreamDestroy_v2(self.0)) };
    }
}

pub struct Event(sys::CUevent);

impl Event {
    pub fn untimed() -> Result<Self> {
        Self::new(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    pub fn timed() -> Result<Self> {
        Self::new(sys::CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn new(flags: sys::CUevent_flags) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call!(cuEventCreate(&mut raw, flags as u32)) }?;
        Ok(Self(raw))
    }

    pub fn record(&self, stream: &Stream) -> Result {
        // SAFETY: both handles are alive.
        unsafe { call!(cuEventRecord(self.0, stream.0)) }
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: our own event.
        is_done(unsafe { call!(cuEventQuery(self.0)) })
    }

    pub fn wait(&self) -> Result {
        // SAFETY: our own event.
        unsafe { call!(cuEventSynchronize(self.0)) }
    }

    pub fn milliseconds_since(&self, earlier: &Self) -> Result<f32> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and it writes one number.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, earlier.0, self.0)) }?;
        Ok(milliseconds)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: our own event, used no more. The driver frees it once it has completed.
        let _ = unsafe { call!(cuEventDestroy_v2(self.0)) };
    }
}
