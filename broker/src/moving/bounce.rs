//! Pinned host memory that two workers share, to pass memory between devices that are not linked.
//! The source fills one slot while the target empties another.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::time::Instant;

use anyhow::Context;
use gpushare_channel::SharedMemory;

use crate::driver::{Stream, call};
use crate::gpu::{Gpu, Registered};
use crate::process::{Ask, nap_since};

pub const SLOTS: usize = 4;
/// Every chunk is a multiple.
pub const SLOT_BYTES: usize = 4 << 20;

/// Dropping it waits for a pause.
pub struct Bounce {
    gpu: &'static Gpu,
    registered: ManuallyDrop<Registered>,
    _memory: SharedMemory,
}

impl Bounce {
    /// With the file for the other worker.
    pub fn create(gpu: &'static Gpu) -> anyhow::Result<(Self, OwnedFd)> {
        let (_, file) = SharedMemory::create(SLOTS * SLOT_BYTES)?;
        Ok((Self::adopt(gpu, &file)?, file))
    }

    pub fn adopt(gpu: &'static Gpu, file: &OwnedFd) -> anyhow::Result<Self> {
        let memory = SharedMemory::adopt(file)?;
        // SAFETY: the mapping is dropped after it, and each copy is waited for.
        let registered = unsafe { Registered::new(memory.start(), memory.bytes()) }?;
        Ok(Self { gpu, registered: ManuallyDrop::new(registered), _memory: memory })
    }

    fn slot(&self, slot: usize) -> anyhow::Result<*mut u8> {
        self.registered.part((slot * SLOT_BYTES) as u64, SLOT_BYTES as u64).context("no such slot")
    }

    /// # Safety
    /// A slot's worth at `at` is in a window whose process holds still.
    pub unsafe fn fill(&self, slot: usize, at: u64, on: &Stream) -> anyhow::Result<()> {
        // SAFETY: the caller's promise, and the slot is that long.
        unsafe { call!(cuMemcpyDtoHAsync_v2(self.slot(slot)?.cast(), at, SLOT_BYTES, on.raw())) }?;
        Ok(on.wait()?)
    }

    /// # Safety
    /// As for [`Self::fill`].
    pub unsafe fn empty(&self, slot: usize, at: u64, on: &Stream) -> anyhow::Result<()> {
        // SAFETY: the caller's promise, and the slot is that long.
        unsafe { call!(cuMemcpyHtoDAsync_v2(at, self.slot(slot)?.cast(), SLOT_BYTES, on.raw())) }?;
        Ok(on.wait()?)
    }
}

impl Drop for Bounce {
    fn drop(&mut self) {
        let (pause, began) = (Ask::new(self.gpu, self.gpu.new_id()), Instant::now());
        while !pause.is_granted() {
            nap_since(began);
        }
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.registered) };
    }
}
