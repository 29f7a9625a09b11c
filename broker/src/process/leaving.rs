//! A process's part in a move from this device: it describes itself, and then holds still.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError};
use std::time::Duration;

use anyhow::{Context, ensure};
use gpushare_budget::Time;
use gpushare_channel::{encode, sealed_file};

use super::Process;
use super::portrait::{Files, Key, Portrait, Snapshot};
use super::stop::Stop;
use crate::door::Host;
use crate::driver::call;
use crate::moving::clock;

/// A process that ends drops it unanswered.
pub struct Errand {
    /// The files that need not be given again.
    pub sent: Arc<BTreeSet<Key>>,
    pub exports_chunks: bool,
    pub reply: Sender<anyhow::Result<(Portrait, Files)>>,
    /// With this, it first lets its work on the device end, and afterwards holds still. It leaves at
    /// a message, and goes on here if the sender is dropped.
    pub verdict: Option<Receiver<()>>,
}

impl Process {
    pub(super) fn run_errands(&mut self) -> Result<(), Stop> {
        if self.board.take_summons() {
            self.errand = self.errands.try_iter().last().or(self.errand.take());
        }
        let Some(errand) = self.errand.take() else { return Ok(()) };
        match &errand.verdict {
            None => _ = errand.reply.send(self.describe(&errand)),
            Some(verdict) if verdict.try_recv() == Err(TryRecvError::Disconnected) => {}
            Some(_) if self.lanes.is_empty() => self.hold_still(errand)?,
            Some(_) => (self.errand, self.drained_at) = (Some(errand), Some(self.gpu.now())),
        }
        Ok(())
    }

    /// While it drains for a move, only work that a running kernel may be waiting for is issued: a
    /// copy at once, and a kernel of another stream's in time to save the first from its timeout.
    pub(super) fn is_withheld(&self, stream: usize, is_launch: bool, now: Time) -> bool {
        let may_be_awaited = || match is_launch {
            false => self.lanes.has_kernel(),
            true => {
                let half = self.tenant.sandbox.kernel_timeout.get() / 2;
                !self.lanes.is_busy(stream) && self.lanes.overdue(now, half).is_some()
            }
        };
        self.errand.is_some() && !may_be_awaited()
    }

    /// For how long a kernel may run, with the time for which a move may have kept it waiting.
    pub(super) fn time_allowed(&self, now: Time) -> Duration {
        let timeout = self.tenant.sandbox.kernel_timeout.get();
        let extended = timeout + timeout / 2;
        if self.drained_at.is_some_and(|at| now < at + extended) { extended } else { timeout }
    }

    fn hold_still(&mut self, errand: Errand) -> Result<(), Stop> {
        self.ask = None;
        self.report(false);
        self.set_idle();
        let (still_since, is_quiet) = (clock(), self.board.suspend());
        let passed = self.reader.take_file();
        let described = self.describe(&errand).and_then(|(portrait, mut files)| {
            ensure!(is_quiet, "one of its processes keeps the broker from reading its socket");
            let snapshot = Some(self.snapshot(still_since)?);
            files.insert(Key::Work(self.id), sealed_file(&self.queues.pack())?);
            let passed = passed.as_ref().map(OwnedFd::try_clone).transpose()?;
            files.extend(passed.map(|file| (Key::Passed(self.id), file)));
            Ok((Portrait { snapshot, ..portrait }, files))
        });
        let Errand { reply, verdict, .. } = errand;
        let _ = reply.send(described);
        drop(reply);
        self.pulse.rest();
        if verdict.is_some_and(|verdict| verdict.recv().is_ok()) {
            return Err(Stop::HungUp);
        }
        self.board.claim(passed);
        Ok(())
    }

    fn describe(&self, errand: &Errand) -> anyhow::Result<(Portrait, Files)> {
        let (id, holdings, mut files) = (self.id, &self.holdings, Files::new());
        let told = encode(&self.told.clone().unwrap_or_else(|| self.tenant.device()));
        let mut portrait = Portrait { id, told, ..Portrait::default() };
        let mut add = |key, file: BorrowedFd<'_>| {
            if !errand.sent.contains(&key) {
                files.insert(key, file.try_clone_to_owned()?);
            }
            anyhow::Ok(())
        };
        add(Key::Socket(id), self.board.socket().as_fd())?;
        add(Key::Channel(id), self.board.file())?;
        for (handle, pinned) in holdings.pinned.iter() {
            add(Key::Pinned(pinned.number), pinned.loan.as_fd())?;
            portrait.pinned.insert(handle, pinned.number);
        }
        for (handle, module) in holdings.modules.iter() {
            ensure!(
                !module.code.is_tied,
                "its kernels can keep a generic pointer to a __constant__ variable, which is good \
                 on one device only"
            );
            add(Key::Ptx(module.number), module.ptx.as_fd())?;
            portrait.modules.insert(handle, module.portrait(&holdings.kernels));
        }
        let Some(memory) = holdings.bound.as_ref().map(|bound| &bound.memory) else {
            return Ok((portrait, files));
        };
        let lease =
            memory.lease.as_ref().context("the node had no addresses left to lease to it")?;
        add(Key::Lease(id), lease.as_fd())?;
        portrait.layout = Some(memory.layout);
        portrait.allocations = holdings.spans.allocations.iter().map(|(&at, &n)| (at, n)).collect();
        for (start, chunk) in memory.chunks_in_use() {
            portrait.chunks.push((start, chunk.number));
            let key = Key::Chunk(chunk.number);
            // Without it, the other worker asks for the bytes.
            files.extend(
                errand.exports_chunks.then(|| Some((key, chunk.physical.export().ok()?))).flatten(),
            );
        }
        Ok((portrait, files))
    }

    fn snapshot(&self, still_since: Time) -> anyhow::Result<Snapshot> {
        let (mut constants, stream) = (Vec::new(), self.gpu.streams.borrow()?);
        let variables = self.holdings.spans.variables.iter();
        for (&address, variable) in variables.filter(|(address, it)| **address != it.on_device) {
            let mut bytes = vec![0u8; variable.bytes as usize];
            let (to, from) = (bytes.as_mut_ptr().cast(), variable.on_device);
            // SAFETY: both ends are that long, and a copy to pageable memory ends before it returns.
            unsafe { call!(cuMemcpyDtoHAsync_v2(to, from, bytes.len(), stream.raw())) }?;
            stream.wait()?;
            constants.push((address, bytes));
        }
        Ok(Snapshot {
            still_since,
            position: self.reader.position(),
            finished: self.queues.all_finished(),
            stamps: self.holdings.stamps.pack(self.gpu)?,
            constants,
            printed: self.tray.peek(),
        })
    }
}
