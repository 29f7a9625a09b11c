//! A process's part in a move to this device. It makes what a portrait shows, as often as it is given
//! a newer one, and touches the channel only once it is told to go on.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use gpushare_channel::{SharedMemory, decode};
use gpushare_cuda_abi::driver::{CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_NOT_SUPPORTED};
use gpushare_heap::block_of;
use gpushare_units::GpuUuid;

use super::Process;
use super::portrait::{Files, Key, ModulePortrait, Portrait, Snapshot};
use super::stamps::Stamps;
use super::stop::{Stop, Trouble};
use crate::door::Host;
use crate::driver::call;
use crate::fit::fits;
use crate::refusal::Refusal;

pub enum Step {
    /// Gives up what the portrait no longer has. All of a tenant's processes do so before any grows,
    /// so that together they keep to the quota.
    Shrink(Arc<Portrait>),
    /// New chunks hold another tenant's data, so every chunk must be written whole before `GoOn`.
    Grow(Arc<Portrait>, Files),
    GoOn,
}

/// Each step but the last is answered. The process ends here if the steps do.
pub struct Steps {
    pub steps: Receiver<Step>,
    pub answers: Sender<Result<(), String>>,
}

/// The other worker's numbers for what has been made, by handle.
#[derive(Default)]
struct Made {
    modules: BTreeMap<u32, u64>,
    pinned: BTreeMap<u32, u64>,
    passed: Option<OwnedFd>,
}

fn refusal(line: impl Into<String>) -> Refusal {
    Refusal::new(CUDA_ERROR_NOT_SUPPORTED, line)
}

fn take(files: &mut Files, key: Key) -> Result<OwnedFd, Refusal> {
    files.remove(&key).ok_or_else(|| refusal(format!("the file {key:?} did not come")))
}

impl Process {
    pub(super) fn arrive(&mut self, Steps { steps, answers }: Steps) -> Result<(), Stop> {
        let mut made = Made::default();
        loop {
            self.pulse.rest();
            let step = steps.recv().map_err(|_| Stop::HungUp)?;
            self.pulse.beat();
            let outcome = match step {
                Step::Shrink(portrait) => self.shrink(&portrait, &mut made),
                Step::Grow(portrait, files) => self.grow(&portrait, files, &mut made),
                Step::GoOn => break,
            };
            let _ = answers.send(outcome.as_ref().map_err(Trouble::cause).copied());
            outcome.map_err(|_| Stop::HungUp)?;
        }
        self.holdings.pinned.values_mut().for_each(|pinned| pinned.loan.is_ours = true);
        self.board.claim(made.passed);
        Ok(())
    }

    fn shrink(&mut self, portrait: &Portrait, made: &mut Made) -> Result<(), Trouble> {
        let is_kept = |handle: &u32, number| {
            portrait.modules.get(handle).is_some_and(|module| module.number == number)
        };
        for (handle, _) in made.modules.extract_if(.., |handle, number| !is_kept(handle, *number)) {
            self.put_away_module(handle)?;
        }
        let is_gone = |handle: &u32, number: &mut u64| portrait.pinned.get(handle) != Some(number);
        for (handle, _) in made.pinned.extract_if(.., is_gone) {
            // We may have touched its pages after the source had emptied it.
            self.holdings.pinned.get_mut(handle).into_iter().for_each(|it| it.loan.is_ours = true);
            self.unpin(handle)?;
        }
        if let Some(bound) = &mut self.holdings.bound {
            bound.memory.spare_all_but(portrait.chunks.iter().map(|chunk| chunk.0));
        }
        Ok(self.shed_beyond(0)?)
    }

    fn grow(
        &mut self,
        portrait: &Portrait,
        mut files: Files,
        made: &mut Made,
    ) -> Result<(), Trouble> {
        self.check_fit(portrait)?;
        for (&handle, &number) in &portrait.pinned {
            if made.pinned.contains_key(&handle) {
                continue;
            }
            let file = take(&mut files, Key::Pinned(number))?;
            match self.adopt_pinned(file.try_clone().map_err(|it| refusal(it.to_string()))?) {
                Ok(buffer) => self.holdings.pinned.put(handle, buffer),
                // The process runs, and has freed it since.
                Err(_) if portrait.snapshot.is_none() && !SharedMemory::is_whole(&file) => continue,
                Err(trouble) => return Err(trouble),
            }
            made.pinned.insert(handle, number);
        }
        if let Some(layout) = portrait.layout {
            if self.holdings.bound.is_none() {
                self.bind_at(layout, Some(take(&mut files, Key::Lease(portrait.id))?))?;
            }
            self.lay_out(portrait)?;
        }
        for (&handle, module) in &portrait.modules {
            if made.modules.insert(handle, module.number).is_none() {
                let ptx = take(&mut files, Key::Ptx(module.number))?;
                let prepared = self.prepare(ptx.into(), Some(module.charges))?;
                if prepared.code.digest != module.digest {
                    return Err(refusal("it has changed the PTX of a module that it loaded").into());
                }
                self.install(handle, prepared, module.globals.clone())?;
            }
            self.look_up(handle, module)?;
        }
        if let Some(snapshot) = &portrait.snapshot {
            self.restore(snapshot, take(&mut files, Key::Work(portrait.id))?.into())?;
            made.passed = files.remove(&Key::Passed(portrait.id));
        }
        Ok(())
    }

    /// The CPU runs code for any GPU, and a process that starts there is judged kernel by kernel.
    fn check_fit(&mut self, portrait: &Portrait) -> Result<(), Refusal> {
        let told = decode(&portrait.told).ok_or(Refusal::silent(CUDA_ERROR_INVALID_VALUE))?;
        let (own, told) = (self.tenant.device(), self.told.insert(told));
        match [own.uuid, told.uuid].contains(&GpuUuid::CPU.0) {
            true => Ok(()),
            false => fits(&own, told).map_err(|cause| refusal(cause.to_string())),
        }
    }

    fn lay_out(&mut self, portrait: &Portrait) -> Result<(), Trouble> {
        let blocks = portrait.allocations.iter().map(|&(at, bytes)| block_of(&(at..at + bytes)));
        let blocks = blocks.chain(portrait.modules.values().filter_map(|it| it.globals.clone()));
        let (tenant, chunks) = (self.tenant.clone(), portrait.chunks.iter().map(|chunk| chunk.0));
        let mut fresh = self.bind()?.memory.take_only(&tenant, blocks.clone(), chunks.clone());
        if fresh.is_err() && self.reclaim()? {
            fresh = self.bind()?.memory.take_only(&tenant, blocks, chunks);
        }
        let asked = portrait.chunks.len() as u64 * self.bind()?.memory.layout.chunk;
        let fresh = fresh.map_err(|lack| self.trouble(asked, lack))?;
        self.holdings.spans.allocations = portrait.allocations.iter().copied().collect();
        // SAFETY: nothing is on the device, and an error stops the process.
        unsafe { self.bind()?.memory.back(fresh) }?;
        Ok(())
    }

    fn look_up(&mut self, handle: u32, module: &ModulePortrait) -> Result<(), Refusal> {
        for wanted in &module.kernels {
            let kernel = self.kernel_at(handle, wanted.index, wanted.handle)?;
            kernel.allow(wanted.threads, wanted.shared).map_err(refusal)?;
        }
        module.variables.iter().try_for_each(|name| self.find_variable(handle, name).map(drop))
    }

    fn restore(&mut self, snapshot: &Snapshot, mut work: File) -> Result<(), Trouble> {
        let stream = self.gpu.streams.borrow()?;
        for (address, bytes) in &snapshot.constants {
            let to = self.holdings.spans.locate(*address, bytes.len() as u64);
            let to = to.ok_or(Refusal::silent(CUDA_ERROR_INVALID_VALUE))?;
            // SAFETY: it lies in a variable, and the driver has read pageable memory when it returns.
            unsafe {
                call!(cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), stream.raw()))
            }?;
            stream.wait()?;
        }
        self.holdings.stamps = Stamps::unpack(&snapshot.stamps, self.gpu)?;
        let mut packed = Vec::new();
        std::io::Seek::rewind(&mut work)
            .and_then(|()| work.read_to_end(&mut packed))
            .map_err(|error| refusal(format!("cannot read its queued work: {error}")))?;
        self.queues.unpack(&snapshot.finished, &packed)?;
        self.reader.go_on_from(snapshot.position);
        self.tray.put(&snapshot.printed);
        Ok(())
    }
}
