//! The source's side of a move, on a thread of its own.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use gpushare_budget::ProcessId;

use super::bounce::Bounce;
use super::line::{Line, Note, PROMPTLY, out_of_turn};
use crate::gpu::Pulse;
use crate::members::Whereabouts;
use crate::process::{Errand, Files, Key, Portrait};
use crate::tenant::Tenant;

/// For the target to compile, and to wait for its GPU's kernels. The tenant runs meanwhile.
const PREPARING: Duration = Duration::from_secs(300);
/// Preparing is repeated while it finds new modules, which are slow to make ready, up to this often.
const ROUNDS: usize = 3;

/// A process that holds still waits at least this long for the sandbox's others.
const LEAST_STILLNESS: Duration = Duration::from_secs(1);

struct Departure {
    tenant: Arc<Tenant>,
    line: Arc<Line>,
    is_linked: bool,
    sent: Arc<BTreeSet<Key>>,
    /// Of the processes that have been told to hold still.
    verdicts: BTreeMap<ProcessId, Sender<()>>,
    bounce: Option<Bounce>,
    pulse: Pulse,
}

pub fn depart(tenant: Arc<Tenant>, line: Line) -> anyhow::Result<()> {
    ensure!(!tenant.is_leg, "a virtual GPU moves by its legs");
    ensure!(tenant.members.begin_leaving(), "it is being moved already");
    let (line, members) = (Arc::new(line), tenant.clone());
    let run = move || {
        let pulse = tenant.gpu.watchdog.pulse(&tenant.name);
        let (sent, verdicts) = Default::default();
        Departure { tenant, line, is_linked: false, sent, verdicts, bounce: None, pulse }.run();
    };
    let spawned = thread::Builder::new().name("departure".into()).spawn(run);
    spawned.inspect_err(|error| members.members.settle(Whereabouts::Stayed(error.to_string())))?;
    Ok(())
}

impl Departure {
    fn run(mut self) {
        let outcome = self.hand_over();
        self.pulse.rest();
        let (name, verdicts) = (&self.tenant.name, std::mem::take(&mut self.verdicts));
        match outcome {
            Ok(()) => {
                verdicts.into_values().for_each(|verdict| _ = verdict.send(()));
                self.tenant.members.settle(Whereabouts::Gone(self.line.clone()));
            }
            Err(cause) => {
                drop(verdicts);
                self.tenant.members.settle(Whereabouts::Stayed(format!("{cause:#}")));
                self.line.give_up(&cause);
                tracing::warn!("sandbox {name} stays here: {cause:#}");
            }
        }
    }

    fn hand_over(&mut self) -> anyhow::Result<()> {
        let device = &self.tenant.gpu.device;
        device.make_current()?;
        self.line.send(&Note::Open { gpu: device.uuid })?;
        self.serve_until_ready(PROMPTLY)?;
        for _ in 0..ROUNDS {
            let (portraits, files) = self.gather(false)?;
            let has_new_code = files.keys().any(|key| matches!(key, Key::Ptx(_)));
            self.send(portraits, files, false)?;
            if !has_new_code {
                break;
            }
        }
        let (mut portraits, mut files) = (Vec::new(), Files::new());
        // New processes come in until all that are in hold still.
        while !self.tenant.members.shut_if(|id| self.verdicts.contains_key(&id)) {
            let (more, their_files) = self.gather(true)?;
            portraits.extend(more);
            files.extend(their_files);
        }
        self.send(portraits, files, true)?;
        ensure!(!self.tenant.members.have_ended(), "it has ended");
        self.line.send(&Note::Commit)?;
        // Once the line is closed, the target has either answered already or never can.
        let answer = self.line.receive(PROMPTLY).or_else(|error| {
            self.line.close();
            self.line.receive(Duration::ZERO).map_err(|_| error)
        });
        matches!(answer?.0, Note::GoingOn).then_some(()).ok_or_else(out_of_turn)
    }

    fn gather(&mut self, holds_still: bool) -> anyhow::Result<(Vec<Portrait>, Files)> {
        self.pulse.rest();
        let (reply, replies) = mpsc::channel();
        for (id, member) in self.tenant.members.all() {
            if self.verdicts.contains_key(&id) {
                continue;
            }
            let verdict = holds_still.then(|| {
                let (sender, verdict) = mpsc::channel();
                self.verdicts.insert(id, sender);
                verdict
            });
            let (sent, reply) = (self.sent.clone(), reply.clone());
            // A process that runs could free a chunk, which the target would keep past the quota.
            let exports_chunks = self.is_linked && holds_still;
            member.send(Errand { sent, exports_chunks, reply, verdict });
        }
        drop(reply);
        // A call can wait for any kernel on the GPU, and for the compiler.
        let mut deadline = Instant::now() + self.tenant.gpu.longest_wait();
        // Another's kernel may be waiting for a process that holds still.
        let stillness = (self.tenant.sandbox.kernel_timeout.get() / 2).max(LEAST_STILLNESS);
        let (mut portraits, mut files) = (Vec::new(), Files::new());
        loop {
            match replies.recv_timeout(PROMPTLY / 50) {
                Ok(described) => {
                    let (portrait, its_files) = described?;
                    portraits.push(portrait);
                    files.extend(its_files);
                    if holds_still {
                        deadline = deadline.min(Instant::now() + stillness);
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return Ok((portraits, files)),
                Err(_) if Instant::now() > deadline => {
                    bail!("its processes do not all come to a stop")
                }
                Err(_) => ensure!(self.line.is_open(), "the other device's broker has given up"),
            }
        }
    }

    fn send(
        &mut self,
        portraits: Vec<Portrait>,
        files: Files,
        is_last: bool,
    ) -> anyhow::Result<()> {
        self.line.send_with(&Note::Portraits { portraits, is_last }, &files)?;
        Arc::make_mut(&mut self.sent).extend(files.into_keys());
        self.serve_until_ready(if is_last { PROMPTLY } else { PREPARING })
    }

    fn serve_until_ready(&mut self, patience: Duration) -> anyhow::Result<()> {
        let gpu = self.tenant.gpu;
        loop {
            self.pulse.rest();
            let (note, files) = self.line.receive(patience)?;
            self.pulse.beat();
            match (note, files.get(&Key::Bounce)) {
                (Note::Ready { is_linked }, _) => {
                    self.is_linked = is_linked;
                    return Ok(());
                }
                (Note::Bounce, Some(file)) => self.bounce = Some(Bounce::adopt(gpu, file)?),
                (Note::Fetch { at, slot }, _) if !self.verdicts.is_empty() => {
                    let bounce = self.bounce.as_ref().context("no buffer has come")?;
                    // SAFETY: the target asks for parts of our portraits' chunks.
                    unsafe { bounce.fill(slot, at, &*gpu.streams.borrow()?) }?;
                    self.line.send(&Note::Fetched)?;
                }
                (Note::Copying, _) => {}
                _ => return Err(out_of_turn()),
            }
        }
    }
}
