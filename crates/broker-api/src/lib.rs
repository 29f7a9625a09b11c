//! What the node daemon and the broker say to each other: one JSON object in each packet.
//!
//! The broker listens in [`DIRECTORY`]. The daemon keeps one connection for each GPU that has a
//! sandbox, and opens it with [`Attach`]. A broker outlives the daemons that come after it, so
//! nothing here may change its meaning, and a new field needs a default.
#![forbid(unsafe_code)]

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpushare_protocol::Channel;
use gpushare_units::{Bytes, GpuTime, GpuUuid, Grant};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 2;
/// Stands for the process that makes one virtual GPU of several, where a device would be named.
pub const HUB: GpuUuid = GpuUuid([0xff; 16]);
/// In the state directory. It is the only part that the broker writes to.
pub const DIRECTORY: &str = "broker";
/// In [`DIRECTORY`]. The broker that holds it writes its [`VERSION`] there, and one of version 1 empties it.
pub const LOCK: &str = "lock";
/// On one GPU.
pub const MOST_SANDBOXES: usize = gpushare_units::Sandbox::MOST_ON_A_GPU as usize;
/// Within a socket's usual buffer, and enough for the counts of [`MOST_SANDBOXES`].
const LONGEST: usize = 200 << 10;

/// It has no answer. The connection is passed to the GPU's process, which is started if need be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attach {
    pub version: u32,
    /// Or the CPU, or the [`HUB`].
    pub gpu: GpuUuid,
    /// The node's other sound GPUs. A process that starts now can copy from those that are linked.
    #[serde(default)]
    pub peers: Vec<GpuUuid>,
}

impl Attach {
    /// With the earliest version that knows the device, so that an older broker keeps its GPUs. That
    /// one refuses the later orders, one by one.
    pub fn to(gpu: GpuUuid, peers: Vec<GpuUuid>) -> Self {
        Self { version: if [GpuUuid::CPU, HUB].contains(&gpu) { 2 } else { 1 }, gpu, peers }
    }
}

/// Each gets one [`Answer`], in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Carries the socket on which the sandbox's processes connect. Repeating it resizes the
    /// sandbox and replaces that socket, and its processes go on.
    Serve {
        name: String,
        grant: Grant,
    },
    /// Stops its kernels and frees its memory, which takes up to 5 s. The answer has its last count.
    Release {
        name: String,
    },
    Count,

    /// Begins a move, at the device that the sandbox goes to, which `grant` names. It carries one
    /// end of a [`Channel::pair`], and is answered `Served` at once. Only this device knows the
    /// outcome. A `Release` ends the move, and the sandbox if it has arrived.
    Receive {
        name: String,
        grant: Grant,
    },
    /// Carries the other end, to the device that has the sandbox, and is answered `Served` at once.
    /// Once the sandbox has gone, this device passes its new processes on, until its `Release`.
    Send {
        name: String,
    },
    /// Asks the receiving device how a move stands. It may be asked again, by any daemon.
    Arrival {
        name: String,
    },
    /// Asks the sending device, after its answer to `Send`, for when the other is silent. It answers
    /// `Failed` if it has given up, and otherwise `Pending`.
    Departure {
        name: String,
    },

    /// As `Serve`, for one GPU's part of a virtual GPU. `grant` names that GPU alone. It carries no
    /// socket: the broker listens for the hub in the [`leg_directory`].
    ServeLeg {
        name: String,
        grant: Grant,
    },
    /// The hub's `Serve`, with the socket. Each leg is served already. Repeating it with other legs
    /// makes the sandbox's processes join and leave GPUs as they run.
    Spread {
        name: String,
        grant: Grant,
        legs: Vec<Leg>,
    },
    /// Asks the hub how far that has come. Its `Count` has only processes, refusals and incidents.
    Legs {
        name: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leg {
    pub gpu: GpuUuid,
    /// It gets work only while no other sandbox there has any.
    pub is_borrowed: bool,
}

/// A leg that is not listed holds nothing that is needed, and can be released.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LegState {
    Joining,
    /// Every process of the sandbox's has it.
    Serving,
    /// It is no longer among the legs, and its data is still being taken off.
    Leaving,
    /// It could not be joined, and the sandbox goes on without it. Leave it out, and then name it
    /// again, to have another try.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arrival {
    Pending,
    /// Follow it with a `Serve` here, and a `Release` where it came from.
    Arrived(Moved),
    /// The sandbox runs where it did. So it does if no move of it is known here.
    Failed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moved {
    pub bytes: Bytes,
    /// For how long a process of its could run nothing.
    pub paused: Duration,
    /// The part of that which copying took.
    pub copying: Duration,
    /// Rather than through the host's memory.
    pub is_peer_to_peer: bool,
}

pub fn leg_directory(state_dir: &Path, name: &str, gpu: GpuUuid) -> PathBuf {
    state_dir.join(DIRECTORY).join("legs").join(gpu.to_string()).join(name)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Served,
    Counts(Vec<Count>),
    /// As when the driver cannot be loaded.
    Refused(String),
    /// It answers no order, and may come at any time.
    Incident(Incident),
    Arrival(Arrival),
    Legs(Vec<(GpuUuid, LegState)>),
}

/// Totals start again with the GPU's process, which has a new `run` each time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Count {
    pub name: String,
    pub run: u64,
    pub processes: u32,
    /// The quota in force.
    pub quota: Bytes,
    pub used: Bytes,
    pub peak: Bytes,
    pub refused_by_quota: u64,
    pub refused_by_gpu: u64,
    pub last_refused: Bytes,
    pub gpu_time: GpuTime,
    pub held_by_limit: Duration,
    pub held_by_contention: Duration,
    pub shortfall: GpuTime,
    pub launches: u64,
    pub violations: u64,
    pub timeouts: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    pub kind: IncidentKind,
    /// Who caused it. For a restart, that is only likely, and there may be nobody.
    pub sandbox: Option<String>,
    /// It can hold a kernel's name, cut short and with no control characters.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IncidentKind {
    /// A stray access, a trap or a failed assertion. At most one a second is sent for a sandbox.
    Violation,
    /// A kernel ran past its timeout, and was stopped. Likewise.
    Timeout,
    /// The shared context is lost, and every sandbox on the GPU has been told. The process ends next.
    Restart,
}

pub fn send(
    channel: &Channel,
    message: &impl Serialize,
    file: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    channel.send_packet(&serde_json::to_vec(message)?, file)
}

/// Fails as `TimedOut` if nothing comes, and as `ConnectionReset` at the end.
pub fn receive<M: DeserializeOwned>(
    channel: &Channel,
    patience: Duration,
) -> io::Result<(M, Option<OwnedFd>)> {
    let mut bytes = vec![0; LONGEST];
    let (length, file) = channel.receive_packet(&mut bytes, patience)?;
    Ok((serde_json::from_slice(&bytes[..length])?, file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counts_of_a_full_gpu_fit_in_one_packet() {
        let (most, bytes, time) = (u64::MAX, Bytes(u64::MAX), Duration::MAX);
        let count = Count {
            name: "n".repeat(128),
            run: most,
            processes: u32::MAX,
            quota: bytes,
            used: bytes,
            peak: bytes,
            refused_by_quota: most,
            refused_by_gpu: most,
            last_refused: bytes,
            gpu_time: time,
            held_by_limit: time,
            held_by_contention: time,
            shortfall: time,
            launches: most,
            violations: most,
            timeouts: most,
        };
        let (answer, (one, other)) =
            (Answer::Counts(vec![count; MOST_SANDBOXES]), Channel::pair().unwrap());
        send(&one, &answer, None).unwrap();
        assert_eq!(receive::<Answer>(&other, Duration::ZERO).unwrap().0, answer);
    }
}
