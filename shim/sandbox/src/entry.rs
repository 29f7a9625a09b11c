//! How a call from C enters, and what a fork and an exit do.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Mutex, MutexGuard, OnceLock};

use gpushare_channel::{Client, Device};
use gpushare_cuda_abi::driver::*;
use gpushare_cuda_entry::errors::{Result, ensure, guarded};
use gpushare_cuda_entry::visible;
use gpushare_shim_core::{broker, lock};
use gpushare_units::GpuUuid;

use crate::driver::Driver;

const NO_SOCKET: RawFd = -1;

static DRIVER: OnceLock<Mutex<Driver>> = OnceLock::new();
/// As with NVIDIA's driver, a child of a process that has called `cuInit` cannot use CUDA.
static FORKED: AtomicBool = AtomicBool::new(false);
/// A child closes it, or the broker would not hear of the parent's end.
static SOCKET: AtomicI32 = AtomicI32::new(NO_SOCKET);

thread_local! {
    pub static RUNS_HOST_FUNCTIONS: Cell<bool> = const { Cell::new(false) };
}

/// The driver, locked.
pub struct Call {
    mutex: &'static Mutex<Driver>,
    /// Absent only while the lock is let go.
    driver: Option<MutexGuard<'static, Driver>>,
    /// What the null stream means to this caller.
    pub default_stream: CUstream,
}

/// Asks the broker about the device and the share as they are now.
pub fn observe(call: &str) -> Result<Device> {
    broker::reach(call, |socket| Client::observe(&socket, broker::PATIENCE))
        .ok_or(CUDA_ERROR_SYSTEM_NOT_READY)
}

/// A start that fails may be tried again.
pub fn start() -> Result {
    if DRIVER.get().is_none() {
        let device = observe("cuInit")?;
        if let Some(list) = std::env::var_os("CUDA_VISIBLE_DEVICES") {
            let uuids = [GpuUuid(device.uuid).to_string()];
            let chosen = visible::select(&list.to_string_lossy(), &uuids);
            ensure(!chosen.ok_or(CUDA_ERROR_INVALID_DEVICE)?.is_empty(), CUDA_ERROR_NO_DEVICE)?;
        }
        DRIVER.get_or_init(|| {
            // SAFETY: the handlers live as long as the process, since this library is never unmapped.
            unsafe {
                libc::pthread_atfork(None, None, Some(in_child));
                libc::atexit(at_exit);
            }
            Mutex::new(Driver::new(device))
        });
    }
    started().map(drop)
}

#[inline]
pub fn started() -> Result<&'static Mutex<Driver>> {
    let driver = DRIVER.get().filter(|_| !FORKED.load(Relaxed));
    let driver = driver.ok_or(CUDA_ERROR_NOT_INITIALIZED)?;
    ensure(!RUNS_HOST_FUNCTIONS.get(), CUDA_ERROR_NOT_PERMITTED).map(|()| driver)
}

#[inline]
pub fn enter(
    _name: &str,
    default_stream: CUstream,
    body: impl FnOnce(&mut Call) -> Result,
) -> CUresult {
    guarded(|| {
        let mutex = started()?;
        body(&mut Call { mutex, driver: Some(lock(mutex)), default_stream })
    })
}

pub fn close_in_children(socket: Option<RawFd>) {
    SOCKET.store(socket.unwrap_or(NO_SOCKET), SeqCst);
}

extern "C" fn in_child() {
    FORKED.store(true, SeqCst);
    let socket = SOCKET.swap(NO_SOCKET, SeqCst);
    if socket != NO_SOCKET {
        // SAFETY: its owner is in the driver, which a child never uses or drops.
        unsafe { rustix::io::close(socket) };
    }
}

/// Shows what finished kernels have printed, and any failure. It does not wait for other work, nor
/// for the lock, whose holder may be this very thread inside a signal's handler.
extern "C" fn at_exit() {
    guarded(|| {
        let mutex = started()?;
        let Ok(driver) = mutex.try_lock() else { return Ok(()) };
        let mut call = Call { mutex, driver: Some(driver), default_stream: CU_STREAM_LEGACY };
        if call.session()?.link.asking.try_lock().is_err() {
            return Ok(());
        }
        call.show_printed()
    });
}

impl Call {
    /// Lets other threads in meanwhile, so anything looked up before may be gone after.
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.driver = None;
        let result = work();
        self.driver = Some(lock(self.mutex));
        result
    }
}

impl Deref for Call {
    type Target = Driver;

    #[inline]
    fn deref(&self) -> &Driver {
        self.driver.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Call {
    #[inline]
    fn deref_mut(&mut self) -> &mut Driver {
        self.driver.as_mut().expect("the lock is held")
    }
}
