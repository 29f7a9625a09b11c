//! The ways in which a call waits. All the while, the process's kernels are tended.

use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use gpushare_channel::Broken;

use super::stop::Stop;
use super::{LONGEST_NAP, Process, SHORTEST_NAP};
use crate::gpu::Gpu;

/// A file is sent before its call, so this only covers a listener that is slow to be scheduled.
pub const FILE_PATIENCE: Duration = Duration::from_secs(5);

/// Sleeps for a small part of the time that has been waited.
pub fn nap_since(began: Instant) {
    thread::sleep((began.elapsed() / 16).clamp(SHORTEST_NAP, LONGEST_NAP));
}

/// A request for a pause. Dropping it withdraws it, or ends the pause.
pub struct Ask {
    gpu: &'static Gpu,
    process: u64,
}

impl Ask {
    pub fn new(gpu: &'static Gpu, process: u64) -> Self {
        gpu.pauses(|pauses, now| pauses.ask(now, process));
        Self { gpu, process }
    }

    pub fn is_granted(&self) -> bool {
        self.gpu.pauses(|pauses, now| pauses.is_granted(now, self.process))
    }
}

impl Drop for Ask {
    fn drop(&mut self) {
        self.gpu.pauses(|pauses, now| pauses.finish(now, self.process));
    }
}

impl Process {
    pub(super) fn wait_until(
        &mut self,
        is_issuing: bool,
        mut is_met: impl FnMut(&mut Self) -> bool,
    ) -> Result<(), Stop> {
        let began = Instant::now();
        loop {
            // A pause that is left unclaimed would hold up those who asked after it.
            self.clear_leftovers_if_paused();
            self.tend(is_issuing)?;
            if is_met(self) {
                return Ok(());
            } else if self.board.is_over() {
                return Err(Stop::HungUp);
            }
            nap_since(began);
        }
    }

    /// Until none of its work is on the device.
    pub(super) fn drain(&mut self) -> Result<(), Stop> {
        self.wait_until(false, |process| process.lanes.is_empty())
    }

    pub(super) fn await_file(&mut self) -> Result<OwnedFd, Stop> {
        let (began, mut file) = (Instant::now(), None);
        self.wait_until(true, |process| {
            file = process.reader.take_file();
            file.is_some() || began.elapsed() > FILE_PATIENCE
        })?;
        Ok(file.ok_or(Broken)?)
    }

    /// Does something that may synchronise the context, once nothing of anybody's is on the device.
    pub(super) fn in_pause<T>(&mut self, act: impl FnOnce(&mut Self) -> T) -> Result<T, Stop> {
        let ask = self.ask.take().unwrap_or_else(|| Ask::new(self.gpu, self.id));
        self.wait_until(true, |_| ask.is_granted())?;
        let mappings = self.holdings.leftovers.clear_some();
        let outcome = act(self);
        drop((ask, mappings));
        Ok(outcome)
    }

    /// Asks for a pause if there are leftovers, and does not wait for it.
    pub(super) fn ask_for_leftovers(&mut self) {
        if self.ask.is_none() && !self.holdings.leftovers.is_empty() {
            self.ask = Some(Ask::new(self.gpu, self.id));
        }
    }

    pub(super) fn clear_leftovers_if_paused(&mut self) {
        if let Some(pause) = self.ask.take_if(|ask| ask.is_granted()) {
            drop((pause, self.holdings.leftovers.clear_some()));
        }
    }
}
