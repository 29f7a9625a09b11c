//! The target's side of a move, on a thread of its own. Only it knows the outcome.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use gpushare_broker_api::{Arrival, MOST_SANDBOXES, Moved};
use gpushare_budget::ProcessId;
use gpushare_channel::{Board, Reader, SharedMemory};
use gpushare_units::Bytes;

use super::clock;
use super::intake::Intake;
use super::line::{Line, Note, PROMPTLY, out_of_turn};
use crate::door::{self, Host};
use crate::process::{Files, Key, Portrait, Step, Steps};
use crate::tenant::Tenant;
use crate::{entrance, lock};

/// Longer than the source waits for its processes.
const SILENCE: Duration = Duration::from_secs(300);

/// The moves to this device that a daemon may still ask after.
#[derive(Default)]
pub struct Arrivals(BTreeMap<String, Record>);

struct Record {
    line: Arc<Line>,
    outcome: Arc<Mutex<Arrival>>,
    began: Instant,
}

struct Incoming {
    tenant: Arc<Tenant>,
    line: Arc<Line>,
    /// By their numbers at the source.
    processes: BTreeMap<ProcessId, Guest>,
    intake: Intake,
}

/// A process that is not yet ours.
struct Guest {
    steps: Sender<Step>,
    answers: Receiver<Result<(), String>>,
    board: Arc<Board>,
}

impl Arrivals {
    /// `tenant` is new, and is among the GPU's until the move fails.
    pub fn begin(&mut self, tenant: Arc<Tenant>, line: Line) -> anyhow::Result<()> {
        if self.0.len() >= 4 * MOST_SANDBOXES {
            let is_failed = |it: &Record| matches!(*lock(&it.outcome), Arrival::Failed(_));
            let oldest = self.0.values().filter(|it| is_failed(it)).map(|it| it.began).min();
            self.0.retain(|_, it| Some(it.began) != oldest);
        }
        let (line, outcome) = (Arc::new(line), Arc::new(Mutex::new(Arrival::Pending)));
        let record = Record { line: line.clone(), outcome: outcome.clone(), began: Instant::now() };
        let name = tenant.name.clone();
        thread::Builder::new().name("arrival".into()).spawn(move || {
            let intake = Intake::new(tenant.gpu, &tenant.name, line.clone());
            Incoming { tenant, line, processes: BTreeMap::new(), intake }.run(&outcome);
        })?;
        self.0.insert(name, record);
        Ok(())
    }

    pub fn of(&self, name: &str) -> Arrival {
        let unknown = || Arrival::Failed("the device's broker has been restarted".into());
        self.0.get(name).map_or_else(unknown, |record| lock(&record.outcome).clone())
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name).inspect(|record| record.line.close());
    }
}

impl Incoming {
    fn run(mut self, outcome: &Mutex<Arrival>) {
        let taken = self.take_over();
        self.intake.unlink();
        let Self { tenant, line, processes, intake } = self;
        match taken {
            Ok(moved) => {
                tracing::info!("sandbox {} has arrived, with {}", tenant.name, moved.bytes);
                *lock(outcome) = Arrival::Arrived(moved);
                thread::scope(|scope| {
                    scope.spawn(|| let_latecomers_in(&tenant, &line));
                    drop(intake);
                });
            }
            Err(cause) => {
                line.give_up(&cause);
                processes.into_values().for_each(|guest| guest.board.let_go());
                // Another try needs the same addresses, and perhaps the same room.
                tenant.await_vacancy();
                lock(&tenant.gpu.tenants).retain(|_, other| !Arc::ptr_eq(other, &tenant));
                *lock(outcome) = Arrival::Failed(format!("{cause:#}"));
            }
        }
    }

    fn take_over(&mut self) -> anyhow::Result<Moved> {
        let device = &self.tenant.gpu.device;
        device.make_current()?;
        let (Note::Open { gpu }, _) = self.line.receive(SILENCE)? else {
            return Err(out_of_turn());
        };
        if device.is_linked(gpu) {
            self.intake.try_link();
        }
        let portraits = loop {
            self.say_ready()?;
            let (Note::Portraits { portraits, is_last }, files) = self.line.receive(SILENCE)?
            else {
                return Err(out_of_turn());
            };
            let portraits = Vec::from_iter(portraits.into_iter().map(Arc::new));
            self.intake.prepare(&portraits, &files)?;
            self.make(&portraits, files)?;
            if is_last {
                break portraits;
            }
        };
        let began = clock();
        // SAFETY: each process has just made its portrait's chunks, and waits for its next step.
        let bytes = Bytes(unsafe { self.intake.copy(&portraits) }?);
        let copying = clock() - began;
        self.say_ready()?;
        let (Note::Commit, _) = self.line.receive(PROMPTLY)? else { return Err(out_of_turn()) };
        self.line.send(&Note::GoingOn)?;
        self.processes.values().for_each(|guest| _ = guest.steps.send(Step::GoOn));
        let since = portraits.iter().filter_map(|it| Some(it.snapshot.as_ref()?.still_since)).min();
        let paused = clock().saturating_sub(since.unwrap_or(began));
        Ok(Moved { bytes, paused, copying, is_peer_to_peer: self.intake.is_linked() })
    }

    fn say_ready(&self) -> anyhow::Result<()> {
        self.line.send(&Note::Ready { is_linked: self.intake.is_linked() })
    }

    fn make(&mut self, portraits: &[Arc<Portrait>], mut files: Files) -> anyhow::Result<()> {
        let has_ended = |id: &ProcessId, _: &mut Guest| portraits.iter().all(|it| it.id != *id);
        let ended =
            self.processes.extract_if(.., has_ended).map(|(_, it)| it.board.let_go()).count();
        if ended > 0 {
            self.tenant.await_at_most(self.processes.len() as u64);
        }
        for portrait in portraits {
            if !self.processes.contains_key(&portrait.id) {
                let guest = self.seat(portrait, &mut files)?;
                self.processes.extend(guest.map(|guest| (portrait.id, guest)));
            }
        }
        self.take_step(portraits, Step::Shrink)?;
        self.take_step(portraits, |portrait| {
            let its_files = files.extract_if(.., |key, _| portrait.needs(*key)).collect();
            Step::Grow(portrait, its_files)
        })
    }

    /// `None` for a process that has ended since its portrait.
    fn seat(&self, portrait: &Portrait, files: &mut Files) -> anyhow::Result<Option<Guest>> {
        let mut take = |key| files.remove(&key).ok_or_else(out_of_turn);
        let (socket, memory) = (take(Key::Socket(portrait.id))?, take(Key::Channel(portrait.id))?);
        let reader = match Reader::new(socket.into(), &memory) {
            Err(_) if portrait.snapshot.is_none() && !SharedMemory::is_whole(&memory) => {
                return Ok(None);
            }
            reader => reader.context("cannot map a channel")?,
        };
        let board = reader.board().clone();
        board.suspend();
        let ((steps, their_steps), (their_answers, answers)) = (mpsc::channel(), mpsc::channel());
        entrance::seat_guest(
            &self.tenant,
            reader,
            Steps { steps: their_steps, answers: their_answers },
        )?;
        Ok(Some(Guest { steps, answers, board }))
    }

    fn take_step(
        &self,
        portraits: &[Arc<Portrait>],
        mut step: impl FnMut(Arc<Portrait>) -> Step,
    ) -> anyhow::Result<()> {
        for portrait in portraits {
            let _ =
                self.processes.get(&portrait.id).map(|it| it.steps.send(step(portrait.clone())));
        }
        self.processes.values().try_for_each(|guest| {
            loop {
                match guest.answers.recv_timeout(PROMPTLY / 50) {
                    Ok(answer) => return answer.map_err(|cause| anyhow!(cause)),
                    Err(RecvTimeoutError::Disconnected) => {
                        bail!("the broker has failed; read its log")
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        ensure!(self.line.is_open(), "the device was too slow to make room for it")
                    }
                }
            }
        })
    }
}

/// Until the source has been released.
fn let_latecomers_in(tenant: &Arc<Tenant>, line: &Line) {
    while let Ok((Note::Join, mut files)) = line.receive(Duration::MAX) {
        if let (Some(socket), Some(memory)) =
            (files.remove(&Key::Socket(0)), files.remove(&Key::Channel(0)))
        {
            door::attend(tenant, socket.into(), |tenant, socket| tenant.join(socket, memory));
        }
    }
}
