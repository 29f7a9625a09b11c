//! The thread that does what streams have queued.
//!
//! A kernel's cost is known only once it has run, so the engine runs it early, on the CPU, and then
//! books that cost on the device's timeline. It counts as finished when the timeline gets there.
//! Work that the host could observe, such as a copy, starts only when all before it has finished.

mod backlog;
mod command;
mod kernel;
mod task;
mod transfer;

use std::sync::Condvar;
use std::sync::mpsc::{Sender, channel};

pub use backlog::Backlog;
pub use command::{Command, HostFunction};
use gpushare_cuda_abi::driver::*;
use gpushare_sim::{Nanos, now};
pub use kernel::KernelLaunch;
use task::{Blocked, Start};
pub use task::{Mark, Task};
pub use transfer::{Copy, Fill, Rows};

use crate::driver::Driver;
use crate::entry::{Call, RUNS_HOST_FUNCTIONS};
use crate::errors::{Result, explained};

/// Wakes the engine.
static WORK: Condvar = Condvar::new();
/// Wakes callers who wait for work that has no place on the timeline yet.
static PROGRESS: Condvar = Condvar::new();

#[derive(Default)]
pub struct Engine {
    /// To the one thread that runs them all. Set once both threads have started.
    host_functions: Option<Sender<(HostFunction, Mark)>>,
}

impl Driver {
    pub fn hand_to_engine(&mut self, stream: CUstream, task: Task) -> Result {
        self.start_engine()?;
        // An event on a stream with nothing left to run needs no other thread.
        if let (Command::Nothing, Ok(start)) = (&task.command, self.readiness(&task)) {
            self.context(task.context)?.backlog.end_at(start.ticket, start.ready, task.end);
            return Ok(());
        }
        self.stream(stream)?.tasks.push_back(task);
        WORK.notify_one();
        Ok(())
    }

    /// Catches up with the devices' timelines.
    pub fn settle(&mut self) {
        self.contexts.values_mut().for_each(|context| context.backlog.settle());
        self.streams.retain(|_, stream| {
            !stream.destroyed || stream.last().is_some_and(|last| last.ended().is_none())
        });
    }

    /// Ends all of a context's work at once, without doing it.
    pub fn abandon_work(&mut self, context: CUcontext) {
        for stream in self.streams.values_mut().filter(|stream| stream.context == context) {
            stream.tasks.clear();
            stream.unfinished.drain(..).for_each(|mark| mark.end(now()));
        }
        WORK.notify_one();
        PROGRESS.notify_all();
    }

    fn start_engine(&mut self) -> Result {
        if self.engine.host_functions.is_none() {
            let (sender, receiver) = channel();
            spawn("sim-callbacks", || receiver.into_iter().for_each(run_host_function))?;
            spawn("sim-engine", run)?;
            self.engine.host_functions = Some(sender);
        }
        Ok(())
    }

    /// The next stream after `last` that can go on, or else when to look again.
    fn next_ready(&self, last: CUstream) -> std::result::Result<(CUstream, Start), Option<Nanos>> {
        let mut soonest = None;
        for (handle, stream) in
            self.streams.range(CUstream(last.0 + 1)..).chain(self.streams.range(..=last))
        {
            let task = stream.tasks.front();
            let task = task.filter(|task| !(task.needs_room() && self.is_full(task.context)));
            match task.map(|task| self.readiness(task)) {
                Some(Ok(start)) => return Ok((*handle, start)),
                Some(Err(blocked)) => {
                    soonest = soonest.into_iter().chain(self.forecast(blocked)).min()
                }
                None => {}
            }
        }
        Err(soonest)
    }

    /// A block keeps its place until it ends, so a context's kernels can leave no room for another.
    fn is_full(&self, context: CUcontext) -> bool {
        let streams = self.streams.values().filter(|stream| stream.context == context);
        streams.filter_map(|stream| stream.tasks.front()).map(Task::occupancy).sum::<f64>() >= 1.0
    }

    fn forecast(&self, blocked: Blocked) -> Option<Nanos> {
        match blocked {
            Blocked::OnHost => None,
            Blocked::Until(time) => Some(time),
            Blocked::OnDevice(context, ticket) => {
                Some(self.contexts.get(&context)?.backlog.forecast(ticket))
            }
        }
    }
}

impl Call {
    pub fn wait(&mut self, mark: &Mark) {
        self.settle();
        while mark.ended().is_none() {
            let deadline = self.forecast(mark.blocker());
            self.sleep(&PROGRESS, deadline);
            self.settle();
        }
    }

    /// Does the first task of a stream, or a slice of it.
    fn step(&mut self, stream: CUstream, start: Start) -> Option<()> {
        let mut task = self.streams.get_mut(&stream)?.tasks.pop_front()?;
        match task.command {
            Command::Host(function) => {
                self.write_out_printed(task.context);
                self.engine.host_functions.as_ref()?.send((function, task.end)).ok()?;
            }
            Command::Fail(code) => {
                self.fault = Some(code);
                for context in Vec::from_iter(self.contexts.keys().copied()) {
                    self.abandon_work(context);
                }
            }
            _ => {
                let context = self.contexts.get(&task.context)?;
                let (device, timer) = (context.device, context.backlog.free_at().max(start.ready));
                let outcome = self.unlocked(|| task.run(device, timer));
                let backlog = &mut self.contexts.get_mut(&task.context)?.backlog;
                if let Some(unfinished) = task.book(outcome, start, backlog) {
                    self.streams.get_mut(&stream)?.tasks.push_front(unfinished);
                }
            }
        }
        Some(())
    }
}

fn run() {
    let (mut call, mut last) = (Call::lock(), CUstream::NULL);
    loop {
        call.settle();
        match call.next_ready(last) {
            Ok((stream, start)) => {
                // It gives up only if the context has been destroyed, which ends its work.
                call.step(stream, start);
                last = stream;
                PROGRESS.notify_all();
            }
            Err(deadline) => call.sleep(&WORK, deadline),
        }
    }
}

fn run_host_function((function, end): (HostFunction, Mark)) {
    RUNS_HOST_FUNCTIONS.set(true);
    function.call();
    let _no_wake_up_is_lost = Call::lock();
    end.end(now());
    WORK.notify_one();
    PROGRESS.notify_all();
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    let failed = |error| {
        explained(CUDA_ERROR_OPERATING_SYSTEM, format_args!("cannot start a thread: {error}"))
    };
    std::thread::Builder::new().name(name.into()).spawn(body).map(drop).map_err(failed)
}
