//! Why the broker serves a process no more, and why it does not carry out a call.

use gpushare_broker_api::IncidentKind;
use gpushare_channel::{BROKEN, Broken};
use gpushare_cuda_abi::driver::*;
use gpushare_fence_abi::{Cause, Report};
use gpushare_units::KernelTimeout;

use crate::driver;
use crate::refusal::Refusal;

pub enum Stop {
    HungUp,
    Failed(Refusal, Option<IncidentKind>),
    /// The context may be lost, or only this call refused.
    Driver(driver::Error),
}

pub enum Trouble {
    /// The process goes on.
    Refused(Refusal),
    Stopped(Stop),
}

impl Stop {
    pub fn bad_value(line: impl Into<String>) -> Self {
        Self::Failed(Refusal::new(CUDA_ERROR_INVALID_VALUE, line), None)
    }

    pub fn bad_handle(kind: &str, handle: u32) -> Self {
        let line = format!("work names {kind} {handle}, which this process does not have");
        Self::Failed(Refusal::new(CUDA_ERROR_INVALID_HANDLE, line), None)
    }

    pub fn outside(at: u64, bytes: u64, what: &str) -> Self {
        Self::bad_value(format!("a copy or fill of {bytes} bytes at {at:#x} is not within {what}"))
    }

    pub fn violation(Report { cause, address, .. }: Report, kernel: &str) -> Self {
        let stray = |space| {
            let what = format!("made a stray or misaligned {space} access at address {address:#x}");
            (CUDA_ERROR_ILLEGAL_ADDRESS, what)
        };
        let (code, what) = match cause {
            Cause::Global => stray("global"),
            Cause::Shared => stray("shared"),
            Cause::Local => stray("local"),
            Cause::Param => stray("parameter"),
            Cause::Const => stray("constant"),
            Cause::Trap => (CUDA_ERROR_LAUNCH_FAILED, "trapped".into()),
            Cause::Assert => (CUDA_ERROR_ASSERT, "failed an assertion".into()),
            Cause::Branch => (CUDA_ERROR_LAUNCH_FAILED, "branched or called astray".into()),
        };
        let line = format!("kernel {kernel} {what}, and was stopped");
        Self::Failed(Refusal::new(code, line), Some(IncidentKind::Violation))
    }

    pub fn timeout(kernel: &str, timeout: KernelTimeout) -> Self {
        let line = format!(
            "kernel {kernel} ran for over {timeout}, and was stopped; look for an endless loop, or \
             raise sandbox.kernelTimeout or --kernel-timeout"
        );
        Self::Failed(Refusal::new(CUDA_ERROR_LAUNCH_TIMEOUT, line), Some(IncidentKind::Timeout))
    }
}

impl Trouble {
    /// For the administrator, rather than the process.
    pub fn cause(&self) -> String {
        match self {
            Self::Refused(refusal) | Self::Stopped(Stop::Failed(refusal, _)) => {
                match &*refusal.line {
                    "" => format!("it was refused with CUDA error {}", refusal.code),
                    line => line.into(),
                }
            }
            Self::Stopped(Stop::Driver(error)) => error.to_string(),
            Self::Stopped(Stop::HungUp) => "it has ended".into(),
        }
    }
}

impl From<Broken> for Stop {
    fn from(Broken: Broken) -> Self {
        Self::Failed(Refusal::new(BROKEN.0, BROKEN.1), None)
    }
}

impl From<driver::Error> for Stop {
    fn from(error: driver::Error) -> Self {
        Self::Driver(error)
    }
}

impl From<Refusal> for Trouble {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Stop> for Trouble {
    fn from(stop: Stop) -> Self {
        Self::Stopped(stop)
    }
}

/// An error that nobody has turned into a refusal may have left anything half done.
impl From<driver::Error> for Trouble {
    fn from(error: driver::Error) -> Self {
        Self::Stopped(error.into())
    }
}
