//! The calls that give a process its window and its device memory.

use std::ops::Range;

use gpushare_channel::{Answer, Call, LegCall};
use gpushare_cuda_abi::driver::*;
use gpushare_fence_abi::Window;
use gpushare_graph::Resource;
use gpushare_units::Bytes;

use super::Process;
use super::space::{Content, Plot};
use crate::hub::legs::{Item, unfitting};
use crate::lease::Lease;
use crate::lock;
use crate::process::chunk_for;
use crate::process::stop::Trouble;
use crate::refusal::Refusal;

impl Process {
    /// Opens the window, at its first use, and gives the span from which allocations come.
    pub(super) fn bind(&mut self) -> Result<Range<u64>, Refusal> {
        if self.space.span.is_none() {
            self.open_window()?;
        }
        if !self.buffers.has_staging() {
            self.introduce_legs()?;
            self.pin_staging()?;
        }
        Ok(self.space.span.clone().unwrap_or_default())
    }

    fn open_window(&mut self) -> Result<(), Refusal> {
        let plot = self.space.plot.take().map_or_else(|| self.lease_plot(), Ok)?;
        let &mut Plot { lease: Lease { start, .. }, ceiling, chunk } = self.space.plot.insert(plot);
        let added = self.legs.add(Item::Window { start, ceiling, chunk });
        added.inspect_err(|refusal| self.count_refusal(chunk, refusal))?;
        self.space.open(Window::within(start, ceiling).map(Window::heap).unwrap_or_default());
        Ok(())
    }

    /// A tenant chooses its ceiling, and no quota pays for addresses or their mappings.
    fn lease_plot(&mut self) -> Result<Plot, Refusal> {
        let ceiling =
            match self.legs.ask(|it| it.leg.ask(Call::Leg { call: LegCall::DeviceBytes }))? {
                Answer::Number { number } => self.tenant.ceiling.0.min(number as u64),
                other => return Err(unfitting(other)),
            };
        let bytes = Window::reservation_bytes(ceiling).unwrap_or(u64::MAX);
        let lease = self.tenant.hub.leases.take(bytes).map_err(|error| {
            let line = format!("the broker has no addresses for one more process: {error}");
            Refusal::new(CUDA_ERROR_OUT_OF_MEMORY, line)
        })?;
        Ok(Plot { lease, ceiling, chunk: chunk_for(lock(&self.tenant.count).quota.0) })
    }

    pub(super) fn allocate(&mut self, bytes: u64) -> Result<Answer, Trouble> {
        if bytes == 0 {
            return Err(Refusal::silent(CUDA_ERROR_INVALID_VALUE).into());
        }
        self.bind()?;
        if self.legs.any(|member| !member.is_relied_on()) && self.space.needs_a_chunk(bytes) {
            self.set_loans_aside()?;
        }
        let mut made = self.make_block(bytes);
        if made.is_err() && self.flights.releases > 0 {
            self.set_loans_aside()?;
            self.wait_until(|process| process.flights.releases == 0)?;
            made = self.make_block(bytes);
        }
        let content = made.inspect_err(|refusal| self.count_refusal(bytes, refusal))?;
        let address = content.ranges()[0].start;
        self.space.fill(self.planner.add_memory(Bytes(bytes)), content);
        Ok(Answer::Span { address, bytes })
    }

    pub(super) fn make_block(&mut self, bytes: u64) -> Result<Content, Refusal> {
        let range = self.take_addresses(bytes, 1)?;
        match self.legs.add(Item::Block { address: range.start, bytes }) {
            Ok((item, _)) => Ok(Content::Allocation { range, item }),
            Err(refusal) => {
                self.give_back(&range);
                Err(refusal)
            }
        }
    }

    pub(super) fn take_addresses(
        &mut self,
        bytes: u64,
        alignment: u64,
    ) -> Result<Range<u64>, Refusal> {
        self.space.take(bytes, alignment).ok_or_else(|| {
            let asked = Bytes(bytes);
            let line = match self.legs.ask(|it| it.leg.ask(Call::MemoryInfo)) {
                Ok(Answer::Memory { free, total }) if bytes > free => {
                    let (used, quota) = (Bytes(total - free), Bytes(total));
                    format!("out of memory: asked {asked}, in use {used}, quota {quota}")
                }
                _ => format!("out of memory: no gap between allocations fits {asked}; free some"),
            };
            Refusal::new(CUDA_ERROR_OUT_OF_MEMORY, line)
        })
    }

    /// Legs refuse together, so their own counts would say it several times.
    pub(super) fn count_refusal(&self, asked: u64, refusal: &Refusal) {
        if refusal.line.starts_with("out of memory") {
            let mut count = lock(&self.tenant.count);
            count.last_refused = Bytes(asked);
            match refusal.line.contains("within the quota") {
                true => count.refused_by_gpu += 1,
                false => count.refused_by_quota += 1,
            }
        }
    }

    pub(super) fn free(&mut self, address: u64) -> Result<Answer, Refusal> {
        let resource = self.space.allocation_at(address);
        self.release(resource.ok_or(Refusal::silent(CUDA_ERROR_INVALID_VALUE))?);
        Ok(Answer::Done)
    }

    /// Its memory is freed once the tasks and pulls that use it have ended.
    pub(super) fn release(&mut self, resource: Resource) {
        self.space.hide(resource);
        self.planner.release(resource);
        self.flights.releases += 1;
    }

    pub(super) fn dispose_of(&mut self, content: Content) {
        match content {
            Content::Allocation { range, item } => {
                self.give_back(&range);
                self.legs.remove(item);
            }
            Content::Globals(range) => self.give_back(&range),
            Content::Constants(_) => {}
        }
    }

    /// Before the legs free it, or an import would keep memory that no quota pays for.
    pub(super) fn give_back(&mut self, range: &Range<u64>) {
        let emptied = self.space.give_back(range);
        if let (Some(&first), Some(&last)) = (emptied.first(), emptied.last()) {
            self.forget_imports(first..last + self.space.chunk_bytes(), |_| true);
        }
    }
}
