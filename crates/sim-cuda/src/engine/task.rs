//! One piece of queued work: when it may start, and when it ends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use gpushare_cuda_abi::driver::*;
use gpushare_sim::{Nanos, now};

use super::command::Outcome;
use super::kernel::Running;
use super::{Backlog, Command};
use crate::driver::Driver;

/// How far kernels run ahead of the timeline: enough to ride out a busy host's scheduling.
const LOOK_AHEAD: Nanos = 40_000_000;
/// A kernel that spins on memory holds the device for this long between looks.
const POLL: Nanos = 1_000_000;

/// The end of a task.
#[derive(Clone)]
pub struct Mark(Arc<MarkState>);

struct MarkState {
    context: CUcontext,
    booked: OnceLock<Start>,
    ended: OnceLock<Nanos>,
}

pub struct Task {
    pub context: CUcontext,
    pub command: Command,
    pub end: Mark,
    after: Vec<Mark>,
    queued_at: Nanos,
    /// It goes on only when the context has been served this far.
    resume_at: Nanos,
    running: Option<Running>,
}

/// A point that is past both a time and a ticket of the task's own context.
#[derive(Clone, Copy)]
pub struct Start {
    pub ready: Nanos,
    pub ticket: Nanos,
}

pub enum Blocked {
    /// Until the engine or a host function has done something.
    OnHost,
    OnDevice(CUcontext, Nanos),
    Until(Nanos),
}

impl Mark {
    fn new(context: CUcontext) -> Self {
        Self(Arc::new(MarkState { context, booked: OnceLock::new(), ended: OnceLock::new() }))
    }

    /// The end of something that needs no waiting for.
    pub fn past() -> Self {
        let mark = Self::new(CUcontext::NULL);
        mark.end(now());
        mark
    }

    /// As of the last [`Driver::settle`].
    pub fn ended(&self) -> Option<Nanos> {
        self.0.ended.get().copied()
    }

    pub(super) fn end(&self, time: Nanos) {
        self.0.ended.get_or_init(|| time);
    }

    pub(super) fn book(&self, ticket: Nanos, ready: Nanos) {
        self.0.booked.get_or_init(|| Start { ready, ticket });
    }

    pub(super) fn blocker(&self) -> Blocked {
        let on_device = |booked: &Start| Blocked::OnDevice(self.0.context, booked.ticket);
        self.0.booked.get().map_or(Blocked::OnHost, on_device)
    }
}

impl Task {
    pub fn new(context: CUcontext, command: Command, after: Vec<Mark>) -> Self {
        let end = Mark::new(context);
        Self { context, command, end, after, queued_at: now(), resume_at: 0, running: None }
    }

    /// The part of the device that its blocks hold, once it has begun.
    pub(super) fn occupancy(&self) -> f64 {
        self.running.as_ref().map_or(0.0, Running::occupancy)
    }

    /// Fills and copies within a device are kernels too, as far as anyone is told.
    pub(super) fn needs_room(&self) -> bool {
        self.running.is_none() && self.command.takes_device_time()
    }

    pub(super) fn run(&mut self, device: CUdevice, timer: Nanos) -> Outcome {
        let run = AssertUnwindSafe(|| self.command.run(&mut self.running, device, timer));
        catch_unwind(run).unwrap_or(Outcome::Failed(0, CUDA_ERROR_UNKNOWN))
    }

    /// Puts what [`Self::run`] did on the timeline. Returns the task if there is more to do.
    pub(super) fn book(
        mut self,
        outcome: Outcome,
        start: Start,
        backlog: &mut Backlog,
    ) -> Option<Self> {
        match outcome {
            Outcome::Finished(cost) => {
                let ticket =
                    if cost == 0 { start.ticket } else { backlog.submit(cost, start.ready) };
                backlog.end_at(ticket, start.ready, self.end);
                return None;
            }
            Outcome::Transferred(span) => {
                self.queued_at = backlog.transfer(span, start.ready);
                if self.queued_at <= now() {
                    self.end.end(self.queued_at);
                    return None;
                }
                // The host was faster than the link.
                self.command = Command::Transferring;
            }
            Outcome::Running(cost) => _ = backlog.submit(cost, start.ready),
            Outcome::Polling(cost) => {
                self.resume_at = backlog.submit(cost.max(POLL), start.ready).saturating_sub(POLL)
            }
            Outcome::Failed(cost, code) => {
                self.resume_at = backlog.submit(cost, start.ready);
                self.command = Command::Fail(code);
            }
        }
        Some(self)
    }
}

impl Driver {
    pub(super) fn readiness(&self, task: &Task) -> Result<Start, Blocked> {
        let mut start = Start { ready: task.queued_at, ticket: 0 };
        for mark in &task.after {
            let runs_ahead = mark.0.context == task.context && task.command.is_unseen_by_host();
            let passed = match (mark.ended(), mark.0.booked.get()) {
                (Some(ready), _) => Start { ready, ticket: 0 },
                (None, Some(booked)) if runs_ahead => *booked,
                _ => return Err(mark.blocker()),
            };
            start = Start {
                ready: start.ready.max(passed.ready),
                ticket: start.ticket.max(passed.ticket),
            };
        }
        let progress = self.contexts.get(&task.context).ok_or(Blocked::OnHost)?.backlog.progress;
        if matches!(task.command, Command::Transferring) && now() < task.queued_at {
            Err(Blocked::Until(task.queued_at))
        } else if progress.served < task.resume_at {
            Err(Blocked::OnDevice(task.context, task.resume_at))
        } else if task.command.takes_device_time() && progress.backlog() > LOOK_AHEAD {
            Err(Blocked::OnDevice(task.context, progress.submitted - LOOK_AHEAD * 3 / 4))
        } else {
            Ok(start)
        }
    }
}
