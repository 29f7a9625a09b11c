use std::io;
use std::path::{Path, PathBuf};

use gpushare_broker_api::MOST_SANDBOXES;
use gpushare_units::{Bytes, GpuUuid, Grant, Sandbox};
use nvml_wrapper::error::NvmlError;

use crate::Fault;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("NVIDIA's driver does not answer through {}: {cause}", library.display())]
    Driver { library: PathBuf, cause: NvmlError },
    #[error("NVML at {} lists no GPU that it can describe", .0.display())]
    NoGpu(PathBuf),
    #[error("{name} is in neither {} nor {}; `cargo xtask build` builds it beside the program", looked[0].display(), looked[1].display())]
    MissingLibrary { name: &'static str, looked: [PathBuf; 2] },
    #[error("another gpushare daemon is using {}; stop it, or choose another --state-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "{0:?} cannot name a tenant; use up to 128 letters, digits, '-', '_' and '.', starting with a letter or digit"
    )]
    BadName(String),
    #[error("a grant names from 1 to {} different GPUs", Grant::MOST_GPUS)]
    BadGpuList,
    #[error("the thread that deals out turns does not answer; restart the daemon")]
    Stuck,
    #[error("this node has no GPU {0}")]
    UnknownGpu(GpuUuid),
    #[error("{gpu} takes no new tenants, because {fault}")]
    Faulty { gpu: GpuUuid, fault: Fault },
    #[error("tenant {0} already runs on other GPUs, and cannot move by a change of its grant")]
    Moved(String),
    #[error("tenant {0} already runs with other bounds, which cannot change; start it anew")]
    BoundsChanged(String),
    #[error(
        "tenant {0} already runs, and its isolation, kernel timeout and ceiling cannot change; start it anew"
    )]
    IsolationChanged(String),
    #[error("sandbox {0} is ending, and the broker has yet to free its memory")]
    Leaving(String),
    #[error(
        "a sandbox has one GPU, and {0} were asked; ask for one, for a virtual GPU over several, or for Process isolation"
    )]
    SandboxGpus(usize),
    #[error("a sandbox's kernels are always fenced; ask for the bounds Check or Mask")]
    SandboxBounds,
    #[error("a sandbox needs at least {} of memory, and {} was asked", Sandbox::LEAST_MEMORY, .0)]
    SandboxTooSmall(Bytes),
    #[error("this sandbox was made for up to {ceiling}, and {asked} was asked; start it anew")]
    OverCeiling { asked: Bytes, ceiling: Bytes },
    #[error("{0} has {MOST_SANDBOXES} sandboxes, which is the most")]
    TooManySandboxes(GpuUuid),
    #[error(
        "{gpu} has {free} of memory left to grant, and its first sandbox needs {} for the broker besides the {asked} that was asked",
        Sandbox::BROKER_MEMORY
    )]
    NoMemoryForBroker { gpu: GpuUuid, asked: Bytes, free: Bytes },
    #[error("{gpu} has {free} of memory left to grant, and {asked} was asked")]
    NoMemory { gpu: GpuUuid, asked: Bytes, free: Bytes },
    #[error("{gpu} has {free}% of its time left to reserve, and {asked}% was asked")]
    NoCompute { gpu: GpuUuid, asked: u8, free: u8 },
    #[error(
        "{gpu} has {theirs}, and only the daemon's --mix-isolations lets the two kinds share a GPU"
    )]
    Mixing { gpu: GpuUuid, theirs: &'static str },
    #[error("this node sets no memory aside for sandboxes on its CPU; start its daemon with some")]
    NoCpu,
    #[error("only a sandbox can run on the CPU; ask for Sandbox isolation")]
    ProcessOnCpu,
    #[error("this node has no tenant {0}")]
    UnknownTenant(String),
    #[error("tenant {0} has Process isolation, and only a sandbox can move")]
    NotASandbox(String),
    #[error("sandbox {0} is in the middle of a move; try again when that has ended")]
    Moving(String),
    #[error("sandbox {0} is on {1} already")]
    AlreadyThere(String, GpuUuid),
    #[error("sandbox {0} is not on {1}")]
    NotThere(String, GpuUuid),
    #[error("sandbox {0} has {1} among its GPUs already; choose another")]
    HasLeg(String, GpuUuid),
    #[error("sandbox {0} has {1} GPUs; name the one to leave with --from")]
    WhichLeg(String, usize),
}

pub(crate) trait Doing<T> {
    /// Says what was being done, and to what, when an I/O call failed.
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause: cause.into() })
    }
}
