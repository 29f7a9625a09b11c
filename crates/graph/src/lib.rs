//! Plans one process's work over several GPUs, so that it gives what one GPU would give by running
//! it in order. After GrCUDA (CF '25). It does no I/O, and is told the time.
//!
//! The driver [submits](Planner::submit) tasks, does the [steps](Step) that it is then
//! [given](Planner::plan), and [reports](Planner::finished) those that end. A task passes through:
//!
//! 1. `order`: it waits until the earlier tasks that it conflicts with have started.
//! 2. `policy`: a GPU is chosen, and inputs are pulled there as they come to exist. That binds
//!    nothing, so the choice can be made again.
//! 3. `lanes`: it starts, once each step that it must follow has ended or is ahead of it in its lane.

#![forbid(unsafe_code)]

mod copies;
mod costs;
mod due;
mod gpus;
mod kin;
mod lanes;
mod links;
mod order;
mod planner;
mod policy;
mod slots;
mod waiting;

pub use gpus::{Gpu, MOST_GPUS, Tenure};
use gpushare_units::Bytes;
pub use lanes::{LANES, Lane};
pub use planner::Planner;

/// A task that names more resources than this counts as reaching everything.
pub const MOST_USES: usize = 64;

type Nanos = u64;

/// Something that tasks read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource(u32);

impl Resource {
    /// Below the most that there have been at once. It is used again after [`Step::Released`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// May read too, and may leave some bytes as they were.
    Write,
    /// Sets every byte and reads none, so nothing is fetched for it.
    Overwrite,
}

pub type Use = (Resource, Access);
type Uses = smallvec::SmallVec<[Use; 4]>;

#[derive(Clone, Copy, Debug)]
pub enum Reach<'a> {
    /// A resource may be named more than once.
    Only(&'a [Use]),
    /// It may read and write every resource.
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Launches with one identity are expected to take about as long as each other.
    Kernel {
        identity: u64,
    },
    /// A fill, or a copy within the device, of so many bytes.
    OnDevice(Bytes),
    FromHost(Bytes),
    ToHost(Bytes),
}

/// `Run` and `Pull` go to the back of their lane, and must not begin before all that is ahead of
/// them there has ended. They need wait for nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step<T> {
    Run {
        lane: Lane,
        task: T,
    },
    /// Copies the whole of a resource to the lane's GPU.
    Pull {
        lane: Lane,
        resource: Resource,
        from: Gpu,
    },
    /// No step uses it any more, so its memory can be freed.
    Released(Resource),
    /// It holds nothing that is needed, and no step uses it any more.
    Left(Gpu),
}
