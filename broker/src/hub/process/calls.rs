//! Answers a process's calls.

use std::os::fd::OwnedFd;
use std::time::Instant;

use gpushare_channel::{Answer, Broken, Call};
use gpushare_cuda_abi::driver::CUDA_ERROR_NOT_SUPPORTED;

use super::Process;
use super::modules::no_such_handle;
use crate::process::stop::{Stop, Trouble};
use crate::process::{FILE_PATIENCE, TEXT_IN_AN_ANSWER};
use crate::refusal::Refusal;

impl Process {
    pub(super) fn answer(&mut self, call: Call<'_>) -> Result<Answer, Stop> {
        // Earlier work goes on during the call. A leg on trial must not refuse for the process.
        self.submit()?;
        self.wait_until(|process| !process.is_moving())?;
        let answer = match self.carry_out(call) {
            Ok(answer) => answer,
            Err(Trouble::Refused(refusal)) => refusal.into(),
            Err(Trouble::Stopped(stop)) => return Err(stop),
        };
        // A failure shows before the answer, and what has been freed is given back before it.
        self.tend().map(|_| answer)
    }

    fn carry_out(&mut self, call: Call<'_>) -> Result<Answer, Trouble> {
        Ok(match call {
            Call::Bind => self
                .bind()
                .map(|it| Answer::Span { address: it.start, bytes: it.end - it.start })?,
            Call::MemoryInfo => self.legs.ask(|it| it.leg.ask(Call::MemoryInfo))?,
            Call::Allocate { bytes } => self.allocate(bytes)?,
            Call::Free { address } => self.free(address)?,
            Call::Pin => {
                let file = self.await_file()?;
                self.pin(file)?
            }
            Call::Unpin { buffer } => self.unpin(buffer)?,
            Call::Load => {
                let ptx = self.await_file()?;
                self.set_loans_aside()?;
                self.load(ptx)?
            }
            Call::Unload { module } => self.unload(module)?,
            Call::Kernel { module, name } => self.find_kernel(module, name)?,
            Call::Variable { module, name } => self.find_variable(module, name)?,
            Call::AllowShared { kernel, bytes } => self.allow_shared(kernel, bytes)?,
            Call::Occupancy { kernel, threads, shared } => {
                let item = self.code.kernels.get(kernel).ok_or_else(no_such_handle)?.item;
                self.legs.ask(|it| {
                    it.leg.ask(Call::Occupancy { kernel: it.handle(item), threads, shared })
                })?
            }
            Call::Elapsed { from, to } => {
                let [from, to] = [from, to].map(|it| Some(self.stamps.get(&it)?.as_nanos() as i64));
                let (from, to) = from.zip(to).ok_or_else(no_such_handle)?;
                Answer::Number { number: to - from }
            }
            Call::TakePrinted => Answer::Text { text: self.take_printed() },
            Call::Leg { .. } => return Err(Refusal::silent(CUDA_ERROR_NOT_SUPPORTED).into()),
        })
    }

    fn await_file(&mut self) -> Result<OwnedFd, Stop> {
        let (began, mut file) = (Instant::now(), None);
        self.wait_until(|process| {
            file = process.reader.take_file();
            file.is_some() || began.elapsed() > FILE_PATIENCE
        })?;
        file.ok_or(Broken.into())
    }

    /// Kernels that print run one by one on one leg, so its text is in order.
    fn take_printed(&mut self) -> Vec<u8> {
        let mut printing = self.legs.iter_mut().filter(|(_, it)| it.leg.has_printed());
        let text = match printing.next() {
            Some((_, member)) if self.printed.is_empty() => member.leg.take_printed(),
            _ => self.printed.drain(..self.printed.len().min(TEXT_IN_AN_ANSWER)).collect(),
        };
        drop(printing);
        self.show_printed();
        text
    }

    pub(super) fn show_printed(&self) {
        self.board
            .set_printed(!self.printed.is_empty() || self.legs.any(|it| it.leg.has_printed()));
    }
}
