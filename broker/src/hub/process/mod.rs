//! Serves one process of a virtual GPU, on a thread of its own.
//!
//! Its work waits in `queues` for the holds and events of its stream, goes to the planner as
//! [`tasks`], comes back as [`steps`] for the legs, and is counted in [`progress`] when it ends.

mod bounce;
mod buffers;
mod calls;
mod ending;
mod measuring;
mod members;
mod memory;
mod modules;
mod progress;
mod pulls;
mod space;
mod steps;
mod tasks;
mod watching;

use std::convert::Infallible;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpushare_channel::{Board, Broken, Reader, Request, Rest, decode};
use gpushare_cuda_abi::driver::CUDA_ERROR_UNKNOWN;
use gpushare_graph::Planner;
use rustc_hash::FxHashMap;

use self::buffers::Buffers;
use self::members::Membership;
use self::modules::Code;
use self::progress::Progress;
use self::pulls::Pulls;
use self::space::Space;
use self::steps::Flights;
use self::tasks::Task;
use self::watching::Watch;
use super::legs::Legs;
use super::tenant::Tenant;
use crate::allowance::Taken;
use crate::door::welcome;
use crate::loan::Loan;
use crate::process::queues::Queues;
use crate::process::stop::Stop;
use crate::process::{DOZE, LONGEST_NAP, SHORTEST_NAP, SPIN};
use crate::refusal::Refusal;

/// Requests that are read between two plans. The planner does better for seeing many at once.
const BATCH: usize = 256;

pub struct Process {
    id: u64,
    tenant: Arc<Tenant>,
    reader: Reader,
    board: Arc<Board>,
    /// What counts as finished there has only been handed on.
    queues: Queues,
    progress: Progress,
    planner: Planner<Task>,
    flights: Flights,
    legs: Legs,
    membership: Membership,
    watch: Watch,
    pulls: Pulls,
    space: Space,
    buffers: Buffers,
    code: Code,
    stamps: FxHashMap<u32, Duration>,
    /// By the kernels of legs that have gone.
    printed: Vec<u8>,
    began: Instant,
}

/// Legs are polled, since a thread can sleep on only one channel.
fn nap_after(idle_for: Duration) -> Duration {
    (idle_for / 32).clamp(SHORTEST_NAP, LONGEST_NAP)
}

impl Process {
    /// `seat` is its place among the tenant's processes. It gives back what is still lent.
    pub fn run(id: u64, tenant: Arc<Tenant>, reader: Reader, seat: Taken) -> Vec<Loan> {
        // By default a nap may last 50 us longer than it was meant to.
        let _ = rustix::thread::set_current_timer_slack(NonZero::new(1000));
        let mut process = Self {
            id,
            board: reader.board().clone(),
            reader,
            queues: Queues::default(),
            progress: Progress::default(),
            planner: Planner::new(tenant.policy),
            flights: Flights::default(),
            legs: Legs::default(),
            membership: Membership::default(),
            watch: Watch::default(),
            pulls: Pulls::default(),
            space: Space::default(),
            buffers: Buffers::default(),
            code: Code::default(),
            stamps: FxHashMap::default(),
            printed: Vec::new(),
            began: Instant::now(),
            tenant,
        };
        let served = catch_unwind(AssertUnwindSafe(|| process.serve()));
        let line = "the broker has failed in serving this virtual GPU; its log says where";
        let Err(stop) =
            served.unwrap_or(Err(Stop::Failed(Refusal::new(CUDA_ERROR_UNKNOWN, line), None)));
        process.end(stop, seat)
    }

    fn serve(&mut self) -> Result<Infallible, Stop> {
        self.join_first_legs()?;
        welcome(&*self.tenant, self.board.socket());
        let (mut message, mut progressed_at) = (Vec::new(), Instant::now());
        while !self.board.is_over() {
            if self.tend_members()
                | self.read_requests(&mut message)?
                | self.submit()?
                | self.tend()?
            {
                progressed_at = Instant::now();
            } else {
                self.rest(progressed_at.elapsed());
            }
        }
        Err(Stop::HungUp)
    }

    fn has_room(&self) -> bool {
        self.queues.has_room() && self.progress.has_room()
    }

    /// Tells whether there were any.
    fn read_requests(&mut self, message: &mut Vec<u8>) -> Result<bool, Stop> {
        let mut count = 0;
        while count < BATCH && self.has_room() && self.reader.next(message)? {
            count += 1;
            match decode(message).ok_or(Broken)? {
                Request::Work { stream, work } => self.queues.push(stream, work)?,
                Request::Call { call } => {
                    let answer = self.answer(call)?;
                    self.reader.answer(&answer);
                    break;
                }
            }
        }
        if count > 0 {
            self.reader.make_room();
            self.board.announce();
        }
        Ok(count > 0)
    }

    /// Meanwhile the planner's tasks go on, and it is given no more.
    fn wait_until(&mut self, mut is_met: impl FnMut(&mut Self) -> bool) -> Result<(), Stop> {
        let mut progressed_at = Instant::now();
        loop {
            let has_progressed = self.tend()?;
            if is_met(self) {
                return Ok(());
            } else if self.board.is_over() {
                return Err(Stop::HungUp);
            } else if has_progressed {
                progressed_at = Instant::now();
            } else {
                std::thread::sleep(nap_after(progressed_at.elapsed()));
            }
        }
    }

    /// Until no task or pull is left to use anything.
    fn drain(&mut self) -> Result<(), Stop> {
        self.wait_until(|process| process.planner.is_idle() && !process.is_moving())
    }

    fn rest(&self, idle_for: Duration) {
        let is_idle = self.planner.is_idle() && self.is_settled();
        let rest = match is_idle {
            _ if idle_for < SPIN => return std::hint::spin_loop(),
            false => Rest::Doze(nap_after(idle_for)),
            true if idle_for < DOZE => Rest::Doze(DOZE),
            true => Rest::Sleep,
        };
        let can_pass = || is_idle && self.queues.has_released_hold(|it| self.board.released(it));
        self.reader.rest(rest, || self.has_room() && self.reader.has_request() || can_pass());
    }
}
