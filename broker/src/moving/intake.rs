//! Brings a moving sandbox's memory to this device: straight from the source's where the two are
//! linked and the driver agrees, and otherwise through the host.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use gpushare_budget::ProcessId;

use super::bounce::{Bounce, SLOT_BYTES, SLOTS};
use super::line::{Line, Note, PROMPTLY, out_of_turn};
use crate::driver::call;
use crate::gpu::{Gpu, Mirror, Pulse};
use crate::process::{Files, Key, Portrait};

/// Queued at once. The source hears of progress between two such batches.
const CHUNKS_IN_A_BATCH: usize = 32;

pub struct Intake {
    gpu: &'static Gpu,
    line: Arc<Line>,
    /// `None` once memory comes through the host.
    mirrors: Option<BTreeMap<ProcessId, Mirror>>,
    bounce: Option<Bounce>,
    pulse: Pulse,
}

impl Intake {
    pub fn new(gpu: &'static Gpu, tenant: &str, line: Arc<Line>) -> Self {
        Self { gpu, line, mirrors: None, bounce: None, pulse: gpu.watchdog.pulse(tenant) }
    }

    pub fn try_link(&mut self) {
        self.mirrors = Some(BTreeMap::new());
    }

    pub fn is_linked(&self) -> bool {
        self.mirrors.is_some()
    }

    /// Gives back the source's memory. What is left to drop waits for a pause.
    pub fn unlink(&mut self) {
        self.mirrors = None;
        self.pulse.rest();
    }

    pub fn prepare(&mut self, portraits: &[Arc<Portrait>], files: &Files) -> anyhow::Result<()> {
        self.pulse.beat();
        let mut still = portraits.iter().filter(|portrait| portrait.snapshot.is_some());
        if let Err(error) = still.try_for_each(|it| self.mirror(it, files)) {
            tracing::warn!("a move goes through the host's memory: {error:#}");
            self.mirrors = None;
        }
        if !self.is_linked() && self.bounce.is_none() {
            let (bounce, file) = Bounce::create(self.gpu)?;
            self.bounce = Some(bounce);
            self.line.send_with(&Note::Bounce, &[(Key::Bounce, file)].into())?;
        }
        self.pulse.rest();
        Ok(())
    }

    fn mirror(&mut self, portrait: &Portrait, files: &Files) -> anyhow::Result<()> {
        let (Some(mirrors), Some(layout)) = (&mut self.mirrors, portrait.layout) else {
            return Ok(());
        };
        let mut mirror =
            Mirror::new(layout.window().ok_or_else(out_of_turn)?.heap(), layout.chunk)?;
        for &(start, number) in &portrait.chunks {
            let file = files.get(&Key::Chunk(number)).context("the source cannot share its own")?;
            mirror.import(start, file)?;
        }
        mirrors.insert(portrait.id, mirror);
        Ok(())
    }

    /// Writes each of the portraits' chunks whole, and tells how many bytes that was.
    ///
    /// # Safety
    /// Their processes have those chunks mapped here, and hold still until this returns.
    pub unsafe fn copy(&mut self, portraits: &[Arc<Portrait>]) -> anyhow::Result<u64> {
        let mut bytes = 0;
        for (portrait, layout) in portraits.iter().filter_map(|it| Some((it, it.layout?))) {
            let starts = Vec::from_iter(portrait.chunks.iter().map(|chunk| chunk.0));
            // SAFETY: the caller's promise.
            unsafe {
                match self.is_linked() {
                    true => self.pull(portrait.id, &starts, layout.chunk)?,
                    false => self.fetch(&starts, layout.chunk)?,
                }
            }
            bytes += starts.len() as u64 * layout.chunk;
        }
        self.pulse.rest();
        Ok(bytes)
    }

    unsafe fn pull(&mut self, id: ProcessId, starts: &[u64], bytes: u64) -> anyhow::Result<()> {
        let mirror = self.mirrors.as_ref().and_then(|it| it.get(&id)).ok_or_else(out_of_turn)?;
        let stream = self.gpu.streams.borrow()?;
        for batch in starts.chunks(CHUNKS_IN_A_BATCH) {
            self.pulse.beat();
            let queued = batch.iter().try_for_each(|&start| {
                let from = mirror.find(start, bytes).ok_or_else(out_of_turn)?;
                // SAFETY: both ends are mapped until the stream has been waited for.
                unsafe { call!(cuMemcpyDtoDAsync_v2(start, from, bytes as usize, stream.raw())) }?;
                anyhow::Ok(())
            });
            stream.wait().map_err(anyhow::Error::from).and(queued)?;
            self.line.send(&Note::Copying)?;
        }
        Ok(())
    }

    unsafe fn fetch(&mut self, starts: &[u64], bytes: u64) -> anyhow::Result<()> {
        let (bounce, stream) =
            (self.bounce.as_ref().ok_or_else(out_of_turn)?, self.gpu.streams.borrow()?);
        let pieces = starts.iter().flat_map(|&start| (start..start + bytes).step_by(SLOT_BYTES));
        let pieces = pieces.zip((0..SLOTS).cycle());
        let mut asks = pieces.clone().map(|(at, slot)| self.line.send(&Note::Fetch { at, slot }));
        asks.by_ref().take(SLOTS).try_for_each(|sent| sent)?;
        for (at, slot) in pieces {
            self.pulse.beat();
            let (Note::Fetched, _) = self.line.receive(PROMPTLY)? else {
                return Err(out_of_turn());
            };
            // SAFETY: the piece is in one of the chunks.
            unsafe { bounce.empty(slot, at, &stream) }?;
            asks.next().transpose()?;
        }
        Ok(())
    }
}
