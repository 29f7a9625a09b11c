//! The kinds of work that a stream can hold.

use gpushare_cuda_abi::driver::*;
use gpushare_ptx_exec::Machine;
use gpushare_sim::{Nanos, Topology};

use super::kernel::Running;
use super::{Copy, Fill, KernelLaunch};

/// The least time that anything holds the device for.
pub const LAUNCH_COST: Nanos = 2_000;

#[derive(Clone)]
pub enum Command {
    /// Marks a place in a stream.
    Nothing,
    Kernel(KernelLaunch),
    Copy(Copy),
    Fill(Fill),
    Host(HostFunction),
    /// What a task becomes when it faults, until the device has got that far.
    Fail(CUresult),
    /// What a copy becomes once its bytes have moved, until its time is up.
    Transferring,
}

#[derive(Clone, Copy)]
pub enum HostFunction {
    Plain(extern "C" fn(usize), usize),
    Callback(extern "C" fn(CUstream, CUresult, usize), CUstream, usize),
}

/// What one call of [`Command::run`] came to, with the time that it stands for.
pub enum Outcome {
    Finished(Nanos),
    /// Finished, on a copy engine: the device was free meanwhile.
    Transferred(Nanos),
    Running(Nanos),
    Polling(Nanos),
    Failed(Nanos, CUresult),
}

impl Command {
    pub(super) fn takes_device_time(&self) -> bool {
        match self {
            Self::Kernel(_) => true,
            Self::Copy(copy) => copy.bandwidth.is_none(),
            Self::Fill(fill) => fill.to.is_on_device(),
            Self::Nothing | Self::Host(_) | Self::Fail(_) | Self::Transferring => false,
        }
    }

    pub(super) fn is_unseen_by_host(&self) -> bool {
        matches!(self, Self::Nothing) || self.takes_device_time()
    }

    pub(super) fn run(
        &self,
        running: &mut Option<Running>,
        device: CUdevice,
        timer: Nanos,
    ) -> Outcome {
        let moved = match self {
            Self::Kernel(launch) => return launch.resume(running, device, timer),
            Self::Copy(copy) => copy.run(),
            Self::Fill(fill) => fill.run(),
            Self::Nothing | Self::Host(_) | Self::Fail(_) | Self::Transferring => {
                return Outcome::Finished(0);
            }
        };
        let memory_bytes_per_nanosecond = Machine::H100.memory_bytes_per_second / 1_000_000_000;
        match moved {
            None => Outcome::Failed(0, CUDA_ERROR_ILLEGAL_ADDRESS),
            Some(bytes) if self.takes_device_time() => {
                Outcome::Finished(LAUNCH_COST + bytes / memory_bytes_per_nanosecond)
            }
            Some(bytes) => {
                let link = if let Self::Copy(copy) = self { copy.bandwidth } else { None };
                let bandwidth = link.unwrap_or(Topology::default().host_bandwidth());
                Outcome::Transferred(bytes * 1000 / (bandwidth / 1_000_000))
            }
        }
    }
}

impl HostFunction {
    pub(super) fn call(self) {
        match self {
            Self::Plain(function, data) => function(data),
            Self::Callback(function, stream, data) => function(stream, CUDA_SUCCESS, data),
        }
    }
}
