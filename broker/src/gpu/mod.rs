//! What all the threads of one GPU's worker share.

mod device;
pub mod mapping;
mod mirror;
mod registered;
mod signals;
mod streams;
mod watchdog;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Instant, SystemTime};

use anyhow::Context;
use gpushare_budget::{Overlap, Pauses, ProcessId, Time};
use gpushare_channel::Board;
use gpushare_units::GpuUuid;

pub use self::device::Device;
pub use self::mirror::Mirror;
pub use self::registered::Registered;
pub use self::signals::Signal;
pub use self::streams::{HARDWARE_QUEUES, Lent};
pub use self::watchdog::{GRACE, Pulse, Suspect};
use crate::code::Compiler;
use crate::lease::Leases;
use crate::lock;
use crate::orders::Daemon;
use crate::printed::Printer;
use crate::tenant::Tenant;

pub struct Gpu {
    pub device: Device,
    /// Tells this worker's totals from an earlier one's.
    pub run: u64,
    pub tenants: Mutex<BTreeMap<String, Arc<Tenant>>>,
    pub compiler: Compiler,
    pub printer: Printer,
    pub leases: Leases,
    pub signals: signals::Signals,
    pub streams: streams::Streams,
    /// When work that had taken long last ended. Whatever still waits may have been behind it.
    pub cleared_at: Mutex<Time>,
    pub watchdog: watchdog::Watchdog,
    /// Of the processes that are being served, so that one is woken for its turn.
    pub boards: Mutex<BTreeMap<ProcessId, Arc<Board>>>,
    pub daemon: Daemon,
    overlap: Mutex<Overlap>,
    pauses: Mutex<Pauses>,
    started: Instant,
    ids: AtomicU64,
}

impl Gpu {
    /// It lasts as long as the process, and its context is current on this thread.
    pub fn open(uuid: GpuUuid, state_dir: &Path, driver: &Path) -> anyhow::Result<&'static Self> {
        let printer = Printer::start().context("cannot take over standard output")?;
        let device = Device::open(uuid, driver)?;
        let gpu: &'static Self = Box::leak(Box::new(Self {
            signals: signals::Signals::new()?,
            device,
            run: SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64,
            tenants: Mutex::default(),
            compiler: Compiler::new(),
            printer,
            leases: Leases::new(state_dir),
            streams: Default::default(),
            cleared_at: Mutex::default(),
            watchdog: Default::default(),
            boards: Mutex::default(),
            overlap: Mutex::default(),
            pauses: Mutex::default(),
            daemon: Daemon::default(),
            started: Instant::now(),
            ids: AtomicU64::new(0),
        }));
        thread::Builder::new().name("watchdog".into()).spawn(|| watchdog::watch(gpu))?;
        Ok(gpu)
    }

    pub fn now(&self) -> Time {
        self.started.elapsed()
    }

    pub fn new_id(&self) -> u64 {
        self.ids.fetch_add(1, Relaxed)
    }

    pub fn tenants(&self) -> Vec<Arc<Tenant>> {
        lock(&self.tenants).values().cloned().collect()
    }

    /// The clock is read under the lock, so that the policy never sees time run backwards.
    pub fn overlap<T>(&self, act: impl FnOnce(&mut Overlap, Time) -> T) -> T {
        let mut overlap = lock(&self.overlap);
        let outcome = act(&mut overlap, self.now());
        for process in overlap.take_admitted() {
            lock(&self.boards).get(&process).inspect(|board| board.nudge());
        }
        outcome
    }

    /// Likewise.
    pub fn pauses<T>(&self, act: impl FnOnce(&mut Pauses, Time) -> T) -> T {
        act(&mut lock(&self.pauses), self.now())
    }
}

/// Skips the driver's handlers, which may wait for a context that will never be idle.
#[allow(unsafe_code)]
pub fn exit(status: i32) -> ! {
    // SAFETY: nothing is buffered, and the kernel frees the rest.
    unsafe { libc::_exit(status) }
}
