//! Runs sandboxed tenants' kernels side by side, in one context on each GPU.
//!
//! A supervisor starts one worker for each GPU, so that a lost context spares the others. A worker
//! takes its tenants from the node daemon, and serves each of their processes on a thread of its
//! own. It may touch the driver, its own folder in the state directory, and the sockets that it is
//! given. It trusts nothing that comes from a tenant.
//!
//! The manager follows Guardian (Middleware '24), and the transport Arax (SoCC '22).

mod allowance;
mod code;
mod door;
mod driver;
mod entrance;
mod fit;
mod gpu;
mod hub;
mod lease;
mod loan;
mod members;
mod moving;
mod orders;
mod printed;
mod process;
mod refusal;
mod supervisor;
mod tenant;
mod worker;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpushare_fence_abi::Mode;
use gpushare_units::{Bounds, GpuUuid};

pub use self::code::refusals;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The node daemon's state directory
    #[arg(long, value_name = "DIR", required_unless_present = "fence")]
    state_dir: Option<PathBuf>,
    /// The folder that holds the driver's libcuda.so.1
    #[arg(long, value_name = "DIR", required_unless_present = "fence")]
    driver: Option<PathBuf>,
    /// End once no GPU has a sandbox
    #[arg(long)]
    until_idle: bool,
    /// Be this GPU's worker.
    #[arg(long, hide = true)]
    gpu: Option<GpuUuid>,
    /// Be a worker's child that fences one module.
    #[arg(long, hide = true)]
    fence: Option<Bounds>,
}

/// The broker starts its children as `broker` subcommands of the running program.
pub fn run(options: Options) -> anyhow::Result<()> {
    let Options { state_dir, driver, until_idle, gpu, fence } = options;
    let (state_dir, driver) = (state_dir.unwrap_or_default(), driver.unwrap_or_default());
    match (fence, gpu) {
        (Some(bounds), _) => code::serve_fence(mode_of(bounds)),
        (None, Some(gpushare_broker_api::HUB)) => hub::run(&state_dir),
        (None, Some(gpu)) => worker::run(gpu, &state_dir, &driver),
        (None, None) => supervisor::run(&state_dir, &driver, until_idle),
    }
}

/// Nothing runs unfenced here.
fn mode_of(bounds: Bounds) -> Mode {
    match bounds {
        Bounds::Mask => Mode::Mask,
        Bounds::Check | Bounds::None => Mode::Check,
    }
}

/// One process's thread may panic, and the others must go on.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
