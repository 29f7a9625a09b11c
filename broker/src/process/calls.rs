//! Answers a process's calls.

use gpushare_channel::limits::LONGEST_MESSAGE;
use gpushare_channel::{Answer, Call};
use gpushare_cuda_abi::driver::*;
use gpushare_heap::ALIGNMENT;

use super::Process;
use super::kernel::Kernel;
use super::memory::Spot;
use super::stop::{Stop, Trouble};
use crate::driver;
use crate::refusal::Refusal;

/// It leaves room for the rest of the answer.
pub const TEXT_IN_AN_ANSWER: usize = LONGEST_MESSAGE - 16;

/// For a call whose arguments only the driver checks.
fn passed_on(error: driver::Error) -> Refusal {
    Refusal::silent(error.code)
}

fn positive(number: u32) -> Result<i32, Refusal> {
    number.try_into().map_err(|_| Refusal::silent(CUDA_ERROR_INVALID_VALUE))
}

impl Process {
    pub(super) fn answer(&mut self, call: Call<'_>) -> Result<Answer, Stop> {
        match self.carry_out(call) {
            Ok(answer) => Ok(answer),
            Err(Trouble::Refused(refusal)) => {
                self.gpu.signals.context_fault().map_or(Ok(refusal.into()), |it| Err(it.into()))
            }
            Err(Trouble::Stopped(stop)) => Err(stop),
        }
    }

    pub(super) fn carry_out(&mut self, call: Call<'_>) -> Result<Answer, Trouble> {
        Ok(match call {
            Call::Bind => {
                let heap = self.bind()?.memory.window.heap();
                Answer::Span { address: heap.start, bytes: heap.end - heap.start }
            }
            Call::MemoryInfo => self.memory_info(),
            Call::Allocate { bytes } => self.allocate(bytes, Spot::Aligned(ALIGNMENT))?,
            Call::Free { address } => self.free(address)?,
            Call::Pin => self.pin()?,
            Call::Unpin { buffer } => self.unpin(buffer)?,
            Call::Load => self.load()?,
            Call::Unload { module } => self.unload(module)?,
            Call::Kernel { module, name } => self.find_kernel(module, name)?,
            Call::Variable { module, name } => self.find_variable(module, name)?,
            Call::AllowShared { kernel, bytes } => {
                self.kernel(kernel)?.allow_shared(positive(bytes)?).map_err(passed_on)?;
                Answer::Done
            }
            Call::Occupancy { kernel, threads, shared } => {
                let blocks = self.kernel(kernel)?.occupancy(positive(threads)?, shared);
                Answer::Number { number: blocks.map_err(passed_on)?.into() }
            }
            Call::Elapsed { from, to } => Answer::Number {
                number: self.holdings.stamps.elapsed(from, to).map_err(passed_on)?,
            },
            Call::Leg { call } => self.leg_call(call)?,
            Call::TakePrinted => {
                let text = self.tray.take(TEXT_IN_AN_ANSWER);
                self.board.set_printed(self.tray.has_text());
                Answer::Text { text }
            }
        })
    }

    fn kernel(&self, handle: u32) -> Result<&Kernel, Refusal> {
        let kernel = self.holdings.kernels.get(handle).map(|kernel| &**kernel);
        kernel.ok_or(Refusal::silent(CUDA_ERROR_INVALID_HANDLE))
    }
}
