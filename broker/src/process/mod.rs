//! Serves one sandboxed process, on a thread of its own.
//!
//! The thread never waits in the driver while it has kernels to tend. It spins just after any
//! progress, naps while the device works, and sleeps when there is nothing to do.

mod allocate;
mod arriving;
mod calls;
mod copies;
mod ending;
mod flow;
mod holdings;
mod kernel;
mod lanes;
mod leaving;
mod leg;
mod memory;
mod modules;
mod portrait;
pub mod queues;
mod stamps;
pub mod stop;
mod symbols;
pub mod table;
pub mod transfer;
mod waits;

use std::convert::Infallible;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use gpushare_budget::{ProcessId, Time};
use gpushare_channel::{Board, Broken, Device, Reader, Request, Rest, decode};
use gpushare_cuda_abi::driver::CUDA_ERROR_UNKNOWN;

pub use self::arriving::{Step, Steps};
pub use self::calls::TEXT_IN_AN_ANSWER;
use self::flow::Standing;
use self::holdings::Holdings;
use self::lanes::Lanes;
pub use self::leaving::Errand;
pub use self::memory::chunk_for;
pub use self::portrait::{Files, Key, Portrait};
use self::queues::Queues;
use self::stop::Stop;
pub use self::waits::{Ask, FILE_PATIENCE, nap_since};
use crate::allowance::Taken;
use crate::gpu::{Gpu, Pulse};
use crate::loan::Loan;
use crate::lock;
use crate::members::{Absence, Member};
use crate::printed::Tray;
use crate::refusal::Refusal;
use crate::tenant::Tenant;

/// Longer than the gap between a busy program's calls, so that they find the thread awake.
pub const SPIN: Duration = Duration::from_micros(60);
/// Each look at the ring takes a cache line from the process. So while it sends without waiting, its
/// requests are left to gather for about as long as the driver takes over one launch.
const GATHER: Duration = Duration::from_micros(2);
pub const SHORTEST_NAP: Duration = Duration::from_micros(20);
pub const LONGEST_NAP: Duration = Duration::from_millis(1);
/// How long an idle process keeps its spare memory and its quicker doorbell.
pub const DOZE: Duration = Duration::from_millis(50);
/// Requests that are read between two looks at the device.
const BATCH: usize = 64;

pub struct Process {
    id: ProcessId,
    gpu: &'static Gpu,
    tenant: Arc<Tenant>,
    reader: Reader,
    board: Arc<Board>,
    queues: Queues,
    lanes: Lanes,
    /// The stream of each piece of work that has just ended.
    completed: Vec<usize>,
    standing: Standing,
    holdings: Holdings,
    /// For a pause in which to drop its leftovers.
    ask: Option<Ask>,
    tray: Tray,
    pulse: Pulse,
    errands: Receiver<Errand>,
    /// One that waits for its work on the device to end.
    errand: Option<Errand>,
    /// When it was last draining for that.
    drained_at: Option<Time>,
    /// The device that it started on, if that is another.
    told: Option<Device>,
}

/// A process that has been let in, and is yet to have its thread.
pub struct Newcomer {
    id: ProcessId,
    tenant: Arc<Tenant>,
    reader: Reader,
    /// Its place among the tenant's processes.
    seat: Taken,
    errands: Receiver<Errand>,
}

impl Newcomer {
    /// With `steps`, it is on its way from another device.
    pub fn run(self, steps: Option<Steps>) -> Vec<Loan> {
        let Self { id, tenant, reader, seat, errands } = self;
        // By default a nap may last 50 us longer than it was meant to.
        let _ = rustix::thread::set_current_timer_slack(NonZero::new(1000));
        let gpu = tenant.gpu;
        lock(&gpu.boards).insert(id, reader.board().clone());
        let mut process = Process {
            id,
            gpu,
            board: reader.board().clone(),
            reader,
            queues: Queues::default(),
            lanes: Lanes::new(gpu),
            completed: Vec::new(),
            standing: Standing::default(),
            holdings: Holdings::default(),
            ask: None,
            tray: gpu.printer.tray(),
            pulse: gpu.watchdog.pulse(&tenant.name),
            tenant: tenant.clone(),
            errands,
            errand: None,
            drained_at: None,
            told: None,
        };
        // Memory must not be unmapped under running kernels, even after a mistake of ours.
        let Err(stop) =
            catch_unwind(AssertUnwindSafe(|| process.serve(steps))).unwrap_or_else(|_| {
                let line = "the broker has failed in serving this process; its log says where";
                Err(Stop::Failed(Refusal::new(CUDA_ERROR_UNKNOWN, line), None))
            });
        lock(&gpu.boards).remove(&id);
        let loans = process.end(stop, seat);
        tenant.members.leave(id);
        loans
    }
}

impl Process {
    pub fn enter(tenant: &Arc<Tenant>, reader: Reader, seat: Taken) -> Result<Newcomer, Absence> {
        let (id, (sender, errands)) = (tenant.gpu.new_id(), mpsc::channel());
        tenant.members.enter(id, Member { board: reader.board().clone(), errands: sender })?;
        Ok(Newcomer { id, tenant: tenant.clone(), reader, seat, errands })
    }

    fn serve(&mut self, steps: Option<Steps>) -> Result<Infallible, Stop> {
        self.gpu.device.make_current()?;
        steps.map_or(Ok(()), |steps| self.arrive(steps))?;
        let (mut message, mut progressed_at) = (Vec::new(), Instant::now());
        let mut burst_at: Option<Instant> = None;
        loop {
            self.run_errands()?;
            if self.board.is_over() {
                return Err(Stop::HungUp);
            }
            burst_at.take_if(|at| at.elapsed() >= GATHER);
            let is_due = burst_at.is_none() || self.reader.is_behind();
            let count = if is_due { self.read_requests(&mut message)? } else { 0 };
            if count > usize::from(self.lanes.is_empty()) {
                burst_at = Some(Instant::now());
            }
            self.ask_for_leftovers();
            self.clear_leftovers_if_paused();
            let round = self.tend(true)?;
            if count > 0 || round.has_progressed {
                progressed_at = Instant::now();
            } else {
                self.rest(progressed_at.elapsed(), round.is_held)?;
            }
        }
    }

    /// Tells how many there were.
    fn read_requests(&mut self, message: &mut Vec<u8>) -> Result<usize, Stop> {
        let mut count = 0;
        while count < BATCH && self.queues.has_room() && self.reader.next(message)? {
            count += 1;
            match decode(message).ok_or(Broken)? {
                Request::Work { stream, work } => self.queues.push(stream, work)?,
                Request::Call { call } => {
                    let answer = self.answer(call)?;
                    self.reader.answer(&answer);
                    // A call can be slow, and the device must be looked at between two.
                    break;
                }
            }
        }
        if count > 0 {
            self.reader.make_room();
            self.board.announce();
        }
        Ok(count)
    }

    fn rest(&mut self, idle_for: Duration, is_held: bool) -> Result<(), Stop> {
        let quiet_for = self.lanes.quiet_for(self.gpu.now());
        let nap = quiet_for.unwrap_or(idle_for / 8).clamp(SHORTEST_NAP, LONGEST_NAP);
        let rest = match quiet_for {
            _ if idle_for < SPIN => {
                std::hint::spin_loop();
                return Ok(());
            }
            // More work could not be issued yet, so sending it need not wake us.
            _ if is_held => Rest::Nap(nap),
            Some(_) => Rest::Doze(nap),
            None if self.ask.is_some() => Rest::Doze(nap),
            None if idle_for < DOZE => {
                self.shed_beyond(1)?;
                Rest::Doze(DOZE)
            }
            None => {
                self.shed_beyond(0)?;
                self.pulse.rest();
                Rest::Sleep
            }
        };
        let can_read = || self.queues.has_room() && self.reader.has_request();
        let can_pass =
            || self.lanes.is_empty() && self.queues.has_released_hold(|it| self.board.released(it));
        self.reader.rest(rest, || can_read() || can_pass());
        Ok(())
    }
}
