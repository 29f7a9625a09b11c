//! One thread's part of a launch. The parts take blocks from the grid as they come to them.

use std::time::{Duration, Instant, SystemTime};

use gpushare_cuda_abi::driver::*;
use gpushare_cuda_entry::errors::Result;
use gpushare_fence_abi::Constants;
use gpushare_ptx_exec::{Device, Execution, Fault, FaultKind, Progress};

use crate::attributes::CORES;
use crate::pool::Next;
use crate::reach::Reach;
use crate::room::Room;

/// A part that only waits for memory rests for this much longer each time.
const REST_STEP: Duration = Duration::from_micros(20);
/// And looks at memory, or at its abort word, at least this often.
const LONGEST_REST: Duration = Duration::from_millis(1);

/// A launch that has been checked, and waits in its stream.
pub struct Launch {
    pub execution: Execution,
    /// The address of the fence's constants, if its module has them.
    pub constants: Option<u64>,
}

pub struct Part {
    state: State,
    room: Room,
    abort_word: Option<u64>,
    began: Instant,
    /// It does nothing before this.
    due: Instant,
    rest: Duration,
}

enum State {
    Running(Box<Execution>),
    Finished,
    /// A block's threads all wait for each other. As on a GPU, nothing is said.
    Hung,
}

fn read<const BYTES: usize>(address: u64) -> Option<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    Reach::new(&mut Room::default()).read(address, &mut bytes).ok().map(|()| bytes)
}

impl Launch {
    pub fn begin(mut self) -> impl Iterator<Item = Part> {
        let abort_word =
            self.constants.and_then(|at| read(at + Constants::ABORT)).map(u64::from_le_bytes);
        let (began, block_bytes) = (Instant::now(), self.execution.block_bytes());
        self.execution
            .set_start_ns(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64);
        abort_word.into_iter().for_each(|word| self.execution.never_wait_for(word));
        self.execution.divide(*CORES).map(move |execution| Part {
            state: State::Running(Box::new(execution)),
            room: Room::new(abort_word, block_bytes),
            abort_word,
            began,
            due: began,
            rest: Duration::ZERO,
        })
    }
}

impl Part {
    pub fn step(&mut self) -> Result<Next> {
        let outcome = if Instant::now() < self.due { Ok(()) } else { self.run_slice() };
        // The threads would get there by themselves, but not from a hang, and slowly in a vast grid.
        if self.abort_word.and_then(read::<4>).is_some_and(|word| word != [0; 4]) {
            return Ok(Next::Done);
        }
        outcome?;
        let now = Instant::now();
        Ok(match self.state {
            State::Hung => Next::At(now + LONGEST_REST),
            _ if now < self.due => Next::At(self.due.min(now + LONGEST_REST)),
            State::Running(_) => Next::Now,
            State::Finished => Next::Done,
        })
    }

    fn run_slice(&mut self) -> Result {
        let State::Running(execution) = &mut self.state else { return Ok(()) };
        let progress = execution.resume(&mut Reach::new(&mut self.room));
        // Only sleeping, or spinning on a timer, takes a kernel's clock ahead of the host's.
        self.due = self.began + execution.cost().time;
        match progress {
            Ok(Progress::Running) => self.rest = Duration::ZERO,
            Ok(Progress::Polling) => {
                self.due = self.due.max(Instant::now() + self.rest);
                self.rest = (self.rest + REST_STEP).min(LONGEST_REST);
            }
            Ok(Progress::Finished) => (self.state, self.room) = (State::Finished, Room::default()),
            Err(Fault { kind: FaultKind::Deadlock, .. }) => {
                (self.state, self.room) = (State::Hung, Room::default())
            }
            Err(fault) => {
                tracing::error!("on the CPU, {fault}");
                return Err(error_code(&fault.kind));
            }
        }
        Ok(())
    }
}

/// No fenced kernel should come to this.
fn error_code(fault: &FaultKind) -> CUresult {
    match fault {
        FaultKind::IllegalAddress { .. } => CUDA_ERROR_ILLEGAL_ADDRESS,
        FaultKind::Misaligned { .. } => CUDA_ERROR_MISALIGNED_ADDRESS,
        _ => CUDA_ERROR_LAUNCH_FAILED,
    }
}
