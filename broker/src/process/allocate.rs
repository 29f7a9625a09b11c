//! The calls that give a process device memory and pinned host memory.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::OwnedFd;

use gpushare_channel::limits::{MOST_ALLOCATIONS, MOST_PINNED_BUFFERS, MOST_PINNED_BYTES};
use gpushare_channel::{Answer, Broken, SharedMemory};
use gpushare_cuda_abi::driver::*;
use gpushare_heap::block_of;
use gpushare_units::Bytes;

use super::Process;
use super::holdings::{Bound, Buffer, Pinned};
use super::lanes::{Engine, Flight};
use super::memory::{Lack, Layout, Memory, Spot, chunk_bytes};
use super::stop::{Stop, Trouble};
use crate::driver::call;
use crate::loan::Loan;
use crate::refusal::Refusal;
use crate::tenant::Shortage;

const LONG_TO_PIN: u64 = 256 << 20;
/// The owner of a lane that the broker uses for itself.
const NO_STREAM: usize = usize::MAX;

impl Process {
    pub(super) fn trouble(&self, asked: u64, lack: Lack) -> Trouble {
        match lack {
            Lack::Of(shortage) => self.tenant.refuse(asked, shortage).into(),
            Lack::Layout => {
                let line = "the device's driver cannot give it the addresses that it has";
                Refusal::new(CUDA_ERROR_NOT_SUPPORTED, line).into()
            }
            Lack::Driver(error) => error.into(),
        }
    }

    /// Opens the window, at its first use.
    pub(super) fn bind(&mut self) -> Result<&mut Bound, Trouble> {
        if self.holdings.bound.is_none() {
            self.bind_to(Memory::open(&self.tenant))?;
        }
        Ok(self.holdings.bound.as_mut().expect("it has just been bound"))
    }

    pub(super) fn bind_at(
        &mut self,
        layout: Layout,
        lease: Option<OwnedFd>,
    ) -> Result<(), Trouble> {
        self.bind_to(Memory::open_at(&self.tenant, layout, lease))
    }

    fn bind_to(&mut self, opened: Result<Memory, Lack>) -> Result<(), Trouble> {
        let asked = chunk_bytes(&self.tenant);
        let memory = opened.map_err(|lack| self.trouble(asked, lack))?;
        let signal = self.gpu.signals.take()?;
        let signal = signal.ok_or_else(|| self.trouble(asked, Lack::Of(Shortage::Gpu)))?;
        let staging = Pinned::staging(&self.board).map_err(Refusal::from)?;
        let scratch = memory.scratch();
        self.holdings.bound = Some(Bound { memory, signal, staging });
        Ok(self.zero(&[scratch])?)
    }

    pub(super) fn memory_info(&self) -> Answer {
        let (room, chunk) = (self.tenant.memory.left(), chunk_bytes(&self.tenant));
        let free = match &self.holdings.bound {
            Some(bound) => bound.memory.available(room),
            None => (room - room % chunk).saturating_sub(chunk),
        };
        let (used, total) = (self.tenant.memory.used(), self.tenant.memory.limit());
        Answer::Memory { free: if used > total { 0 } else { free }, total }
    }

    pub(super) fn allocate(&mut self, bytes: u64, spot: Spot) -> Result<Answer, Trouble> {
        if bytes == 0 {
            return Err(Refusal::silent(CUDA_ERROR_INVALID_VALUE).into());
        }
        if self.holdings.spans.allocations.len() >= MOST_ALLOCATIONS {
            let line =
                format!("a sandboxed process can hold at most {MOST_ALLOCATIONS} allocations");
            return Err(Refusal::new(CUDA_ERROR_OUT_OF_MEMORY, line).into());
        }
        let address = self.take_block(bytes, spot)?.start;
        self.holdings.spans.allocations.insert(address, bytes);
        Ok(Answer::Span { address, bytes })
    }

    pub(super) fn free(&mut self, address: u64) -> Result<Answer, Trouble> {
        let bytes = self.holdings.spans.allocations.remove(&address);
        let bytes = bytes.ok_or(Refusal::silent(CUDA_ERROR_INVALID_VALUE))?;
        self.give_back(block_of(&(address..address + bytes)))?;
        Ok(Answer::Done)
    }

    /// It holds zeroes, or what this process left there. `bytes` is not zero.
    pub(super) fn take_block(&mut self, bytes: u64, spot: Spot) -> Result<Range<u64>, Trouble> {
        let tenant = self.tenant.clone();
        let mut taken = self.bind()?.memory.take(&tenant, bytes, spot);
        if taken.is_err() && self.reclaim()? {
            taken = self.bind()?.memory.take(&tenant, bytes, spot);
        }
        let (block, fresh) = taken.map_err(|lack| self.trouble(bytes, lack))?;
        if !fresh.is_empty() {
            self.drain()?;
            // SAFETY: it is drained, and an error stops the process.
            let mapped = unsafe { self.bind()?.memory.back(fresh) }?;
            self.zero(&mapped)?;
        }
        Ok(block)
    }

    pub(super) fn give_back(&mut self, block: Range<u64>) -> Result<(), Stop> {
        self.holdings.bound.iter_mut().for_each(|bound| bound.memory.give_back(block.clone()));
        // One is kept for a moment, for a program that allocates and frees in a loop.
        self.shed_beyond(1)
    }

    fn spare_chunks(&self) -> usize {
        self.holdings.bound.as_ref().map_or(0, |bound| bound.memory.spare_chunks())
    }

    /// Gives back its spare chunks, if there are more than `kept` and that takes no waiting.
    pub(super) fn shed_beyond(&mut self, kept: usize) -> Result<(), Stop> {
        if self.lanes.is_empty() && self.spare_chunks() > kept {
            // SAFETY: nothing is on the device, and an error stops the process.
            self.holdings.bound.iter_mut().try_for_each(|bound| unsafe { bound.memory.shed() })?;
        }
        Ok(())
    }

    /// Waits to give back all that the process has given up, and tells whether there was any.
    pub(super) fn reclaim(&mut self) -> Result<bool, Stop> {
        let (has_spare, has_leftovers) =
            (self.spare_chunks() > 0, !self.holdings.leftovers.is_empty());
        if has_spare {
            self.drain()?;
            self.shed_beyond(0)?;
        }
        while !self.holdings.leftovers.is_empty() {
            self.in_pause(|_| ())?;
        }
        Ok(has_spare || has_leftovers)
    }

    /// It is charged as any fill is. Nothing else of the process's is issued until it has ended.
    pub(super) fn zero(&mut self, ranges: &[Range<u64>]) -> Result<(), Stop> {
        self.drain()?;
        self.standing.waits_to_zero = true;
        self.wait_until(false, |it| it.depth(it.gpu.now()).is_some() && it.may_submit())?;
        self.standing.waits_to_zero = false;
        let flight = Flight { engine: Engine::Compute, kernel: None, cost: None, completes: false };
        self.lanes.issue(NO_STREAM, self.gpu.now(), flight, |on| {
            ranges.iter().try_for_each(|Range { start, end }| {
                // SAFETY: the range is in this process's window, and stays mapped until it is drained.
                unsafe { call!(cuMemsetD8Async(*start, 0, (end - start) as usize, on.raw())) }
            })
        })?;
        self.report(false);
        self.drain()
    }

    pub(super) fn pin(&mut self) -> Result<Answer, Trouble> {
        let file = self.await_file()?;
        let mut buffer = self.adopt_pinned(file)?;
        // The hub lends a leg what is only lent to it.
        buffer.loan.is_ours = !self.tenant.is_leg;
        Ok(Answer::Handle { handle: self.holdings.pinned.insert(buffer) })
    }

    /// Its loan is not yet ours.
    pub(super) fn adopt_pinned(&mut self, file: OwnedFd) -> Result<Buffer, Trouble> {
        let bytes = SharedMemory::size_of(&file).map_err(|_| Stop::from(Broken))?;
        let tenant = self.tenant.clone();
        let take = || Some([tenant.pinned_buffers.take(1)?, tenant.pinned_bytes.take(bytes)?]);
        let taken = self.take_or_reclaim(take)?.ok_or_else(|| {
            let most = Bytes(MOST_PINNED_BYTES);
            let line = format!(
                "a sandbox can pin at most {most} of host memory, in {MOST_PINNED_BUFFERS} buffers"
            );
            Refusal::new(CUDA_ERROR_OUT_OF_MEMORY, line)
        })?;
        let memory = SharedMemory::adopt(&file).map_err(|error| {
            Refusal::new(CUDA_ERROR_INVALID_VALUE, format!("cannot pin that memory: {error}"))
        })?;
        // Pinning gigabytes takes seconds, in which no kernel could be stopped.
        if bytes > LONG_TO_PIN {
            self.drain()?;
        }
        let (pinned, mut loan) =
            (Pinned::buffer(memory).map_err(Refusal::from)?, Loan::new(file, taken.into()));
        loan.is_ours = false;
        Ok(Buffer { number: self.gpu.new_id(), pinned, loan })
    }

    pub(super) fn unpin(&mut self, buffer: u32) -> Result<Answer, Trouble> {
        let buffer = self.holdings.pinned.remove(buffer);
        let Buffer { pinned, loan, .. } =
            buffer.ok_or(Refusal::silent(CUDA_ERROR_INVALID_VALUE))?;
        self.holdings.leftovers.pinned.push((pinned, Some(loan)));
        Ok(Answer::Done)
    }

    pub(super) fn take_or_reclaim<T>(
        &mut self,
        take: impl Fn() -> Option<T>,
    ) -> Result<Option<T>, Stop> {
        match take() {
            None if self.reclaim()? => Ok(take()),
            taken => Ok(taken),
        }
    }
}
