//! How a call from C enters the driver.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use gpushare_cuda_abi::driver::*;
use gpushare_sim::{Nanos, now};

use crate::driver::Driver;
use crate::errors::{Result, ensure, guarded};

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
/// The process that called `cuInit`, and what it was told.
static STARTED: OnceLock<(u32, Result)> = OnceLock::new();

thread_local! {
    pub static RUNS_HOST_FUNCTIONS: Cell<bool> = const { Cell::new(false) };
}

/// The driver, locked.
pub struct Call {
    /// Absent only while the lock is let go.
    driver: Option<MutexGuard<'static, Driver>>,
    /// What the null stream means to this caller.
    pub default_stream: CUstream,
}

pub fn start() -> Result {
    STARTED.get_or_init(|| (std::process::id(), Call::lock().discover()));
    started()
}

fn started() -> Result {
    match STARTED.get() {
        Some(&(process, outcome)) if process == std::process::id() => outcome,
        // A forked child has no engine, and the lock may be held by a thread that it lacks.
        _ => Err(CUDA_ERROR_NOT_INITIALIZED),
    }
}

pub fn enter(
    name: &str,
    default_stream: CUstream,
    body: impl FnOnce(&mut Call) -> Result,
) -> CUresult {
    guarded(|| {
        let mut call = Call::admit(default_stream)?;
        call.meet_failure(name).and_then(|()| body(&mut call))
    })
}

impl Call {
    pub fn lock() -> Self {
        Self { driver: Some(lock_driver()), default_stream: CU_STREAM_LEGACY }
    }

    fn admit(default_stream: CUstream) -> Result<Self> {
        started().map_err(|_| CUDA_ERROR_NOT_INITIALIZED)?;
        ensure(!RUNS_HOST_FUNCTIONS.get(), CUDA_ERROR_NOT_PERMITTED)?;
        Ok(Self { driver: Some(lock_driver()), default_stream })
    }

    /// Lets other threads in meanwhile, so anything looked up before may be gone after.
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.driver = None;
        let result = work();
        self.driver = Some(lock_driver());
        result
    }

    /// Like [`Self::unlocked`], until `signal` or `deadline`.
    pub fn sleep(&mut self, signal: &Condvar, deadline: Option<Nanos>) {
        self.driver = self.driver.take().map(|driver| match deadline {
            None => signal.wait(driver).unwrap_or_else(PoisonError::into_inner),
            Some(deadline) => {
                let span = Duration::from_nanos(deadline.saturating_sub(now()));
                signal.wait_timeout(driver, span).unwrap_or_else(PoisonError::into_inner).0
            }
        });
    }
}

fn lock_driver() -> MutexGuard<'static, Driver> {
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Deref for Call {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.driver.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Call {
    fn deref_mut(&mut self) -> &mut Driver {
        self.driver.as_mut().expect("the lock is held")
    }
}
