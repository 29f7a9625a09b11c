//! The calls by which the hub makes a process one GPU's part of a virtual GPU. A leg is held to the
//! same quota, budget and fence as any process, whatever the hub asks.
#![allow(unsafe_code)]

use std::collections::btree_map::Entry;
use std::ops::Range;
use std::os::fd::AsFd;

use gpushare_channel::limits::MOST_MODULES;
use gpushare_channel::{Answer, Call, LegCall};
use gpushare_cuda_abi::driver::*;
use gpushare_heap::ALIGNMENT;
use gpushare_units::{GpuUuid, Grant};

use super::Process;
use super::holdings::Variable;
use super::memory::{Layout, Spot};
use super::stop::{Stop, Trouble};
use crate::gpu::Mirror;
use crate::refusal::Refusal;

fn invalid() -> Refusal {
    Refusal::silent(CUDA_ERROR_INVALID_VALUE)
}

impl Process {
    pub(super) fn leg_call(&mut self, call: LegCall<'_>) -> Result<Answer, Trouble> {
        if !self.tenant.is_leg {
            return Err(Refusal::silent(CUDA_ERROR_NOT_SUPPORTED).into());
        }
        let yes_or_no = |is_so: bool| Ok(Answer::Number { number: is_so.into() });
        match call {
            LegCall::BindAt { .. } if self.holdings.bound.is_some() => Err(invalid())?,
            LegCall::BindAt { start, ceiling, chunk } => {
                self.bind_at(Layout { start, ceiling, chunk }, None)?;
                return self.carry_out(Call::Bind);
            }
            LegCall::AllocateAt { address, bytes } => {
                _ = self.allocate(bytes, Spot::At(address))?
            }
            LegCall::Outline => {
                let ptx = self.await_file()?.into();
                let (bytes, alignment) = self.prepare(ptx, None)?.code.outline();
                return Ok(Answer::Outline { bytes, alignment: alignment.max(ALIGNMENT) });
            }
            LegCall::LoadAt { module, globals } => self.load_at(module, globals)?,
            LegCall::Reach { module, name } => {
                return Ok(Answer::Text { text: self.code_of(module, name)?.1.reach.clone() });
            }
            LegCall::IsLinked { gpu } => return yes_or_no(self.gpu.device.is_linked(GpuUuid(gpu))),
            LegCall::Export { chunk } => {
                let chunk = self.bind()?.memory.chunk_at(chunk).ok_or_else(invalid)?;
                let file = chunk.physical.export().map_err(Refusal::from)?;
                let sent = self.board.socket().send_packet(&[0], Some(file.as_fd()));
                sent.map_err(|_| Refusal::silent(CUDA_ERROR_OPERATING_SYSTEM))?;
            }
            LegCall::Import { peer, chunk } => self.import(peer, chunk)?,
            LegCall::Forget { peer, at, bytes } => {
                self.forget(peer, at..at.saturating_add(bytes))?
            }
            LegCall::DeviceBytes => {
                return Ok(Answer::Number { number: self.gpu.device.memory_bytes as i64 });
            }
            LegCall::IsWanted => {
                return yes_or_no(self.gpu.overlap(|it, now| it.has_rival(now, self.tenant.id)));
            }
        }
        Ok(Answer::Done)
    }

    fn load_at(&mut self, handle: u32, globals: u64) -> Result<(), Trouble> {
        let ptx = self.await_file()?.into();
        if handle as usize >= MOST_MODULES || self.holdings.modules.get(handle).is_some() {
            return Err(invalid().into());
        }
        if let Some(Range { start, end }) = self.load_as(handle, ptx, Some(globals))? {
            let whole = Variable { bytes: end - start, module: handle, on_device: start };
            self.holdings.spans.variables.insert(start, whole);
        }
        Ok(())
    }

    fn import(&mut self, peer: u32, chunk: u64) -> Result<(), Trouble> {
        let file = self.await_file()?;
        self.forget(peer, chunk..chunk.saturating_add(1))?;
        let memory = &self.bind()?.memory;
        let (heap, bytes) = (memory.window.heap(), memory.layout.chunk);
        let is_full = self.holdings.mirrors.len() >= 2 * Grant::MOST_GPUS;
        let mirror = match self.holdings.mirrors.entry(peer) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if is_full => return Err(invalid().into()),
            Entry::Vacant(new) => new.insert(Mirror::new(heap, bytes).map_err(Refusal::from)?),
        };
        Ok(mirror.import(chunk, &file).map_err(Refusal::from)?)
    }

    fn forget(&mut self, peer: u32, range: Range<u64>) -> Result<(), Stop> {
        if self.holdings.mirrors.get(&peer).is_some_and(|mirror| mirror.has_any(range.clone())) {
            self.wait_until(false, |it| !it.lanes.has_copy())?;
            // SAFETY: no copy is on the device.
            self.holdings.mirrors.entry(peer).and_modify(|mirror| unsafe { mirror.forget(range) });
            self.holdings.mirrors.retain(|_, mirror| mirror.has_any(0..u64::MAX));
        }
        Ok(())
    }
}
